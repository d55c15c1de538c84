"""TensorFlow's CombinedNonMaxSuppression and TFLite's Detection_PostProcess, in standard operators."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgedeploy.custom.detection import COMBINED, SELECT, box_scales, centre_size_boxes
from edgedeploy.graph import FLOAT, INT32, Builder, Decline, Node, Value, constant
from edgedeploy.passes.nms.selection import Method, Picks, Problem, best_of
from edgedeploy.passes.padding.arrays import count_true, counting, take
from edgedeploy.recipe.nms import MOST_CANDIDATES


@dataclass(frozen=True)
class _Detector:
    """NMS within each class, then the best `total` of an image. A pick is the flat index of a (box, class) pair."""

    boxes: Value  # [B, N, 1 or C, 4]
    scores: Value  # [B, N, C]
    each: int
    total: int
    iou: Value
    threshold: Value
    inclusive: bool

    def flat_scores(self, op: Builder) -> Value:
        return op.Reshape(self.scores, [0, self.scores.dim(1) * self.scores.dim(2)])

    def boxes_at(self, op: Builder, pairs: Value) -> Value:
        count, shared = self.boxes.dim(1), self.boxes.dim(2) == 1
        flat = op.Reshape(self.boxes, [0, count * self.boxes.dim(2), 4])
        return take(op, flat, pairs / self.scores.dim(2) if shared else pairs)

    def labels_at(self, op: Builder, pairs: Value) -> Value:
        classes = self.scores.dim(2)
        return op.cast(pairs - pairs / classes * classes, FLOAT)

    def pick(self, op: Builder, method: Method | None) -> Picks:
        """Without a method, the picks come from ONNX's own operator, with no cap on the candidates."""
        if method is None:
            return self._standard(op)
        count, classes = self.scores.dim(1), self.scores.dim(2)
        if classes == 1:
            return self._as_one_list(op, method)
        if self.each < self.total:
            return self._class_by_class(op, method)
        if count * classes > MOST_CANDIDATES and self.boxes.dim(2) == 1:
            with contextlib.suppress(Decline):
                return self._all_classes_at_once(op, method)
        if count * classes <= MOST_CANDIDATES or method.terms.capped:
            return self._as_one_list(op, method)
        return self._class_by_class(op, method)

    def _problem(self, scores: Value, boxes: Callable[[Value], Value]) -> Problem:
        return Problem(scores, boxes, min(self.each, self.total), self.iou, self.threshold, self.inclusive)

    def _as_one_list(self, op: Builder, method: Method) -> Picks:
        problem = self._problem(self.flat_scores(op), lambda pairs: self.boxes_at(op, pairs))
        if (classes := self.scores.dim(2)) > 1:
            problem = replace(problem, labels=lambda pairs: self.labels_at(op, pairs), classes=classes)
        return method.select(op, problem)

    def _all_classes_at_once(self, op: Builder, method: Method) -> Picks:
        best, boxes = op.ReduceMax(self.scores, [2], keepdims=0), op.Squeeze(self.boxes, [2])
        return method.select_in_classes(op, self._problem(best, lambda index: take(op, boxes, index)), self.scores)

    def _best(self, op: Builder, scores: Value, valid: Value) -> Picks:
        return best_of(op, scores, valid, min(self.total, scores.dim(1)))

    def _class_by_class(self, op: Builder, method: Method) -> Picks:
        count, classes = self.scores.dim(1), self.scores.dim(2)

        def as_pairs(index: Value) -> Value:
            pairs = op.Reshape(index, [-1, classes, index.dim(1)]) * classes + op.Unsqueeze(counting(classes), [1])
            return op.Reshape(pairs, [0, classes * index.dim(1)])

        problem = self._problem(
            op.Reshape(op.Transpose(self.scores, perm=[0, 2, 1]), [-1, count]),
            lambda index: op.Reshape(self.boxes_at(op, as_pairs(index)), [-1, index.dim(1), 4]),
        )
        found = method.select(op, problem)
        pairs = as_pairs(found.index)
        best = self._best(op, take(op, self.flat_scores(op), pairs), op.Reshape(found.valid, [-1, pairs.dim(1)]))
        return Picks(take(op, pairs, best.index), best.valid)

    def _standard(self, op: Builder) -> Picks:
        count, classes = self.scores.dim(1), self.scores.dim(2)
        boxes = op.Reshape(op.Transpose(self.boxes, perm=[0, 2, 1, 3]), [-1, count, 4])
        scores = op.Reshape(op.Transpose(self.scores, perm=[0, 2, 1]), [-1, classes // self.boxes.dim(2), count])
        threshold = self.threshold
        if self.inclusive:
            threshold = constant(np.nextafter(threshold.array, np.float32(-np.inf)))
        limits = [min(self.each, self.total)], op.Reshape(self.iou, [1]), op.Reshape(threshold, [1])
        rows = op.NonMaxSuppression(boxes, scores, *limits)
        ones = op.Expand(1.0, op.Shape(rows, end=1))
        kept = op.Reshape(op.ScatterND(op.Expand(0.0, op.Shape(scores)), rows, ones), [-1, classes, count])
        valid = op.Greater(op.Reshape(op.Transpose(kept, perm=[0, 2, 1]), [0, count * classes]), 0.5)
        return self._best(op, self.flat_scores(op), valid)


def _field(op: Builder, found: Value, valid: Value, rows: int) -> Value:
    """`rows` rows, of which those that hold no detection are zero."""
    zeroed = op.Where(op.Unsqueeze(valid, [2]) if found.rank == 3 else valid, found, 0.0)
    missing = rows - found.dim(1)
    return op.Pad(zeroed, [0] * found.rank + [0, missing, 0][: found.rank])


def _count(op: Builder, picks: Picks) -> Value:
    return op.Reshape(count_true(op, picks.valid), [-1])


def _combined(op: Builder, node: Node, method: Method | None) -> list[Value]:
    boxes, scores, each, _, iou, threshold = node.inputs
    rows = node.outputs[0].dim(1)
    detector = _Detector(boxes, scores, each.ints()[0], rows, iou, threshold, inclusive=False)
    picks = detector.pick(op, method)
    found = detector.boxes_at(op, picks.index)
    fields = (
        op.Clip(found, 0.0, 1.0) if node.attribute("clip_boxes", 1) else found,
        take(op, detector.flat_scores(op), picks.index),
        detector.labels_at(op, picks.index),
    )
    return [*(_field(op, field, picks.valid, rows) for field in fields), _count(op, picks)]


def _decoded(op: Builder, node: Node) -> Value:
    """[B, N, 1, 4] corners, from offsets against anchors of centre and size."""
    anchors = op.Reshape(node.inputs[2], [1, -1, 4])
    centres, sizes, variances = op.slice(anchors, 2, 0, 2), op.slice(anchors, 2, 2, 4), 1 / box_scales(node.attrs)
    return op.Unsqueeze(centre_size_boxes(op, node.inputs[0], centres, sizes, constant(variances)), [2])


def _post_process(op: Builder, node: Node, method: Method | None) -> list[Value]:
    attrs, rows = node.attrs, node.outputs[0].dim(1)
    boxes, scores = _decoded(op, node), op.slice(node.inputs[1], 2, -attrs["num_classes"])
    most, regular = attrs["max_detections"], attrs.get("use_regular_nms")
    detector = _Detector(
        boxes,
        scores if regular else op.ReduceMax(scores, [2]),
        attrs.get("detections_per_class", 100) if regular else most,
        most,
        constant(float(attrs["nms_iou_threshold"])),
        constant(float(attrs["nms_score_threshold"])),
        inclusive=True,
    )
    picks = detector.pick(op, method)
    found, valid = detector.boxes_at(op, picks.index), picks.valid
    if regular:
        labels, best = detector.labels_at(op, picks.index), take(op, detector.flat_scores(op), picks.index)
    else:  # a box competes with its best class, and is then listed once for each of its best few
        listed = min(attrs["max_classes_per_detection"], scores.dim(2))
        top = op.node("TopK", [take(op, scores, picks.index), [listed]], {"axis": 2}, 2)
        repeat = np.repeat(np.arange(found.dim(1), dtype=INT32), listed)
        best, labels = (op.Reshape(op.cast(each, FLOAT), [0, len(repeat)]) for each in top)
        found = op.Gather(found, repeat, axis=1)
        valid = op.Greater(op.Gather(op.cast(valid, FLOAT), repeat, axis=1), 0.5)
    return [*(_field(op, field, valid, rows) for field in (found, labels, best)), op.cast(_count(op, picks), FLOAT)]


def _select(op: Builder, node: Node, method: Method | None) -> list[Value]:
    (boxes, scores, classes), attrs = node.inputs, node.attrs
    assert method  # it is added only for a mode on the device
    iou, threshold = (constant(float(attrs[key])) for key in ("iou", "threshold"))
    problem = Problem(scores, partial(take, op, boxes), attrs["limit"], iou, threshold)
    if attrs.get("classes") != 1:
        problem = replace(problem, labels=partial(take, op, classes), classes=attrs.get("classes"))
    picks = method.select(op, problem)
    return [picks.index, op.cast(picks.valid, FLOAT)]


def lower_fused(op: Builder, node: Node, method: Method | None) -> list[Value]:
    """The node's outputs, by `method`, or by ONNX's NonMaxSuppression if there is none."""
    return (_combined if node.custom is COMBINED else _select if node.custom is SELECT else _post_process)(
        op, node, method
    )
