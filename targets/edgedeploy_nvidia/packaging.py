"""What the packages for NVIDIA's devices have in common."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import UsageError
from edgedeploy_nvidia.release import bundle_files, engine_files
from edgedeploy_trt.scripts.nvidia_stack import ENGINE, PLUGIN_LIBRARY, RTX, read_spec

BUILT_THERE = (ENGINE, PLUGIN_LIBRARY)  # from a bundle, and so stale once that is replaced


def require_classic(build: Build, product: str) -> None:
    if build.manifest.details["module"] == RTX:
        raise UsageError(
            "wrong-runtime",
            f"{product} runs classic TensorRT, which cannot load this build's TensorRT-RTX engine",
            f"build with a Jetson target, or with --target desktop --set tensorrt=VERSION for the one in {product}",
        )


def plugin_libraries(build: Build) -> list[str]:
    spec = read_spec(str(build.folder))
    return [*([PLUGIN_LIBRARY] if spec["plugin_sources"] else []), *spec["plugin_libraries"]]


def copy_build(build: Build, folder: Path, engine_name: str = ENGINE, *, with_bundle: bool = False) -> None:
    """An engine goes with what it needs to run, and a bundle with what it needs to become an engine."""
    folder.mkdir(parents=True, exist_ok=True)
    files: Mapping[str, Path] = bundle_files(build, folder)
    if build.manifest.artifact == "engine":
        needed = {*plugin_libraries(build), "manifest.json", "host.onnx", *(files if with_bundle else ())}
        files = {**{name: path for name, path in files.items() if name in needed}, **engine_files(build)}
    for name, path in files.items():
        target = folder / (engine_name if name == ENGINE else name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path != target:
            shutil.copyfile(path, target)


def engine_note(build: Build, script: str, product: str) -> str:
    if build.manifest.artifact == "bundle":
        return f"No engine exists yet. Where {product} runs (inside its container, if any), run: python3 {script}"
    return build.manifest.runtime


def quoted(text: str) -> str:
    """A string literal of C, and of protobuf's text format."""
    plain = frozenset(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode()) + '"'
