"""Runs and times builds on a Neural Compute Stick 2."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.runtime.driver import Device, Flashed, FlashRequest
from edgedeploy.support.errors import MissingError, UsageError
from edgedeploy.support.workers import Worker
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.compiling import toolchain
from edgedeploy_myriad.devices.hardware import SHAVES, STICK_MB
from edgedeploy_myriad.devices.hosted import SEARCH_SECONDS, HostedDriver

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

SCRIPT = Path(__file__).with_name("stick_worker.py")


class StickDriver(HostedDriver):
    addresses = "ncs2, ncs2://ID"
    stores_builds = False
    advice = (
        "plug the stick in, close other programs that use it, and run `edgedeploy doctor` for the udev rules; it "
        "reconnects as it boots, so a container needs all of /dev/bus/usb and a device rule for major 189"
    )

    def claims(self, address: str) -> bool:
        return address == "ncs2" or address.startswith("ncs2://")

    def worker(self) -> Worker:
        return toolchain.worker(SCRIPT)

    def model(self, build: Build) -> dict[str, Any]:
        """Each executor runs one inference, on shaves and a scratch of its own."""
        blob = read_blob(build.folder / "model.blob")
        two_fit = 2 * blob.shaves <= SHAVES and blob.memory_bytes + blob.scratch_bytes <= STICK_MB * 1e6
        return super().model(build) | {"executors": 2 if two_fit else 1}

    def discover(self) -> list[Device]:
        names = self.call(self.worker(), "devices", SEARCH_SECONDS)
        return [Device(f"ncs2://{name}", f"Myriad X on USB at {name}") for name in names]

    def probe(self, address: str) -> Device:
        found = self.discover()
        for device in found:
            if address in ("ncs2", device.address):
                return device
        others = f" at {address}; in reach: {', '.join(device.address for device in found)}" if found else ""
        raise MissingError("no-device", f"no Neural Compute Stick 2 was found{others}", self.advice)

    def locate(self, address: str) -> tuple[str, str]:
        device = self.probe(address)
        return f"MYRIAD.{device.address.removeprefix('ncs2://')}", device.description

    def flash(self, addresses: Sequence[str], build: Build, request: FlashRequest) -> list[Flashed]:
        raise UsageError(
            "nothing-to-flash",
            "a Neural Compute Stick stores nothing: the host loads its firmware and the blob at every start",
            "copy the build folder to the stick's host, and use `edgedeploy run --device ncs2` there",
        )
