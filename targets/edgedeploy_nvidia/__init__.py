"""Jetson boards and desktop GPUs: their profiles, the driver that reaches them, and their packagers."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.backend import Finding
from edgedeploy.target import Family
from edgedeploy_nvidia.profiles import PROFILES

if TYPE_CHECKING:
    from edgedeploy.devices.driver import Driver
    from edgedeploy.folder.build import Build


def _driver() -> Driver:
    from edgedeploy_nvidia.driver import NvidiaDriver

    return NvidiaDriver()


def _triton(build: Build, out: Path) -> None:
    from edgedeploy_nvidia.triton import package

    package(build, out)


def _deepstream(build: Build, out: Path) -> None:
    from edgedeploy_nvidia.deepstream import package

    package(build, out)


def _doctor() -> list[Finding]:
    return [Finding("OpenSSH", True, shutil.which("ssh") or "not installed; only ssh:// devices need it")]


family = Family(PROFILES, _driver, {"triton": _triton, "deepstream": _deepstream}, _doctor)

__all__ = ["family"]
