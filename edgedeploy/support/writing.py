"""Writes the user's files and folders, whole or not at all.

A file is replaced only if edgedeploy wrote it and it is unchanged since. A folder lists the hashes of what was written
there, and those of single files are kept in the cache's folder.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from edgedeploy.support.cache import link_or_copy
from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import file_hash, tree_hashes
from edgedeploy.support.paths import cache_root
from edgedeploy.support.progress import progress
from edgedeploy.support.scratch import locked, scratch

BUILT = ".built.sha256"  # beside the files that a folder's own scripts made from it, in the format of sha256sum
_PENDING = ".edgedeploy-pending.json"  # the hashes of an update, so that one which was killed can be repeated
_NAMED = 5  # files in a message


def _refusal(paths: Sequence[Path], flag: str) -> UsageError:
    names = ", ".join(map(str, paths[:_NAMED])) + (f" and {len(paths) - _NAMED} more" if paths[_NAMED:] else "")
    it = "them" if paths[1:] else "it"
    return UsageError(
        "out-exists",
        f"{names} would be lost: either you changed {it}, or edgedeploy did not write {it}. Nothing was replaced",
        f"move or delete {it}, or choose another {flag}",
    )


@contextlib.contextmanager
def _written_files() -> Iterator[sqlite3.Connection]:
    cache_root().mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(cache_root() / "written.db", timeout=60)) as records, records:
        records.execute("CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, sha256 TEXT)")
        records.execute("CREATE INDEX IF NOT EXISTS by_hash ON files (sha256)")
        yield records


def require_replaceable(path: Path, flag: str = "--out") -> None:
    """For a command to call before its work. `flag` is the option that named the file."""
    if path.is_dir():
        raise UsageError("bad-out", f"{path} is a folder, and the result is one file", f"give {flag} a file's name")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    with _written_files() as records:
        if (
            not path.is_file()
            or not records.execute("SELECT 1 FROM files WHERE sha256 = ?", [file_hash(path)]).fetchone()
        ):
            raise _refusal([path], flag)


@contextlib.contextmanager
def new_file(path: Path, flag: str = "--out", *, force: bool = False) -> Iterator[Path]:
    """A path of the same name to write to. It takes the place of `path` once the block has ended well."""
    target = path.resolve()  # a link stays, and its file is replaced
    if not force:
        require_replaceable(path, flag)
    with scratch(target.parent) as staging:
        yield (draft := staging / path.name)
        if not force:
            require_replaceable(path, flag)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    with _written_files() as records:
        records.execute("REPLACE INTO files VALUES (?, ?)", [os.fsencode(target), file_hash(target)])


@contextlib.contextmanager
def staging_for(folder: Path) -> Iterator[Path]:
    """An empty folder on the same file system, for `update_folder`."""
    with scratch(folder if folder.is_dir() else folder.resolve().parent) as staging:
        (draft := staging / "new").mkdir()
        yield draft


def update_folder(
    draft: Path,
    folder: Path,
    earlier: Callable[[], Mapping[str, str]],
    *,
    derived: Collection[str] = (),
    keeps_edits: bool = False,
) -> None:
    """Moves the files of `draft` into `folder`, and removes those of the `earlier` listing that it lacks.

    The folder itself, and all else in it, stays as it is. `derived` files were made there from the earlier ones, so
    they go when those change. With `keeps_edits`, a file that the user changed stays if ours has not changed.
    """
    with contextlib.suppress(OSError):
        if not folder.exists():
            draft.rename(folder.resolve())
            return
    with locked(folder, wait=True):
        new, old, pending = tree_hashes(draft), earlier(), folder / _PENDING
        interrupted = json.loads(pending.read_bytes()) if pending.exists() else []
        ours = {*old.items(), *map(tuple, interrupted), *_built_there(folder, derived)}
        stale = [*old, *(name for name, _ in interrupted), *(derived if new != old else ())]
        changes, lost = [], []
        for name in dict.fromkeys([*new, *stale]):
            path = folder / name
            if Path(name).is_absolute() or ".." in Path(name).parts:
                continue  # a listing from elsewhere must not reach outside its folder
            held = file_hash(path) if path.is_file() else None
            if not os.path.lexists(path):
                changes += [name] * (name in new)
            elif held is not None and held == new.get(name):
                continue
            elif (name, held) in ours and not path.is_symlink() and not (name in derived and new == old):
                changes.append(name)
            elif keeps_edits and name in new and new[name] == old.get(name) and (name not in derived or new == old):
                progress(f"{path} keeps your changes")
            elif name in new or name in derived:
                lost.append(path)
        if lost:
            raise _refusal(lost, "--out")
        listed = draft.with_name(_PENDING)
        listed.write_text(json.dumps([*ours, *new.items()]))
        listed.replace(pending)
        try:
            _move_in(draft, folder, changes)
        finally:
            pending.unlink()


def _built_there(folder: Path, derived: Collection[str]) -> Iterator[tuple[str, str]]:
    for name in derived:
        if (record := (folder / name).with_name(BUILT)).is_file():
            yield from ((name, line.partition(" ")[0]) for line in record.read_text().splitlines())


def _move_in(draft: Path, folder: Path, names: Sequence[str]) -> None:
    """A name that `draft` lacks is removed. After any failure, Ctrl-C included, the earlier files are put back."""
    backups: dict[Path, Path | None] = {}
    try:
        for index, name in enumerate(names):
            path, backup = folder / name, None
            if path.exists():
                link_or_copy(path, backup := draft.with_name(f"old-{index}"))
            backups[path] = backup
            if not (draft / name).exists():
                path.unlink()
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if backup:
                shutil.copymode(backup, draft / name)
            (draft / name).replace(path)
    except BaseException:
        for path, backup in backups.items():
            with contextlib.suppress(OSError):
                backup.replace(path) if backup else path.unlink()
        raise
    finally:
        for name in names:  # of the folders that held only our files
            for parent in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):
                    (folder / parent).rmdir()
