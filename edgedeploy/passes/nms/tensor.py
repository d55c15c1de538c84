"""NMS in plain tensor operations, with a step for each result."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgedeploy.graph import INT32, Builder, Decline, Value
from edgedeploy.passes.nms.rounds import InRounds, Ranked
from edgedeploy.passes.nms.selection import Picks, Problem, top
from edgedeploy.passes.padding.arrays import row_starts
from edgedeploy.recipe.nms import MOST_CANDIDATES

_DEFAULT_CAP = 1024
_TABLE_STEPS = 300  # each is five nodes
_SCAN_STEPS = 100  # each is fifteen nodes
_SCAN_TABLES = 4  # a scan may compute the overlaps of this many full tables, since it holds only a row at a time


@dataclass
class Tensor(InRounds):
    """A table of which candidate leaves which alive, and a look-up for each survivor. A longer list is scanned."""

    entries: int  # the largest table that the device handles in good time

    name = "tensor operations"
    mode = "tensor"

    def room(self, problem: Problem) -> int:
        terms, fitting = self.terms, max(math.isqrt(self.entries // problem.lists), 1)
        count = terms.candidates or min(fitting, _DEFAULT_CAP if terms.capped else MOST_CANDIDATES)
        if terms.insist:
            is_long = terms.capped and not terms.candidates and problem.limit > _TABLE_STEPS
            return min(count, _TABLE_STEPS) if is_long else count
        if (steps := min(problem.limit, problem.total, count)) > _TABLE_STEPS:
            raise Decline(f"it may keep {steps:,} boxes, and tensor operations take a step for each")
        if problem.lists * problem.total > self.entries:
            raise Decline(f"it has {problem.lists * problem.total:,} scores to sort")
        return count

    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        size = ranked.ranks.dim(1)
        overlap = _overlaps(op, ranked.boxes)
        if ranked.labels is not None:
            overlap -= op.Abs(op.Unsqueeze(ranked.labels, [2]) - op.Unsqueeze(ranked.labels, [1]))
        live, starts, found = op.Unsqueeze(ranked.ranks, [1]), row_starts(op, ranked.ranks), []
        spared = op.Where(op.Greater(overlap, problem.iou), 0.0, live)
        table = op.Reshape(op.Where(op.Less(spared, op.Unsqueeze(ranked.ranks, [2])), spared, 0.0), [-1, size])
        for _ in range(limit):
            found.append(op.ReduceMax(live, [2], keepdims=0))
            live = op.Min(live, op.Gather(table, op.cast(found[-1], INT32) + starts, axis=0))
        return op.Concat(*found, axis=1)

    def _exactly(self, op: Builder, problem: Problem, count: int) -> Picks:
        """Each step takes the best box that is left, and computes its overlaps with all the others."""
        steps, scores = min(problem.limit, problem.total), problem.lists * problem.total
        too_slow = steps > _SCAN_STEPS or steps * scores > _SCAN_TABLES * self.entries
        if steps > MOST_CANDIDATES or (too_slow and not self.terms.insist):
            raise Decline(f"it may keep {steps:,} boxes, and each takes a step over {scores:,} scores")
        boxes = problem.every_box(op)
        low, high = op.slice(boxes, 2, 0, 2), op.slice(boxes, 2, 2, 4)
        if problem.labels:  # as a third axis, on which boxes of unlike labels only touch
            labels = op.Unsqueeze(problem.labels(problem.every_index(op)), [2])
            low, high = op.Concat(low, labels, axis=2), op.Concat(high, labels + 1.0, axis=2)
        # The Min of two boxes' edges gives the edges of their intersection.
        edges = op.Concat(op.Unsqueeze(high, [2]), op.Unsqueeze(-low, [2]), axis=2)
        areas = op.ReduceProd(high - low, [2], keepdims=0) * problem.iou
        all_edges, all_areas = op.Reshape(edges, [-1, *edges.dims[2:]]), op.Reshape(areas, [-1])
        edges = op.move_axis(edges, 1, 3)  # kernels are quick along a long last axis
        (live, out), starts, found = problem.live_scores(op), row_starts(op, areas), []
        outs = op.Expand(out, op.Shape(starts))
        for _ in range(steps):
            best, index = top(op, live, 1)
            found.append((best, index))
            own = op.Reshape(op.Gather(all_edges, index + starts, axis=0), [-1, *edges.dims[1:3], 1])
            shared = op.ReduceProd(op.Relu(op.ReduceSum(op.Min(edges, own), [1], keepdims=0)), [1], keepdims=0)
            hidden = op.Greater(shared * (problem.iou + 1.0) - areas, op.Gather(all_areas, index + starts, axis=0))
            live = op.ScatterElements(op.Where(hidden, out, live), index, outs, axis=1)
        best, index = (op.Concat(*column, axis=1) for column in zip(*found, strict=True))
        return Picks(index, op.Greater(best, out))


def _overlaps(op: Builder, boxes: Value) -> Value:
    """The IoU of every pair, from the share of each box that the other covers: an area in pixels overflows FP16."""
    shares = []
    for axis in (0, 1):
        low, high = (op.slice(boxes, 2, column, column + 1) for column in (axis, axis + 2))
        lows, highs = (op.Transpose(column, perm=[0, 2, 1]) for column in (low, high))
        side = high - low
        shares.append(op.Relu(op.Min(high, highs) - op.Max(low, lows)) / op.Where(op.Greater(side, 0.0), side, 1.0))
    mine = shares[0] * shares[1]
    theirs = op.Transpose(mine, perm=[0, 2, 1])
    both = mine * theirs
    return both / op.Max(mine + theirs - both, 2.0**-13)
