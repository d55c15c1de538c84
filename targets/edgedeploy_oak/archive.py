"""Luxonis's NN Archive: a flat tar.xz of the model and a config.json that describes it."""

from __future__ import annotations

import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.graph import Decline
from edgedeploy.packaging.fitting import require_fitting
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import logger, progress
from edgedeploy.support.writing import new_file
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy_oak.heads.detectors import needs_classes
from edgedeploy_oak.heads.own import ASSUMED_STRIDES, USE_AUTO
from edgedeploy_oak.heads.parsed import ParsedBlob, is_written, own_blob, parsed_blob
from edgedeploy_oak.heads.proof import WrongHead, prove

if TYPE_CHECKING:
    from edgedeploy.contracts.manifest import ImageContract, Port
    from edgedeploy.runtime.build import Build

SUFFIX = ".tar.xz"
_RESIZE_MODES = ("stretch", "letterbox", "crop")  # an application fits its frames itself, in other ways too


def write_archive(build: Build, out: Path) -> None:
    with new_file(out) as draft:
        proven_archive(build, draft)
    if not out.name.endswith(SUFFIX):
        progress(f"depthai tells a model's format by its name, so end the archive's name in {SUFFIX}")


def proven_archive(build: Build, out: Path) -> tuple[ParsedBlob, dict[str, bytes]]:
    """Gives what it packed: the blob, and any file beside it."""
    manifest, task = build.manifest, build.manifest.task
    for port in manifest.inputs:
        require_fitting(port, "an archive's resize_mode", does=("crop",))
    try:
        blob = parsed_blob(build, for_camera=False, is_final=True)
        pack(out, manifest.name, blob)
        prove(build, blob, out)
    except (Decline, WrongHead) as cause:
        if isinstance(cause, WrongHead) and (task is None or isinstance(task, Detection)):
            hint = f"{USE_AUTO}, and build again" if is_written(build) else "use --format app"
            raise UsageError("bad-head", f"depthai's parser would decode this build wrongly: {cause}", hint) from None
        return _without_head(build, out, str(cause))
    _remark_on(build, blob)
    return blob, {}


def _without_head(build: Build, out: Path, cause: str) -> tuple[ParsedBlob, dict[str, bytes]]:
    blob, has_tail = own_blob(build), "host.onnx" in build.manifest.files
    if build.manifest.task:
        logger.warning("warning: the archive has no head, since %s; --format app gives its results", cause)
    if has_tail:
        progress("The archive also holds host.onnx, which makes the source's outputs from the blob's")
    files = {"host.onnx": (build.folder / "host.onnx").read_bytes()} if has_tail else {}
    pack(out, build.manifest.name, blob, files)
    return blob, files


def _remark_on(build: Build, blob: ParsedBlob) -> None:
    assert blob.head
    metadata, task, own = blob.head["metadata"], build.manifest.task, build.estimate
    if (strides := metadata.get("strides", ASSUMED_STRIDES)) != ASSUMED_STRIDES:
        progress(
            f"warning: depthai before 3.9 ignores an archive's strides and takes {ASSUMED_STRIDES}; "
            f"call setStrides({strides}) on the parser"
        )
    if others := [
        port.name for port in blob.outputs if not blob.is_the_builds and port.name not in blob.head["outputs"]
    ]:
        progress(f"{blob.head['parser']} has no place for scores, so read the output {' and '.join(others)} yourself")
    if not isinstance(task, Detection):
        return
    if is_written(build) and blob.head["parser"] == "YOLO" and needs_classes(task, metadata["n_classes"]):
        progress("The recipe's head asks for depthai's YOLO parser, whose NMS keeps one of two objects in one place")
    elif metadata.get("iou_threshold", 1) == 1 and task.nms_iou < 1 and blob.estimate and own:
        progress(
            f"The blob does NMS itself, since depthai's ignores classes. That takes it from an estimated {own.ms:.3g} "
            f"to {blob.estimate.ms:.3g} ms. --format app has no such cost, nor has task.nms_agnostic"
        )


def _port(port: Port) -> dict[str, Any]:
    return {"name": port.graph_name, "dtype": port.dtype, "shape": list(port.shape)}


def _input(frame: ImageContract | None) -> dict[str, Any]:
    if frame is None:
        return {"input_type": "raw", "preprocessing": {}}
    kind = "GRAY8" if frame.color == "gray" else f"{frame.color.upper()}888{'p' if frame.layout == 'nchw' else 'i'}"
    # No mean or scale: they are in the blob, and whatever read them here would apply them again.
    mode = {"resize_mode": frame.resize.upper()} if frame.resize in _RESIZE_MODES else {}
    preprocessing = {"dai_type": kind, **mode}
    return {"input_type": "image", "layout": frame.layout.upper(), "preprocessing": preprocessing}


def pack(
    out: Path, name: str, blob: ParsedBlob, files: Mapping[str, bytes] | None = None, path: str = "model.blob"
) -> None:
    model = {
        "metadata": {"name": name, "path": path, "precision": "float16"},
        "inputs": [_port(port) | _input(port.image) for port in blob.inputs],
        "outputs": [_port(port) for port in blob.outputs],
        "heads": [blob.head] if blob.head else None,
    }
    config = json.dumps({"config_version": "1.0", "model": model}, indent=2).encode()
    with tarfile.open(out, "w:xz", preset=1) as archive:  # weights hardly compress
        for member, data in {"config.json": config, path: blob.data, **(files or {})}.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
