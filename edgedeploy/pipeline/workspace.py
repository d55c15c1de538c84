"""The cache and the scratch space of builds that run together."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from edgedeploy.support.cache import Cache
from edgedeploy.support.disk import disk_errors
from edgedeploy.support.paths import cache_root

T = TypeVar("T")


class Workspace:
    """A context manager, safe to use from several threads. With `cache=False` nothing outlives it."""

    def __init__(self, *, cache: bool = True) -> None:
        self.reuses = cache
        self._cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._memo: dict[str, tuple[threading.Lock, list[Any]]] = {}

    def __enter__(self) -> Self:
        with disk_errors():
            self.cache = Cache(cache_root())
            self._root = self._cleanup.enter_context(self.cache.scratch())
        if not self.reuses:
            self.cache = Cache(self.scratch())
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def scratch(self) -> Path:
        folder = self._root / str(next(self._numbers))
        folder.mkdir()
        return folder

    def shared(self, key: str, make: Callable[[], T]) -> T:
        """The result of `make`, which runs once for each key."""
        with self._lock:
            lock, slot = self._memo.setdefault(key, (threading.Lock(), []))
        with lock:
            if not slot:
                slot.append(make())
            return slot[0]

    def stored(self, key: str, make: Callable[[Path], None]) -> Path:
        """A folder that `make` fills, or has filled for an earlier build with this key."""
        folder = self.scratch() / "stored"
        self.cache.through(key, folder, make)
        return folder
