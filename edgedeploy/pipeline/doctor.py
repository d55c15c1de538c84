"""What is installed, and what each missing part would be needed for."""

from __future__ import annotations

import os
import platform
import shutil

from edgedeploy._version import __version__
from edgedeploy.contracts.finding import Finding
from edgedeploy.pipeline.targets import registry
from edgedeploy.support import extras
from edgedeploy.support.paths import cache_root

ROOM = 2 * 10**9  # for the pinned environments and some builds


def _packages(subject: str, extra: str, *names: str) -> Finding:
    versions = {name: extras.version(name) for name in names}
    if missing := [name for name, version in versions.items() if version is None]:
        return Finding(subject, False, f"not installed: {', '.join(missing)}", f"run: {extras.install_command(extra)}")
    return Finding(subject, True, ", ".join(f"{name} {version}" for name, version in versions.items()))


def _cache() -> Finding:
    root = cache_root()
    nearest = next(path for path in (root, *root.parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    usable = nearest.is_dir() and os.access(nearest, os.W_OK) and free > ROOM
    hint = None if usable else "set EDGEDEPLOY_CACHE to a writable folder with 2 GB free"
    return Finding("cache", usable, f"{root} ({free / 1e9:.0f} GB free)", hint)


def examine() -> list[Finding]:
    system = f"{__version__} on Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    findings = [
        Finding("edgedeploy", True, system),
        _cache(),
        _packages("ONNX sources", "", "onnx", "onnxruntime"),
        _packages("TensorFlow sources", "tensorflow", "tensorflow", "tf-keras", "tf2onnx", "ai-edge-litert"),
    ]
    for name in registry.backend_names():
        findings += registry.backend(name).doctor()
    for family in registry.families().values():
        findings += family.doctor() if family.doctor else []
    return findings
