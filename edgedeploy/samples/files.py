"""Finds sample files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path


def list_files(paths: Sequence[Path]) -> list[Path]:
    """The named files, and every file in the named folders that is not hidden, in a stable order."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            found += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
    return list(dict.fromkeys(found))
