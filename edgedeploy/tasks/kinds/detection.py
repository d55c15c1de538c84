"""Boxes with a class and a score, and perhaps an angle, keypoints or a mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from edgedeploy.tasks.grid import Grid
from edgedeploy.tasks.task import LARGEST_NORMALISED, Agreement, Misfit, Source, Task, columns_of, unlike_probabilities

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Tensors, Value
    from edgedeploy.graph.core import Array
    from edgedeploy.standalone.results.detection import Detections
    from edgedeploy.tasks.outputs import Outputs, Rows

MATCH_IOU = 0.5  # boxes that overlap this much are one object, as in mAP50
COMPARED, SAME_BOX, SAME_SCORE = 20, 0.85, 0.1  # two readings of this many of the best candidates: IoU, and ratio - 1


def matched_boxes(pairs: Iterable[tuple[Detections, Detections]], min_score: float) -> Agreement:
    """The share of the confident boxes, of either side, that the other side has too."""
    from edgedeploy.standalone.boxes import partners

    matched = total = 0
    for want, have in pairs:
        theirs = partners(want.boxes, have.boxes, MATCH_IOU, want.classes[:, None] == have.classes)
        paired, is_sure, other_is_sure = theirs >= 0, want.scores >= min_score, have.scores >= min_score
        matched += (count := int((is_sure[paired] | other_is_sure[theirs[paired]]).sum()))
        total += count + int(is_sure[~paired].sum() + other_is_sure.sum() - other_is_sure[theirs[paired]].sum())
    return Agreement("matched boxes", matched / total if total else 1.0, total)


class Detection(Task):
    has_classes = True
    has_boxes = True

    boxes: Source = None
    scores: Source = None
    objectness: Source = None
    """A factor of each detection's score."""
    classes: Source = None
    """The class of each detection, where the model has chosen it."""
    count: str | None = None
    """The output that says how many rows are detections."""
    image: Source = None
    """The number of each row's image, in one list for the whole batch. A negative one ends the list."""
    class_ids: tuple[NonNegativeInt, ...] = ()
    """The class that each column of the scores stands for, where that is not its position."""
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
    nms_agnostic: bool = False
    """Class-agnostic NMS: a box also suppresses those of other classes."""
    nms_merge: bool = False
    """A box that NMS keeps becomes the mean of those from `min_score` up that it drops, weighted by their scores."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.boxes is None or self.scores is None:
            raise ValueError("detection needs 'boxes' and 'scores', each an output's name or {output:, first:, count:}")
        if (self.mask_weights is None) != (self.prototypes is None):
            raise ValueError("masks need both 'mask_weights' and 'prototypes'; add the other")
        if self.grid and self.grid.bins > 1 and self.box_format != "ltrb":
            raise ValueError("grid.bins are those of the distances to a box's sides; set box_format: ltrb")
        if self.class_ids and self.classes:
            raise ValueError("the model gives each row's class, so no column stands for one; remove class_ids")
        if self.box_format == "ltrb" and self.grid is None:
            raise ValueError("box_format ltrb counts from a grid's cells; add grid: {}, with strides if it is flat")
        return self

    @property
    def fields(self) -> dict[str, Source]:
        """Those with a row for each candidate."""
        keys = ("boxes", "scores", "objectness", "classes", "image", "angle", "keypoints", "mask_weights")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    def rows(self, outputs: Outputs) -> Rows:
        from edgedeploy.tasks.outputs import Rows

        anchors = self.grid.anchors or self.grid.priors if self.grid else None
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
        if self.classes:
            return len(self.labels) or None
        return max(self.class_ids) + 1 if self.class_ids else self.rows(outputs).field(self.scores).dim(2)

    def _best(self, op: Builder, rows: Rows) -> tuple[Value, Value]:
        """The score and the class of each row. Those that `only` leaves out score -1."""
        kept = [float(each) for each in self.kept_classes]
        if self.classes:
            scores, classes = rows.field(self.scores, 1), op.Round(rows.field(self.classes, 1))
            is_other = op.Greater(op.ReduceMin(op.Abs(classes - kept), [2]), 0.5) if kept else None
            return op.Where(is_other, -1.0, scores) if is_other else scores, classes
        table = rows.field(self.scores)
        if self.class_ids and len(self.class_ids) != table.dim(2):
            raise Misfit(f"it has {len(self.class_ids)} class_ids, and {table.dim(2)} columns of scores")
        ids = [float(each) for each in self.class_ids or range(table.dim(2))]
        if unknown := [each for each in kept if each not in ids]:
            raise Misfit(f"'only' names the class {unknown[0]:g}, and it has {len(ids)} classes")
        if kept:
            table, ids = op.Gather(table, list(map(ids.index, kept)), axis=2), kept
        best = op.ArgMax(table, axis=2)
        return op.ReduceMax(table, [2]), op.Gather(ids, best) if kept or self.class_ids else op.cast(best, "float32")

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        """For every candidate, before NMS: `boxes` as normalised corners, `scores`, `classes` and any extras."""
        rows = self.rows(outputs)
        scores, classes = self._best(op, rows)
        scores = scores * (rows.field(self.objectness, 1) if self.objectness else 1.0)
        if self.count:
            count = op.Reshape(op.cast(outputs.named(self.count)[0].value, "float32"), [-1, 1, 1])
            ranks = op.CumSum(op.Expand(1.0, op.Shape(scores)), 1)
            scores = op.Where(op.Greater(ranks, count), -1.0, scores)
        if self.image:  # one list gives one result, which is that of the batch's first frame
            image = rows.field(self.image, 1)
            scores = op.Where(op.Greater(op.CumSum(op.Relu(-image), 1) + op.Abs(image), 0.5), -1.0, scores)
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
            if self.grid:
                points = self.grid.points(op, rows, points, self.keypoint_size, self.box_format == "ltrb")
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
        form, bins = self.box_format, self.grid.bins if self.grid else 1
        width = rows.columns_from_boxes(self.boxes, self.fields.values())
        if form == "ltrb" and width % 4 == 0 and width != 4 * bins:
            cause = f"it takes the 4 distances from {4 * bins} columns, and there are {width}"
            raise Misfit(cause, f"if they are DFL's bins, set task.grid.bins to {width // 4}")
        numbers = rows.field(self.boxes, 4 * bins)
        if numbers.dim(2) != 4 * bins:
            raise Misfit(f"a box is {4 * bins} columns, and it takes {numbers.dim(2)}", "remove task.boxes.count")
        if self.grid:
            return self.grid.corners(op, rows, numbers, form == "ltrb")
        a, b = op.slice(numbers, 2, 0, 2), op.slice(numbers, 2, 2, 4)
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
        if cause := unlike_probabilities(scores[scores != -1]):
            return cause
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
        is_some_classes = (
            self.only or self.class_ids or (columns_of(self.scores).count and not self.classes)
        )  # which it may number anew
        for what, allowed in (("boxes", True), ("classes or scores", True if is_some_classes else alike)):
            if 2 * (partners(their_boxes[best], boxes, SAME_BOX, allowed) < 0).sum() > len(best):
                return f"it gives other {what} than the YOLO head in the model's graph"
        return None

    @property
    def confident_from(self) -> float:
        return self.min_score

    def read(self, want: Tensors, have: Tensors) -> dict[str, tuple[Array, Array]]:
        """The candidates that either side is confident of. The rows of a finished list need not correspond."""
        if self.classes or want["scores"].shape != have["scores"].shape:
            return {}
        rows = (want["scores"] >= self.least_score) | (have["scores"] >= self.least_score)
        return {
            name: (array, have[name]) if name == "prototypes" else (array[rows], have[name][rows])
            for name, array in want.items()
            if name != "classes"
        }

    def agree(self, pairs: Iterable[tuple[Detections, Detections]]) -> Agreement:
        return matched_boxes(pairs, self.min_score)
