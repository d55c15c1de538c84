"""Chooses a camera among those that depthai found."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass

from edgedeploy.support.errors import MissingError, UsageError

ADVICE = (
    "check the cable and the power, close other programs that use the camera, and run `edgedeploy doctor` for the "
    "udev rules; name a PoE camera on another subnet as oak://IP"
)
_STATES = {"X_LINK_BOOTED": ", in use", "X_LINK_FLASH_BOOTED": ", running its standalone application"}


@dataclass(frozen=True)
class Camera:
    id: str
    name: str  # its USB path, or its IP address
    platform: str = ""
    state: str = ""

    @property
    def generation(self) -> str:
        return self.platform.removeprefix("X_LINK_") if "RVC" in self.platform else "RVC2"

    @property
    def address(self) -> str:
        return f"oak://{self.id or self.name}"

    @property
    def description(self) -> str:
        return f"OAK ({self.generation}) at {self.name}{_STATES.get(self.state, '')}"

    @property
    def handle(self) -> str:
        """What depthai opens it by. An IP address needs no second search."""
        return self.name if is_ip(self.name) or not self.id else self.id


def is_ip(text: str) -> bool:
    try:
        ipaddress.IPv4Address(text)
    except ValueError:
        return False
    return True


def choose(address: str, found: Sequence[Camera], *, only_one: bool = False) -> Camera:
    """Plain `oak` means the first free RVC2 camera, or with `only_one`, the only one."""
    wanted = address.partition("://")[2].rstrip("/")
    matches = [camera for camera in found if not wanted or wanted.lower() in (camera.id.lower(), camera.name.lower())]
    if not matches and is_ip(wanted):
        return Camera("", wanted)  # discovery does not cross subnets
    if not matches:
        others = f"; in reach: {', '.join(camera.address for camera in found)}" if found else ""
        raise MissingError("no-device", f"no OAK camera was found{f' at {address}' if wanted else ''}{others}", ADVICE)
    able = [camera for camera in matches if camera.generation == "RVC2"]
    if not able:
        model = " (OAK 4)" if matches[0].generation == "RVC4" else ""
        raise MissingError(
            "unsupported-device",
            f"{matches[0].address} is an {matches[0].generation} device{model}, which cannot run a Myriad X blob",
            "use an RVC2 camera, such as an OAK-1 or OAK-D, or convert the model with Luxonis's own tools",
        )
    if only_one and len(able) > 1:
        hint = f"name one: {', '.join(camera.address for camera in able)}"
        raise UsageError("several-devices", f"{len(able)} OAK cameras are in reach", hint)
    free = [camera for camera in able if camera.state != "X_LINK_BOOTED"]
    if not free:
        raise MissingError("device-busy", f"{able[0].address} is in use", "close the program that holds it")
    return free[0]
