"""Intel's Neural Compute Stick 2."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgedeploy.target import Family, Profile

if TYPE_CHECKING:
    from edgedeploy.backend import Finding
    from edgedeploy.devices.driver import Driver

__all__ = ["family"]


def _driver() -> Driver:
    from edgedeploy_ncs2.driver import StickDriver

    return StickDriver()


def _doctor() -> list[Finding]:
    from edgedeploy_myriad.udev import check_udev

    return check_udev("udev rules for NCS2")


family = Family([Profile("ncs2", "myriad", "Intel Neural Compute Stick 2")], driver=_driver, doctor=_doctor)
