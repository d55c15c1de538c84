"""NMS by a method that takes only so many candidates at a time.

TopK picks the best candidates and gives each a rank, counted from the worst. The method then suppresses among those,
and answers with the ranks of the survivors. Ranks never tie and are exact in FP16, so they lead back to the boxes'
indices even from a plugin that returns none.

A longer list takes further rounds. Each round strikes out the candidates that did not survive it, so the next one
meets the survivors again, ahead of new candidates. The last round gives what NMS of the whole list would.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import FLOAT, INT32, Builder, Decline, Value
from edgedeploy.passes.nms.selection import Cap, Method, Picks, Problem, ordered, top
from edgedeploy.passes.padding.arrays import take


@dataclass(frozen=True)
class Ranked:
    """The candidates, each at the position of its rank. Position 0 is a filler."""

    ranks: Value  # [G, K + 1] floats; 0 for a candidate that is out
    boxes: Value  # [G, K + 1, 4], with the low corner first
    labels: Value | None


@dataclass
class InRounds(Method):
    most_rounds: int

    @abstractmethod
    def room(self, problem: Problem) -> int:
        """How many candidates of a list it takes at a time. Raises Decline if it is not practical."""

    @abstractmethod
    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        """[G, limit]: their ranks, the best first, then zeros."""

    def select(self, op: Builder, problem: Problem) -> Picks:
        total, limit = problem.total, min(problem.limit, problem.total)
        if limit == 1:
            best, index = top(op, problem.scores, 1)
            return Picks(index, op.Greater(problem.passed(op, best), 0.5))
        count = min(self.room(problem), self.terms.candidates or total, total)
        if count < total and not self.terms.capped:
            return self._exactly(op, problem, count)
        best, index = top(op, problem.scores, count)
        passed = problem.passed(op, best)
        picks = self._round(op, problem, index, passed)
        if count < total:
            reached = op.Greater(op.Gather(passed, count - 1, axis=1), 0.5)
            if limit <= count:  # a list that is full has no room for what was left out
                reached = op.And(reached, op.Less(op.Gather(op.cast(picks.valid, FLOAT), limit - 1, axis=1), 0.5))
            self.caps.append(Cap(op.origin, count, total, reached))
        return picks

    def _exactly(self, op: Builder, problem: Problem, count: int) -> Picks:
        fresh = count - problem.limit  # the fewest new candidates in a round
        if fresh <= 0 or (further := math.ceil((problem.total - count) / fresh)) >= self.most_rounds:
            raise Decline(f"it has {problem.total:,} candidates, and only {count:,} can be considered at a time")
        live, out = problem.live_scores(op)
        for _ in range(further + 1):
            best, index = top(op, live, count)
            picks = self._round(op, problem, index, op.cast(op.Greater(best, out), FLOAT))
            struck = op.ScatterElements(live, index, op.Expand(out, op.Shape(best)), axis=1)
            # A pick that is not valid repeats the best candidate, which survives if it takes part at all.
            live = op.ScatterElements(struck, picks.index, take(op, live, picks.index), axis=1)
        return picks

    def _round(self, op: Builder, problem: Problem, index: Value, passed: Value) -> Picks:
        """Among the candidates at `index`, which is sorted by score."""
        count = index.dim(1)
        by_rank = np.array([0, *reversed(range(count))], INT32)
        index = op.Gather(index, by_rank, axis=1)
        ranked = Ranked(
            op.Gather(passed, by_rank, axis=1) * np.arange(count + 1, dtype=FLOAT),
            ordered(op, problem.boxes(index)),
            problem.labels and problem.labels(index),
        )
        ranks = self.survivors(op, problem, ranked, min(problem.limit, count))
        return Picks(take(op, index, op.cast(ranks, INT32)), op.Greater(ranks, 0.5))
