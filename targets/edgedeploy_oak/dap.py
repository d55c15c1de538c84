"""A standalone application (.dap): camera, resize, network, parser, and a script that serves the results."""

from __future__ import annotations

import contextlib
import json
import math
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.graph import Decline
from edgedeploy.standalone.results import MIN_SCORE, label_of
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress
from edgedeploy.support.writing import new_file
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy_myriad.devices.hosted import table
from edgedeploy_oak import sdk
from edgedeploy_oak.archive import pack
from edgedeploy_oak.camera import camera_frame
from edgedeploy_oak.heads.parsed import ParsedBlob, own_blob, parsed_blob, script_iou
from edgedeploy_oak.heads.proof import WrongHead, prove
from edgedeploy_oak.tokens import new_token, token_folder, token_id

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

HERE = Path(__file__).parent
PORT = 5000
TENSORS, DETECTIONS = 2, 3  # the protocols
PACKAGE_SECONDS = 600
FEW_NUMBERS = 2_000  # of a frame's outputs, as in a finished list of detections, which a parser would not shorten
MOST_NUMBERS = 50_000  # for the script to pack. A PC takes 2 ms, and a camera's Python perhaps 50 times as long


def blob_hash(build: Build) -> str:
    return build.manifest.files["model.blob"]


def application_name(build: Build, name: str | None = None) -> str:
    """It ends in the blob's hash, so that reading it back shows which build a camera holds."""
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", name or build.manifest.name)
    return f"{stem[:40]}-{blob_hash(build)[:12]}"


def served_blob(build: Build) -> ParsedBlob:
    """It has a head where the camera is to decode it."""
    task, numbers = build.manifest.task, sum(math.prod(each["shape"]) for each in table(build.manifest.device_outputs))
    cause = f"its task is {task.kind}" if task else "it has no task"
    if isinstance(task, Detection) and numbers > FEW_NUMBERS:
        cause = "depthai 2's parser gives only plain boxes"
        with contextlib.suppress(Decline):
            if not (task.keypoints or task.prototypes or task.nms_merge):
                return parsed_blob(build, for_camera=False, is_final=False)
    if numbers > MOST_NUMBERS:
        message = (
            f"the camera's script would have to send {numbers:,} numbers a frame, and it can handle {MOST_NUMBERS:,}. "
            f"The camera cannot decode this build, since {cause}"
        )
        hint = "run it from a host, with `edgedeploy package --format app`" + "; or build it with --auto" * (not task)
        raise UsageError("too-much-to-serve", message, hint)
    return own_blob(build)


def _encoder(build: Build, blob: ParsedBlob) -> str:
    """The script's expression for it."""
    if blob.head is None:
        outputs = [(each["name"], each["dtype"], math.prod(each["shape"])) for each in table(blob.outputs)]
        return f"as_tensors({outputs!a})"
    task, frame = build.manifest.task, blob.inputs[0].image
    assert isinstance(task, Detection) and frame
    classes = task.class_ids or range(len(task.labels))
    named = [(json.dumps(label_of(task.labels, each)), each) for each in classes]
    return f"as_detections({named!a}, {(frame.width, frame.height)}, {script_iou(task, blob)})"


def camera_script(build: Build, blob: ParsedBlob, name: str, token: str, port: int = PORT) -> str:
    description = {"application": name, "blob": blob_hash(build)} | (
        {} if blob.head else {"outputs": table(blob.outputs)}
    )
    greeting = {"protocol": DETECTIONS if blob.head else TENSORS, "token_id": token_id(token)}
    lines = ", ".join(ascii(f"{line}\n".encode()) for line in (json.dumps(greeting), token, json.dumps(description)))
    files = (HERE / "app/oak/scripts/suppress.py", HERE / "on_camera.py")
    return "\n".join(
        [*(each.read_text() for each in files), f"serve(node, {port}, {lines}, {_encoder(build, blob)})\n"]
    )


def _parser(build: Build, blob: ParsedBlob) -> dict[str, Any] | None:
    """Its settings, as depthai 2 takes them."""
    if blob.head is None:
        return None
    metadata, frame = blob.head["metadata"], blob.inputs[0].image
    if blob.head["parser"] == "SSD":
        return {"confidence": MIN_SCORE}
    assert frame
    anchors, masks = list[float](), {}
    for stride, own in zip(metadata["strides"], metadata.get("anchors") or (), strict=False):
        masks[f"side{frame.width // stride}"] = list(range(len(anchors) // 2, len(anchors) // 2 + len(own)))
        anchors += [side for anchor in own for side in anchor]
    iou = 1 if script_iou(build.manifest.task, blob) else metadata["iou_threshold"]
    return {"confidence": MIN_SCORE, "classes": metadata["n_classes"], "iou": iou, "anchors": anchors, "masks": masks}


def write_application(build: Build, blob: ParsedBlob, out: Path, name: str | None = None) -> None:
    frame, name = camera_frame(build), application_name(build, name)
    with new_file(out) as draft, tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        (path := Path(folder, "model.blob")).write_bytes(blob.data)
        if blob.head:
            _prove(build, blob, Path(folder, "model.tar.xz"))
        worker, script = sdk.pinned(sdk.PIPELINES), camera_script(build, blob, name, new_token())
        progress(f"Packaging the application {name}. Its token is kept in {token_folder()}")
        arguments: dict[str, Any] = {
            "blob": path,
            "frame": frame,
            "parser": _parser(build, blob),
            "script": script,
            "name": name,
        }
        worker.call("package", deadline=PACKAGE_SECONDS, path=draft, **arguments)
        draft.chmod(0o600)  # it holds the token


def _prove(build: Build, blob: ParsedBlob, archive: Path) -> None:
    """depthai 2 has no parser for a PC, so that of depthai 3 stands for it."""
    pack(archive, build.manifest.name, blob)
    try:
        prove(build, blob, archive, is_final=False)
    except WrongHead as cause:
        message = f"the camera's parser would decode this build wrongly: {cause}"
        raise UsageError("bad-head", message, "run it from a host, with `edgedeploy package --format app`") from None


def package(build: Build, out: Path) -> None:
    camera_frame(build)
    write_application(build, served_blob(build), out)
