"""One simulated device with its pipeline: which nodes lie on it, and the video that its cameras show."""

import math
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import depthai as dai
from simulated_worker import ask

from .base import Running
from .meter import meter

Picture = Callable[[Any, Any], dai.ImgFrame]  # from the video's BGR frame and its depth
_create = dai.Pipeline.create


class Rig:
    def __init__(self, pipeline: dai.Pipeline, device: Any) -> None:
        self.pipeline, self.device = pipeline, device
        self.nodes: list[Any] = []  # those on the device
        self.linked: list[dai.Node.Input] = []
        self.lossy: list[dai.Node.Input] = []  # those that nothing may read, and so must not block
        self.has_ended = False  # its video has
        self._streams: list[tuple[dai.Node.Output, Picture]] = []
        self._sensor: Any = None

    def add(self, kind: Any, *arguments: Any, **keywords: Any) -> Any:
        self.nodes.append(node := _create(self.pipeline, kind, *arguments, **keywords))
        return node

    @property
    def sensor(self) -> Any:
        """The node that has the ports of all its cameras, and of stereo."""
        if self._sensor is None:
            self._sensor = self.add(Running)
            self._sensor.work = self._film
        return self._sensor

    @property
    def films(self) -> bool:
        return bool(self._streams)

    def sink(self) -> dai.Node.Input:
        self.lossy.append(entry := self.sensor.createInput(f"in{len(self.lossy)}", blocking=False, queueSize=1))
        return entry

    def stream(self, picture: Picture) -> dai.Node.Output:
        self._streams.append((output := self.sensor.createOutput(f"out{len(self._streams)}"), picture))
        return output

    def lens(self) -> dai.ImgTransformation:
        width, height = self.device.camera["size"]
        focal = width / 2 / math.tan(math.radians(self.device.camera["fov"]) / 2)
        return dai.ImgTransformation(width, height, [[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])

    def _film(self) -> None:
        start = dai.Clock.now()  # type: ignore[call-arg]
        while self.films and self.sensor.isRunning():
            with meter.at_work():
                taken = ask("frame", self.device.index)
            if taken is None:
                self.has_ended = True
                return
            number, pixels, depth = taken
            meter.add("frames", 1)
            time = start + timedelta(seconds=number / self.device.camera["rate"])
            for output, picture in self._streams:
                frame = picture(pixels, depth)
                frame.setSequenceNum(number)
                frame.setTimestamp(time)
                frame.setTimestampDevice(time)
                output.send(frame)
