"""A standalone application (.dap): camera, resize, network, and a script that serves the results."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.support.progress import progress
from edgedeploy_myriad.hosted import model_of, table
from edgedeploy_oak import sdk
from edgedeploy_oak.camera import camera_frame
from edgedeploy_oak.writing import replacing

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

PORT = 5000
PROTOCOL = 1
PACKAGE_SECONDS = 600


def blob_hash(build: Build) -> str:
    return build.manifest.files["model.blob"]


def application_name(build: Build, name: str | None = None) -> str:
    """It ends in the blob's hash, so that reading it back shows which build a camera holds."""
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", name or build.manifest.name)
    return f"{stem[:40]}-{blob_hash(build)[:12]}"


def camera_script(build: Build, name: str, port: int = PORT) -> str:
    ports = table(build.manifest.device_outputs)
    greeting = {"protocol": PROTOCOL, "application": name, "blob": blob_hash(build), "outputs": ports}
    outputs = [(each["name"], each["dtype"], math.prod(each["shape"])) for each in ports]
    line = json.dumps(greeting).encode() + b"\n"
    return f"{Path(__file__).with_name('on_camera.py').read_text()}\n\nserve(node, {port}, {line!a}, {outputs!a})\n"


def write_application(build: Build, out: Path, name: str | None = None) -> None:
    frame, name = camera_frame(build), application_name(build, name)
    parts: dict[str, Any] = {
        "model": model_of(build),
        "frame": frame,
        "script": camera_script(build, name),
        "name": name,
    }
    with replacing(out) as draft:
        worker = sdk.pinned(sdk.PIPELINES)
        progress(f"Packaging the application {name}")
        worker.call("package", deadline=PACKAGE_SECONDS, path=draft, **parts)
