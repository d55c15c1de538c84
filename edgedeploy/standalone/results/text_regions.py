"""The regions of a probability map, as DBNet (Liao et al., 2020) turns them into rectangles. It needs OpenCV."""

from typing import Any, Iterator

import numpy as np

from ..boxes import Array, Tensors, ranked
from ..transform import Transform
from . import detection

THINNEST = 3  # cells; a region that is narrower is noise


def _rectangles(task: Any, probabilities: Array) -> Iterator[Array]:
    """Each as its centre, its sides and its angle, in cells, and then its mean probability."""
    import cv2

    marked = (probabilities > task.threshold).astype(np.uint8)
    for contour in cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[-2]:
        centre, sides, degrees = rectangle = cv2.minAreaRect(contour)
        if min(sides) < THINNEST:
            continue
        corners = cv2.boxPoints(rectangle)
        low = np.floor(corners.min(0)).clip(0).astype(int)
        around = probabilities[low[1] : int(corners[:, 1].max()) + 2, low[0] : int(corners[:, 0].max()) + 2]
        inside = cv2.fillPoly(np.zeros(around.shape, np.uint8), [(corners - low).astype(np.int32)], (1,))
        # The model is trained to mark a shrunken region.
        grown = np.add(sides, task.unclip_ratio * sides[0] * sides[1] / sum(sides))
        turns = round(degrees / 90)  # so that the first corner is the top left one
        yield np.array([*centre, *np.roll(grown, turns), np.radians(degrees - 90 * turns), around[inside > 0].mean()])


class TextRegions(detection.Detections):
    def __init__(self, task: Any, tensors: Tensors, fit: Transform, min_score: float) -> None:
        self.task, self.tensors, self.fit = task, tensors, fit
        found = np.reshape(list(_rectangles(task, tensors["map"])), (-1, 6))
        found = found[ranked(found[:, 5], found[:, 5] >= min_score)]
        self.boxes = np.hstack([found[:, :2] - found[:, 2:4] / 2, found[:, :2] + found[:, 2:4] / 2])
        self.boxes /= np.tile(tensors["map"].shape[::-1], 2)
        self.scores, self.classes, self.kept = found[:, 5], np.zeros(len(found), int), {"angles": found[:, 4]}
