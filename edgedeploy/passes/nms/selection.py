"""Greedy NMS in fixed shapes: the problem, and what every method of solving it has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from edgedeploy.graph import FLOAT, INT32, Builder, Decline, Value, traits
from edgedeploy.graph.bounds import bounds
from edgedeploy.passes.padding.arrays import beyond, counting, take

_PIXELS_FROM = 64.0  # coordinates above this are scaled down, so that areas fit FP16


@dataclass(frozen=True)
class Problem:
    """G independent lists of N scored boxes."""

    scores: Value  # [G, N]
    boxes: Callable[[Value], Value]  # indices [G, K] -> two opposite corners [G, K, 4]
    limit: int  # the most survivors in a list
    iou: Value
    threshold: Value | None = None
    inclusive: bool = False  # whether a score at the threshold passes
    present: Value | None = None  # [G, 1] int32: only the first entries are real, and the others score below them
    labels: Callable[[Value], Value] | None = None  # indices -> floats [G, K]; only equal labels suppress each other
    classes: int | None = None  # the number of labels, where known

    @property
    def lists(self) -> int:
        """1 for a batch range."""
        return lists if isinstance(lists := self.scores.dims[0], int) else 1

    @property
    def total(self) -> int:
        return self.scores.dim(1)

    @property
    def class_count(self) -> int:
        if self.labels and self.classes is None:
            raise Decline("the number of its classes is not known")
        return self.classes or 1

    @property
    def fixed_iou(self) -> float:
        if self.iou.const is None:
            raise Decline("its IoU threshold is not a constant")
        return float(self.iou.const.item())

    @property
    def exclusive_threshold(self) -> float | None:
        """The constant that a score must exceed, if there is one."""
        if self.threshold is None or self.threshold.const is None:
            return None
        threshold = np.float32(self.threshold.const.item())
        return float(np.nextafter(threshold, np.float32(-np.inf)) if self.inclusive else threshold)

    def passed(self, op: Builder, scores: Value) -> Value:
        """1 for each score that takes part, and otherwise 0. `scores` are all of them, or the best in their order."""
        if self.threshold is None:
            passed = op.Expand(1.0, op.Shape(scores))
        elif self.inclusive:
            passed = op.Where(op.Less(scores, self.threshold), 0.0, 1.0)
        else:
            passed = op.cast(op.Greater(scores, self.threshold), FLOAT)
        if self.present is None:
            return passed
        return passed * op.cast(op.Min(op.Max(self.present - counting(scores.dim(1)), 0), 1), FLOAT)

    def live_scores(self, op: Builder) -> tuple[Value, Value]:
        """The scores, with a number below all the others for those that take no part; and that number."""
        passed = op.Greater(self.passed(op, self.scores), 0.5)
        out = op.Min(op.ReduceMin(op.Where(passed, self.scores, 0.0)), 0.0) * 1.125 - 1.0
        return op.Where(passed, self.scores, out), out

    def every_index(self, op: Builder) -> Value:
        return op.Expand(counting(self.total), op.Shape(self.scores))

    def every_box(self, op: Builder) -> Value:
        """[G, N, 4], as `in_range` gives them."""
        passed = op.Greater(self.passed(op, self.scores), 0.5)
        return in_range(op, ordered(op, self.boxes(self.every_index(op))), passed)


@dataclass(frozen=True)
class Picks:
    index: Value  # [G, M] int32, the best first; always within the list
    valid: Value  # [G, M] bool


@dataclass(frozen=True)
class Cap:
    """NMS considers only the best `candidates` of `total` entries."""

    origin: str
    candidates: int
    total: int | None  # where it is known
    reached: Value  # bool, for each list: detections may have been lost in this run


@dataclass(frozen=True)
class Terms:
    """What a method may do."""

    capped: bool = False  # whether it may leave candidates out; otherwise it is exact, or declines
    candidates: int | None = None  # the recipe's own cap
    insist: bool = False  # whether to go on where the host would serve better


@dataclass
class Method(ABC):
    terms: Terms
    caps: list[Cap] = field(default_factory=list, init=False)

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def mode(self) -> str:
        """The recipe's `nms.mode` that asks for it."""

    @abstractmethod
    def select(self, op: Builder, problem: Problem) -> Picks:
        """Raises Decline if it cannot, on its terms."""

    def select_in_classes(self, op: Builder, problem: Problem, scores: Value) -> Picks:
        """NMS within each class, for `scores` [G, N, classes] that share the problem's N boxes, in one step.

        A pick is the flat index of a (box, class) pair. Raises Decline if the method has no such step.
        """
        raise Decline("it takes one class at a time")


def top(op: Builder, scores: Value, count: int) -> tuple[Value, Value]:
    """The `count` best of each list, and their indices as int32."""
    best, index = op.node("TopK", [scores, [count]], {"axis": 1}, 2)
    return best, op.cast(index, INT32)


def best_of(op: Builder, scores: Value, valid: Value, count: int) -> Picks:
    """The `count` best entries among those that are valid."""
    _, index = top(op, beyond(op, scores, valid), count)
    return Picks(index, op.Greater(take(op, op.cast(valid, FLOAT), index), 0.5))


def _is_ordered(corners: Value) -> bool:
    """Whether they are a centre minus and plus a half size that cannot be negative."""
    while (node := corners.made_by(*traits.RESHAPING)) and node.inputs[0].dims[-1:] == (4,):
        corners = node.inputs[0]
    joined = corners.made_by("Concat")
    if not joined or [part.dims[-1] for part in joined.inputs] != [2, 2]:
        return False
    low, high = joined.inputs[0].made_by("Sub"), joined.inputs[1].made_by("Add")
    return bool(low and high and tuple(low.inputs) == tuple(high.inputs) and bounds(low.inputs[1])[0] >= 0)


def ordered(op: Builder, corners: Value) -> Value:
    """[G, K, 4], with the low corner first."""
    if _is_ordered(corners):
        return corners
    first, second = op.slice(corners, 2, 0, 2), op.slice(corners, 2, 2, 4)
    return op.Concat(op.Min(first, second), op.Max(first, second), axis=2)


def in_range(op: Builder, boxes: Value, inside: Value) -> Value:
    """Boxes [G, K, 4] whose areas fit FP16. Those that are not `inside` [G, K] are empty."""
    boxes = op.Where(op.Unsqueeze(inside, [2]), boxes, 0.0)
    return boxes * op.Where(op.Greater(op.ReduceMax(op.Abs(boxes), [1, 2]), _PIXELS_FROM), 1 / 32, 1.0)


def is_label(op: Builder, labels: Value, classes: int) -> Value:
    """[G, K, classes]: 1 at each entry's own label, and otherwise 0."""
    return op.Relu(1.0 - op.Abs(op.Unsqueeze(labels, [2]) - np.arange(classes, dtype=FLOAT)))
