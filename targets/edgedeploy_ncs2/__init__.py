"""Intel's Neural Compute Stick 2."""

from __future__ import annotations

from edgedeploy.target import Family, Profile

family = Family(profiles=[Profile("ncs2", "myriad", "Intel Neural Compute Stick 2")])
