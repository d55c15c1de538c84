"""Holds our frames against those that a trainer's own preprocessing makes of the same pictures."""

from __future__ import annotations

import numpy as np
from PIL import Image

from edgedeploy.graph.core import Array

SAME_FRAME = 1.0  # grey levels, as a mean. Two libraries' rounding gives a third of it, and another filter 2 or more
SAME_VIEW = 8.0  # where the sizes differ, so that only the field of view and the colours can be compared
_COARSE = (16, 16)


def trial_pictures(height: int, width: int) -> list[Array]:
    """A wide one and a tall one, larger than the frame. Their blotches show the view, and their grain the filter."""
    random, side = np.random.default_rng(0), max(height, width)

    def noise(cells: tuple[int, int], size: tuple[int, int]) -> Array:
        coarse = Image.fromarray(random.integers(0, 128, (*cells[::-1], 3), np.uint8))
        return np.asarray(coarse.resize(size, Image.Resampling.BILINEAR))

    sizes = (side * 2, side * 3 // 2), (side * 5 // 4, side * 2)
    return [noise((5, 5), size) + noise((size[0] // 3, size[1] // 3), size) for size in sizes]


def _coarse(planes: Array) -> Array:
    return np.array([Image.fromarray(each.astype("float32")).resize(_COARSE, Image.Resampling.BOX) for each in planes])


def frame_error(ours: Array, theirs: Array) -> tuple[float, float]:
    """With its bound. Both are pixels as [channels, height, width]. Libraries differ by a pixel in where they crop."""
    if ours.shape != theirs.shape:
        return float(abs(_coarse(ours) - _coarse(theirs)).mean()), SAME_VIEW
    shifts = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    gaps = (abs(np.roll(ours, shift, (1, 2)) - theirs)[:, 1:-1, 1:-1].mean() for shift in shifts)
    return float(min(gaps)), SAME_FRAME
