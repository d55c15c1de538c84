"""Identities across frames, by ByteTrack (Zhang et al., 2022) with C-BIoU's enlarged boxes (Yang et al., 2023).

The trackers on PyPI need SciPy or a newer Python than JetPack 4's. Pairs are made greedily, the best overlap first.
"""

from typing import Any, Dict, List, Sequence

import numpy as np

from .boxes import Array, overlaps

LONGEST_GAP = 30  # frames for which an object that is not seen keeps its identity
_PLACE, _SPEED = 1 / 20, 1 / 160  # ByteTrack's standard deviations for each frame, as shares of a box's size
# The rounds of matching: whether they take weak detections too, or another class; the least IoU; the enlargement.
_ROUNDS = ((False, False, 0.2, 1), (True, False, 0.4, 1), (True, True, 0.7, 1), (True, False, 0.2, 2.5))


def _corners(centred: Array, enlargement: float) -> Array:
    half = np.maximum(centred[..., 2:], 1) * enlargement / 2
    return np.concatenate([centred[..., :2] - half, centred[..., :2] + half], -1)


class _Track:
    """A Kalman filter of constant speed for each of a box's centre x, centre y, width and height."""

    def __init__(self, identity: int, box: Array, label: int) -> None:
        self.identity, self.label, self.unseen = identity, label, 0
        self.state = np.stack([box, np.zeros(4)], -1)
        self.spread = self._noise(2 * _PLACE, 10 * _SPEED)

    def _noise(self, place: float, speed: float) -> Array:
        return np.tile(self.state[2:, 0].clip(1), 2)[:, None, None] ** 2 * np.diag([place**2, speed**2])

    def step(self) -> None:
        motion = np.array([[1.0, 1.0], [0.0, 1.0]])
        if self.unseen:  # a box that is not seen keeps its size
            self.state[2:, 1] = 0
        self.spread = motion @ self.spread @ motion.T + self._noise(_PLACE, _SPEED)
        self.state, self.unseen = self.state @ motion.T, self.unseen + 1

    def correct(self, box: Array, label: int) -> None:
        gain = self.spread[:, :, 0] / (self.spread + self._noise(_PLACE, 0))[:, :1, 0]
        self.state = self.state + gain * (box - self.state[:, 0])[:, None]
        self.spread = self.spread - gain[:, :, None] * self.spread[:, None, 0]
        self.label, self.unseen = label, 0


class Tracker:
    """For one camera. Detections from `confident` up are matched first."""

    def __init__(self, confident: float) -> None:
        self._confident, self._count, self.frame = confident, 0, -1
        self._tracks: List[_Track] = []

    def update(self, detections: Sequence[Dict[str, Any]], frame: int) -> None:
        """Gives each detection its `track_id`, from 1 up. `frame` counts the frames that were left out too."""
        elapsed, self.frame = frame - self.frame, frame
        self._tracks = [each for each in self._tracks if each.unseen + elapsed <= LONGEST_GAP + 1]
        for track in self._tracks:
            for _ in range(elapsed):
                track.step()
        corners = np.reshape([each["box"] for each in detections], (-1, 4))
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        paired = self._paired(detections, boxes) if self._tracks and detections else {}
        for index, (each, box) in enumerate(zip(detections, boxes)):
            if index in paired:
                paired[index].correct(box, each["class"])
            else:
                self._count += 1
                paired[index] = _Track(self._count, box, each["class"])
                self._tracks.append(paired[index])
            each["track_id"] = paired[index].identity

    def _paired(self, detections: Sequence[Dict[str, Any]], boxes: Array) -> Dict[int, _Track]:
        expected = np.array([each.state[:, 0] for each in self._tracks])
        is_alike = np.equal.outer([each["class"] for each in detections], [each.label for each in self._tracks])
        is_sure = np.array([[each["score"] >= self._confident] for each in detections])
        free, paired = np.ones(is_alike.shape, bool), {}
        for weak_too, any_class, least, enlargement in _ROUNDS:
            theirs = _corners(expected, enlargement)
            overlap = np.array([overlaps(box, theirs) for box in _corners(boxes, enlargement)])
            overlap *= (is_sure | weak_too) & (is_alike | any_class)
            while (overlap * free).max() >= least:
                row, column = np.unravel_index((overlap * free).argmax(), overlap.shape)
                paired[int(row)] = self._tracks[column]
                free[row] = free[:, column] = False
        return paired
