"""Jetson boards and desktop GPUs: their profiles, the driver that reaches them, and their packagers."""

from __future__ import annotations

from edgedeploy.target import Family
from edgedeploy_nvidia.profiles import PROFILES

family = Family(PROFILES)

__all__ = ["family"]
