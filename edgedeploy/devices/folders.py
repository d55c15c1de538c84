"""Writes a package that is a folder, whole or not at all."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress

NOTES = "EDGEDEPLOY.txt"  # also the mark of a folder that may be replaced


def _require_replaceable(folder: Path) -> None:
    if folder.exists() and not (folder / NOTES).is_file() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError("out-exists", f"{folder} exists, and is not an earlier package", "choose another --out")


@contextlib.contextmanager
def replacing(folder: Path, notes: Sequence[str], derived: Collection[str] = ()) -> Iterator[Path]:
    """Gives an empty folder that takes `folder`'s place once it is whole.

    A user's own files stay. Those named in `derived` were made from the earlier package's, and go with it.
    """
    _require_replaceable(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edgedeploy-", dir=folder.parent) as scratch:
        fresh = Path(scratch) / "new"
        fresh.mkdir()
        yield fresh
        written = sorted(path.relative_to(fresh).as_posix() for path in fresh.rglob("*") if path.is_file())
        (fresh / NOTES).write_text("\n".join([*notes, "", "Files:", *written, ""]), encoding="utf-8")
        if folder.exists():
            _keep_additions(folder, fresh, derived)
            folder.rename(Path(scratch) / "old")
        fresh.rename(folder)
    for note in notes:
        progress(note)


def _keep_additions(old: Path, fresh: Path, derived: Collection[str]) -> None:
    listing = old / NOTES
    ours = listing.read_text(encoding="utf-8").rpartition("\nFiles:\n")[2].splitlines() if listing.exists() else []
    for path in old.rglob("*"):
        name = path.relative_to(old).as_posix()
        stale = name in ours or path.name in derived or "__pycache__" in path.parts
        if (path.is_symlink() or path.is_file()) and not stale and not (fresh / name).exists():
            (fresh / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, fresh / name, follow_symlinks=False)
