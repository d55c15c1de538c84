"""Draws captions, outlines, points and masks on a copy of a picture."""

import contextlib
import functools
import inspect
from typing import Any, Optional, Sequence, Tuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .boxes import Array

COLORS = ((0, 200, 150), (255, 140, 0), (70, 130, 255), (240, 70, 160), (250, 220, 40), (160, 100, 255), (255, 70, 60))
# Of Linux, Windows and macOS: for Latin, Greek and Cyrillic letters, and then for Chinese, Japanese and Korean.
_FONTS = "DejaVuSans.ttf,arial.ttf,Arial Unicode.ttf,NotoSansCJK-Regular.ttc,wqy-microhei.ttc,msyh.ttc,malgun.ttf"
_OPACITY = 110  # of a mask, out of 255
Point = Sequence[float]


@functools.lru_cache(maxsize=64)
def _font(name: Optional[str], size: int) -> Any:
    """None is Pillow's own, which has only ASCII, and for Python 3.6 only one size."""
    if name is None:
        return ImageFont.load_default(*[size] * len(inspect.signature(ImageFont.load_default).parameters))
    with contextlib.suppress(OSError):
        return ImageFont.truetype(name, size)
    return None


@functools.lru_cache(maxsize=256)
def _font_with(letters: str) -> Optional[str]:
    for name in _FONTS.split(",") if letters else ():
        font = _font(name, 16)
        if font and bytes(font.getmask("\uffff")) not in (bytes(font.getmask(letter)) for letter in letters):
            return name
    return None


class Canvas:
    """`seen_at` is the length of the longer side at which lines and letters look right. `color` is any number."""

    def __init__(self, picture: Image.Image, seen_at: int) -> None:
        self.picture, self._line = picture.copy(), max(round(2 * max(picture.size) / seen_at), 1)
        self._pen, self._listed = ImageDraw.Draw(self.picture), 0

    def caption(self, text: str, color: int = 0, corner: Optional[Point] = None) -> None:
        """Above the corner, or else listed at the top left. Letters that no font has are written as their codes."""
        text, line = " ".join(text.split()), self._line
        name = _font_with("".join(letter for letter in text if ord(letter) > 127))
        font, text = _font(name, 6 * line + 4), text if name else text.encode("ascii", "backslashreplace").decode()
        width, height = font.getmask(text).size[0] + 2 * line + 2, 8 * line + 5
        if corner is None:
            self._listed += 1
            corner = (0, self._listed * height)
        left, top = max(min(corner[0], self.picture.width - width), 0), max(corner[1] - height, 0)
        self._pen.rectangle([left, top, left + width, top + height], COLORS[color % len(COLORS)])
        self._pen.text((left + line, top), text, "black", font)

    def outline(self, corners: Sequence[Point], color: int) -> None:
        self._pen.line([(x, y) for x, y in [*corners, *corners[:2]]], COLORS[color % len(COLORS)], self._line + 1)

    def points(self, points: Sequence[Point]) -> None:
        radius = self._line * (2 if len(points) < 50 else 0.5)  # a face's mesh would hide the face
        for x, y in points:
            self._pen.ellipse(
                [x - radius, y - radius, x + radius, y + radius], "white", "black" if radius > 1 else None
            )

    def tint(self, mask: Array, color: int, corner: Tuple[float, float] = (0, 0)) -> None:
        if mask.size:
            left, top = map(round, corner)
            box = (left, top, left + mask.shape[1], top + mask.shape[0])
            self.picture.paste(COLORS[color % len(COLORS)], box, Image.fromarray((mask * _OPACITY).astype(np.uint8)))
