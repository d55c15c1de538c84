"""Whether the camera's own frames can feed a build."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from edgedeploy.graph.core import show_dims
from edgedeploy.packaging.fitting import require_fitting
from edgedeploy.recipe.schema import example_image
from edgedeploy.standalone.transform import fit
from edgedeploy.support.errors import UsageError
from edgedeploy_myriad.devices.hardware import SHAVES_BESIDE_A_CAMERA

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

WIDTH, HEIGHT = 1920, 1080


def not_camera_ready(cause: str, remedy: str) -> UsageError:
    return UsageError("not-camera-ready", f"the camera cannot feed this build: {cause}", f"{remedy}, and build again")


def require_room_beside_camera(build: Build) -> None:
    if (shaves := build.manifest.details.get("shaves", 0)) > SHAVES_BESIDE_A_CAMERA:
        cause = f"it uses {shaves} shaves, and the camera leaves {SHAVES_BESIDE_A_CAMERA}"
        raise not_camera_ready(cause, "set targets.myriad.shaves to 6")
    if any(_tail_reads(build, port.graph_name) for port in build.manifest.inputs):
        raise not_camera_ready(
            "its host tail reads the frame, which stays on the device", "cut the model earlier with outputs"
        )


def camera_frame(build: Build) -> dict[str, Any]:
    """The frame to ask the camera for. depthai checks none of this, and the device would just never answer."""
    manifest = build.manifest
    if len(manifest.inputs) != 1 or len(manifest.device_inputs) != 1:
        names = ", ".join(f"'{port.name}'" for port in manifest.inputs)
        raise not_camera_ready(f"it takes {names or 'no input'}", "freeze all but the image with inputs.NAME.value")
    (port,) = manifest.inputs
    key = f"inputs.{port.name}.image"
    if port.image is None:
        raise not_camera_ready(
            f"input '{port.name}' is a {port.dtype} tensor {show_dims(port.shape)}, and not a frame",
            f"say what the model wants in {key}, as in {example_image(port.dtype)}",
        )
    if port.shape[0] != 1:
        raise not_camera_ready(f"it takes a batch of {port.shape[0]}", "set batch: 1")
    if port.image.layout != "nchw" and port.image.color != "gray":
        raise not_camera_ready(
            "it takes interleaved frames, and the camera's resizer gives planar ones", f"remove {key}.frame"
        )
    if port.image.width > WIDTH or port.image.height > HEIGHT:
        raise not_camera_ready(f"its frames are larger than {WIDTH}x{HEIGHT}", f"make inputs.{port.name}.shape smaller")
    require_room_beside_camera(build)
    require_fitting(port, "the camera's resizer", does=("crop", "crop_share"))
    back = fit((WIDTH, HEIGHT), port.image).inverse()
    region = back.forward(np.array([(0, 0), back.source])) / (WIDTH, HEIGHT)  # normalised corners in the camera's view
    return port.image.model_dump() | (
        {"region": region.ravel().tolist()} if port.image.resize == "crop" and port.image.crop_share < 1 else {}
    )


def _tail_reads(build: Build, name: str) -> bool:
    tail = build.folder / "host.onnx"
    if not tail.exists():
        return False
    import onnx

    return any(port.name == name for port in onnx.load(tail, load_external_data=False).graph.input)
