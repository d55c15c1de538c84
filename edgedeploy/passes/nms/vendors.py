"""NMS by an operator, a plugin or a stage of the device's own."""

from __future__ import annotations

from dataclasses import dataclass

from edgedeploy.graph import INT32, Builder, CustomOp, Decline, Value
from edgedeploy.passes.capabilities import NmsPlugin
from edgedeploy.passes.nms.rounds import InRounds, Ranked
from edgedeploy.passes.nms.selection import Method, Picks, Problem, best_of, in_range, is_label, top
from edgedeploy.passes.padding.arrays import take
from edgedeploy.recipe.nms import MOST_CANDIDATES

_RANK_SCALE = 2048  # a vendor's NMS gets scores of (rank + _RANK_OFFSET) / _RANK_SCALE, which FP16 holds exactly
_RANK_OFFSET = _RANK_SCALE - MOST_CANDIDATES  # keeps the threshold above 0.01, under which the plugins are slow
_RANK_THRESHOLD = _RANK_OFFSET / 2 / _RANK_SCALE
_STAGE_SCORES = 1 << 18  # for a stage to read. An SSD with 90 classes has 172,530, which take about 20 ms
_LOWEST_SCORE = -16384.0  # FP16 has room under it for a threshold, and for entries that take no part
_MATCHES = 1 << 19  # of results with boxes, to find the indices that DetectionOutput does not give: about 10 ms


def _by_rank(op: Builder, problem: Problem, ranked: Ranked) -> tuple[Value, Value]:
    """Boxes [G, K, 4], and ranks as scores [G, K, classes]."""
    inside = op.Greater(ranked.ranks, 0.5)
    scores = op.Unsqueeze(op.Where(inside, (ranked.ranks + _RANK_OFFSET) * (1 / _RANK_SCALE), 0.0), [2])
    if ranked.labels is not None:
        scores *= is_label(op, ranked.labels, problem.class_count)
    return op.slice(in_range(op, ranked.boxes, inside), 1, 1), op.slice(scores, 1, 1)


def _as_ranks(op: Builder, scores: Value) -> Value:
    return op.Relu(scores * _RANK_SCALE - _RANK_OFFSET)


def _best_ranks(op: Builder, scores: Value, limit: int) -> Value:
    return _as_ranks(op, top(op, scores, limit)[0])


@dataclass
class Plugin(InRounds):
    """`plugin.op.plugin(op, boxes [G, K, 4], scores [G, K, C], limit, iou, threshold)` gives the survivors' scores."""

    plugin: NmsPlugin

    mode = "plugin"

    @property
    def name(self) -> str:
        return f"the plugin {self.plugin.op.name}"

    def room(self, problem: Problem) -> int:
        return min(MOST_CANDIDATES, self.plugin.candidates)

    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        boxes, scores = _by_rank(op, problem, ranked)
        return _as_ranks(op, self.plugin.op.plugin(op, boxes, scores, limit, problem.fixed_iou, _RANK_THRESHOLD))


@dataclass
class Native(InRounds):
    considered: int

    name = "the native operator"
    mode = "native"

    def room(self, problem: Problem) -> int:
        return min(MOST_CANDIDATES, self.considered)

    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        boxes, scores = _by_rank(op, problem, ranked)
        scores = op.Transpose(scores, perm=[0, 2, 1])
        rows = op.NonMaxSuppression(boxes, scores, [limit], op.Reshape(problem.iou, [1]), [_RANK_THRESHOLD])
        # Scattering ends the run-time length at once, and makes the order of the rows moot, in which vendors differ.
        kept = op.ScatterND(op.Expand(0.0, op.Shape(scores)), rows, op.GatherND(scores, rows))
        return _best_ranks(op, op.ReduceMax(kept, [1], keepdims=0), limit)


def _require_few_scores(method: Method, count: int) -> None:
    if count > _STAGE_SCORES and not method.terms.insist:
        raise Decline(f"it has {count:,} scores, which the host reads sooner")


def _scores_by_class(op: Builder, problem: Problem, scores: Value, threshold: float) -> Value:
    """[G, N, classes], well below `threshold` for a box that takes no part or has another label."""
    takes_part = op.Unsqueeze(problem.passed(op, problem.scores), [2])
    if problem.labels:
        takes_part *= is_label(op, problem.labels(problem.every_index(op)), problem.class_count)
    return op.Where(op.Greater(takes_part, 0.5), op.Unsqueeze(scores, [2]), min(threshold, 0.0) * 1.125 - 1.0)


@dataclass
class DetectionOutput(InRounds):
    """The stage that ends an SSD. It takes any number of boxes of one list, and gives no indices.

    `stage.plugin(op, boxes [G, N, 4], scores [G, N, C], limit, iou, threshold)` gives [G, limit, 7] in any order:
    1 for a result, its label, its score and its corners; or zeros.
    """

    stage: CustomOp

    name = "the DetectionOutput stage"
    mode = "native"

    def room(self, problem: Problem) -> int:
        taken = min(problem.total, self.terms.candidates or MOST_CANDIDATES)
        _require_few_scores(self, problem.lists * max(problem.total, taken * problem.class_count))
        return MOST_CANDIDATES

    def survivors(self, op: Builder, problem: Problem, ranked: Ranked, limit: int) -> Value:
        rows = self.stage.plugin(op, *_by_rank(op, problem, ranked), limit, problem.fixed_iou, _RANK_THRESHOLD)
        return _best_ranks(op, op.Gather(rows, 2, axis=2), limit)

    def _exactly(self, op: Builder, problem: Problem, count: int) -> Picks:
        scores = _scores_by_class(op, problem, problem.scores, problem.exclusive_threshold or 0.0)
        pairs = self._matched(op, problem, problem.every_box(op), scores)
        return Picks(pairs.index / problem.class_count, pairs.valid)

    def select_in_classes(self, op: Builder, problem: Problem, scores: Value) -> Picks:
        if self.terms.candidates:
            raise Decline("the recipe asks for a cap")
        return self._matched(op, problem, problem.every_box(op), scores)

    def _matched(self, op: Builder, problem: Problem, boxes: Value, scores: Value) -> Picks:
        """Gives the stage all the boxes, and finds each result's own among them by its corners and its score."""
        (lists, total, classes), limit = scores.shape, min(problem.limit, scores.dim(1) * scores.dim(2))
        threshold = problem.exclusive_threshold
        if threshold is None:
            raise Decline(f"it has {total:,} candidates, and no constant score threshold")
        if limit > MOST_CANDIDATES or lists * limit * total > _MATCHES:
            raise Decline(f"it may keep {lists * limit:,} of {total:,} boxes, too many to look each one up")
        _require_few_scores(self, scores.size)
        rows = self.stage.plugin(op, boxes, scores, limit, problem.fixed_iou, threshold)
        best = best_of(op, op.Gather(rows, 2, axis=2), op.Greater(op.Gather(rows, 0, axis=2), 0.5), limit)
        rows = take(op, rows, best.index)
        labels = op.cast(op.Gather(rows, 1, axis=2), INT32)
        gaps = op.Abs(take(op, op.Transpose(scores, perm=[0, 2, 1]), labels) - op.slice(rows, 2, 2, 3))
        planes = op.Transpose(boxes, perm=[0, 2, 1])
        for corner in range(4):
            gaps += op.Abs(op.slice(planes, 1, corner, corner + 1) - op.slice(rows, 2, 3 + corner, 4 + corner))
        passed = op.Greater(problem.passed(op, op.Gather(rows, 2, axis=2)), 0.5)  # the stage rounds its own threshold
        return Picks(op.cast(op.ArgMin(gaps, axis=2, keepdims=0), INT32) * classes + labels, op.And(best.valid, passed))


@dataclass
class Stage(Method):
    """A stage that takes any number of boxes, and says which of them survive."""

    stage: CustomOp

    name = "the NMS stage"
    mode = "native"

    def select(self, op: Builder, problem: Problem) -> Picks:
        if (self.terms.candidates or problem.total) < problem.total:
            raise Decline("the recipe asks for a cap")
        _require_few_scores(self, problem.lists * problem.total * problem.class_count)
        limit, threshold = min(problem.limit, problem.total), problem.exclusive_threshold
        scores = problem.scores
        if threshold is None or threshold < _LOWEST_SCORE:
            threshold, scores = 2 * _LOWEST_SCORE, op.Max(scores, _LOWEST_SCORE)
        scores = op.Transpose(_scores_by_class(op, problem, scores, threshold), perm=[0, 2, 1])
        attrs = {"limit": limit, "iou": problem.fixed_iou, "threshold": threshold}
        (kept,) = op.node(self.stage, [problem.every_box(op), scores], attrs)
        return best_of(op, problem.scores, op.Greater(kept, 0.5), limit)
