"""Sequences with an item for each sample, of which only one need be in memory at a time."""

from __future__ import annotations

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, Generic, TypeVar, overload

from edgedeploy.support.paths import cache_root

T = TypeVar("T")
IN_MEMORY = 32 << 20  # bytes of one spool; later items go to the disk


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
    """Computes the items now. What does not fit in memory lies in a nameless file, which goes with the sequence."""
    kept: list[bytes | int] = []  # each item, or where it starts in the file
    files: list[IO[bytes]] = []
    lock, room = threading.Lock(), IN_MEMORY

    def load(place: bytes | int) -> T:
        if isinstance(place, bytes):
            return pickle.loads(place)
        with lock:
            files[0].seek(place)
            return pickle.load(files[0])

    for item in items:
        if (room := room - len(data := pickle.dumps(item, pickle.HIGHEST_PROTOCOL))) >= 0:
            kept.append(data)
            continue
        if not files:
            cache_root().mkdir(parents=True, exist_ok=True)  # the system's temporary folder may be memory too
            files.append(tempfile.TemporaryFile(dir=cache_root()))  # noqa: SIM115
            weakref.finalize(load, files[0].close)
        kept.append(files[0].tell())
        files[0].write(data)
    return Lazy(load, kept)
