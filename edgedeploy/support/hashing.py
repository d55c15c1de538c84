"""Content hashes."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from edgedeploy.support.folders import walk


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_hashes(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and "__pycache__" not in path.parts[-2:])
    return {path.relative_to(folder).as_posix(): file_hash(path) for path in files}


def path_hash(path: Path) -> str:
    """Of a file or a folder. A missing path is reported later, by the step that reads it."""
    if not path.is_dir():
        return file_hash(path) if path.is_file() else "missing"
    links = (folder for folder, _ in walk(path) if folder != path and folder.is_symlink())
    return value_hash(tree_hashes(path) | {link.relative_to(path).as_posix(): tree_hashes(link) for link in links})


def value_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return path_hash(value)
    return value.tolist() if hasattr(value, "tolist") else repr(value)
