"""Puts a finished build in its place, whole or not at all."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from edgedeploy.pipeline.targets import registry
from edgedeploy.support.cache import link_or_copy
from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import file_hash
from edgedeploy.support.writing import staging_for, update_folder


def files_of(folder: Path) -> dict[str, str]:
    """The hash of each file that the build in this folder wrote. Empty if it is no build."""
    path = folder / "manifest.json"
    try:
        manifest = json.loads(path.read_bytes())
        if isinstance(manifest["format_version"], int) and isinstance(manifest["artifact"], str):
            return {**manifest["files"], path.name: file_hash(path)}
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return {}


def check_destination(out: Path, needed: Iterable[Path] = ()) -> None:
    """`needed` are the files that this build reads, which it must not replace."""
    if not out.exists():
        blocker = next(parent for parent in out.parents if parent.exists())
        if not blocker.is_dir():
            raise UsageError("bad-out", f"cannot create {out}: {blocker} is a file", "choose another --out")
        return
    if not out.is_dir() or (not files_of(out) and any(out.glob("[!.]*"))):
        raise UsageError(
            "not-a-build",
            f"{out} exists and is not an edgedeploy build, so it will not be replaced",
            "choose a new or empty folder for --out",
        )
    if inside := next((path for path in needed if path.resolve().is_relative_to(out)), None):
        raise UsageError("bad-out", f"this build reads {inside}, and would replace it", "choose another --out")


def put_in_place(built: Path, out: Path, *, cached: bool) -> None:
    # What a bundle's script made from the old model must not pass for the new one's.
    made = {name for each in registry.backend_names() for name in registry.backend(each).made_on_device}
    models = [name.removesuffix("manifest.json") for name in files_of(out) if name.endswith("/manifest.json")]
    derived = {folder + name for folder in ("", *models) for name in made}
    with staging_for(out) as draft:
        # A cached file is copied, so that editing one build folder cannot change another.
        copy = shutil.copyfile if cached else link_or_copy
        shutil.copytree(built, draft, copy_function=copy, dirs_exist_ok=True)
        update_folder(draft, out, lambda: files_of(out), derived=derived)
