"""Judges outputs by what they mean: the best classes, the boxes or the masks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.core import Tensors
from edgedeploy.recipe.task import Task
from edgedeploy.support.spool import Lazy
from edgedeploy.tasks.boxes import overlaps
from edgedeploy.tasks.decoding import Boxes, class_scores, detections, masks
from edgedeploy.tasks.fitting import decoding_of, frame_size
from edgedeploy.tasks.tables import task_outputs
from edgedeploy.verify import policy

Pairs = Sequence[tuple[Tensors, Tensors]]


@dataclass(frozen=True)
class Agreement:
    metric: str
    value: float  # 0 to 1
    required: float
    cases: int  # the rows, detections or classes compared; with none, the samples show nothing


def _top_k(task: Task, pairs: Pairs) -> tuple[float, int]:
    shares: list[float] = []
    for expected, got in pairs:
        want, have = class_scores(task, expected), class_scores(task, got)
        k = min(task.top_k, want.shape[1] - 1)
        chosen = np.take_along_axis(want, np.argsort(-have, axis=1, kind="stable")[:, :k], 1)
        least = np.sort(want)[:, -k, None] - policy.CLASS_TIE * np.nan_to_num(abs(want)).max(1, keepdims=True)
        shares += list((chosen >= least).mean(1))  # so that the source's ties go either way
    return sum(shares) / len(shares) if shares else 1.0, len(shares)


def _match(want: Boxes, have: Boxes, confident: float) -> tuple[int, int]:
    """The confident detections that have a counterpart, and those of either side that have none."""
    free = np.ones(len(have.scores), bool)
    matched = lost = 0
    for box, score, kind in zip(want.corners, want.scores, want.classes, strict=True):
        # A box with no area overlaps nothing, yet it is its own counterpart.
        overlap = np.where((have.corners == box).all(-1), 1, np.nan_to_num(overlaps(box, have.corners)))
        overlap = np.where(free & (have.classes == kind), overlap, 0)
        if overlap.max(initial=0) >= policy.MATCH_IOU:
            other = overlap.argmax()
            free[other] = False
            matched += bool(max(score, have.scores[other]) >= confident)
        else:
            lost += bool(score >= confident)
    return matched, lost + int((free & (have.scores >= confident)).sum())


def _matched_boxes(task: Task, pairs: Pairs, inputs: Sequence[Port]) -> tuple[float, int]:
    least, size = task.min_score - policy.SCORE_SLACK * abs(task.min_score), frame_size(inputs)
    counts = [
        _match(want, have, task.min_score)
        for expected, got in pairs
        for want, have in zip(detections(task, expected, size, least), detections(task, got, size, least), strict=True)
    ]
    total = sum(map(sum, counts))
    return sum(matched for matched, _ in counts) / total if total else 1.0, total


def _mask_iou(task: Task, pairs: Pairs) -> tuple[float, int]:
    shared, either = Counter[int](), Counter[int]()
    for expected, got in pairs:
        want, have = masks(task, expected), masks(task, got)
        for kind in np.union1d(want, have).tolist():
            shared[kind] += int(((want == kind) & (have == kind)).sum())
            either[kind] += int(((want == kind) | (have == kind)).sum())
    least = min(policy.SMALL_CLASS, either.total() / 100)
    either = Counter({kind: pixels for kind, pixels in either.items() if pixels >= least})
    # A mask that is one class everywhere says nothing about any boundary.
    return float(np.mean([shared[kind] / either[kind] for kind in either] or [1])), len(either) * (len(either) > 1)


def task_agreement(
    task: Task, expected: Sequence[Tensors], got: Sequence[Tensors], inputs: Sequence[Port]
) -> Agreement:
    """Over all samples. `inputs` give the picture's size, which some grids need."""

    def pair(index: int) -> tuple[Tensors, Tensors]:
        want, have = expected[index], got[index]
        return want, {name: have[name] for name in want}

    pairs = Lazy(pair, range(len(expected)))
    with decoding_of(list(expected[0]) if expected else ()):
        if task.kind == "classification":
            metric, (value, cases) = f"top-{task.top_k} agreement", _top_k(task, pairs)
        elif task.kind == "detection":
            metric, (value, cases) = "matched boxes", _matched_boxes(task, pairs, inputs)
        else:
            metric, (value, cases) = "mask IoU", _mask_iou(task, pairs)
    for want, have in pairs:
        if any(
            np.isnan(have[name]).any() and not np.isnan(want[name]).any() for name in task_outputs(task, list(want))
        ):
            value, cases = 0.0, max(cases, 1)
    return Agreement(metric, float(value), task.agreement, cases)
