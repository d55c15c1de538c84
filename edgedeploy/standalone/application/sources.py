"""Where the host's frames come from: files, and the cameras that OpenCV reads."""

import contextlib
import itertools
import re
import sys
import time
from pathlib import Path
from typing import Any, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Union

import numpy as np
from PIL import Image

from .. import videos
from ..boxes import Array
from ..pictures import SUFFIXES, UNREAD_SUFFIXES, as_shown, without_originals
from ..results import Entry
from ..transform import Size

RECONNECT_SECONDS, PAUSE_SECONDS = 60, 1.0
_MEDIA = SUFFIXES | UNREAD_SUFFIXES | videos.SUFFIXES
_USUAL_RATE = 30  # frames a second, by which those are counted that a lost camera has missed
Names = Union[None, str, Sequence[str]]


class Frame(NamedTuple):
    pixels: Array  # BGR, as OpenCV has them
    origin: Entry  # the keys of its entry that say where and when it was taken
    is_live: bool = False  # it goes stale
    depth: Optional[Array] = None  # in millimetres

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    def picture(self) -> Image.Image:
        return Image.frombytes("RGB", self.size, self.pixels.tobytes(), "raw", "BGR")


Source = Iterator[Optional[Frame]]  # it gives None while its camera is away, so that it can be stopped


def warn(text: str) -> None:
    print("warning:", text, file=sys.stderr)


def listed(names: Names) -> List[str]:
    return [] if names is None else [str(each) for each in names] if isinstance(names, (list, tuple)) else [str(names)]


def _stamped(origin: Entry, sequence: int) -> Entry:
    return dict(origin, sequence=sequence, timestamp=round(time.time(), 6))


def _in_files(paths: Iterable[Path]) -> Iterator[Frame]:
    for path in paths:
        if path.is_dir():
            files = [each for each in sorted(path.iterdir()) if each.suffix.lower() in _MEDIA]
            yield from _in_files(without_originals([each for each in files if not each.name.startswith(".")]))
        elif path.suffix.lower() in videos.SUFFIXES:
            try:
                for number, pixels in videos.pixels_in(path, warn):
                    yield Frame(pixels, {"file": path.name, "frame": number})
            except ValueError as error:
                raise OSError(f"cannot read {path}: {error}") from None
        else:
            yield Frame(np.ascontiguousarray(np.asarray(as_shown(path))[..., ::-1]), {"file": path.name})


def from_files(files: Sequence[Any]) -> Source:
    for sequence, frame in enumerate(_in_files(map(Path, files))):
        yield frame._replace(origin=_stamped(frame.origin, sequence))


def _shown(name: str) -> str:
    """A stream's address may hold a password."""
    return repr(re.sub(r"(?<=://)\S*@|(?<=\?)\S*|(?<=user-pw=)\S*", "...", name))


@contextlib.contextmanager
def _opened(name: str) -> Iterator[Any]:
    import cv2

    is_numbered = "://" not in name and re.search(r"%\d*d", name)  # FFmpeg would read such pictures as 8 bits
    capture = cv2.VideoCapture(int(name) if name.isdigit() else name, cv2.CAP_IMAGES if is_numbered else cv2.CAP_ANY)
    try:
        yield capture
    finally:
        capture.release()


def _captured(name: str) -> Iterator[Frame]:
    """Until it ends or is lost. What states its length is a recording."""
    import cv2

    if Path(name).suffix.lower() in _MEDIA and Path(name).is_file():
        yield from _in_files([Path(name)])
        return
    with _opened(name) as capture:
        is_live = not 0 < capture.get(cv2.CAP_PROP_FRAME_COUNT) < 2**31
        has_frame, pixels = capture.read()
        while has_frame:
            if pixels.shape[2:] != (3,) or pixels.dtype != np.uint8:
                raise OSError(
                    f"{_shown(name)} gives no BGR frames; end a pipeline in 'video/x-raw,format=BGR ! appsink'"
                )
            yield Frame(pixels, {}, is_live)
            has_frame, pixels = capture.read()


def _with_depth(frames: Iterator[Frame], name: str) -> Iterator[Frame]:
    import cv2

    with _opened(name) as capture:
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        for number, frame in enumerate(frames):
            has_depth, depth = capture.read()
            if not has_depth and frame.is_live and number:
                return
            if not has_depth or depth.dtype != np.uint16 or depth.ndim != 2:
                raise OSError(f"{_shown(name)} gives no depth for frame {number}: 16-bit grey, in millimetres")
            yield frame._replace(depth=depth)


def from_camera(name: str, depth: Optional[str], origin: Entry) -> Source:
    """A live camera that is lost is opened again, for a while."""
    sequence, seen, is_live = 0, time.monotonic(), False
    for attempt in itertools.count():
        is_away = attempt > 0
        for frame in _with_depth(_captured(name), depth) if depth else _captured(name):
            sequence += round((time.monotonic() - seen) * _USUAL_RATE) * is_away
            yield frame._replace(origin=_stamped(origin, sequence))
            sequence, seen, is_live, is_away = sequence + 1, time.monotonic(), frame.is_live, False
        if not sequence:
            raise OSError(f"cannot read a frame from {_shown(name)}")
        if not is_live:
            return
        if not is_away:
            warn(f"the camera {_shown(name)} is lost, and is tried again")
        elif time.monotonic() - seen > RECONNECT_SECONDS:
            raise OSError(f"the camera {_shown(name)} was lost, and has not come back in {RECONNECT_SECONDS} s")
        yield None
        time.sleep(PAUSE_SECONDS)


def sources_of(files: Sequence[Any], camera: Names, depth: Names = None) -> List[Source]:
    """With neither files nor a camera, the computer's first camera."""
    if files and (listed(camera) or listed(depth)):
        raise ValueError("give either files or cameras; a video can be a --camera too")
    if files:
        return [from_files(files)]
    names = listed(camera) or ["0"]
    depths: Sequence[Optional[str]] = listed(depth) or [None] * len(names)
    if len(depths) != len(names):
        raise ValueError("give one --depth for each --camera, in the same order")
    return [
        from_camera(name, depths[index], {"camera": index} if names[1:] else {}) for index, name in enumerate(names)
    ]
