"""An application for a computer with an OAK on its USB."""

from __future__ import annotations

import shutil
from pathlib import Path

from edgedeploy.packaging.app import Platform, application
from edgedeploy.runtime.build import Build
from edgedeploy_myriad.devices.udev import SETUP

PLATFORM = Platform(
    title="an OAK",
    code=Path(__file__).with_name("app_device.py"),
    requirements=["depthai>=3,<4", "numpy", "opencv-python"],
    setup=f"With Python 3.9 or newer:\n\n    python3 -m pip install -r requirements.txt\n\n{SETUP}",
    address="the camera's id or IP address; by default, the first that depthai finds",
    camera="the OAK's colour camera",
)


def package(build: Build, out: Path) -> None:
    with application(build, out, PLATFORM) as folder:
        shutil.copyfile(build.folder / "model.blob", folder / "model.blob")
