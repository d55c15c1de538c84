"""Results for files and the computer's own cameras. The host fits each picture, and the device runs the networks."""

from collections.abc import Iterator, Sequence
from typing import Any

import depthai as dai
from standalone.application.on_host import only_device, results_on_host
from standalone.application.sources import Names

from . import nodes
from .cameras import opened
from .messages import Entry, Size, entry_of, next_in


def _network(pipeline: dai.Pipeline, model: Any, min_score: float) -> tuple[dai.InputQueue, dai.MessageQueue]:
    network: Any = pipeline.create(dai.node.DetectionNetwork if model.about.is_parsed else dai.node.NeuralNetwork)
    network.setNNArchive(nodes.archive(model))
    results = nodes.select(pipeline, network, model, min_score) if model.about.is_parsed else network.out
    return network.input.createInputQueue(1, True), results.createOutputQueue(1, True)


def from_host(
    models: Any, files: Sequence[Any], camera: Names, devices: Sequence[str], min_score: float, with_pictures: bool
) -> Iterator[Entry]:
    with opened(only_device(devices)) as device, dai.Pipeline(device) as pipeline:
        queues = {name: _network(pipeline, model, min_score) for name, model in models.items()}
        pipeline.start()

        def find(model: Any, frames: Any, size: Size) -> Entry:
            (requests, answers), frame = queues[model.name], dai.ImgFrame()
            frame.setCvFrame(frames[0].transpose(1, 2, 0).copy(), dai.ImgFrame.Type.BGR888p)
            frame.setTransformation(dai.ImgTransformation(frame.getWidth(), frame.getHeight()))
            requests.send(frame)
            return entry_of(next_in(answers), model, size, min_score)

        yield from results_on_host(models, find, files, camera, with_pictures)
