"""Which TensorRT a build is for, and whether its engine can be built on this machine."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgedeploy.support import extras
from edgedeploy_trt.options import OLDEST, RTX_SMS, Options, Version, parse_version, show_version
from edgedeploy_trt.scripts.nvidia_stack import CLASSIC, RTX

SCRIPTS = Path(__file__).with_name("scripts")
DESKTOP_DEFAULT: Version = (10, 13)
PROBE_SECONDS = 60
# Desktop Linux, WSL and Jetson. Without any of them no driver can answer, and no worker is started to ask.
DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap")


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int

    def __str__(self) -> str:
        return f"{self.name} (SM {self.sm})"


@dataclass(frozen=True)
class Library:
    version: Version | None  # None is TensorRT-RTX
    builds_here: bool

    @property
    def module(self) -> str:
        return CLASSIC if self.version else RTX

    @property
    def key(self) -> str:
        """As the recipe's `tensorrt` spells it."""
        return show_version(self.version) if self.version else "rtx"


def library_name(version: Version | None) -> str:
    return f"TensorRT {show_version(version)}" if version else "TensorRT-RTX"


def _ask(question: str, **arguments: Any) -> object:
    from edgedeploy.support.workers import Worker

    worker = Worker("TensorRT", SCRIPTS / "nvidia_stack.py")
    return worker.call(question, deadline=PROBE_SECONDS, reuse=False, **arguments)


@cache
def local_gpu() -> Gpu | None:
    if os.name != "nt" and not any(map(os.path.exists, DRIVER_FILES)):
        return None
    found = _ask("find_gpu")
    return Gpu(**found) if isinstance(found, dict) else None


@cache
def installed(module: str) -> str | None:
    """The library's full version."""
    if find_spec(module) is None:
        return None
    # JetPack's and the tar archive's bindings may have no package metadata.
    names = [f"{module.replace('_', '-')}{suffix}" for suffix in ("-cu13", "-cu12", "")]
    found = next(filter(None, map(extras.version, names)), None) or _ask("find_version", module=module)
    return found if isinstance(found, str) else None


def _usable_classic(sm: int | None) -> Version | None:
    gpu = local_gpu()
    if gpu is None or sm not in (None, gpu.sm) or (text := installed(CLASSIC)) is None:
        return None
    return parse_version(text) if parse_version(text) >= OLDEST else None


def choose(options: Options) -> Library:
    here = not options.bundle
    if options.tensorrt == "rtx":
        return Library(None, here)
    local = _usable_classic(options.sm)
    if options.tensorrt not in ("auto", "classic"):
        version = parse_version(options.tensorrt)
        return Library(version, here and version == local)
    if local:
        return Library(local, here)
    if options.tensorrt == "auto" and not options.plugin_libraries and options.sm in (None, *RTX_SMS):
        return Library(None, here)
    return Library(DESKTOP_DEFAULT, False)


def parser_for(library: Library) -> str | None:
    """The module whose parser can be asked here. TensorRT-RTX's needs no GPU, so it stands in for a board's."""
    if library.builds_here:
        return library.module
    return RTX if find_spec(RTX) else None
