"""Reads classes, boxes and masks out of a model's outputs, as the recipe's `task` describes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.recipe.task import Columns, Grid, Task
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.tasks.boxes import greedy, ranked

MOST_CANDIDATES = 3000  # the best boxes of an image that go into NMS
FrameSize = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Boxes:
    """The detections in one image, the best first."""

    corners: Array  # [n, 4]: left, top, right, bottom, in pixels or as shares of the image, like the model's
    scores: Array
    classes: Array


def _misfit(problem: str) -> UsageError:
    return UsageError(
        "task-mismatch", f"the recipe's task does not fit the model: {problem}", "correct the keys under task:"
    )


def _spec(given: str | Columns | None) -> Columns:
    return given if isinstance(given, Columns) else Columns(output=given)


def _name(given: str | Columns | None, names: Sequence[str]) -> str:
    name = _spec(given).output or names[0]
    if name not in names:
        message = f"the recipe's task names the output '{name}', which the model lacks"
        raise UsageError("task-mismatch", message, did_you_mean(name, list(names)))
    return name


def task_outputs(task: Task, names: Sequence[str]) -> list[str]:
    """Those of the model's outputs that the task reads."""
    given = [task.mask, task.boxes, task.scores, task.objectness, task.classes, task.count]
    return list(dict.fromkeys(_name(each, names) for each in given if each)) or [_name(None, names)]


def _read(outputs: Tensors, given: str | Columns | None) -> Array:
    return np.asarray(outputs[_name(given, list(outputs))])


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _take(table: Array, given: str | Columns | None, count: int | None = None) -> Array:
    """The columns of a table whose last axis holds them, activated."""
    spec = _spec(given)
    table, count = table.astype("float64"), spec.count or count
    end = table.shape[-1] if count is None else spec.first + count
    if not spec.first < end <= table.shape[-1]:
        wanted = max(end, spec.first + 1)
        raise _misfit(f"it reads column {wanted - 1} of an output that has {table.shape[-1]} along its axis")
    if spec.activation == "softmax":  # over the columns that are skipped too, if they are a background class
        start = 0 if spec.first == 1 and end == table.shape[-1] else spec.first
        powers = np.exp(table[..., start:end] - table[..., start:end].max(-1, keepdims=True))
        return (powers / powers.sum(-1, keepdims=True))[..., spec.first - start :] ** spec.power
    part = table[..., spec.first : end]
    part = _sigmoid(part) if spec.activation == "sigmoid" else part
    return part if spec.power == 1 else np.maximum(part, 0) ** spec.power


def _columns_last(task: Task, array: Array, *, planar: bool = False) -> Array:
    """`planar` says that a rank-4 tensor is a picture, in either layout."""
    axis = task.axis
    if axis is None:
        square = array.ndim == 4 and (array.shape[1] == array.shape[2]) != (array.shape[2] == array.shape[3])
        first = array.ndim == 4 and (array.shape[2] == array.shape[3] if square else array.shape[1] < array.shape[3])
        axis = 1 if planar and first else -1
    if not -array.ndim <= axis < array.ndim:
        raise _misfit(f"its axis is {axis}, and an output is {list(array.shape)}")
    return np.moveaxis(array, axis, -1)


def class_scores(task: Task, outputs: Tensors) -> Array:
    """[rows, classes]. A single score p stands for the two classes 1 - p and p."""
    array = np.atleast_1d(_read(outputs, task.scores))
    while task.axis is None and array.ndim > 2 and array.shape[-1] == 1:  # as after a global pool
        array = array[..., 0]
    scores = _take(_columns_last(task, array), task.scores)
    scores = scores.reshape(-1, scores.shape[-1])
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores


def masks(task: Task, outputs: Tensors) -> Array:
    """[images, height, width]: the class of each pixel."""
    array = _read(outputs, task.mask)
    if array.ndim < 2:
        raise _misfit(f"a mask needs a height and a width, and the output is {list(array.shape)}")
    table = _columns_last(task, array, planar=True) if array.ndim > 3 or task.axis is not None else array[..., None]
    scores = _take(table, task.mask)
    if scores.shape[-1] > 1:
        labels = scores.argmax(-1)
    else:
        labels = scores[..., 0] >= task.min_score if array.dtype.kind == "f" else scores[..., 0]
    return labels.astype("int64").reshape(-1, *labels.shape[-2:])


def frame_size(inputs: Sequence[Port]) -> FrameSize | None:
    """The size of the picture that the model takes."""
    for port in inputs:
        if port.image:
            return port.image.width, port.image.height
    for port in inputs:
        sizes = [size if isinstance(size, int) else size.opt for size in port.shape[-3:] if size is not None]
        if len(sizes) == 3:
            return (sizes[2], sizes[1]) if sizes[0] <= 4 else (sizes[1], sizes[0])
    return None


def _cells(grid: Grid, shape: tuple[int, ...], size: FrameSize | None) -> tuple[Array, Array]:
    """Each row's cell as (column, row), and how many cells its grid has across and down."""
    if not grid.strides:
        if len(shape) < 3:
            raise _misfit("its boxes are a list, so its grid needs 'strides'")
        grids = [(shape[-2], shape[-3])]
    elif size is None:
        raise _misfit("its grid has strides, and no input is a picture")
    else:
        grids = [(-(-size[0] // stride), -(-size[1] // stride)) for stride in grid.strides]
    cells = [np.indices((down, across)).reshape(2, -1)[::-1].T for across, down in grids]
    return np.vstack(cells), np.repeat(grids, [len(each) for each in cells], axis=0)


def _corners(task: Task, table: Array, size: FrameSize | None) -> Array:
    """[images, rows, 4]"""
    images = table.shape[0] if table.ndim > 2 else 1
    boxes = _take(table, task.boxes, 4).reshape(images, -1, 4) if table.size else np.zeros((images, 0, 4))
    a, b, form = boxes[..., :2], boxes[..., 2:], task.box_format
    if task.grid:
        cells, counts = _cells(task.grid, table.shape[1:], size)
        if boxes.shape[1] % len(cells):
            raise _misfit(f"its grids have {len(cells)} cells, and there are {boxes.shape[1]} boxes")
        cells, counts = (np.tile(each, (boxes.shape[1] // len(cells), 1)) for each in (cells, counts))
        offset = {"linear": a, "sigmoid": _sigmoid(a), "tanh": np.tanh(a)}[task.grid.centre]
        a, b, form = (cells + offset) / counts, np.exp(b) / counts if task.grid.size == "exp" else _sigmoid(b), "cxcywh"
    pairs = {"xyxy": (a, b), "yxyx": (a[..., ::-1], b[..., ::-1]), "xywh": (a, a + b), "cxcywh": (a - b / 2, a + b / 2)}
    return np.concatenate(pairs[form], -1)


def _suppress(corners: Array, scores: Array, classes: Array, least: float, iou: float) -> Boxes:
    order = ranked(scores, scores >= least)[:MOST_CANDIDATES]
    kept = order[greedy(corners[order], len(order), iou, classes[order])]
    return Boxes(corners[kept], scores[kept], classes[kept])


def detections(task: Task, outputs: Tensors, size: FrameSize | None, least: float) -> list[Boxes]:
    """For each image, the detections that score at least `least`, after NMS."""
    corners = _corners(task, _columns_last(task, _read(outputs, task.boxes), planar=bool(task.grid)), size)
    images, rows = corners.shape[:2]

    def field(given: str | Columns | None, count: int | None) -> Array:
        array = _read(outputs, given)
        if not rows:
            return np.zeros((images, 0, 1))
        if array.size != images * rows:
            array = _columns_last(task, array, planar=bool(task.grid))
            if array.size != images * rows * array.shape[-1]:
                raise _misfit(f"there are {rows} boxes, and '{_name(given, list(outputs))}' is {list(array.shape)}")
        return _take(array.reshape(images, rows, -1), given, count)

    table = field(task.scores, 1 if task.classes else None)
    scores = table.max(-1) * (field(task.objectness, 1)[..., 0] if task.objectness else 1)
    classes = np.nan_to_num(field(task.classes, 1)[..., 0]).round() if task.classes else table.argmax(-1)
    if task.count:
        scores = np.where(np.arange(rows) < _read(outputs, task.count).reshape(-1, 1), scores, -np.inf)
    per_image = zip(corners, scores, classes.astype("int64"), strict=True)
    return [_suppress(*each, least, task.nms_iou) for each in per_image]
