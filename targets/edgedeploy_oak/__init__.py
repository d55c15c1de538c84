"""Luxonis OAK cameras with a Myriad X (RVC2)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgedeploy.contracts.family import Family, Hosting, Profile
from edgedeploy_myriad.devices.hardware import ETHERNET, OAK_FACTS, USB_3
from edgedeploy_oak.recipe_keys import OakKeys

if TYPE_CHECKING:
    from edgedeploy.contracts.finding import Finding

__all__ = ["family"]

_ON_USB = ("OAK-1", "OAK-1 Lite", "OAK-D", "OAK-D Lite", "OAK-D S2", "OAK-D Pro")
_ON_POE = ("OAK-1 PoE", "OAK-D PoE", "OAK-D S2 PoE", "OAK-D Pro PoE")
_BY_USB, _BY_POE = (Hosting(*link, host_fits=False) for link in (USB_3, ETHERNET))


def _profile(model: str, link: str, hosting: Hosting) -> Profile:
    # `fov` is the colour camera's nominal horizontal field of view, with the standard autofocus lens.
    facts = OAK_FACTS | {"stereo": "-D" in model, "fov": 69 if "Lite" in model else 66}
    return Profile(model.lower().replace(" ", "-"), "myriad", f"Luxonis {model}, {link}", facts=facts, hosting=hosting)


def _doctor() -> list[Finding]:
    from edgedeploy_myriad.devices.udev import check_udev
    from edgedeploy_oak.sdk import diagnose

    return [diagnose(), *check_udev("udev rules for OAK")]


family = Family(
    profiles=[
        Profile("oak", "myriad", "any Luxonis OAK with a Myriad X (RVC2)", facts=OAK_FACTS, hosting=_BY_USB),
        *(_profile(model, "on USB", _BY_USB) for model in _ON_USB),
        *(_profile(model, "which can also run standalone", _BY_POE) for model in _ON_POE),
    ],
    driver="edgedeploy_oak.driver:OakDriver",
    packagers={
        "nn-archive": "edgedeploy_oak.archive:write_archive",
        "superblob": "edgedeploy_oak.superblob:write_superblob",
        "dap": "edgedeploy_oak.dap:package",
        "app": "edgedeploy_oak.app:package",
    },
    cascade_formats=["app"],
    unpacker="edgedeploy_oak.unpacking:unpack",
    simulator="edgedeploy_oak.sdk:simulator",
    parser_heads=["edgedeploy_oak.heads.at_build:yolo_grids", "edgedeploy_oak.heads.at_build:ssd_rows"],
    doctor=_doctor,
    recipe_keys=OakKeys,
)
