"""Greedy NMS in fixed shapes.

TopK picks the best candidates and gives each a rank, counted from the worst. A method then suppresses among those,
and answers with the ranks of the survivors. Ranks never tie and are exact in FP16, so they lead back to the boxes'
indices even from a plugin that returns none.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from edgedeploy.graph import FLOAT, INT32, Builder, CustomOp, Decline, Value
from edgedeploy.passes.capabilities import NmsPlugin
from edgedeploy.passes.padding.arrays import counting, row_starts, take
from edgedeploy.recipe.nms import MOST_CANDIDATES

_RANK_SCALE = 2048  # a vendor's NMS gets scores of (rank + _RANK_OFFSET) / _RANK_SCALE, which FP16 holds exactly
_RANK_OFFSET = _RANK_SCALE - MOST_CANDIDATES  # keeps the threshold above 0.01, under which the plugins are slow
_RANK_THRESHOLD = _RANK_OFFSET / 2 / _RANK_SCALE
_TABLE_CANDIDATES = 1024
_STEPS = 300  # of the tensor form; each is five nodes
_CANDIDATES_PER_RESULT = 3


@dataclass(frozen=True)
class Problem:
    """G independent lists of N scored boxes."""

    scores: Value  # [G, N]
    boxes: Callable[[Value], Value]  # indices [G, K] -> two opposite corners [G, K, 4]
    limit: int  # the most survivors in a list
    iou: Value
    threshold: Value | None = None
    inclusive: bool = False  # whether a score at the threshold passes
    present: Value | None = None  # [G, 1] int32: only this many of the best entries are real
    labels: Callable[[Value], Value] | None = None  # indices -> floats [G, K]; only equal labels suppress each other
    classes: int | None = None  # the number of labels, where known


@dataclass(frozen=True)
class Picks:
    index: Value  # [G, M] int32, the best first; always within the list
    valid: Value  # [G, M] bool


@dataclass(frozen=True)
class Ranked:
    """The candidates, each at the position of its rank. Position 0 is a filler."""

    ranks: Value  # [G, K + 1] floats; 0 for a candidate that is out
    low: Value  # [G, K + 1, 2]
    high: Value
    labels: Value | None


@dataclass(frozen=True)
class Cap:
    """NMS considers only the best `candidates` of `total` entries."""

    origin: str
    candidates: int
    total: int
    reached: Value  # [G] bool: more passed the threshold, and there was room for more results


@dataclass
class Method(ABC):
    candidates: int | None  # the recipe's choice
    caps: list[Cap] = field(default_factory=list, init=False)

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def room(self, lists: int, total: int, limit: int) -> int:
        """How many candidates it considers. Raises Decline if it is not practical."""

    @abstractmethod
    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        """[G, limit]: their ranks, the best first, then zeros."""

    def select(self, op: Builder, problem: Problem) -> Picks:
        lists, total = problem.scores.dims[0], problem.scores.dim(1)
        limit = min(problem.limit, total)
        count = 1 if limit == 1 else min(self.room(lists if isinstance(lists, int) else 1, total, limit), total)
        best, index = op.node("TopK", [problem.scores, [count]], {"axis": 1}, 2)
        index, passed = op.cast(index, INT32), _passed(op, problem, best)
        if limit == 1:
            return Picks(index, op.Greater(passed, 0.5))
        by_rank = np.array([0, *reversed(range(count))], INT32)
        index = op.Gather(index, by_rank, axis=1)
        corners = problem.boxes(index)
        first, second = op.slice(corners, 2, 0, 2), op.slice(corners, 2, 2, 4)
        ranked = Ranked(
            op.Gather(passed, by_rank, axis=1) * np.arange(count + 1, dtype=FLOAT),
            op.Min(first, second),
            op.Max(first, second),
            problem.labels and problem.labels(index),
        )
        ranks = self.survivors(op, problem, ranked, min(limit, count))
        if count < total:
            reached = op.Greater(op.Gather(passed, count - 1, axis=1), 0.5)
            if limit <= count:
                reached = op.And(reached, op.Less(op.Gather(ranks, limit - 1, axis=1), 0.5))
            self.caps.append(Cap(op.origin, count, total, reached))
        return Picks(take(op, index, op.cast(ranks, INT32)), op.Greater(ranks, 0.5))


def _passed(op: Builder, problem: Problem, best: Value) -> Value:
    """1 for each of the sorted scores that takes part, and otherwise 0."""
    if problem.threshold is None:
        passed = op.Expand(1.0, op.Shape(best))
    elif problem.inclusive:
        passed = op.Where(op.Less(best, problem.threshold), 0.0, 1.0)
    else:
        passed = op.cast(op.Greater(best, problem.threshold), FLOAT)
    if problem.present is None:
        return passed
    return passed * op.cast(op.Min(op.Max(problem.present - counting(best.dim(1)), 0), 1), FLOAT)


@dataclass
class Tensor(Method):
    """A table of which candidate leaves which alive, then one look-up for each survivor."""

    entries: int  # the largest table that the device handles in good time
    insist: bool  # whether to go on where the host would serve better

    @property
    def name(self) -> str:
        return "tensor operations"

    def room(self, lists: int, total: int, limit: int) -> int:
        count = self.candidates or min(_TABLE_CANDIDATES, max(math.isqrt(self.entries // lists), 1))
        if self.insist:
            return count if self.candidates or limit <= _STEPS else min(count, _STEPS)
        if min(limit, count) > _STEPS:
            raise Decline(f"it may keep {limit:,} boxes, and tensor operations take a step for each")
        if lists * total > self.entries:
            raise Decline(f"it has {lists * total:,} scores to sort")
        if not self.candidates and count < min(total, _CANDIDATES_PER_RESULT * limit):
            raise Decline(f"its {lists} lists of boxes would leave room for only {count} candidates in each")
        return count

    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        size = ranked.ranks.dim(1)
        overlap = _overlaps(op, ranked)
        if ranked.labels is not None:
            overlap -= op.Abs(op.Unsqueeze(ranked.labels, [2]) - op.Unsqueeze(ranked.labels, [1]))
        live, starts, found = op.Unsqueeze(ranked.ranks, [1]), row_starts(op, ranked.ranks), []
        spared = op.Where(op.Greater(overlap, problem.iou), 0.0, live)
        table = op.Reshape(op.Where(op.Less(spared, op.Unsqueeze(ranked.ranks, [2])), spared, 0.0), [-1, size])
        for _ in range(limit):
            found.append(op.ReduceMax(live, [2], keepdims=0))
            live = op.Min(live, op.Gather(table, op.cast(found[-1], INT32) + starts, axis=0))
        return op.Concat(*found, axis=1)


def _overlaps(op: Builder, ranked: Ranked) -> Value:
    """The IoU of every pair, from the share of each box that the other covers: an area in pixels overflows FP16."""
    shares = []
    for axis in (0, 1):
        low, high = (op.slice(corner, 2, axis, axis + 1) for corner in (ranked.low, ranked.high))
        lows, highs = (op.Transpose(column, perm=[0, 2, 1]) for column in (low, high))
        side = high - low
        shares.append(op.Relu(op.Min(high, highs) - op.Max(low, lows)) / op.Where(op.Greater(side, 0.0), side, 1.0))
    mine = shares[0] * shares[1]
    theirs = op.Transpose(mine, perm=[0, 2, 1])
    both = mine * theirs
    return both / op.Max(mine + theirs - both, 2.0**-13)


def _vendor_operands(op: Builder, problem: Problem, ranked: Ranked, *, filler: bool = False) -> tuple[Value, Value]:
    """Boxes [G, K, 4] whose areas fit FP16, and ranks as scores [G, K, classes]. A `filler` stays, as the worst."""
    first = np.eye(1, ranked.ranks.dim(1), dtype=FLOAT)
    inside = op.Unsqueeze(op.Min(ranked.ranks + first if filler else ranked.ranks, 1.0), [2])
    boxes = op.Where(op.Greater(inside, 0.5), op.Concat(ranked.low, ranked.high, axis=2), 0.0)
    boxes *= op.Where(op.Greater(op.ReduceMax(op.Abs(boxes), [1, 2]), 64.0), 1 / 32, 1.0)
    scores = (op.Unsqueeze(ranked.ranks, [2]) + _RANK_OFFSET) * inside * (1 / _RANK_SCALE)
    if ranked.labels is not None:
        if problem.classes is None:
            raise Decline("the number of its classes is not known")
        scores *= op.Relu(1.0 - op.Abs(op.Unsqueeze(ranked.labels, [2]) - np.arange(problem.classes, dtype=FLOAT)))
    return (boxes, scores) if filler else (op.slice(boxes, 1, 1), op.slice(scores, 1, 1))


def _as_ranks(op: Builder, scores: Value) -> Value:
    return op.Relu(scores * _RANK_SCALE - _RANK_OFFSET)


@dataclass
class Stage(Tensor):
    """The device's own NMS in place of the table and its steps. Unless asked for, it keeps their caps and shapes."""

    stage: CustomOp
    asked_for: bool

    @property
    def name(self) -> str:
        return "the compiler's own stage"

    def room(self, lists: int, total: int, limit: int) -> int:
        return self.candidates or _TABLE_CANDIDATES if self.asked_for else super().room(lists, total, limit)

    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        if problem.iou.const is None:
            raise Decline("its IoU threshold is not a constant")
        # With the filler the result is never empty, which a firmware might not survive.
        boxes, scores = _vendor_operands(op, problem, ranked, filler=True)
        attrs = {"limit": limit, "iou": float(problem.iou.const.item()), "threshold": _RANK_THRESHOLD}
        (kept,) = op.node(self.stage, [boxes, op.Transpose(scores, perm=[0, 2, 1])], attrs)
        return op.node("TopK", [kept, [limit]], {"axis": 1}, 2)[0]


@dataclass
class Plugin(Method):
    """`plugin.op.plugin(op, boxes [G, K, 4], scores [G, K, C], limit, iou, threshold)` gives the survivors' scores."""

    plugin: NmsPlugin

    @property
    def name(self) -> str:
        return f"the plugin {self.plugin.op.name}"

    def room(self, lists: int, total: int, limit: int) -> int:
        return min(self.candidates or MOST_CANDIDATES, self.plugin.candidates)

    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        boxes, scores = _vendor_operands(op, problem, ranked)
        iou = float(problem.iou.array.item())
        return _as_ranks(op, self.plugin.op.plugin(op, boxes, scores, limit, iou, _RANK_THRESHOLD))


@dataclass
class Native(Method):
    considered: int

    @property
    def name(self) -> str:
        return "the native operator"

    def room(self, lists: int, total: int, limit: int) -> int:
        return min(self.candidates or MOST_CANDIDATES, self.considered)

    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        boxes, scores = _vendor_operands(op, problem, ranked)
        scores = op.Transpose(scores, perm=[0, 2, 1])
        rows = op.NonMaxSuppression(boxes, scores, [limit], op.Reshape(problem.iou, [1]), [_RANK_THRESHOLD])
        # Scattering ends the run-time length at once, and makes the order of the rows moot, in which vendors differ.
        kept = op.ScatterND(op.Expand(0.0, op.Shape(scores)), rows, op.GatherND(scores, rows))
        return _as_ranks(op, op.node("TopK", [op.ReduceMax(kept, [1], keepdims=0), [limit]], {"axis": 1}, 2)[0])
