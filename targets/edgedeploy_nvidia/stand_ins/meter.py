"""Measures the CPU time of the whole process, less that of the stand-ins and of reading frames."""

import contextlib
import threading
import time
from typing import Dict, Iterator, Optional


def _thread_time() -> float:
    return time.thread_time() if hasattr(time, "thread_time") else time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)


class Meter:
    def __init__(self) -> None:
        self._lock, self._frames, self._excused = threading.Lock(), 0, 0.0
        self._start: Optional[float] = None
        self.runs = 0

    def start_clock(self) -> None:
        with self._lock:
            self._start = time.process_time() if self._start is None else self._start

    def count_frame(self) -> None:
        with self._lock:
            self._frames += 1

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        start = _thread_time()
        yield
        with self._lock:
            self._excused += (_thread_time() - start) * (self._start is not None)

    def report(self) -> Dict[str, float]:
        seconds = 0 if self._start is None else time.process_time() - self._start - self._excused
        ms = round(1000 * seconds / max(self._frames, 1), 3)
        return {"frames": self._frames, "host_ms_per_frame": ms, "engine_runs": self.runs}


meter = Meter()
