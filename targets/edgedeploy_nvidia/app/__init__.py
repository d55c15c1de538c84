"""An application for a Jetson, or for a computer with a GPU."""

from __future__ import annotations

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from edgedeploy.packaging.app import Application, Platform, application
from edgedeploy.packaging.proof import prove_application
from edgedeploy.recipe.schema import Frame
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.results import frames_in_a_run
from edgedeploy.support.errors import EdgeDeployError
from edgedeploy.support.progress import logger, progress
from edgedeploy.support.workers.environments import Environment
from edgedeploy_nvidia.board import lowered_again
from edgedeploy_nvidia.packaging import BUILT_THERE, copy_build
from edgedeploy_trt.library import SCRIPTS
from edgedeploy_trt.scripts.nvidia_stack import RTX

HERE = Path(__file__).parent
OPENCV = Environment("opencv", "OpenCV", ("3.11", "3.12", "3.13"), HERE.parent / "opencv.txt")
AS_OPENCV_HAS_IT = Frame(color="bgr", layout="nhwc")
# JetPack's OpenCV alone reads CSI cameras, and needs NumPy 1. The wheel of 1.19.5 dies on JetPack 4's boards.
REQUIREMENTS = ['numpy<2,!=1.19.5; platform_machine == "aarch64"', 'opencv-python; platform_machine != "aarch64"']
_ON_A_JETSON = """\
JetPack brings TensorRT, OpenCV and NumPy, so use the system's Python 3.6 or newer, or a virtual environment with
`--system-site-packages`. On another computer, add `tensorrt` with pip.

    python3 -m pip install --upgrade pip
    python3 -m pip install -r requirements.txt"""
_WITH_RTX = "    python3 -m pip install -r requirements.txt"
_BUNDLE = "Then make the engine, once, on the machine that will run it. That takes minutes:"
_ENGINE = "{runtime} For another machine, make the engine again there:"


def _platform(whole: Build | Cascade) -> Platform:
    manifest = next(iter(whole.models.values())).manifest
    is_rtx, is_one = manifest.details["module"] == RTX, isinstance(whole, Build)
    engine = _BUNDLE if manifest.artifact == "bundle" else _ENGINE.format(runtime=manifest.runtime)
    building = (
        "python3 build_engine.py" if is_one else 'for model in models/*/; do python3 "$model/build_engine.py"; done'
    )
    return Platform(
        title="an NVIDIA GPU or a Jetson",
        requirements=[*REQUIREMENTS, *(["tensorrt-rtx-cu13"] if is_rtx else [])],
        setup=f"{_WITH_RTX if is_rtx else _ON_A_JETSON}\n\n{engine}\n\n    {building}",
        address="the GPU's number; by default, the first",
        built_there=BUILT_THERE
        if is_one
        else [f"models/{name}/{file}" for name in whole.models for file in BUILT_THERE],
    )


def _for_the_application(build: Build) -> Build:
    progress(f"Lowering {build.manifest.name} again, so that its engine takes OpenCV's frames and decodes")
    try:
        return lowered_again(build, {"with_decoding": True}, frame=AS_OPENCV_HAS_IT, target=build.manifest.target)
    except EdgeDeployError as error:
        logger.warning("warning: the host will arrange frames and decode, which is slower: %s", error.message)
        return build


def _add_model(app: Application, name: str, verified: Build) -> None:
    build = _for_the_application(verified)
    copy_build(build, app.folder_of(name), with_bundle=True)
    manifest, made = build.manifest, {port.graph_name for port in build.manifest.device_outputs}
    needed = {each for port in manifest.decoded for each in (port.graph_name, *port.lengths.values())}
    decodes = build is verified or not needed <= made
    if not decodes:
        (app.folder_of(name) / "host.onnx").unlink(missing_ok=True)
    app.describe(name, manifest, decodes=decodes, like=build, batch_size=frames_in_a_run(build))


def package(whole: Build | Cascade, out: Path) -> None:
    with application(whole, out, _platform(whole), HERE / "nvidia.md.j2") as app:
        for name, build in whole.models.items():
            _add_model(app, name, build)
        for script in ("run_engine.py", "nvidia_stack.py"):
            shutil.copyfile(SCRIPTS / script, app.folder / script)
        shutil.copyfile(HERE / "app_main.py", app.folder / "main.py")
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(HERE / "gpu", app.folder / "gpu", ignore=ignore, copy_function=shutil.copyfile)
        if any(each.manifest.needs_code for each in whole.models.values()):
            logger.warning("warning: the application is unproven, since simulating it would run the build's own code")
        else:
            prove_application(whole, app.folder)


def simulator() -> tuple[Path, Path]:
    return Path(sys.executable) if find_spec("cv2") else OPENCV.ensure(), HERE.parent / "stand_ins"
