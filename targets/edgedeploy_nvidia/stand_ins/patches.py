"""Puts the stand-ins where an application looks for the real things."""

import builtins
import ctypes
import io
import os
import sys
from types import SimpleNamespace
from typing import Any, List

import cv2
from simulated_worker import ask

from . import runtime
from .cameras import DEPTH, video_capture
from .cuda import Driver
from .meter import meter

_load, _open = ctypes.CDLL, open
report = meter.report


def _library(name: Any, *arguments: Any, **keywords: Any) -> Any:
    """The emulation has its own form of each plugin."""
    folder, file = os.path.split(str(name))
    if file == "libedgedeploy_plugins.so" or os.path.basename(folder) == "plugin_libraries":
        return SimpleNamespace()
    return Driver() if file in ("libcuda.so.1", "nvcuda.dll") else _load(name, *arguments, **keywords)


def _file(path: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
    if mode == "rb" and os.path.basename(str(path)) == "model.engine":
        return io.BytesIO(os.fsencode(os.path.dirname(os.path.abspath(path))))
    return _open(path, mode, *arguments, **keywords)


def install() -> List[str]:
    for owner, name, stand_in in (
        (ctypes, "CDLL", _library),
        (builtins, "open", _file),
        (cv2, "VideoCapture", video_capture),
    ):
        setattr(owner, name, stand_in)
    sys.modules.update({name: runtime.module(name) for name in ("tensorrt", "tensorrt_rtx")})
    cameras = ask("cameras")
    flags = [f"--camera={index}" for index in range(len(cameras)) if cameras[1:]]
    flags += [f"--depth={DEPTH}{index}" for index, each in enumerate(cameras) if each["has_depth"]]
    return flags + [f"--fov={each['fov']}" for each in cameras[:1] if each["is_fov_known"]]
