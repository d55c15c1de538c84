"""Measures the application's CPU time and the link's bytes, and tells when nothing moves any more."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import depthai as dai

# depthai's Python cannot serialise a message. These are the sizes of its fields in libnop's encoding, rounded up.
_HEADER = 500  # with the timestamps and the transformation
_DETECTION, _KEYPOINT, _POSITION, _TRACKLET, _TENSOR = 70, 30, 60, 80, 50
_WINDOW_SECONDS, _IDLE_SHARE = 0.1, 0.08  # in such a time, a process whose threads all wait uses less of a core
_SPIN_SECONDS = 10  # after which a busy process in which no message moves counts as idle too


def bytes_of(message: Any) -> int:
    def detection(each: Any) -> int:
        return _DETECTION + len(each.labelName.encode()) + _KEYPOINT * len(each.getKeypoints())

    if isinstance(message, dai.MessageGroup):
        return sum(bytes_of(each) for _, each in message)
    size = _HEADER + (len(message.getData()) if isinstance(message, dai.Buffer) else 0)
    if isinstance(message, (dai.ImgDetections, dai.SpatialImgDetections)):
        size += sum(
            detection(each) + _POSITION * isinstance(each, dai.SpatialImgDetection) for each in message.detections
        )
    if isinstance(message, dai.Tracklets):
        size += sum(_TRACKLET + detection(each.srcImgDetection) for each in message.tracklets)
    return size + (_TENSOR * len(message.getAllLayerNames()) if isinstance(message, dai.NNData) else 0)


class Meter:
    def __init__(self) -> None:
        self._lock, self._thread = threading.Lock(), threading.local()
        self.totals = dict.fromkeys(("frames", "host_seconds", "to_device", "from_device", "at_work"), 0.0)
        self._moved = self._active = self._looked = time.monotonic()
        self._cpu = time.process_time()

    def add(self, name: str, amount: float) -> None:
        with self._lock:
            self.totals[name] += amount

    def moved(self) -> None:
        self._moved = self._active = time.monotonic()

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """While a stand-in waits for edgedeploy."""
        self.add("at_work", 1)
        yield
        self.moved()
        self.add("at_work", -1)

    def idle_seconds(self) -> float:
        """depthai's own nodes show their work only by the CPU that they use."""
        now, cpu = time.monotonic(), time.process_time()
        if self.totals["at_work"]:
            self.moved()
        if now - self._looked >= _WINDOW_SECONDS:
            if cpu - self._cpu > _IDLE_SHARE * (now - self._looked):
                self._active = now
            self._looked, self._cpu = now, cpu
        return max(self._looked - self._active, now - self._moved - _SPIN_SECONDS, 0)

    def start_clock(self) -> None:
        """What this thread computes from now on is the application's."""
        self._thread.since = time.thread_time()

    def stop_clock(self) -> bool:
        """Whether it was running."""
        since = vars(self._thread).pop("since", None)
        if since is not None:
            self.add("host_seconds", time.thread_time() - since)
        return since is not None

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        was_running = self.stop_clock()
        try:
            yield
        except SystemExit:  # the video has ended, and closing the pipeline is no frame's work
            was_running = False
            raise
        finally:
            if was_running:
                self.start_clock()

    def report(self) -> dict[str, float]:
        frames = max(self.totals["frames"], 1)
        return {
            "frames": int(self.totals["frames"]),
            "host_ms_per_frame": round(1000 * self.totals["host_seconds"] / frames, 3),
            "bytes_to_device_per_frame": round(self.totals["to_device"] / frames),
            "bytes_from_device_per_frame": round(self.totals["from_device"] / frames),
        }


meter = Meter()
