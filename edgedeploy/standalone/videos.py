"""Reads a video as a player shows it. It needs OpenCV."""

import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterator, Tuple

import numpy as np
from PIL import Image

SUFFIXES = frozenset(
    ".mp4 .m4v .mov .qt .3gp .3g2 .avi .mkv .webm .mpg .mpeg .m2v .vob .ts .mts .m2ts .wmv .asf .flv .f4v .ogv .mxf .dv"  # noqa: SIM905
    " .y4m .mjpg .mjpeg .h264 .264 .h265 .265 .hevc .dav".split()
)
MOST_LOST = 0.05  # of a video's frames
_USUAL_RATE = 25  # frames a second, for a video that states none
_MOST_FAILURES = 1000  # in a row. OpenCV answers a damaged frame as it does the end, where this many take 20 ms
_DECODE = f"""import cv2, sys
video, failures = cv2.VideoCapture(sys.argv[1], cv2.CAP_FFMPEG), 0
while failures < {_MOST_FAILURES}:
    failures = 0 if video.grab() else failures + 1
"""


class NotAVideo(ValueError):
    pass


@contextlib.contextmanager
def name_for_opencv(path: Path) -> Iterator[str]:
    """OpenCV crashes on a name that is not UTF-8, so it gets a link to such a file."""
    name = str(path.absolute())
    if not re.search("[\ud800-\udfff]", name):
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "video" + path.suffix)
        link.symlink_to(name)
        yield str(link)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Tuple[Any, str]]:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # they would print over our own message
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
    import cv2

    with name_for_opencv(path) as name:
        video = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        try:
            if not video.isOpened():
                raise NotAVideo("it is not a video in a known format")
            yield video, name
        finally:
            video.release()


def rate_of(path: Path) -> float:
    with _opened(path) as (video, _):
        import cv2

        return video.get(cv2.CAP_PROP_FPS) or _USUAL_RATE


def length_of(path: Path) -> int:
    """The frames that it states, which may be wrong."""
    with _opened(path) as (video, _):
        import cv2

        return max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0)


def _is_damaged(name: str) -> bool:
    """Whole videos skip times too, and state more frames than they show: their rate varies, or they were trimmed.

    Only FFmpeg's log tells them from damaged ones, and OpenCV does no more with it than print it.
    """
    variables = dict(os.environ, OPENCV_FFMPEG_LOGLEVEL="16")
    command = [sys.executable, "-c", _DECODE, name]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables, cwd=sys.prefix)
    return bool(done.returncode or re.search(rb"FFMPEG:| @ 0x", done.stdout))  # through OpenCV, or by FFmpeg itself


def _pixel_shape(video: Any) -> Tuple[float, float]:
    """By how much a player stretches an upright frame, across and down."""
    import cv2

    width, height = video.get(cv2.CAP_PROP_SAR_NUM), video.get(cv2.CAP_PROP_SAR_DEN)
    aspect = width / height if width > 0 and height > 0 else 1
    can_turn = hasattr(cv2, "CAP_PROP_ORIENTATION_AUTO") and video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return (1, aspect) if can_turn and video.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90 else (aspect, 1)


def frames_in(path: Path, warn: Callable[[str], None]) -> Iterator[Image.Image]:
    """Each has its number as `info["frame"]`."""
    for number, pixels in pixels_in(path, warn):
        picture = Image.fromarray(pixels[..., ::-1])
        picture.info["frame"] = number
        yield picture


def pixels_in(path: Path, warn: Callable[[str], None]) -> Iterator[Tuple[int, Any]]:
    """Each frame's number and BGR pixels. Damaged frames are left out, and too many of them are a ValueError."""
    with _opened(path) as (video, name):
        import cv2

        is_damaged = functools.lru_cache(None)(lambda: _is_damaged(name))
        rate, (across, down) = rate_of(path), _pixel_shape(video)
        number, count, failures, last_time = -1, 0, 0, -1 / rate
        while failures < _MOST_FAILURES:
            has_frame, frame = video.read()
            failures = 0 if has_frame else failures + 1
            if has_frame:
                time = video.get(cv2.CAP_PROP_POS_MSEC) / 1000
                step, last_time = round((time - last_time) * rate), time
                number, count = number + (step if step > 1 and is_damaged() else 1), count + 1
                size = round(frame.shape[1] * across), round(frame.shape[0] * down)
                yield number, frame if across == down else np.array(Image.fromarray(frame).resize(size))
        total = max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), number + 1)
        if not count:
            raise ValueError("OpenCV can decode none of its frames")
        if count < total and is_damaged():
            loss = f"it is damaged, and {total - count} of its {total} frames cannot be decoded"
            if total - count > MOST_LOST * total:
                raise ValueError(loss)
            warn(f"{path}: {loss}")
