"""What the Triton and DeepStream packages have in common."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress
from edgedeploy_nvidia.release import bundle_files, engine_files
from edgedeploy_trt.scripts.nvidia_stack import ENGINE, PLUGIN_LIBRARY, RTX, read_spec

NOTES = "EDGEDEPLOY.txt"  # also the mark of a folder that may be replaced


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


def copy_build(build: Build, folder: Path, engine_name: str = ENGINE) -> None:
    """An engine goes with what it needs to run, and a bundle with what it needs to become an engine."""
    files: Mapping[str, Path] = bundle_files(build)
    if build.manifest.artifact == "engine":
        needed = {*plugin_libraries(build), "manifest.json", "host.onnx"}
        files = {**{name: path for name, path in files.items() if name in needed}, **engine_files(build)}
    for name, path in files.items():
        target = folder / (engine_name if name == ENGINE else name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def caveats(build: Build, script: str, product: str) -> list[str]:
    manifest = build.manifest
    notes = [manifest.runtime]
    if manifest.artifact == "bundle":
        notes = [f"No engine exists yet. Where {product} runs (inside its container, if any), run: python3 {script}"]
    if "host.onnx" in manifest.files:
        notes.append(f"{product} gives the engine's outputs only. The model's own need host.onnx to be run on them.")
    if padded := [port.name for port in manifest.outputs if port.lengths]:
        notes.append(f"These outputs are padded, and manifest.json names their true lengths: {', '.join(padded)}")
    return notes


@contextlib.contextmanager
def replacing(folder: Path, notes: Sequence[str]) -> Iterator[Path]:
    """Gives an empty folder that takes `folder`'s place once it is whole."""
    if folder.exists() and not (folder / NOTES).is_file() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError("out-exists", f"{folder} exists, and is not an earlier package", "choose another --out")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edgedeploy-", dir=folder.parent) as scratch:
        fresh = Path(scratch) / "new"
        fresh.mkdir()
        yield fresh
        written = sorted(path.relative_to(fresh).as_posix() for path in fresh.rglob("*") if path.is_file())
        (fresh / NOTES).write_text("\n".join([*notes, "", "Files:", *written, ""]), encoding="utf-8")
        if folder.exists():
            _keep_additions(folder, fresh)
            folder.rename(Path(scratch) / "old")
        fresh.rename(folder)
    for note in notes:
        progress(note)


def _keep_additions(old: Path, fresh: Path) -> None:
    """A user's own files, such as labels, stay. An engine built from the earlier bundle does not."""
    listing = old / NOTES
    ours = listing.read_text(encoding="utf-8").rpartition("\nFiles:\n")[2].splitlines() if listing.exists() else []
    for path in old.rglob("*"):
        name = path.relative_to(old).as_posix()
        stale = name in ours or path.name in (ENGINE, PLUGIN_LIBRARY) or "__pycache__" in path.parts
        if (path.is_symlink() or path.is_file()) and not stale and not (fresh / name).exists():
            (fresh / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, fresh / name, follow_symlinks=False)
