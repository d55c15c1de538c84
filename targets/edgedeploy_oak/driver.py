"""Runs, times and flashes builds on OAK cameras."""

from __future__ import annotations

import itertools
import queue
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.runtime.driver import Device, Flashed, FlashRequest
from edgedeploy.support.errors import EdgeDeployError, MissingError
from edgedeploy.support.workers import Worker
from edgedeploy_myriad.devices import hosted
from edgedeploy_oak import sdk
from edgedeploy_oak.camera import camera_frame
from edgedeploy_oak.discovery import ADVICE, Camera, choose

if TYPE_CHECKING:
    from edgedeploy.graph import Tensors
    from edgedeploy.runtime.build import Build

CLOSE_SECONDS = 10


class OakDriver(hosted.HostedDriver):
    addresses = "oak, oak://ID-OR-IP"
    advice = ADVICE

    def claims(self, address: str) -> bool:
        return address == "oak" or address.startswith("oak://")

    def worker(self) -> Worker:
        return sdk.installed(sdk.PIPELINES)

    def cameras(self, worker: Worker) -> list[Camera]:
        return [Camera(**found) for found in self.call(worker, "devices", hosted.SEARCH_SECONDS)]

    def discover(self) -> list[Device]:
        return [Device(camera.address, camera.description) for camera in self.cameras(self.worker())]

    def locate(self, address: str) -> tuple[str, str]:
        camera = choose(address, self.cameras(self.worker()))
        return camera.handle, camera.description

    def probe(self, address: str) -> Device:
        camera = choose(address, self.cameras(self.worker()))
        if not camera.id:  # discovery did not see it, so only a connection shows that it is there
            self.call(self.worker(), "greet", hosted.BOOT_SECONDS, device=camera.handle)
        return Device(camera.address, camera.description)

    def flash(self, addresses: Sequence[str], build: Build, request: FlashRequest) -> list[Flashed]:
        from edgedeploy_oak.flashing import flash

        return flash(self, addresses, build, request)

    def stream(self, address: str, build: Build, frames: int | None) -> Iterator[Tensors]:
        frame = camera_frame(build)
        device = self.locate(address)[0]
        events: queue.SimpleQueue[list[str] | Exception] = queue.SimpleQueue()

        def watch(folder: str) -> None:
            arguments = {"device": device, "model": hosted.model_of(build), "frame": frame, "folder": folder}
            try:
                self.call(
                    self.worker(),
                    "stream",
                    float("inf"),
                    on_progress=events.put,
                    seconds=hosted.READ_SECONDS,
                    **arguments,
                )
            except (EdgeDeployError, OSError) as error:
                events.put(error)

        with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
            watcher = threading.Thread(target=watch, args=[folder], daemon=True)
            watcher.start()
            try:
                for _ in itertools.islice(itertools.count(), frames):
                    Path(folder, "next").touch()
                    yield hosted.load_outputs(build, _next(events))
            finally:
                Path(folder, "stop").touch()
                watcher.join(CLOSE_SECONDS)


def _next(events: queue.SimpleQueue[list[str] | Exception]) -> list[str]:
    try:
        event = events.get(timeout=hosted.BOOT_SECONDS + hosted.READ_SECONDS)
    except queue.Empty:
        raise MissingError("device-timeout", "the camera gave no frame", ADVICE) from None
    if isinstance(event, Exception):
        raise event
    return event
