"""Puts a finished build in its place, whole or not at all."""

from __future__ import annotations

import ctypes
import errno
import json
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from edgedeploy.pipeline import registry
from edgedeploy.support.cache import link_or_copy
from edgedeploy.support.errors import UsageError
from edgedeploy.support.scratch import scratch

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def files_of(folder: Path) -> set[str] | None:
    """What the build in this folder wrote, or None if it is no build."""
    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
        if isinstance(manifest["format_version"], int) and isinstance(manifest["artifact"], str):
            return {"manifest.json", *manifest["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def check_destination(out: Path, needed: Iterable[Path] = ()) -> None:
    """`needed` are the files that this build reads, which it must not replace."""
    if not out.exists():
        blocker = next(parent for parent in out.parents if parent.exists())
        if not blocker.is_dir():
            raise UsageError("bad-out", f"cannot create {out}: {blocker} is a file", "choose another --out")
        return
    if not out.is_dir() or (files_of(out) is None and any(out.iterdir())):
        raise UsageError(
            "not-a-build",
            f"{out} exists and is not an edgedeploy build, so it will not be replaced",
            "choose a new or empty folder for --out",
        )
    if Path.cwd().is_relative_to(out):
        raise UsageError(
            "bad-out", f"{out} holds the working directory", "name a folder inside it, such as --out build"
        )
    if inside := next((path for path in needed if path.resolve().is_relative_to(out)), None):
        raise UsageError("bad-out", f"this build reads {inside}, and would replace it", "choose another --out")


def publish(built: Path, out: Path, *, cached: bool) -> None:
    """Copies `built` beside `out`, then swaps the two in one step. Files that the user added to `out` are kept."""
    with scratch(out.parent) as staging:
        new = staging / "new"
        # A cached file is copied, so that editing one build folder cannot change another.
        shutil.copytree(built, new, copy_function=shutil.copyfile if cached else link_or_copy)
        try:
            new.rename(out)  # if there is no earlier build
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            check_destination(out)
            _keep_additions(out, new)
            _exchange(new, out, staging / "old")


def _keep_additions(old: Path, new: Path) -> None:
    written = files_of(old) or set()
    made_there = {name for each in registry.backend_names() for name in registry.backend(each).made_on_device}
    for path in old.rglob("*"):
        name = path.relative_to(old)
        # What a bundle's script made from the old model must not pass for the new one's.
        derived = name.parts[0] in made_there or "__pycache__" in name.parts
        if name.as_posix() in written or derived or (new / name).exists() or (path.is_dir() and not path.is_symlink()):
            continue
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            (new / name).symlink_to(path.readlink())
        else:
            link_or_copy(path, new / name)


def _exchange(new: Path, out: Path, aside: Path) -> None:
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap and swap(_AT_FDCWD, os.fsencode(new), _AT_FDCWD, os.fsencode(out), _RENAME_EXCHANGE) == 0:
        return
    out.rename(aside)
    try:
        new.rename(out)
    except BaseException:
        aside.rename(out)
        raise
