"""A standalone application (.dap): camera, resize, network, and a script that serves the results."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.support.progress import progress
from edgedeploy.support.writing import new_file
from edgedeploy_myriad.devices.hosted import model_of, table
from edgedeploy_oak import sdk
from edgedeploy_oak.camera import camera_frame
from edgedeploy_oak.tokens import new_token, token_folder, token_id

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

PORT = 5000
PROTOCOL = 2
PACKAGE_SECONDS = 600


def blob_hash(build: Build) -> str:
    return build.manifest.files["model.blob"]


def application_name(build: Build, name: str | None = None) -> str:
    """It ends in the blob's hash, so that reading it back shows which build a camera holds."""
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", name or build.manifest.name)
    return f"{stem[:40]}-{blob_hash(build)[:12]}"


def camera_script(build: Build, name: str, token: str, port: int = PORT) -> str:
    ports = table(build.manifest.device_outputs)
    outputs = [(each["name"], each["dtype"], math.prod(each["shape"])) for each in ports]
    lines = (
        json.dumps({"protocol": PROTOCOL, "token_id": token_id(token)}),
        token,
        json.dumps({"application": name, "blob": blob_hash(build), "outputs": ports}),
    )
    arguments = ", ".join(ascii(f"{line}\n".encode()) for line in lines)
    return f"{Path(__file__).with_name('on_camera.py').read_text()}\n\nserve(node, {port}, {arguments}, {outputs!a})\n"


def write_application(build: Build, out: Path, name: str | None = None) -> None:
    frame, name = camera_frame(build), application_name(build, name)
    with new_file(out) as draft:
        worker, script = sdk.pinned(sdk.PIPELINES), camera_script(build, name, new_token())
        progress(f"Packaging the application {name}. Its token is kept in {token_folder()}")
        worker.call(
            "package",
            deadline=PACKAGE_SECONDS,
            path=draft,
            model=model_of(build),
            frame=frame,
            script=script,
            name=name,
        )
        draft.chmod(0o600)  # it holds the token
