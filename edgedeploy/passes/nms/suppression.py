"""ONNX's NonMaxSuppression in a fixed shape. Nodes that differ only in their tensors run as one."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import FLOAT, INT32, INT64, Node, Value, constant
from edgedeploy.graph.bounds import EXACT_IN_HALF, bounds
from edgedeploy.passes.nms.idioms import class_shift
from edgedeploy.passes.nms.selection import Method, Problem
from edgedeploy.passes.padding.arrays import beyond, count_true
from edgedeploy.passes.padding.indexing import compacted
from edgedeploy.passes.padding.lengths import Length
from edgedeploy.passes.padding.padded import Padded, Padding


@dataclass(frozen=True)
class Suppression:
    """One node's operands, in fixed shapes."""

    node: Node
    boxes: Value  # [B * N, 4] corners
    scores: Value  # [B, C, N]
    present: Length  # of the N
    limit: Length
    iou: Value
    threshold: Value | None
    labels: Value | None  # [B * N]
    classes: int | None

    @property
    def lists(self) -> int:
        return self.scores.dim(0) * self.scores.dim(1)

    @property
    def kind(self) -> Hashable:
        """Equal for nodes that can run as one."""
        limits = (
            each if each is None or each.const is None else each.const.item() for each in (self.iou, self.threshold)
        )
        return self.scores.dim(2), self.limit.high, *limits, self.labels is None, self.classes


def _classes(*forms: Value) -> int | None:
    """The number of labels, by any form of their tensor. In a branch, only the padded one leads to their source."""
    counts = [int(high) + 1 for low, high in map(bounds, forms) if low >= 0 and high < EXACT_IN_HALF]
    return min(counts, default=None)


def describe(pad: Padding, node: Node, padded: Callable[[Value], Padded], rows_read: int | None) -> Suppression:
    op, scores = pad.op, padded(node.inputs[1])
    shift = class_shift(node)
    boxes = padded(shift.boxes if shift else node.inputs[0])
    batch, _, total = Padded(scores.value, scores.besides(2)).whole.shape

    def rows(value: Value, *width: int) -> Value:
        fitted = pad.resized(op.reshape(value, [batch, value.size // batch // math.prod(width), *width]), 1, total)
        return op.reshape(fitted, [batch * total, *width])

    corners = rows(boxes.value, 4)
    if node.attrs["center_point_box"]:
        centres, halves = op.slice(corners, 1, 0, 2), op.slice(corners, 1, 2, 4) * 0.5
        corners = op.Concat(centres - halves, centres + halves, axis=1)
    most, iou, threshold = (padded(each) if each else None for each in map(node.optional, (2, 3, 4)))
    limit = pad.sizes.least(pad.sizes.most((pad.read(most) or [Length(0)])[0], 0), total)
    if scores.value.shape[:2] == (1, 1):
        limit = pad.sizes.least(limit, rows_read or total)
    if threshold and threshold.value.const is not None and threshold.value.const.item() < -1e30:
        threshold = None  # TensorFlow's way to say that there is none
    mask = pad.real(scores)
    return Suppression(
        node,
        corners,
        scores.value if mask is None else beyond(op, scores.value, mask),
        scores.size(2),
        limit,
        op.reshape(iou.whole, []) if iou else constant(0.0),
        op.reshape(threshold.whole, []) if threshold else None,
        rows(op.cast(padded(shift.labels).value, FLOAT)) if shift else None,
        _classes(shift.integers, padded(shift.integers).value) if shift else None,
    )


def _problem(pad: Padding, group: Sequence[Suppression]) -> Problem:
    op, first = pad.op, group[0]
    total = first.scores.dim(2)
    tables = list(dict.fromkeys((each.boxes, each.labels) for each in group))
    starts = dict(zip(tables, np.cumsum([0, *(boxes.dim(0) for boxes, _ in tables)]), strict=False))
    offsets = [
        [starts[each.boxes, each.labels] + index // each.scores.dim(1) * total]
        for each in group
        for index in range(each.lists)
    ]

    def look_up(parts: Sequence[Value]) -> Callable[[Value], Value]:
        return lambda index: op.Gather(op.Concat(*parts, axis=0), index + offsets, axis=0)

    present = None
    if any(each.present.terms for each in group):
        present = op.Concat(*(op.Expand(pad.sizes.value(each.present), [each.lists, 1]) for each in group), axis=0)
    return Problem(
        op.Concat(*(op.reshape(each.scores, [each.lists, total]) for each in group), axis=0),
        look_up([boxes for boxes, _ in tables]),
        first.limit.high,
        first.iou,
        first.threshold,
        present=present,
        labels=look_up([labels for _, labels in tables if labels]) if first.labels else None,
        classes=first.classes,
    )


def suppress(pad: Padding, group: Sequence[Suppression], method: Method) -> list[Padded]:
    """Each node's rows of (image, class, box)."""
    op = pad.op
    if group[0].limit.high == 0 or not all(each.lists for each in group):
        return [Padded(constant(np.zeros((0, 3), INT64))) for _ in group]
    picks = method.select(op, _problem(pad, group))
    room = picks.index.dim(1)
    places = np.array([divmod(index, each.scores.dim(1)) for each in group for index in range(each.lists)], INT32)
    table = op.Concat(np.repeat(places[:, None], room, axis=1), op.Unsqueeze(picks.index, [2]), axis=2)
    table, counts = op.cast(op.Reshape(table, [-1, 3]), INT64), count_true(op, picks.valid)
    results, start = [], 0
    for each in group:
        rows = op.slice(table, 0, start * room, (start + each.lists) * room)
        if each.lists == 1:
            count = pad.sizes.unknown(op.slice(counts, 0, start, start + 1), 0, room)
            results.append(pad.make(rows, {0: pad.sizes.least(count, each.limit)}))
        else:
            valid = op.And(op.slice(picks.valid, 0, start, start + each.lists), pad.mask(each.limit, room))
            found = compacted(pad, op.Reshape(valid, [-1]))
            results.append(Padded(op.Gather(rows, found.value, axis=0), found.lengths))
        start += each.lists
    return results
