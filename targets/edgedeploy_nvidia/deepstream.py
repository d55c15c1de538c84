"""A model and its configuration for DeepStream's nvinfer."""

from __future__ import annotations

import re
from pathlib import Path

from edgedeploy.contracts.manifest import ImageContract, Port
from edgedeploy.recipe.schema import Range
from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress
from edgedeploy_nvidia.board import lowered_again
from edgedeploy_nvidia.packaging import caveats, copy_build, plugin_libraries, replacing, require_classic
from edgedeploy_trt.scripts.nvidia_stack import ENGINE, read_spec

CONFIG = "config_infer.txt"
RAW_TENSORS = 100  # nvinfer's network-type for outputs that the application parses


def _frame(build: Build) -> ImageContract:
    ports = build.manifest.inputs
    if len(ports) != 1 or ports[0].image is None or len(ports[0].shape) != 4:
        raise UsageError(
            "not-an-image-model",
            "nvinfer feeds a batch of frames to one input, and must know its colour order and normalisation",
            "give the input an `image` in the recipe, and freeze any other input with `value`",
        )
    if ports[0].image.resize == "crop":
        message = "nvinfer stretches or letterboxes a frame, and the recipe asks for a crop"
        raise UsageError("cannot-crop", message, "change the image's resize, and crop earlier in the pipeline")
    return ports[0].image


def _misread_output(build: Build) -> Port | None:
    """One for which nvinfer would make too small a buffer."""
    batch = build.manifest.device_inputs[0].shape[0]
    for port in build.manifest.device_outputs:
        if len(port.shape) < 2 or port.shape[0] != batch or not all(isinstance(size, int) for size in port.shape[1:]):
            return port
    return None


def _preloaded(build: Build) -> list[str]:
    """nvinfer loads one library by itself, if an INI file can hold its name."""
    libraries = plugin_libraries(build)
    return [] if len(libraries) == 1 and re.fullmatch(r"[\w./-]+", libraries[0]) else libraries


def config(build: Build) -> str:
    frame, manifest = _frame(build), build.manifest
    batch = manifest.device_inputs[0].shape[0]
    keys = {
        "gie-unique-id": 1,
        "process-mode": 1,
        "model-engine-file": ENGINE,
        "batch-size": batch.opt if isinstance(batch, Range) else batch,
        "network-mode": {"fp32": 0, "int8": 1, "fp16": 2}[manifest.precision],
        "network-type": RAW_TENSORS,
        "output-tensor-meta": 1,
        "model-color-format": {"rgb": 0, "bgr": 1, "gray": 2}[frame.color],
        "network-input-order": int(frame.layout == "nhwc"),
        "infer-dims": f"{1 if frame.color == 'gray' else 3};{frame.height};{frame.width}",
        "net-scale-factor": 1,
        "maintain-aspect-ratio": int(frame.resize == "letterbox"),
    }
    if frame.resize == "letterbox":
        keys["symmetric-padding"] = 1
    if (core := read_spec(str(build.folder))["dla_core"]) is not None:
        keys.update({"enable-dla": 1, "use-dla-core": core})
    if plugin_libraries(build) and not _preloaded(build):
        keys["custom-lib-path"] = plugin_libraries(build)[0]
    lines = [
        "# The mean and scale are inside the engine, so net-scale-factor stays 1 and there are no offsets.",
        "# onnx-file is left out: nvinfer's own build would drop the precision that was verified.",
        "[property]",
        *(f"{key}={value}" for key, value in keys.items()),
    ]
    return "\n".join([*lines, ""])


def package(build: Build, out: Path) -> None:
    require_classic(build, "DeepStream")
    _frame(build)
    if build.manifest.device_inputs[0].dtype == "uint8" or _misread_output(build):
        progress("nvinfer needs float frames, and fixed outputs that start with the batch; lowering the model again")
        build = lowered_again(build, {"nvinfer": True})
    if port := _misread_output(build):
        raise UsageError(
            "output-without-batch",
            f"nvinfer takes axis 0 of each output for the batch, and the others as fixed, but '{port.name}' is "
            f"{port.signature}",
            "build with `batch: 1`, or leave that output out with `outputs:`",
        )
    notes = caveats(build, "build_engine.py", "DeepStream")
    notes.append(f"With {CONFIG}, nvinfer attaches the raw output tensors to each frame, for the application to parse.")
    if libraries := _preloaded(build):
        notes.append(f"Start DeepStream with these in LD_PRELOAD: {', '.join(libraries)}")
    with replacing(out, notes) as folder:
        copy_build(build, folder)
        (folder / CONFIG).write_text(config(build))
