"""Any detector's decoded boxes, as SSD rows or re-encoded as anchor-free YOLO grids.

A cell there gives the distance of each side from its centre. A distance may be negative, so any cell can hold any box.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Decline, Value
from edgedeploy.passes.decode import selected
from edgedeploy.passes.nms.selection import is_label
from edgedeploy.recipe.nms import Nms
from edgedeploy.standalone.transform import Size
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.outputs import Outputs
from edgedeploy_oak.heads.at_build import ROWS, grid_name
from edgedeploy_oak.heads.ending import Ending
from edgedeploy_oak.heads.own import ASSUMED_STRIDES, head_keys

LOWEST_SHARE = 1 / 25  # of the task's min_score, from which NMS in the blob considers a box. Each one costs time
_SUREST = 1e-3  # how near to 0 or 1 a keypoint's score may be, so that its logit is finite in FP16
MOST_ROWS = 300  # of an SSD head. Published ones have 100 or 200


def _strides(size: Size, rows: int) -> Sequence[int]:
    """Three whose grids have room for the rows: those that every depthai assumes, or else the coarsest."""
    whole = [stride for stride in range(1, min(size) // 2 + 1) if size[0] % stride == size[1] % stride == 0]
    others = (whole[start : start + 3] for start in reversed(range(max(len(whole) - 2, 1))))
    for strides in (ASSUMED_STRIDES, *others):
        if {*strides} <= {*whole} and sum(size[0] * size[1] // stride**2 for stride in strides) >= rows:
            return strides
    raise Decline("it has more boxes than grids over its frame have cells")


def _over_grids(op: Builder, rows: Value, size: Size) -> Iterator[Value]:
    """[rows, channels] as [1, channels, down, across] for each grid. Cells that are left over hold 0."""
    table, (count, channels), start = op.Transpose(rows, perm=[1, 0]), rows.shape, 0
    for across, down in ((size[0] // stride, size[1] // stride) for stride in _strides(size, count)):
        end = start + across * down
        if start >= count:  # it still has to be computed, to be an output
            part = op.Expand(op.Clip(op.slice(table, 1, 0, 1), -1.0, 1.0) * 0.0, [channels, end - start])
        else:
            part = op.Pad(op.slice(table, 1, start, min(end, count)), [0, 0, 0, max(end - count, 0)])
        yield op.reshape(part, (1, channels, down, across))
        start = end


def _from_centres(op: Builder, grid: Value) -> Value:
    """Its first four channels, which are normalised corners, become distances in cells."""
    down, across = grid.shape[2:]
    centres, counts = np.indices((down, across), FLOAT)[::-1] + 0.5, np.array([across, down], FLOAT).reshape(2, 1, 1)
    near, far = op.slice(grid, 1, 0, 2) * -counts + centres, op.slice(grid, 1, 2, 4) * counts - centres
    return op.Concat(near, far, op.slice(grid, 1, 4), axis=1)


def _keypoints(op: Builder, normalised: Value, numbers: int, size: Size) -> Value:
    """For each: x and y in pixels, and the logit of its score. One that has no score is sure."""
    points = op.reshape(normalised, (normalised.dim(0), -1, numbers))
    if numbers == 2:
        return op.Flatten(op.Pad(points * np.array(size, FLOAT), [0, 0, 0, 0, 0, 1], float(-np.log(_SUREST))))
    score = op.Clip(op.slice(points, 2, 2), _SUREST, 1 - _SUREST)
    pixels = op.slice(points, 2, 0, 2) * np.array(size, FLOAT)
    return op.Flatten(op.Concat(pixels, op.Log(score) - op.Log(1.0 - score), axis=2))


def _as_grids(op: Builder, task: Detection, found: Mapping[str, Value], columns: int, size: Size) -> Ending:
    scores = op.Unsqueeze(op.Relu(found["scores"]), [1])
    each = (
        scores * op.Squeeze(is_label(op, op.Unsqueeze(found["classes"], [0]), columns), [0]) if columns > 1 else scores
    )
    grids = _over_grids(op, op.Concat(found["boxes"], scores, each, axis=1), size)
    read = {grid_name(index, "yolov8"): _from_centres(op, grid) for index, grid in enumerate(grids)}
    metadata: dict[str, Any] = {"subtype": "yolov8", "n_classes": columns, "yolo_outputs": list(read)}
    metadata["strides"] = list(_strides(size, scores.dim(0)))
    if task.keypoints:
        points = _keypoints(op, found["keypoints"], task.keypoint_size, size)
        more = {f"kpt_output{index}": grid for index, grid in enumerate(_over_grids(op, points, size), 1)}
        metadata |= {"n_keypoints": points.dim(1) // 3, "keypoints_outputs": list(more)}
        read |= more
    if task.prototypes:
        weights = found["mask_weights"]
        more = {f"output{index}_masks": grid for index, grid in enumerate(_over_grids(op, weights, size), 1)}
        metadata |= {"n_prototypes": weights.dim(1), "mask_outputs": list(more), "protos_outputs": "protos_output"}
        read |= more | {"protos_output": op.Unsqueeze(found["prototypes"], [0])}
    return Ending("YOLO", metadata, read)


def _as_rows(op: Builder, found: Mapping[str, Value]) -> Ending:
    classes, scores = (op.Unsqueeze(each, [1]) for each in (found["classes"], op.Relu(found["scores"])))
    rows = op.Pad(op.Concat(classes, scores, found["boxes"], axis=1), [0, 1, 0, 0])
    return Ending("SSD", {}, {ROWS: op.Unsqueeze(rows, [0, 1])})


def needs_classes(task: Detection, columns: int | None) -> bool:
    """Whether NMS that ignores classes, as that of depthai's parser does, could lose an object."""
    return task.nms_iou < 1 and columns != 1 and not task.nms_agnostic


def detector_ending(op: Builder, task: Detection, outputs: Outputs, *, is_final: bool) -> Ending:
    """With `is_final`, the parser's own results are the task's. Otherwise they may still need class-aware NMS.

    The parser numbers the columns of the scores, which `class_ids` gives the classes of.
    """
    if task.angle or (task.nms_merge and is_final):
        raise Decline("depthai's parser has no oriented boxes" if task.angle else "depthai's parser cannot merge boxes")
    assert outputs.size
    by_column = task.model_copy(update={"class_ids": ()})
    found, columns, iou = by_column.decode(op, outputs), by_column.class_count(outputs), task.nms_iou
    if not found["scores"].is_static:
        raise Decline("the data decides the size of its outputs")
    if is_final and needs_classes(task, columns):
        found, iou = selected(op, task, found, columns, Nms(min_score=task.min_score * LOWEST_SHARE)), 1
    found = {name: op.Squeeze(value, [0]) for name, value in found.items()}
    keys = head_keys(task, "yolo", ())
    metadata = {"conf_threshold": keys["confidence"]}
    metadata |= {"classes": keys["classes"], "n_classes": len(keys["classes"])} if keys["classes"] else {}
    try:  # grids come first, since only their parser names the classes
        if columns is None:
            raise Decline("the number of its classes is not known; set task.labels")
        ending, metadata["iou_threshold"] = _as_grids(op, task, found, columns, outputs.size), iou
    except Decline:
        if iou < 1 or found["scores"].size > MOST_ROWS or task.keypoints or task.prototypes:
            raise
        ending = _as_rows(op, found)
    return Ending(ending.parser, {**ending.metadata, **metadata}, ending.read)
