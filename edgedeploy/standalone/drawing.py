"""Draws a result's entry on its picture."""

import functools
import inspect
from typing import Any, Sequence, Tuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .boxes import Array
from .results import Entry

COLORS = ((0, 200, 150), (255, 140, 0), (70, 130, 255), (240, 70, 160), (250, 220, 40), (160, 100, 255), (255, 70, 60))
SEEN = 0.5  # the score from which a keypoint is drawn
_OPACITY = 110  # of a mask, out of 255


def color_of(index: int) -> Tuple[int, int, int]:
    return COLORS[index % len(COLORS)]


@functools.lru_cache(maxsize=8)
def _font(size: int) -> Any:
    """The newest Pillow for Python 3.6 has its own font in one size."""
    return (
        ImageFont.load_default(size)
        if inspect.signature(ImageFont.load_default).parameters
        else ImageFont.load_default()
    )


def _caption(picture: Image.Image, text: str, corner: Sequence[float], index: int, line: int) -> int:
    """Above the corner, where that is in the picture. Gives its height."""
    font, text = _font(6 * line + 4), " ".join(text.split()).encode("latin-1", "replace").decode("latin-1")
    width, height = font.getmask(text).size[0] + 2 * line + 2, 8 * line + 5
    left, top = max(min(corner[0], picture.width - width), 0), max(corner[1] - height, 0)
    pen = ImageDraw.Draw(picture)
    pen.rectangle([left, top, left + width, top + height], color_of(index))
    pen.text((left + line, top), text, "black", font)
    return height


def _tint(picture: Image.Image, mask: Array, corner: Sequence[float], index: int) -> None:
    if mask.size:
        left, top = (round(each) for each in corner)
        box = (left, top, left + mask.shape[1], top + mask.shape[0])
        picture.paste(color_of(index), box, Image.fromarray((mask * _OPACITY).astype(np.uint8)))


def _text(found: Entry) -> str:
    return f"{found['label']} {found['score']:.2f}" if "score" in found else str(found["label"])


def annotated(picture: Image.Image, result: Entry, seen_at: int = 640) -> Image.Image:
    """`seen_at` is the length of the longer side at which lines and letters look right."""
    picture, line = picture.copy(), max(round(2 * max(picture.size) / seen_at), 1)
    pen, found = ImageDraw.Draw(picture), result.get("detections", [])[::-1]  # so that the best end on top
    for each in found:
        color = color_of(each["class"])
        if "mask" in each:
            _tint(picture, each["mask"], each["box"][:2], each["class"])
        if "outline" in each:
            pen.line([tuple(point) for point in each["outline"] + each["outline"][:1]], color, line + 1)
        else:
            pen.rectangle(each["box"], outline=color, width=line + 1)
        points = each.get("keypoints", [])
        for (x, y), score in zip(points, each.get("keypoint_scores", [1] * len(points))):
            if score >= SEEN:
                pen.ellipse([x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line], "white", "black")
    for each in found:
        _caption(picture, _text(each), each["box"], each["class"], line)
    segments = [each for each in result.get("segments", []) if each["class"]]
    for each in segments:
        _tint(picture, result["mask"] == each["class"], (0, 0), each["class"])
    top = 0
    for each in [*result.get("classes", []), *segments]:
        top += _caption(picture, _text(each), (0, top + 8 * line + 5), each["class"], line)
    return picture
