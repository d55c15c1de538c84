"""Models for DeepStream's nvinfer, with their parsers and labels, and deepstream-app's configurations around them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from edgedeploy.contracts.manifest import ImageContract, Port
from edgedeploy.graph import Decline
from edgedeploy.packaging.fitting import require_fitting
from edgedeploy.packaging.folders import package_folder
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress
from edgedeploy_nvidia.board import lowered_again
from edgedeploy_nvidia.deepstream import configs
from edgedeploy_nvidia.deepstream.bars import find_bars
from edgedeploy_nvidia.deepstream.configs import FOR_CAMERAS, FOR_FILES, Network
from edgedeploy_nvidia.deepstream.parser import LIBRARY, Parser, parser_for
from edgedeploy_nvidia.packaging import BUILT_THERE, copy_build, engine_note, require_classic

_USE_THE_APPLICATION = "use --format app, which does all that `predict` does; or change the recipe, and build again"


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


def _obstacles(whole: Build | Cascade) -> Iterator[str]:
    for index, (name, build) in enumerate(whole.models.items()):
        crops, settings = whole.crops[name], build.manifest.settings
        if settings.get("locate"):
            yield f"it has no depth for the `locate` of {name}"
        if index and settings.get("track"):
            yield f"its tracker follows only the first model's objects, and {name} has `track`"
        if index and not crops:
            yield f"a later network runs only on objects, and {name} has no `crops`"
        if crops and (keys := crops.model_dump(exclude_defaults=True).keys() - {"of", "labels", "fill"}):
            yield f"it cuts each box as it is, and {name} has `crops.{'`, `crops.'.join(sorted(keys))}`"
        task = crops and whole.models[crops.of].manifest.task
        if task and (task.kind != "detection" or getattr(task, "angle", None)):
            yield f"it cuts only upright boxes, and {name} runs on the turned ones of {crops.of}"


def _for_nvinfer(build: Build) -> Build:
    require_classic(build, "DeepStream")
    frame, manifest = _frame(build), build.manifest
    require_fitting(manifest.inputs[0], "nvinfer", does=("top_left", "nearest"))
    # The search for a letterbox's bars joins model.onnx afterwards, so no engine may be built from that yet.
    settings = {"nvinfer": True} | ({"bundle": True} if frame.resize == "letterbox" and build.artifact else {})
    lacks_decoding = manifest.task and not manifest.options.get("nvinfer")
    if manifest.device_inputs[0].dtype == "uint8" or _misread_output(build) or lacks_decoding or "bundle" in settings:
        progress("nvinfer needs float frames, and decoded outputs that start with the batch; lowering the model again")
        build = lowered_again(build, settings)
    if port := _misread_output(build):
        raise UsageError(
            "output-without-batch",
            f"nvinfer takes axis 0 of each output for the batch, and the others as fixed, but '{port.name}' is "
            f"{port.signature}",
            "build with `batch: 1`, or leave that output out with `outputs:`",
        )
    return build


def _differences(build: Build, parser: Parser | None) -> Iterator[str]:
    """From `predict`."""
    manifest = build.manifest
    if parser and getattr(manifest.task, "keypoints", None):
        yield "DeepStream's objects have no keypoints. Those are in the tensors on each frame."
    if parser and getattr(manifest.task, "angle", None):
        yield "Where DeepStream's objects have no rotation_angle, or frames are stretched, each box is an upright one."
    if "host.onnx" in manifest.files:
        yield "DeepStream gives the engine's outputs only. The model's own need host.onnx to be run on them."
    if not parser and (padded := [port.name for port in manifest.outputs if port.lengths]):
        yield f"These outputs are padded, and manifest.json names their true lengths: {', '.join(padded)}"


def _network(whole: Build | Cascade, name: str, earlier: Mapping[str, Network], notes: list[str]) -> Network:
    build, crops = _for_nvinfer(whole.models[name]), whole.crops[name]
    folder, parser = "" if isinstance(whole, Build) else f"models/{name}/", None
    notes.append(engine_note(build, f"{folder}build_engine.py", "DeepStream"))
    try:
        parser = parser_for(build, _frame(build))
        notes.append(f"There, compile the parser: make{f' -C {folder}' * bool(folder)}")
    except Decline as reason:
        if any(each and each.of == name for each in whole.crops.values()):
            message = f"DeepStream gets no boxes to crop from {name}, since {reason}"
            raise UsageError("deepstream-cannot", message, _USE_THE_APPLICATION) from None
        notes.append(f"{name} has no parser, since {reason}. nvinfer attaches the raw output tensors.")
    notes += _differences(build, parser)
    if not crops:
        return Network(build, _frame(build), parser, folder, len(earlier) + 1)
    source = earlier[crops.of]
    assert source.parser
    classes = [index for index, label in enumerate(source.parser.labels) if {label, str(index)} & set(crops.labels)]
    return Network(build, _frame(build), parser, folder, len(earlier) + 1, source.number, classes)


def _write(network: Network, folder: Path) -> None:
    copy_build(network.build, folder)
    if network.frame.resize == "letterbox":
        find_bars(folder, network.build.manifest, network.frame)
    files = {configs.CONFIG: configs.for_nvinfer(network)}
    if network.parser:
        files |= {**network.parser.files, configs.LABELS: configs.label_file(network.parser)}
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", "replace")


def package(whole: Build | Cascade, out: Path) -> None:
    if obstacles := list(_obstacles(whole)):
        raise UsageError(
            "deepstream-cannot", f"DeepStream cannot run this: {'; '.join(obstacles)}", _USE_THE_APPLICATION
        )
    notes: list[str] = []
    networks: dict[str, Network] = {}
    for name in whole.models:
        networks[name] = _network(whole, name, networks, notes)
    every, tracks = list(networks.values()), bool(next(iter(whole.models.values())).manifest.settings.get("track"))
    if tracks and not every[0].parser:
        raise UsageError(
            "deepstream-cannot", "DeepStream gets no boxes to `track`, with no parser", _USE_THE_APPLICATION
        )
    if libraries := [each.folder + library for each in every for library in each.preloaded]:
        notes.append(f"Start DeepStream with these in LD_PRELOAD: {', '.join(libraries)}")
    notes.append(f"Then play a file: deepstream-app -c {FOR_FILES}. {FOR_CAMERAS} is the same for live cameras.")
    with package_folder(out, notes, [each.folder + file for each in every for file in (*BUILT_THERE, LIBRARY)]) as root:
        for each in every:
            _write(each, root / each.folder)
        for file in (FOR_FILES, FOR_CAMERAS):
            (root / file).write_text(configs.for_the_application(every, tracks=tracks, is_live=file == FOR_CAMERAS))
