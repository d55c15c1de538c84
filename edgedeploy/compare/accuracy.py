"""Scores results against the truth: COCO's mAP, top-1 and top-5, or mIoU.

Each scorer's `add` takes a picture's truth, in the form of a result, and then its result.
"""

from __future__ import annotations

import contextlib
import io
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from edgedeploy.standalone.results import Entry

FAINTEST = 0.001  # the least score that counts towards mAP, as trainers use it
MOST_DETECTIONS = 100  # of each class in a picture, by COCO's rules
TITLES = {"map50": "mAP50", "map50_95": "mAP50-95", "top1": "top-1", "top5": "top-5", "miou": "mIoU"}


@dataclass(frozen=True)
class Accuracy:
    """All from 0 to 1."""

    figures: dict[str, float]
    by_class: Mapping[int, float]
    by_picture: Sequence[float]


class Detections:
    """A class has its AP50-95. A picture has its F1 from `min_score` up, averaged over the same IoUs."""

    def __init__(self, min_score: float) -> None:
        self.min_score, self.pictures = min_score, 0
        self.boxes: tuple[list[Entry], list[Entry]] = [], []

    def add(self, *pair: Entry) -> None:
        for boxes, result, most in zip(self.boxes, pair, (np.inf, MOST_DETECTIONS), strict=True):
            counts: Counter[int] = Counter()
            for each in result["detections"]:
                counts[each["class"]] += 1
                if counts[each["class"]] > most:  # pycocotools would drop it too, but only after all were kept
                    continue
                left, top, right, bottom = each["box"]
                # pycocotools ignores a box whose area is out of range, just as Pascal VOC does a difficult one.
                size = {"bbox": [left, top, right - left, bottom - top], "area": -1 if each.get("is_difficult") else 1}
                names = {"id": len(boxes) + 1, "image_id": self.pictures, "category_id": each["class"]}
                boxes.append(names | size | {"score": each.get("score"), "iscrowd": each.get("is_crowd", False)})
        self.pictures += 1

    def _evaluation(self) -> Any:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        classes = [{"id": label} for label in {each["category_id"] for boxes in self.boxes for each in boxes}]
        images = [{"id": index} for index in range(self.pictures)]
        with contextlib.redirect_stdout(io.StringIO()):
            sets: tuple[Any, Any] = COCO(), COCO()
            for each, boxes in zip(sets, self.boxes, strict=True):
                each.dataset = {"images": images, "categories": classes, "annotations": boxes}
                each.createIndex()
            evaluation = COCOeval(*sets, "bbox")
            evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [MOST_DETECTIONS]
            evaluation.evaluate()
            evaluation.accumulate()
        return evaluation

    def accuracy(self) -> Accuracy:
        evaluation = self._evaluation()
        precision = evaluation.eval["precision"][..., 0, 0].mean(1)  # [IoUs, classes]; -1 for a class with no truth
        has_truth = precision[0] >= 0
        matched, counted = np.zeros((2, self.pictures, len(precision)))
        for each in filter(None, evaluation.evalImgs):
            shown = (np.array(each["dtScores"]) >= self.min_score) & ~each["dtIgnore"]
            matched[each["image_id"]] += 2 * (shown & (each["dtMatches"] > 0)).sum(1)
            counted[each["image_id"]] += shown.sum(1) + (each["gtIgnore"] == 0).sum()
        own = precision[:, has_truth] if has_truth.any() else np.zeros((1, 1))
        return Accuracy(
            {"map50": float(own[0].mean()), "map50_95": float(own.mean())},
            dict(zip(np.array(evaluation.params.catIds)[has_truth].tolist(), own.mean(0).tolist(), strict=False)),
            np.where(counted, matched / np.maximum(counted, 1), 1).mean(1).tolist(),
        )


class Classes:
    """A class has its top-1. A picture has one over the rank of its class, or 0 past the fifth."""

    def __init__(self, min_score: float = 0) -> None:
        self.ranks: list[tuple[int, int]] = []

    def add(self, *pair: Entry) -> None:
        (label,), best = ([each["class"] for each in result["classes"][:5]] for result in pair)
        self.ranks.append((label, best.index(label) + 1 if label in best else 0))

    def accuracy(self) -> Accuracy:
        hits = defaultdict(list)
        for label, rank in self.ranks:
            hits[label].append(rank == 1)
        ranks = [rank for _, rank in self.ranks]
        return Accuracy(
            {"top1": fmean(rank == 1 for rank in ranks), "top5": fmean(rank > 0 for rank in ranks)},
            {label: fmean(each) for label, each in hits.items()},
            [1 / rank if rank else 0 for rank in ranks],
        )


class Masks:
    """A class has its IoU over all pictures, and a picture its own mIoU. Pixels of -1, on either side, do not count."""

    def __init__(self, min_score: float = 0) -> None:
        self.shared: Counter[int] = Counter()
        self.either: Counter[int] = Counter()
        self.by_picture: list[float] = []

    def add(self, *pair: Entry) -> None:
        counts = (pair[0]["mask"] >= 0) & (pair[1]["mask"] >= 0)
        truth, found = (each["mask"][counts] for each in pair)
        shared, either = (
            Counter(dict(zip(*(each.tolist() for each in np.unique(pixels, return_counts=True)), strict=True)))
            for pixels in (truth[truth == found], np.concatenate([truth, found[truth != found]]))
        )
        self.shared += shared
        self.either += either
        self.by_picture.append(fmean([shared[label] / count for label, count in either.items()] or [1]))

    def accuracy(self) -> Accuracy:
        by_class = {label: self.shared[label] / count for label, count in self.either.items()}
        return Accuracy({"miou": fmean(by_class.values() or [0])}, by_class, self.by_picture)


SCORERS: dict[str, type[Detections | Classes | Masks]] = {
    "detection": Detections,
    "classification": Classes,
    "segmentation": Masks,
}
