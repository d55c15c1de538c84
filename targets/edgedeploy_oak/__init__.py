"""Luxonis OAK cameras with a Myriad X (RVC2)."""

from __future__ import annotations

from edgedeploy.target import Family, Profile

# name -> (summary, whether it has the flash that a standalone application needs; None where that varies)
_MODELS: dict[str, tuple[str, bool | None]] = {
    "oak": ("any OAK camera with a Myriad X (RVC2)", None),
    "oak-1": ("OAK-1, on USB", None),
    "oak-1-lite": ("OAK-1 Lite, on USB", False),
    "oak-1-poe": ("OAK-1 PoE, which can run standalone", True),
    "oak-d": ("OAK-D, on USB", None),
    "oak-d-lite": ("OAK-D Lite, on USB", False),
    "oak-d-s2": ("OAK-D S2, on USB", None),
    "oak-d-pro": ("OAK-D Pro, on USB", None),
    "oak-d-poe": ("OAK-D PoE, which can run standalone", True),
    "oak-d-s2-poe": ("OAK-D S2 PoE, which can run standalone", True),
    "oak-d-pro-poe": ("OAK-D Pro PoE, which can run standalone", True),
}

family = Family(profiles=[Profile(name, "myriad", summary) for name, (summary, _) in _MODELS.items()])
