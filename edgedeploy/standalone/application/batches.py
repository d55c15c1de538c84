"""Reads sources side by side, and hands their frames out in batches."""

import atexit
import collections
import contextlib
import threading
import time
from typing import Any, List, Sequence

from .sources import Frame, Source

_CLOSING_SECONDS = 2  # for a camera's read to return, so that the camera is let go
SILENT_SECONDS = 90  # of a live camera whose read hangs. OpenCV gives a stream up after 30, and a pipeline never


class _Lane:
    def __init__(self, number: int) -> None:
        self.number, self.heard = number, time.monotonic()
        self.waiting: Any = collections.deque()
        self.is_live = self.has_ended = False
        self.error: Any = None


class Batches:
    """Of a live camera only the newest frame waits. A recording is read as fast as it is taken, and loses none."""

    def __init__(self, sources: Sequence[Source], size: int) -> None:
        self._size, self._share = size, max(size // len(sources), 1)
        self._changed, self._is_closed = threading.Condition(), False
        self._lanes = list(map(_Lane, range(len(sources))))  # those that were served longest ago come first
        self._threads = [
            threading.Thread(target=self._read, args=each, daemon=True) for each in zip(sources, self._lanes)
        ]

    def __enter__(self) -> "Batches":
        atexit.register(self.__exit__)  # a thread that Python cuts off inside OpenCV aborts the process
        for each in self._threads:
            each.start()
        return self

    def __exit__(self, *error: Any) -> None:
        atexit.unregister(self.__exit__)
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for each in self._threads:
            each.join(_CLOSING_SECONDS)

    def _read(self, source: Any, lane: _Lane) -> None:
        try:
            with contextlib.closing(source):
                for frame in source:
                    with self._changed:
                        lane.heard = time.monotonic()
                        if frame is None or frame.is_live:
                            lane.is_live = True
                            lane.waiting.clear()
                        self._changed.wait_for(lambda: self._is_closed or len(lane.waiting) < self._share)
                        if self._is_closed:
                            return
                        lane.waiting.extend([frame] if frame else [])
                        self._changed.notify_all()
        except Exception as error:
            lane.error = error
        finally:
            with self._changed:
                lane.has_ended = True
                self._changed.notify_all()

    def _failed(self) -> List[_Lane]:
        for lane in self._lanes:
            if lane.is_live and not lane.has_ended and time.monotonic() - lane.heard > SILENT_SECONDS:
                lane.has_ended, lane.error = True, OSError(f"camera {lane.number} has hung for {SILENT_SECONDS} s")
        return [each for each in self._lanes if each.has_ended and each.error and not each.waiting]

    def _is_ready(self) -> bool:
        """Recordings are waited for, so that they stay in step. A live camera holds no other up."""
        running = [each for each in self._lanes if not each.has_ended]
        is_in_step = all(each.is_live or len(each.waiting) == self._share for each in running)
        return bool(self._failed()) or (is_in_step and (not running or any(each.waiting for each in self._lanes)))

    def take(self, wait: bool) -> List[Frame]:
        """Empty after the last frame, and without `wait` if none is ready. Only a wait raises a source's error."""
        with self._changed:
            while not self._changed.wait_for(self._is_ready, 1 if wait else 0):
                if not wait:
                    return []
            if self._failed():
                if wait:
                    raise self._failed()[0].error
                return []
            batch: List[Frame] = []
            for lane in [each for each in self._lanes if each.waiting][: self._size]:
                batch += lane.waiting
                lane.waiting.clear()
                self._lanes.remove(lane)
                self._lanes.append(lane)
            self._changed.notify_all()
            return batch
