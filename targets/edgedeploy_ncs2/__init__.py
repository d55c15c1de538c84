"""Intel's Neural Compute Stick 2."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgedeploy.contracts.family import Family, Hosting, Profile
from edgedeploy_myriad.devices.hardware import STICK_FACTS, USB_3

if TYPE_CHECKING:
    from edgedeploy.contracts.finding import Finding

__all__ = ["family"]

_HOSTING = Hosting(*USB_3, device_decodes=False, overlaps=False)


def _doctor() -> list[Finding]:
    from edgedeploy_myriad.devices.udev import check_udev

    return check_udev("udev rules for NCS2")


family = Family(
    [Profile("ncs2", "myriad", "Intel Neural Compute Stick 2", facts=STICK_FACTS, hosting=_HOSTING)],
    driver="edgedeploy_ncs2.driver:StickDriver",
    packagers={"app": "edgedeploy_ncs2.application:package"},
    doctor=_doctor,
)
