"""Intel's Neural Compute Stick 2."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgedeploy.contracts.family import Family, Profile
from edgedeploy_myriad.devices.hardware import STICK_FACTS

if TYPE_CHECKING:
    from edgedeploy.contracts.finding import Finding

__all__ = ["family"]


def _doctor() -> list[Finding]:
    from edgedeploy_myriad.devices.udev import check_udev

    return check_udev("udev rules for NCS2")


family = Family(
    [Profile("ncs2", "myriad", "Intel Neural Compute Stick 2", facts=STICK_FACTS)],
    driver="edgedeploy_ncs2.driver:StickDriver",
    packagers={"app": "edgedeploy_ncs2.application:package"},
    doctor=_doctor,
)
