"""Walks a user's folder as a file manager shows it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

# What macOS, Synology, Windows and ext4 add to a folder or a drive.
_SYSTEM = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def walk(root: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that is not hidden, with its files' names, in a stable order.

    Linked folders come last, so that a folder is given once and under its own name. A link back up is not followed.
    """
    tops, seen = [root], set(root.resolve().parents)
    for top in tops:
        for folder, folders, names in os.walk(top, onerror=on_error):
            if (real := Path(folder).resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SYSTEM)
            tops += filter(Path.is_symlink, (Path(folder, name) for name in folders))
            yield Path(folder), sorted(name for name in names if not name.startswith("."))
