"""Content hashes."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_hashes(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and "__pycache__" not in path.parts[-2:])
    return {path.relative_to(folder).as_posix(): file_hash(path) for path in files}


def path_hash(path: Path) -> str:
    """Of a file or a folder. A missing path is reported later, by the step that reads it."""
    return value_hash(tree_hashes(path)) if path.is_dir() else file_hash(path) if path.is_file() else "missing"


def value_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return path_hash(value)
    return value.tolist() if hasattr(value, "tolist") else repr(value)
