#!/usr/bin/env python3
"""Runs the model on a camera, videos or pictures, and prints a line of JSON for each frame."""

from pathlib import Path
from typing import Any, Iterator, Sequence

import device
from standalone.application.command import run_command
from standalone.application.models import load_models
from standalone.application.on_host import only_device, results_on_host
from standalone.application.sources import Names


def results(
    files: Sequence[Any] = (),
    *,
    camera: Names = None,
    devices: Sequence[str] = (),
    min_score: float = 0.25,
    with_pictures: bool = False,
) -> Iterator[Any]:
    """An entry for each frame. `with_pictures` adds its `picture`, as a Pillow image."""
    models = load_models(Path(__file__).resolve().parent)
    (about,) = (each.about for each in models.values())
    with device.connect(about, only_device(devices)) as infer:

        def find(model: Any, frames: Any, size: Any) -> Any:
            inputs = {port.graph_name: frames for port in about.graph_inputs}  # host.onnx may read the frame too
            return model.entry({**inputs, **infer(frames.astype(about.device_inputs[0].dtype))}, size, min_score)

        yield from results_on_host(models, find, files, camera, with_pictures)


if __name__ == "__main__":
    run_command(results, __doc__)
