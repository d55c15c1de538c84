"""Boxes with a class and a score, and perhaps an angle, keypoints or a mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from edgedeploy.support.section import Section
from edgedeploy.tasks.task import ROUNDING, Agreement, Misfit, Source, Task, columns_of

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Tensors, Value
    from edgedeploy.standalone.results import Detections
    from edgedeploy.tasks.outputs import Outputs, Rows

LARGEST_NORMALISED = 4  # normalised coordinates only stray a little past 1
MATCH_IOU = 0.5  # boxes that overlap this much are one object, as in mAP50
COMPARED, SAME_BOX, SAME_SCORE = 20, 0.85, 0.1  # two readings of this many of the best candidates: IoU, and ratio - 1
SCORE_SLACK = 0.3  # the share of `min_score` by which a confident detection's counterpart may fall below it


class Grid(Section):
    """Boxes as a centre's offset from its cell, then a width and a height."""

    centre: Literal["linear", "sigmoid", "tanh", "doubled"] = "linear"
    """What turns the first two numbers into an offset in cells. doubled is 2x - 0.5."""
    size: Literal["exp", "sigmoid", "doubled_squared"] = "exp"
    """exp and doubled_squared, (2x)^2, give a size in cells or in anchors, and sigmoid a normalised one."""
    anchors: tuple[tuple[tuple[PositiveFloat, PositiveFloat], ...], ...] = ()
    """For each grid: the width and height of each anchor, in pixels."""
    finest_first: bool = False
    """The anchors start with those of the finest grid. Otherwise they follow the order of the outputs."""
    strides: tuple[PositiveInt, ...] = ()
    """Pixels per cell of each grid, where the output lists the cells of several in a row."""


class Detection(Task):
    result = "Detections"

    boxes: Source = None
    scores: Source = None
    objectness: Source = None
    """A factor of each detection's score."""
    classes: Source = None
    """The class of each detection, where the model has chosen it."""
    count: str | None = None
    """The output that says how many rows are detections."""
    box_format: Literal["xyxy", "yxyx", "xywh", "cxcywh", "ltrb"] = "xyxy"
    """ltrb is the distance of each side from the centre of a grid's cell, in cells."""
    box_units: Literal["pixels", "shares"] | None = None
    """Of boxes and keypoints; shares are normalised coordinates. Left out, the samples show which."""
    angle: Source = None
    """Of an oriented box about its centre, in radians, clockwise."""
    keypoints: Source = None
    keypoint_size: Literal[2, 3] = 3
    """The numbers of a keypoint: x, y, and perhaps a score."""
    mask_weights: Source = None
    """A detection's mask is where the sum of the prototypes, with these weights, is positive."""
    prototypes: str | None = None
    grid: Grid | None = None
    min_score: float = 0.5
    nms_iou: float = Field(default=0.45, gt=0, le=1)
    """Of two boxes of a class that overlap by more, the weaker is dropped. 1 keeps them all."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.boxes is None or self.scores is None:
            raise ValueError("detection needs 'boxes' and 'scores', each an output's name or {output:, first:, count:}")
        if (self.mask_weights is None) != (self.prototypes is None):
            raise ValueError("masks need both 'mask_weights' and 'prototypes'; add the other")
        if self.grid and self.keypoints:
            raise ValueError("keypoints cannot be read from a raw grid; export the model with their decoding")
        if self.box_format == "ltrb" and self.grid is None:
            raise ValueError("box_format ltrb counts from a grid's cells; add grid: {}, with strides if it is flat")
        return self

    def rows(self, outputs: Outputs) -> Rows:
        from edgedeploy.tasks.outputs import Rows

        anchors = self.grid.anchors if self.grid else None
        if (
            anchors
            and self.grid
            and self.grid.finest_first
            and len(tables := outputs.named(self.boxes)) == len(anchors)
        ):
            cells = [math.prod(outputs.moved(each, self.axis, is_picture=True).shape[:-1]) for each in tables]
            anchors = tuple(anchors[sorted(cells, reverse=True).index(count)] for count in cells)
        return Rows(outputs, self.boxes, self.axis, anchors)

    def class_count(self, outputs: Outputs) -> int | None:
        """None where the model gives a class's number, and the task has no labels."""
        return len(self.labels) or None if self.classes else self.rows(outputs).field(self.scores).dim(2)

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        """For every candidate, before NMS: `boxes` as normalised corners, `scores`, `classes` and any extras."""
        rows = self.rows(outputs)
        table = rows.field(self.scores, 1 if self.classes else None)
        classes = (
            op.Round(rows.field(self.classes, 1)) if self.classes else op.cast(op.ArgMax(table, axis=2), "float32")
        )
        scores = op.ReduceMax(table, [2]) * (rows.field(self.objectness, 1) if self.objectness else 1.0)
        if self.count:
            count = op.Reshape(op.cast(outputs.named(self.count)[0].value, "float32"), [-1, 1, 1])
            ranks = op.CumSum(op.Expand(1.0, op.Shape(scores)), 1)
            scores = op.Where(op.Greater(ranks, count), -1.0, scores)
        corners = self._corners(op, rows)
        unit = self._unit(op, outputs, corners)
        found = {"boxes": corners / op.Concat(unit, unit, axis=-1)}
        found |= {"scores": op.Squeeze(scores, [2]), "classes": op.Squeeze(classes, [2])}
        if self.angle:
            found["angles"] = op.Squeeze(rows.field(self.angle, 1), [2])
        if self.keypoints:
            points = rows.field(self.keypoints)
            if points.dim(2) % self.keypoint_size:
                raise Misfit(f"{points.dim(2)} columns are not keypoints of {self.keypoint_size} numbers")
            each = op.Pad(unit, [0, self.keypoint_size - 2], 1.0, [-1])
            found["keypoints"] = points / op.Concat(*[each] * (points.dim(2) // self.keypoint_size), axis=-1)
        if self.prototypes:
            weights, (masks,) = rows.field(self.mask_weights), outputs.named(self.prototypes)
            if len(masks.shape) != 4 or weights.dim(2) not in masks.shape[1::2]:
                raise Misfit(f"there are {weights.dim(2)} mask weights, and the prototypes are {list(masks.shape)}")
            planes = op.move_axis(masks.value, 1 if masks.shape[1] == weights.dim(2) else 3, 1)
            found |= {"mask_weights": weights, "prototypes": op.cast(planes, "float32")}
        return found

    def _corners(self, op: Builder, rows: Rows) -> Value:
        numbers, form = rows.field(self.boxes, 4), self.box_format
        a, b = op.slice(numbers, 2, 0, 2), op.slice(numbers, 2, 2, 4)
        if grid := self.grid:
            place, counts, anchor = rows.cells(grid.strides)
            if form == "ltrb":
                return op.Concat((-a + (place + 0.5)) / counts, (b + (place + 0.5)) / counts, axis=2)
            offset = {"linear": a, "doubled": a * 2.0 - 0.5, "sigmoid": op.Sigmoid(a), "tanh": op.Tanh(a)}[grid.centre]
            size = {"sigmoid": op.Sigmoid(b), "exp": op.Exp(b) * anchor, "doubled_squared": b * b * (4 * anchor)}
            a, b, form = (offset + place) / counts, size[grid.size], "cxcywh"
        if form == "cxcywh":
            return op.Concat(a - b * 0.5, a + b * 0.5, axis=2)
        if form == "xywh":
            return op.Concat(a, a + b, axis=2)
        return op.Gather(numbers, [1, 0, 3, 2], axis=2) if form == "yxyx" else numbers

    def _unit(self, op: Builder, outputs: Outputs, corners: Value) -> Value:
        """[..., 2]: what its coordinates are divided by. If no sample had a box to settle it, each run's boxes do."""
        frame, one = (op.cast(op.Identity(list(size)), "float32") for size in (outputs.size or (1, 1), (1, 1)))
        if self.grid or self.box_units:
            return frame if self.box_units == "pixels" and not self.grid else one
        return op.Where(op.Greater(op.ReduceMax(op.Abs(corners), [1, 2]), float(LARGEST_NORMALISED)), frame, one)

    def settled(self, decode: Callable[[Task], Sequence[Tensors]]) -> Task:
        import numpy as np

        if self.grid or self.box_units:
            return self
        as_given = decode(self.model_copy(update={"box_units": "shares"}))
        reach = np.concatenate([abs(each["boxes"]).max(-1)[each["scores"] >= 0] for each in as_given])
        if not (reach := reach[np.isfinite(reach) & (reach > 0)]).size:
            return self
        return self.model_copy(update={"box_units": "pixels" if np.median(reach) > LARGEST_NORMALISED else "shares"})

    def contradiction(self, decoded: Tensors) -> str | None:
        scores, boxes = decoded["scores"], decoded["boxes"]
        listed = scores != -1
        if ((scores[listed] < -ROUNDING) | (scores[listed] > 1 + ROUNDING)).any():
            return f"its scores would range from {scores[listed].min():.3g} to {scores.max():.3g}, as logits do"
        centres = (boxes[scores > 0][:, :2] + boxes[scores > 0][:, 2:]) / 2
        if len(centres) and (abs(centres - 0.5) > 1).any(1).mean() > 0.5:
            return "most of its boxes would lie outside the picture"
        return None

    def misreading(self, decoded: Tensors, known: Tensors) -> str | None:
        """`known` are the same frame's candidates, as the model's own arithmetic gives them."""
        from edgedeploy.standalone.boxes import partners, ranked

        (boxes, scores, classes), (their_boxes, their_scores, their_classes) = (
            [each[key][0] for key in ("boxes", "scores", "classes")] for each in (decoded, known)
        )
        best = ranked(their_scores, their_scores > 0)[:COMPARED]
        alike = (their_classes[best, None] == classes) & (abs(scores / their_scores[best, None] - 1) < SAME_SCORE)
        is_some_classes = columns_of(self.scores).count and not self.classes  # which it may number anew
        for what, allowed in (("boxes", True), ("classes or scores", True if is_some_classes else alike)):
            if 2 * (partners(their_boxes[best], boxes, SAME_BOX, allowed) < 0).sum() > len(best):
                return f"it gives other {what} than the YOLO head in the model's graph"
        return None

    @property
    def least_score(self) -> float:
        return self.min_score - SCORE_SLACK * abs(self.min_score)

    def agree(self, pairs: Iterable[tuple[Detections, Detections]]) -> Agreement:
        """The share of the confident boxes, of either side, that the other side has too."""
        from edgedeploy.standalone.boxes import partners

        matched = total = 0
        for want, have in pairs:
            theirs = partners(want.boxes, have.boxes, MATCH_IOU, want.classes[:, None] == have.classes)
            paired, is_sure, other_is_sure = theirs >= 0, want.scores >= self.min_score, have.scores >= self.min_score
            matched += (count := int((is_sure[paired] | other_is_sure[theirs[paired]]).sum()))
            total += count + int(is_sure[~paired].sum() + other_is_sure.sum() - other_is_sure[theirs[paired]].sum())
        return Agreement("matched boxes", matched / total if total else 1.0, total)
