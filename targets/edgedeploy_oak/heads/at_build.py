"""The heads that a build's own blob can end in, since the host undoes each exactly and `run` keeps its outputs."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Decline, Graph, Value, rewrite
from edgedeploy.passes.handover import ParserHead, handed_over
from edgedeploy.recognition import yolo_head
from edgedeploy.standalone.transform import Size
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.task import columns_of, names_of
from edgedeploy_oak.heads.own import head_keys

ORIGIN = "the detection head"
ROWS = "detections"


def grid_name(index: int, subtype: str) -> str:
    """Some firmware tells the decoding by the name, and knows anchor-free grids by that of YOLOv6."""
    return f"output{index + 1}_{'yolov6r2' if subtype == 'yolov8' else subtype}"


def _require_plain_boxes(graph: Graph, task: Detection) -> None:
    if task.angle:
        raise Decline("depthai's parser has no oriented boxes")
    if task.nms_merge or task.only:
        raise Decline(f"depthai's parser cannot {'leave classes out' if task.only else 'merge boxes'}")
    if any(value.dims[0] != 1 for value in graph.inputs.values()):
        raise Decline("depthai's parser takes no batch")


def _with_outputs(graph: Graph, handed: Mapping[str, Value], op: Builder, swaps: Mapping[Value, Value]) -> Graph:
    if taken := handed.keys() & {*graph.inputs, *graph.outputs}:
        raise Decline(f"the name '{taken.pop()}' is taken")
    swapped = rewrite(graph, builder=op, replace=swaps)
    return dataclasses.replace(swapped, outputs={**handed, **swapped.outputs})


def _own_iou(graph: Graph, task: Detection) -> float:
    """The parser's NMS takes the place of the model's own."""
    limits = (node.optional(3) for node in graph.nodes if node.op == "NonMaxSuppression")
    return next((round(each.array.item(), 6) for each in limits if each and each.const is not None), task.nms_iou)


def _cells(op: Builder, value: Value, start: int, end: int) -> Value:
    """Those of one grid, from before the model joined the grids where that is possible."""
    if node := value.made_by("Sigmoid"):
        return op.Sigmoid(_cells(op, node.inputs[0], start, end))
    if (node := value.made_by("Concat")) and node.attrs["axis"] == 2:
        bounds = itertools.pairwise(itertools.accumulate((part.shape[2] for part in node.inputs), initial=0))
        return dict(zip(bounds, node.inputs, strict=True)).get((start, end)) or op.slice(value, 2, start, end)
    return op.slice(value, 2, start, end)


def _anchor_free(op: Builder, head: yolo_head.AnchorFree) -> tuple[list[Value], dict[Value, Value]]:
    distances, classes, grids, start = op.Concat(head.near, head.far, axis=1), head.scores.shape[1], [], 0
    for across, down in head.grids:
        sides, scores = (
            op.reshape(_cells(op, each, start, start + across * down), (1, -1, down, across))
            for each in (distances, head.scores)
        )
        grids.append(op.Concat(sides, op.ReduceMax(scores, [1]), scores, axis=1))
        start += across * down
    joined = op.Concat(*(op.reshape(handed_over(op, grid), (1, 5 + classes, -1)) for grid in grids), axis=2)
    return grids, {
        head.near: op.slice(joined, 1, 0, 2),
        head.far: op.slice(joined, 1, 2, 4),
        head.scores: op.slice(joined, 1, 5),
    }


def _anchored(op: Builder, found: Sequence[yolo_head.AnchoredGrid]) -> tuple[list[Value], dict[Value, Value]]:
    grids, swaps = [op.Sigmoid(each.raw) for each in found], {}
    for grid, each in zip(grids, found, strict=True):
        _, anchors, down, across, columns = each.activated.shape
        swaps[each.activated] = op.move_axis(
            op.reshape(handed_over(op, grid), (1, anchors, columns, down, across)), 2, 4
        )
    return grids, swaps


def yolo_grids(graph: Graph, task: Detection, size: Size) -> ParserHead:
    """The model's own grids, with their activations. Its decoding moves to the host."""
    _require_plain_boxes(graph, task)
    op, free, anchored = Builder(), yolo_head.anchor_free(graph), yolo_head.anchored(graph, size)
    with op.at(ORIGIN):
        if free:
            (grids, swaps), head = _anchor_free(op, free), dict[str, Any](subtype="yolov8")
        elif anchored:
            (grids, swaps), head = (
                _anchored(op, anchored),
                {"subtype": "yolov5", "anchors": [each.anchors for each in anchored]},
            )
        else:
            raise Decline("it has no YOLO head")
    handed = {grid_name(index, head["subtype"]): grid for index, grid in enumerate(grids)}
    head = head_keys(task, "yolo", list(handed)) | head | {"iou": _own_iou(graph, task)}
    return ParserHead(_with_outputs(graph, handed, op, swaps), tuple(handed), {"head": head}, "YOLO grids")


def _is_a_list(graph: Graph, task: Detection) -> bool:
    """Whether the outputs are finished detections, and nothing else."""
    fields = [columns_of(each) for each in (task.boxes, task.scores, task.classes)]
    as_they_are = all(each.activation == "none" and each.power == each.scale == 1 for each in fields)
    has_more = task.objectness or task.keypoints or task.mask_weights or task.grid or task.axis not in (None, -1)
    read = [each for each in (task.boxes, task.scores, task.classes, task.count) if each]
    is_all = {name for each in read for name in names_of(each, list(graph.outputs))} == set(graph.outputs)
    return (
        bool(task.classes and task.box_units and task.nms_iou == 1 and task.box_format in ("xyxy", "yxyx"))
        and as_they_are
        and is_all
        and not has_more
    )


def ssd_rows(graph: Graph, task: Detection, size: Size) -> ParserHead:
    """[1, 1, N, 7]: 0, or -1 past the last detection; the class; the score; the normalised corners."""
    _require_plain_boxes(graph, task)
    if not _is_a_list(graph, task):
        raise Decline("its outputs are not just a list of detections")
    op, outputs = Builder(), graph.outputs
    unit = np.array(size * 2 if task.box_units == "pixels" else [1] * 4, FLOAT)
    order = [1, 0, 3, 2] if task.box_format == "yxyx" else [0, 1, 2, 3]
    fields = [
        (names_of(each, list(outputs))[0], columns_of(each).first, width)
        for each, width in ((task.classes, 1), (task.scores, 1), (task.boxes, 4), (task.image, 1))
        if each
    ]
    widths = {name: sum(width for other, _, width in fields if other == name) for name, _, _ in fields}
    dims = {name: [each if isinstance(each, int) else -1 for each in value.dims] for name, value in outputs.items()}
    for name, width in widths.items():
        if width > 1 and dims[name][-1] < 0:  # TensorFlow pads every axis, by sizes that it computes
            dims[name][-1] = width
    if any(width > 1 and dims[name][-1] != width for name, width in widths.items()):
        raise Decline("its rows hold more than a box, a score and a class")
    if task.image and task.count:
        raise Decline("both a count and its rows say where the list ends")
    with op.at(ORIGIN):
        tables = {name: op.Reshape(op.cast(outputs[name], FLOAT), [1, -1, width]) for name, width in widths.items()}
        classes, scores, boxes, *image = (op.slice(tables[name], 2, at, at + width) for name, at, width in fields)
        marks = image[0] if image else scores * 0.0
        if task.count:
            ranks = (
                op.CumSum(marks + 1.0, 1)
                if not scores.is_static
                else np.arange(1, scores.size + 1, dtype=FLOAT)[None, :, None]
            )
            marks = op.Clip(op.Reshape(op.cast(outputs[task.count], FLOAT), [1, 1, 1]) - ranks, -1.0, 0.0)
        rows = op.Unsqueeze(op.Concat(marks, classes, scores, op.Gather(boxes, order, axis=2) / unit, axis=2), [0])

        got = op.Squeeze(handed_over(op, rows), [0])
        parts = [op.slice(got, 2, 1, 2), op.slice(got, 2, 2, 3), op.Gather(op.slice(got, 2, 3) * unit, order, axis=2)]
        parts += [op.slice(got, 2, 0, 1)] if image else []
        restored = {task.count: op.ReduceSum(op.slice(got, 2, 0, 1) + 1.0)} if task.count else {}
        for name in widths:
            own = sorted((first, index) for index, (other, first, _) in enumerate(fields) if other == name)
            restored[name] = op.Concat(*(parts[index] for _, index in own), axis=2)
        outputs = {
            name: op.cast(op.Reshape(restored[name], dims[name]), value.dtype) for name, value in outputs.items()
        }
    name = next(each for each in (ROWS, "ssd_rows") if each not in outputs)
    keys = {"head": head_keys(task, "ssd", [name])}
    return ParserHead(Graph(graph.inputs, {name: rows, **outputs}), (name,), keys, "SSD rows", alone=True)
