"""Spreads work that releases Python's lock over the cores."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool  # its threads, unlike an executor's, do not outlast Ctrl-C
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
THREADS = min(os.cpu_count() or 1, 4)  # each holds the tensors of a whole run


@contextlib.contextmanager
def executor(threads: int) -> Iterator[Executor]:
    """For work that may be left half-way. What has begun runs on, and Python waits for it before it ends."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, with its order of results and errors. It reads only a few items ahead, unlike a pool's own."""
    waiting, rest = deque[Future[R]](), iter(items)
    with executor(THREADS) as pool:
        while True:
            try:
                waiting.append(pool.submit(function, next(rest)))
            except Exception as error:
                yield from (each.result() for each in waiting)
                if isinstance(error, StopIteration):
                    return
                raise
            if len(waiting) > THREADS:
                yield waiting.popleft().result()


@contextlib.contextmanager
def beside(work: Callable[[], R]) -> Iterator[Callable[[], R]]:
    """Does `work` while the block runs, and gives a function that waits for its result. An error waits for it too."""
    with ThreadPool(1) as pool:
        started = pool.apply_async(work)
        try:
            yield started.get
        except Exception:
            started.wait()
            raise
