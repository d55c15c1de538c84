"""The overlap of boxes, and greedy non-maximum suppression, in NumPy."""

from typing import Any, Dict, List, Optional, Tuple

import numpy as np

Array = Any  # of NumPy, which has no annotations of its own in the oldest versions
Tensors = Dict[str, Array]


def overlaps(box: Array, others: Array, extra: float = 0.0) -> Array:
    """The IoU of one box with several, given by any two opposite corners. `extra` is added to every side."""
    low, high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    lows, highs = np.minimum(others[:, :2], others[:, 2:]), np.maximum(others[:, :2], others[:, 2:])
    with np.errstate(all="ignore"):
        sides = np.minimum(high, highs) - np.maximum(low, lows)
        shared = np.where(sides >= 0, sides + extra, 0).prod(axis=1)
        union = (high - low + extra).prod() + (highs - lows + extra).prod(axis=1) - shared
        return np.where(shared > 0, shared / union, 0)


def partners(boxes: Array, others: Array, iou: float, allowed: Array = True) -> Array:
    """For each box in turn, the index of the free one of `others` that it overlaps most, or -1 if none reaches `iou`.

    `allowed` [boxes, others] says which pairs may be made.
    """
    found, free = np.full(len(boxes), -1), np.broadcast_to(allowed, (len(boxes), len(others))).copy()
    for index, box in enumerate(boxes):
        # A box with no area overlaps nothing, yet it is its own partner.
        overlap = np.where((others == box).all(-1), 1, np.nan_to_num(overlaps(box, others))) * free[index]
        if len(others) and overlap.max() >= iou:
            found[index] = overlap.argmax()
            free[:, found[index]] = False
    return found


def _as_gaussians(boxes: Array) -> Tuple[Array, Array]:
    """The centres and covariances of boxes that are two corners and an angle."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.stack([cos, -sin, sin, cos], -1).reshape(-1, 2, 2) * (boxes[:, None, 2:4] - boxes[:, None, :2])
    return (boxes[:, :2] + boxes[:, 2:4]) / 2, axes @ axes.swapaxes(1, 2) / 12 + 1e-9 * np.eye(2)


def oriented_overlaps(box: Array, others: Array) -> Array:
    """ProbIoU (Llerena et al., 2021): one minus the Hellinger distance between the boxes as Gaussians."""
    (centre, spread), (centres, spreads) = _as_gaussians(box[None]), _as_gaussians(others)
    mean, gap, det = (spread + spreads) / 2, (centres - centre)[..., None], np.linalg.det
    with np.errstate(all="ignore"):
        apart = (gap.swapaxes(1, 2) @ np.linalg.pinv(np.nan_to_num(mean)) @ gap)[:, 0, 0] / 8
        unlike = np.log(det(mean) / np.sqrt(det(spread) * det(spreads))) / 2
        return 1 - np.sqrt(np.maximum(1 - np.exp(-apart - unlike), 0))


def ranked(scores: Array, passed: Array) -> Array:
    """The flat indices of the scores that passed, the best first, and equal ones in their own order."""
    indices = np.flatnonzero(passed)
    return indices[np.argsort(-scores.reshape(-1)[indices], kind="mergesort")]


def greedy(boxes: Array, limit: int, iou: float, labels: Optional[Array] = None, extra: float = 0.0) -> Array:
    """The positions of the survivors among boxes that are sorted by score. Only equal labels suppress each other."""
    kept: List[int] = []
    live = np.arange(len(boxes))
    while live.size and len(kept) < limit:
        best, live = live[0], live[1:]
        kept.append(best)
        box, others = boxes[best], boxes[live]
        suppressed = (oriented_overlaps(box, others) if len(box) > 4 else overlaps(box, others, extra)) > np.float32(
            iou
        )
        live = live[~(suppressed if labels is None else suppressed & (labels[live] == labels[best]))]
    return np.array(kept, np.int64)


def by_class(
    boxes: Array,
    scores: Array,
    passed: Array,
    each: int,
    iou: float,
    considered: Optional[int] = None,
    extra: float = 0.0,
) -> Tuple[Array, Array]:
    """The box and class of every survivor, the best first. `boxes` is [N, 1 or C, 4], and `scores` [N, C]."""
    found = []
    for label in range(scores.shape[1]):
        order = ranked(scores[:, label], passed[:, label])[:considered]
        kept = order[greedy(boxes[order, label % boxes.shape[1]], each, iou, extra=extra)]
        found.append(np.stack([kept, np.full_like(kept, label)]))
    index, labels = np.concatenate(found, axis=1)
    order = np.argsort(-scores[index, labels], kind="mergesort")
    return index[order], labels[order]


def filled(rows: Array, size: int, fill: float = 0.0) -> Array:
    """The first `size` rows, with `fill` where there are fewer."""
    result = np.full((size, *rows.shape[1:]), fill, np.float32)
    result[: len(rows)] = rows[:size]
    return result
