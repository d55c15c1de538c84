"""Reads classes, boxes and masks out of a model's outputs, as the recipe's `task` describes them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edgedeploy.standalone.boxes import Array, greedy, ranked

from . import tables
from .tables import Cells, FrameSize, Misfit, columns_last, read, take

if TYPE_CHECKING:
    from edgedeploy.graph.core import Tensors
    from edgedeploy.tasks.task import Task

LARGEST_SHARE = 4  # shares of the picture only stray a little past 1


class Boxes(NamedTuple):
    """The detections in one image, the best first."""

    corners: Array  # [n, 4]: left, top, right, bottom, in pixels or as shares of the image, like the model's
    scores: Array
    classes: Array
    angles: Array | None = None  # [n, 1]; `corners` are those before the turn
    keypoints: Array | None = None  # [n, keypoints * numbers]
    mask_weights: Array | None = None


class Maths:
    """What `corners_of` needs beside arithmetic, so that a graph can be made from the same formulas."""

    sigmoid, tanh, exp = staticmethod(tables.sigmoid), np.tanh, np.exp

    @staticmethod
    def swapped(pairs: Array) -> Array:
        return pairs[..., ::-1]


def class_table(task: "Task", outputs: "Tensors") -> Array:
    """[rows, columns], as the model gives them."""
    array = np.atleast_1d(read(outputs, task.scores))
    while task.axis is None and array.ndim > 2 and array.shape[-1] == 1:  # as after a global pool
        array = array[..., 0]
    table = columns_last(task, array)
    return table.reshape(-1, table.shape[-1])


def class_scores(task: "Task", outputs: "Tensors") -> Array:
    """[rows, classes]. A single score p stands for the two classes 1 - p and p."""
    scores = take(class_table(task, outputs), task.scores)
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores


def masks(task: "Task", outputs: "Tensors") -> Array:
    """[images, height, width]: the class of each pixel."""
    array = read(outputs, task.mask)
    if array.ndim < 2:
        raise Misfit(f"a mask needs a height and a width, and the output is {list(array.shape)}")
    table = columns_last(task, array, planar=True) if array.ndim > 3 or task.axis is not None else array[..., None]
    scores = take(table, task.mask)
    if scores.shape[-1] > 1:
        labels = scores.argmax(-1)
    elif array.dtype.kind == "f" or tables.columns_of(task.mask).scale != 1:
        labels = scores[..., 0] >= task.min_score
    else:
        labels = scores[..., 0]
    return labels.astype("int64").reshape(-1, *labels.shape[-2:])


def prototypes(task: "Task", outputs: "Tensors", count: int) -> Array:
    """[images, height, width, count]"""
    array = read(outputs, task.prototypes)
    if array.ndim != 4 or count not in (array.shape[1], array.shape[3]):
        raise Misfit(f"there are {count} mask weights, and the prototypes are {list(array.shape)}")
    return np.moveaxis(array, 1, -1) if array.shape[1] == count else array


def corners_of(task: "Task", a: Any, b: Any, cells: Cells | None, maths: Any = Maths) -> tuple[Any, Any]:
    """The top left and the bottom right, from the first and the second pair of a box's numbers."""
    grid, form = task.grid, task.box_format
    if grid and cells and form == "ltrb":
        return (cells.place + 0.5 - a) / cells.counts, (cells.place + 0.5 + b) / cells.counts
    if grid and cells:
        offset = (
            a
            if grid.centre == "linear"
            else a * 2 - 0.5
            if grid.centre == "doubled"
            else getattr(maths, grid.centre)(a)
        )
        a, form = (offset + cells.place) / cells.counts, "cxcywh"
        b = (
            maths.sigmoid(b)
            if grid.size == "sigmoid"
            else (maths.exp(b) if grid.size == "exp" else b * b * 4) * cells.unit
        )
    if form == "yxyx":
        return maths.swapped(a), maths.swapped(b)
    return (a, b) if form == "xyxy" else (a, a + b) if form == "xywh" else (a - b / 2, a + b / 2)


def in_pixels(task: "Task", corners: Array) -> bool:
    if task.grid or task.box_units:
        return not task.grid and task.box_units == "pixels"
    return bool(np.abs(corners[np.isfinite(corners)]).max(initial=0) > LARGEST_SHARE)


def candidates(task: "Task", outputs: "Tensors", size: FrameSize | None) -> list[Boxes]:
    """For each image, every row in the model's own order."""
    parts = tables.box_parts(task, outputs)
    if not any(part.size for part in parts):
        nothing = Boxes(np.zeros((0, 4)), np.zeros(0), np.zeros(0, "int64"))
        return [nothing] * (len(parts[0]) if parts[0].ndim > 2 else 1)

    def field(given: "tables.Field", count: int | None = None) -> Array:
        return take(tables.table_of(task, outputs, given, parts), given, count)

    boxes, cells = field(task.boxes, 4), tables.cells_of(task, parts, size) if task.grid else None
    corners = np.concatenate(corners_of(task, boxes[..., :2], boxes[..., 2:], cells), -1)
    table = field(task.scores, 1 if task.classes else None)
    scores = table.max(-1) * (field(task.objectness, 1)[..., 0] if task.objectness else 1)
    classes = np.nan_to_num(field(task.classes, 1)[..., 0]).round() if task.classes else table.argmax(-1)
    if task.count:
        scores = np.where(np.arange(scores.shape[1]) < read(outputs, task.count).reshape(-1, 1), scores, -np.inf)
    others = ((task.angle, 1), (task.keypoints, None), (task.mask_weights, None))
    angles, points, weights = (field(*each) if each[0] else [None] * len(corners) for each in others)
    if isinstance(points, np.ndarray) and points.shape[-1] % task.keypoint_size:
        raise Misfit(f"{points.shape[-1]} columns are not keypoints of {task.keypoint_size} numbers")
    if isinstance(weights, np.ndarray):
        prototypes(task, outputs, weights.shape[-1])
    return [
        Boxes(*each) for each in zip(corners, scores, classes.astype("int64"), angles, points, weights, strict=False)
    ]


def suppress(found: Boxes, least: float, iou: float) -> Boxes:
    order = ranked(found.scores, found.scores >= least)
    if iou < 1:
        boxes = found.corners if found.angles is None else np.hstack([found.corners, found.angles])
        order = order[greedy(boxes[order], len(order), iou, found.classes[order])]
    kept: list[Any] = [None if each is None else each[order] for each in found]
    return Boxes(*kept)


def detections(task: "Task", outputs: "Tensors", size: FrameSize | None, least: float) -> list[Boxes]:
    """For each image, the detections that score at least `least`, after NMS."""
    return [suppress(each, least, task.nms_iou) for each in candidates(task, outputs, size)]
