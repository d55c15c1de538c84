"""Sequences with an item for each sample, of which only one need be in memory at a time."""

from __future__ import annotations

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar, overload

from edgedeploy.support.paths import cache_root

T = TypeVar("T")
IN_MEMORY = 16 << 20  # bytes of one spool; beyond them it moves to the disk


class Lazy(Sequence[T], Generic[T]):
    """`function` of each of `items`, computed whenever it is read."""

    def __init__(self, function: Callable[[Any], T], items: Sequence[Any]) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...

    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        chosen = self._items[index]
        return Lazy(self._function, chosen) if isinstance(index, slice) else self._function(chosen)

    def __iter__(self) -> Any:
        return map(self._function, self._items)  # the default would take an IndexError of `function` for the end


def spool(items: Iterable[T]) -> Sequence[T]:
    """Computes the items now, and keeps them in a nameless file that goes with the last reference to it."""
    cache_root().mkdir(parents=True, exist_ok=True)  # the system's temporary folder may be memory too
    file = tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(cache_root()))  # noqa: SIM115
    lock, starts = threading.Lock(), []

    def load(start: int) -> T:
        with lock:
            file.seek(start)
            return pickle.load(file)

    weakref.finalize(load, file.close)
    for item in items:
        starts.append(file.tell())
        pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
    return Lazy(load, starts)
