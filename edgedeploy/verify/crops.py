"""Crops as a recipe describes them, to hold standalone/crops.py against. A point is the complex number x + iy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy.recipe.crops import Crops

Entry = dict[str, Any]
SAME_PIXELS = 1.5  # grey levels, as a mean. Rounding gives 0.5, and half a pixel's shift of a photo 2 or more
SAME_PLACE = 0.1  # pixels
_LONGEST = 4096  # pixels of a crop's side
_TIE = 1e-6  # pixels


def _points(pairs: Any) -> Array:
    return np.reshape(pairs, (-1, 2)) @ [1, 1j]


def _pairs(points: Array) -> Array:
    return np.column_stack([points.real, points.imag])


def _outline(detection: Entry) -> Array:
    first, last = _points(detection["box"])
    upright = [first, complex(last.real, first.imag), last, complex(first.real, last.imag)]
    return _points(detection["outline"]) if "outline" in detection else np.array(upright)


def wanted(detections: list[Entry], crops: Crops) -> list[Entry]:
    """Those that the later model must run on."""
    ranked = sorted(detections, key=lambda each: each["score"], reverse=True)
    if crops.labels:
        ranked = [each for each in ranked if each["label"] in crops.labels or str(each["class"]) in crops.labels]
    return ranked[: crops.max or len(ranked)]


def _cubic(distance: Array) -> Array:
    """Keys' kernel, with Pillow's a = -1."""
    return np.where(distance < 1, distance**3 - 2 * distance**2 + 1, -(distance - 1) * (distance - 2) ** 2)


@dataclass(frozen=True)
class Window:
    """A parallelogram of a picture: its centre, and its top and left sides."""

    centre: complex
    top: complex
    left: complex
    fill: int

    @staticmethod
    def around(detection: Entry, crops: Crops) -> Window:
        corners = _outline(detection)
        top, left = corners[1] - corners[0], corners[3] - corners[0]
        width, height = (max(abs(top), abs(left)),) * 2 if crops.square else (abs(top), abs(left))
        along, down = (top / abs(top), left / abs(left)) if top and left else (1, 1j)
        if crops.align:
            start, end = _points(detection["keypoints"])[list(crops.align)]
            along = np.exp(1j * np.angle(end - start))
        if crops.align or crops.square:
            down = along * 1j
        top, left = along * max(width * crops.scale, 1), down * max(height * crops.scale, 1)
        if crops.turn_from and abs(left) + _TIE > crops.turn_from * abs(top):
            top, left = left, -top
        return Window(corners.mean(), top, left, crops.fill)

    @property
    def size(self) -> tuple[int, int]:
        shrink = max(abs(self.top), abs(self.left), _LONGEST) / _LONGEST
        return max(round(abs(self.top) / shrink), 1), max(round(abs(self.left) / shrink), 1)

    def _place(self, points: Array, size: tuple[int, int]) -> Array:
        return self.centre + (points.real / size[0] - 0.5) * self.top + (points.imag / size[1] - 0.5) * self.left

    def _centres(self, size: tuple[int, int]) -> Array:
        return self._place(np.add.outer((np.arange(size[1]) + 0.5) * 1j, np.arange(size[0]) + 0.5), size)

    def margins(self, picture: Array, size: tuple[int, int]) -> Array:
        """How far inside the picture each pixel lies."""
        places, (height, width) = self._centres(size), picture.shape[:2]
        return np.minimum(width / 2 - abs(places.real - width / 2), height / 2 - abs(places.imag - height / 2))

    def pixels(self, picture: Array, size: tuple[int, int]) -> Array:
        places = self._centres(size)
        x, y, (height, width) = places.real - 0.5, places.imag - 0.5, picture.shape[:2]
        across, down = (
            [(tap.clip(0, length - 1), _cubic(abs(at - tap)).astype("float32")[..., None]) for tap in taps]
            for at, length in ((x, width), (y, height))
            for taps in [np.add.outer(range(-1, 3), np.floor(at).astype(int))]
        )
        mixed = sum(picture[row, column] * (a * b) for row, a in down for column, b in across)
        is_inside = self.margins(picture, size) >= 0
        return np.where(is_inside[..., None], np.rint(mixed).clip(0, 255), self.fill).astype(np.uint8)

    def in_picture(self, entry: Entry, size: tuple[int, int], picture_size: tuple[int, int]) -> Entry:
        """The keypoints and detections of an entry for a crop of this size."""
        moved = dict(entry)
        if "keypoints" in entry:
            moved["keypoints"] = _pairs(self._place(_points(entry["keypoints"]), size))
        if "box" in entry:
            moved["outline"] = (corners := _pairs(self._place(_outline(entry), size))).tolist()
            moved["box"] = np.clip([corners.min(0), corners.max(0)], 0, picture_size).ravel()
            if "outline" not in entry and np.allclose(np.angle([self.top, self.left / 1j]), 0):
                del moved["outline"]
        if "detections" in entry:
            moved["detections"] = [self.in_picture(each, size, picture_size) for each in entry["detections"]]
        return moved


def _places(entry: Entry) -> Array:
    own = [_points(entry.get(key, ())) for key in ("box", "keypoints")]
    return np.concatenate([*own, *map(_places, entry.get("detections", ()))])


def crop_errors(window: Window, picture: Array, crop: Array, in_crop: Entry, in_picture: Entry) -> tuple[float, float]:
    """By how many grey levels a crop is off, and by how many pixels the result that was mapped back from it."""
    size = crop.shape[1], crop.shape[0]
    if abs(np.subtract(size, window.size)).max() > 1:
        return np.inf, 0.0
    want, have = _places(window.in_picture(in_crop, size, (picture.shape[1], picture.shape[0]))), _places(in_picture)
    misplaced = abs(want - have).max(initial=0) if want.shape == have.shape else np.inf
    is_clear = abs(window.margins(picture, size)) > _TIE  # on the picture's very edge, a pixel may be filled or not
    return float((abs(window.pixels(picture, size).astype(int) - crop).mean(2) * is_clear).mean()), float(misplaced)
