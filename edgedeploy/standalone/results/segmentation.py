"""The class of each pixel."""

from typing import TYPE_CHECKING

import numpy as np

from ..boxes import Array
from . import Entry, Result, Rows

if TYPE_CHECKING:
    from ..crops import Crop
    from ..drawing import Canvas

LEFT_OUT = -1  # by a crop, or by `task.only`


def _contenders(scores: Array) -> Array:
    """The classes that can win somewhere. Between four cells, a score stays within the range of its four."""
    padded = np.pad(scores, [(0, 0), (0, 1), (0, 1)], "edge")
    corners = padded[:, :-1, :-1], padded[:, :-1, 1:], padded[:, 1:, :-1], padded[:, 1:, 1:]
    return np.flatnonzero((np.maximum.reduce(corners) >= np.minimum.reduce(corners).max(0)).any((1, 2)))


class Segmentation(Result):
    key = "segments"
    has_places = True

    @property
    def classes(self) -> Array:
        """Of each cell of the model's own grid."""
        if "mask" in self.tensors:
            return self.tensors["mask"]
        scores = self.tensors["scores"]
        return scores.argmax(0) if len(scores) > 1 else (scores[0] >= self.task.min_score).astype(int)

    def _mask(self) -> Array:
        """The scores are enlarged before the best is taken, so that a boundary may run between cells."""
        if "mask" in self.tensors:
            enlarged = self._to_picture(self.classes)._replace(interpolation="nearest").warp_map(self.classes)
            return np.where(np.isnan(enlarged), LEFT_OUT, enlarged).astype("int64")
        scores = np.nan_to_num(self.tensors["scores"])
        back, mask = self._to_picture(scores[0]), np.full(self.fit.source[::-1], LEFT_OUT)
        if len(scores) == 1:
            enlarged = back.warp_map(scores[0])
            return np.where(np.isnan(enlarged), mask, enlarged >= self.task.min_score)
        best = np.full(mask.shape, -np.inf, np.float32)
        for index in _contenders(scores):
            enlarged = back.warp_map(scores[index])
            mask[enlarged > best] = index
            best = np.fmax(best, enlarged)
        return mask

    def entry(self) -> Entry:
        with np.errstate(invalid="ignore"):
            mask = self._mask()
        classes, areas = (each.tolist() for each in np.unique(mask[mask >= 0], return_counts=True))
        largest = sorted(((area, each) for area, each in zip(areas, classes) if self._is_kept(each)), reverse=True)
        for each in (each for each in classes if not self._is_kept(each)):
            mask[mask == each] = LEFT_OUT
        return {"segments": [dict(self._named(each), mask_area=area) for area, each in largest], "mask": mask}

    @staticmethod
    def in_picture(entry: Entry, crop: "Crop") -> Entry:
        moved = crop.plane_in_picture(entry["mask"])
        mask = np.where(np.isnan(moved), LEFT_OUT, moved).astype("int64")
        segments = [dict(each, mask_area=int((mask == each["class"]).sum())) for each in entry["segments"]]
        return {"segments": [each for each in segments if each["mask_area"]], "mask": mask}

    @staticmethod
    def rows(entry: Entry) -> Rows:
        return [[each["label"], f"a mask of {each['mask_area']:,} pixels"] for each in entry["segments"]]

    @classmethod
    def draw(cls, canvas: "Canvas", entry: Entry) -> None:
        segments = [each for each in entry["segments"] if each["class"]]
        for each in segments:
            canvas.tint(entry["mask"] == each["class"], each["class"])
        for each in segments:
            canvas.caption(each["label"], each["class"])
