"""Verified TensorRT engines and Myriad X blobs from TensorFlow and ONNX models."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgedeploy._version import __version__
from edgedeploy.support.errors import EdgeDeployError

if TYPE_CHECKING:
    from edgedeploy.api import build
    from edgedeploy.runtime.build import Build
    from edgedeploy.runtime.cascade import Cascade

__all__ = ["Build", "Cascade", "EdgeDeployError", "__version__", "build"]

_LAZY = {"Build": "edgedeploy.runtime.build", "Cascade": "edgedeploy.runtime.cascade", "build": "edgedeploy.api"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'edgedeploy' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_LAZY[name]), name)
