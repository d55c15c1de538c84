"""An application for a Jetson, or for a computer with a GPU."""

from __future__ import annotations

from pathlib import Path

from edgedeploy.packaging.app import Platform, hosted_application
from edgedeploy.runtime.build import Build
from edgedeploy_nvidia.packaging import BUILT_THERE, copy_build
from edgedeploy_trt.scripts.nvidia_stack import RTX

_ON_A_JETSON = """\
JetPack brings TensorRT, OpenCV and NumPy, so use the system's Python 3.6 or newer, or a virtual environment with
`--system-site-packages`. On another computer, add `tensorrt` with pip.

    python3 -m pip install --upgrade pip
    python3 -m pip install -r requirements.txt"""
_WITH_RTX = "    python3 -m pip install -r requirements.txt"
_BUNDLE = "Then make the engine, once, on the machine that will run it. That takes minutes:"
_ENGINE = "{runtime} For another machine, make the engine again there:"


def _platform(build: Build) -> Platform:
    manifest = build.manifest
    is_rtx = manifest.details["module"] == RTX
    install = _WITH_RTX if is_rtx else _ON_A_JETSON
    engine = _BUNDLE if manifest.artifact == "bundle" else _ENGINE.format(runtime=manifest.runtime)
    return Platform(
        title="an NVIDIA GPU or a Jetson",
        # OpenCV from PyPI would hide JetPack's, which alone reads a Jetson's CSI cameras.
        requirements=[
            "numpy",
            'opencv-python; platform_machine != "aarch64"',
            *(["tensorrt-rtx-cu13"] if is_rtx else []),
        ],
        setup=f"{install}\n\n{engine}\n\n    python3 build_engine.py",
        address="the GPU's number; by default, the first",
        built_there=BUILT_THERE,
    )


def package(build: Build, out: Path) -> None:
    with hosted_application(build, out, Path(__file__).with_name("app_device.py"), _platform(build)) as folder:
        copy_build(build, folder, with_bundle=True)
