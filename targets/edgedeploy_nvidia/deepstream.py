"""A model for DeepStream's nvinfer, with its parser, its labels and an application that plays a file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from edgedeploy.contracts.manifest import ImageContract, Port
from edgedeploy.graph import Decline
from edgedeploy.packaging.fitting import require_fitting
from edgedeploy.packaging.folders import package_folder
from edgedeploy.recipe.schema import Range
from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress
from edgedeploy_nvidia.board import lowered_again
from edgedeploy_nvidia.packaging import BUILT_THERE, copy_build, engine_note, plugin_libraries, require_classic
from edgedeploy_nvidia.parser import LIBRARY, Parser, parser_for
from edgedeploy_trt.scripts.nvidia_stack import ENGINE, read_spec

CONFIG = "config_infer.txt"
APPLICATION = "deepstream_app.txt"
LABELS = "labels.txt"
DETECTOR, CLASSIFIER, RAW_TENSORS = 0, 1, 100  # nvinfer's network-type
NO_CLUSTERING = 4  # the parser does the task's own NMS
_PLAYER = f"""\
[application]
enable-perf-measurement=1
perf-measurement-interval-sec=5

[source0]
enable=1
type=3
num-sources=1
uri=file:///opt/nvidia/deepstream/deepstream/samples/streams/sample_1080p_h264.mp4

[streammux]
batch-size=1
batched-push-timeout=40000
width=1920
height=1080
enable-padding=1

[primary-gie]
enable=1
gie-unique-id=1
config-file={CONFIG}

[osd]
enable=1
border-width=2
text-size=15
text-color=1;1;1;1
text-bg-color=0;0;0;1
font=Sans

# Type 2 is a window. With no screen, 1 discards the frames.
[sink0]
enable=1
type=2
sync=1
"""


def _frame(build: Build) -> ImageContract:
    ports = build.manifest.inputs
    if len(ports) != 1 or ports[0].image is None or len(ports[0].shape) != 4:
        raise UsageError(
            "not-an-image-model",
            "nvinfer feeds a batch of frames to one input, and must know its colour order and normalisation",
            "give the input an `image` in the recipe, and freeze any other input with `value`",
        )
    return ports[0].image


def _misread_output(build: Build) -> Port | None:
    """One for which nvinfer would make too small a buffer."""
    batch = build.manifest.device_inputs[0].shape[0]
    for port in build.manifest.device_outputs:
        if len(port.shape) < 2 or port.shape[0] != batch or not all(isinstance(size, int) for size in port.shape[1:]):
            return port
    return None


def _preloaded(build: Build, parser: Parser | None) -> list[str]:
    """nvinfer loads one library by itself, if an INI file can hold its name."""
    libraries = plugin_libraries(build)
    return [] if not parser and len(libraries) == 1 and re.fullmatch(r"[\w./-]+", libraries[0]) else libraries


def _parsing(parser: Parser) -> dict[str, object]:
    keys: dict[str, object] = {"labelfile-path": LABELS, "custom-lib-path": LIBRARY}
    if parser.classifies:
        return keys | {
            "network-type": CLASSIFIER,
            "parse-classifier-func-name": "parse_class",
            "classifier-threshold": 0,
        }
    keys |= {"network-type": DETECTOR, "parse-bbox-func-name": "parse_boxes", "cluster-mode": NO_CLUSTERING}
    return keys | {"num-detected-classes": len(parser.labels)}


def _label_file(parser: Parser) -> str:
    """A detector's classes are lines, and a classifier's share one. nvinfer splits at ';', and skips an empty name."""
    names = [" ".join(name.replace(";", ",").split()) or str(index) for index, name in enumerate(parser.labels)]
    return (";" if parser.classifies else "\n").join(names) + "\n"


def config(build: Build, parser: Parser | None) -> str:
    frame, manifest = _frame(build), build.manifest
    batch = manifest.device_inputs[0].shape[0]
    keys: dict[str, object] = {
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
        "scaling-filter": int(frame.interpolation == "bilinear"),
        "maintain-aspect-ratio": int(frame.resize == "letterbox"),
    }
    if frame.resize == "letterbox":
        keys["symmetric-padding"] = int(frame.anchor == "centre")
    if (core := read_spec(str(build.folder))["dla_core"]) is not None:
        keys.update({"enable-dla": 1, "use-dla-core": core})
    if plugin_libraries(build) and not _preloaded(build, parser):
        keys["custom-lib-path"] = plugin_libraries(build)[0]
    if parser:
        keys |= _parsing(parser)
    lines = [
        "# The mean and scale are inside the engine, so net-scale-factor stays 1 and there are no offsets.",
        "# onnx-file is left out: nvinfer's own build would drop the precision that was verified.",
        "[property]",
        *(f"{key}={value}" for key, value in keys.items()),
    ]
    if parser and not parser.classifies:
        lines += ["", "[class-attrs-all]", f"pre-cluster-threshold={parser.min_score}"]
    return "\n".join([*lines, ""])


def _differences(build: Build, parser: Parser | None) -> Iterator[str]:
    """From what was verified, and from `predict`."""
    manifest, frame = build.manifest, _frame(build)
    if frame.resize == "letterbox" and frame.fill:
        yield f"nvinfer pads a frame with black, and the recipe with {frame.fill}, so scores may differ a little."
    if parser and any(getattr(manifest.task, key, None) for key in ("keypoints", "mask_weights", "angle")):
        yield "The parser gives upright boxes only. Masks, keypoints and angles are in the tensors on each frame."
    if "host.onnx" in manifest.files:
        yield "DeepStream gives the engine's outputs only. The model's own need host.onnx to be run on them."
    if not parser and (padded := [port.name for port in manifest.outputs if port.lengths]):
        yield f"These outputs are padded, and manifest.json names their true lengths: {', '.join(padded)}"


def package(build: Build, out: Path) -> None:
    require_classic(build, "DeepStream")
    _frame(build)
    require_fitting(build.manifest.inputs[0], "nvinfer", does=("top_left", "nearest"))
    lacks_decoding = build.manifest.task and not build.manifest.options.get("nvinfer")
    if build.manifest.device_inputs[0].dtype == "uint8" or _misread_output(build) or lacks_decoding:
        progress("nvinfer needs float frames, and decoded outputs that start with the batch; lowering the model again")
        build = lowered_again(build, {"nvinfer": True})
    if port := _misread_output(build):
        raise UsageError(
            "output-without-batch",
            f"nvinfer takes axis 0 of each output for the batch, and the others as fixed, but '{port.name}' is "
            f"{port.signature}",
            "build with `batch: 1`, or leave that output out with `outputs:`",
        )
    notes, parser = [engine_note(build, "build_engine.py", "DeepStream")], None
    try:
        parser = parser_for(build)
        notes.append(f"There, compile the parser and play a file: make && deepstream-app -c {APPLICATION}")
    except Decline as reason:
        notes.append(f"There is no parser, since {reason}. nvinfer attaches the raw output tensors to each frame.")
    notes += _differences(build, parser)
    if libraries := _preloaded(build, parser):
        notes.append(f"Start DeepStream with these in LD_PRELOAD: {', '.join(libraries)}")
    files = {CONFIG: config(build, parser)}
    if parser:
        files |= {**parser.files, LABELS: _label_file(parser), APPLICATION: _PLAYER}
    with package_folder(out, notes, [*BUILT_THERE, LIBRARY]) as folder:
        copy_build(build, folder)
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8", "replace")
