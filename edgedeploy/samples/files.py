"""Finds sample files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from edgedeploy.support.errors import UsageError
from edgedeploy.support.folders import walk


def _unreadable(error: OSError) -> NoReturn:
    message = f"cannot read the folder {error.filename}: {error.strerror}"
    raise UsageError("bad-folder", message, "make it readable, or move it elsewhere")


def list_files(paths: Sequence[Path]) -> list[Path]:
    """The named files, and every file in the named folders that is not hidden, in a stable order."""
    found = []
    for path in paths:
        inside = (folder / name for folder, names in walk(path, _unreadable) for name in names)
        found += list(inside) if path.is_dir() else [path]
    if broken := next((path for path in found if not path.suffix and path.is_symlink() and not path.exists()), None):
        message = f"{broken} is a link to {broken.readlink()}, which does not exist"
        raise UsageError("bad-folder", message, "mount or restore that folder, or remove the link")
    return list(dict.fromkeys(found))
