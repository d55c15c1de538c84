"""The results of steps, by key. An entry appears whole, and is checked against its hashes on every use."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import tree_hashes
from edgedeploy.support.scratch import scratch, sweep

DEFAULT_CAP = "10GB"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def size_cap() -> int:
    text = os.environ.get("EDGEDEPLOY_CACHE_SIZE") or DEFAULT_CAP
    if not (match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([KMGT]?)B?\s*", text.upper())):
        raise UsageError("bad-setting", f"EDGEDEPLOY_CACHE_SIZE is '{text}'", "give a size such as 500MB or 20GB")
    return int(float(match[1]) * _UNITS[match[2]])


@dataclass(frozen=True)
class Entry:
    folder: Path
    size: int
    used: float


class Cache:
    """Readers get a private copy, made of hard links where it can be, so eviction never pulls a file from a build."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._steps = root / "steps"

    def scratch(self) -> contextlib.AbstractContextManager[Path]:
        return scratch(self.root / "tmp")

    def has(self, key: str) -> bool:
        return (self._steps / key).is_dir()

    def get(self, key: str, destination: Path) -> bool:
        """Puts the entry's files at `destination`, which must not exist. They must not be changed in place."""
        entry = self._steps / key
        try:
            expected = json.loads((entry / "entry.json").read_bytes())["files"]
            _link_tree(entry / "files", destination)
            if tree_hashes(destination) == expected:
                os.utime(entry / "entry.json")
                return True
        except (OSError, ValueError, KeyError, TypeError):
            pass
        shutil.rmtree(destination, ignore_errors=True)
        self._remove(entry)
        return False

    def put(self, key: str, folder: Path, hashes: dict[str, str] | None = None) -> None:
        """A cache that cannot be written, on a full disk say, does not fail a build."""
        cap = size_cap()
        size = folder_size(folder)
        if size > cap:
            return
        with contextlib.suppress(OSError), self.scratch() as staging:
            _link_tree(folder, staging / "entry" / "files")
            record = {"files": hashes or tree_hashes(folder), "size": size}
            (staging / "entry" / "entry.json").write_text(json.dumps(record))
            self._steps.mkdir(exist_ok=True)
            (staging / "entry").rename(self._steps / key)  # fails, harmlessly, if another build was first
            self._evict(cap, size)

    def through(self, key: str, destination: Path, make: Callable[[Path], None]) -> None:
        """Fills `destination` from the cache, or with `make`. Parallel builds wait for one another to make it once."""
        if self.get(key, destination):
            return
        with self._lock(key):
            if not self.get(key, destination):
                destination.mkdir(parents=True)
                make(destination)
                self.put(key, destination)

    @contextlib.contextmanager
    def _lock(self, key: str) -> Iterator[None]:
        from filelock import FileLock

        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / "locks" / key[:2]):  # by prefix, so that lock files do not pile up
            yield

    def entries(self) -> list[Entry]:
        found = []
        for folder in self._steps.glob("*"):
            try:
                record = folder / "entry.json"
                found.append(Entry(folder, int(json.loads(record.read_bytes())["size"]), record.stat().st_mtime))
            except (OSError, ValueError, KeyError, TypeError):
                self._remove(folder)
        return found

    def _evict(self, cap: int, added: int) -> None:
        """Reading every entry is slow, so it waits until a hundredth of the cap has been added."""
        tally = self.root / "added"
        with tally.open("a+") as file:
            file.write(f"{added}\n")
            file.seek(0)
            if sum(int(word) for word in file.read().split() if word.isdigit()) < cap / 100:
                return
        tally.unlink(missing_ok=True)
        entries = sorted(self.entries(), key=lambda entry: entry.used)
        total = sum(entry.size for entry in entries)
        for entry in entries:
            if total <= cap * 0.99:
                break
            self._remove(entry.folder)
            total -= entry.size

    def _remove(self, entry: Path) -> None:
        if entry.exists():
            with contextlib.suppress(OSError), self.scratch() as trash:
                entry.rename(trash / "entry")

    def clean(self) -> int:
        """Removes every entry, and returns the bytes freed."""
        entries = self.entries()
        for entry in entries:
            self._remove(entry.folder)
        sweep(self.root / "tmp")
        return sum(entry.size for entry in entries)


def folder_size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _link_tree(source: Path, destination: Path) -> None:
    shutil.copytree(source, destination, copy_function=link_or_copy)
