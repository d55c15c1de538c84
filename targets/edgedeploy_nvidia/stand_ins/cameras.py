"""Stands in for OpenCV's cameras and streams, so that none is opened. Files are left to OpenCV."""

import collections
import os
from typing import Any, Dict, List, Tuple

import cv2
from simulated_worker import ask

from .meter import meter

DEPTH = "depth:"  # before a camera's number, it names the camera's depth
_open_file = cv2.VideoCapture
_others: List[Any] = []  # what the application has opened by another name than a number
_depths: Dict[int, Any] = {}  # of each camera's last frame


class Camera:
    """It states a length, as a recording does, so the application takes every frame and ends after the last."""

    def __init__(self, number: int) -> None:
        cameras = ask("cameras")
        self._recent: Any = collections.deque(maxlen=6)  # so that freeing a frame counts as reading, as making it does
        self._number, self._about = number, cameras[number] if 0 <= number < len(cameras) else None

    def isOpened(self) -> bool:
        return self._about is not None

    def get(self, key: int) -> float:
        if self._about is None:
            return 0
        (width, height), rate = self._about["size"], self._about["rate"]
        sizes = {cv2.CAP_PROP_FRAME_WIDTH: width, cv2.CAP_PROP_FRAME_HEIGHT: height}
        return {**sizes, cv2.CAP_PROP_FPS: rate, cv2.CAP_PROP_FRAME_COUNT: 2**31 - 1}.get(key, 0)

    def set(self, key: int, value: float) -> bool:
        return False

    def read(self) -> Tuple[bool, Any]:
        meter.start_clock()
        with meter.off_the_clock():
            taken = self._about and ask("frame", self._number)
            self._recent.append(taken)
        if not taken:
            return False, None
        meter.count_frame()
        _depths[self._number] = taken[2]
        return True, taken[1]

    def release(self) -> None:
        self._about = None


class Depth(Camera):
    def read(self) -> Tuple[bool, Any]:
        depth = _depths.get(self._number)
        return depth is not None, depth


def video_capture(source: Any, *arguments: Any) -> Any:
    """Streams and pipelines become the simulated cameras in the order that they are opened."""
    if isinstance(source, int):
        return Camera(source)
    if os.path.isfile(source):
        return _open_file(source, *arguments)
    if source.startswith(DEPTH):
        return Depth(int(source[len(DEPTH) :]))
    _others.extend({source} - set(_others))
    return Camera(_others.index(source))
