"""Jetson boards and desktop GPUs: their profiles, the driver that reaches them, and their packagers."""

from __future__ import annotations

import shutil

from edgedeploy.contracts.family import Family
from edgedeploy.contracts.finding import Finding
from edgedeploy_nvidia.profiles import PROFILES


def _doctor() -> list[Finding]:
    return [Finding("OpenSSH", True, shutil.which("ssh") or "not installed; only ssh:// devices need it")]


family = Family(
    PROFILES,
    driver="edgedeploy_nvidia.driver:NvidiaDriver",
    packagers={
        "triton": "edgedeploy_nvidia.triton:package",
        "deepstream": "edgedeploy_nvidia.deepstream:package",
        "app": "edgedeploy_nvidia.app:package",
    },
    cascade_formats=("app", "deepstream"),
    simulator="edgedeploy_nvidia.app:simulator",
    doctor=_doctor,
)

__all__ = ["family"]
