"""The head for any other detector: its boxes, re-encoded as anchor-free YOLO grids beside its own outputs.

A cell there gives the distance of each side from its centre. A distance may be negative, so any cell can hold any box.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Decline, Graph, Value
from edgedeploy.passes.handover import ParserHead
from edgedeploy.recognition import yolo_head
from edgedeploy.standalone.transform import Size
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.outputs import Outputs, Table
from edgedeploy_oak import parser_heads
from edgedeploy_oak.heads import ASSUMED_STRIDES, head_keys


def _strides(size: Size, rows: int) -> Sequence[int]:
    """Three whose grids have room for the rows: those that every depthai assumes, or else the coarsest."""
    whole = [stride for stride in range(1, min(size) // 2 + 1) if size[0] % stride == size[1] % stride == 0]
    others = (whole[start : start + 3] for start in reversed(range(max(len(whole) - 2, 1))))
    for strides in (ASSUMED_STRIDES, *others):
        if {*strides} <= {*whole} and sum(size[0] * size[1] // stride**2 for stride in strides) >= rows:
            return strides
    raise Decline("it has more boxes than grids over its frame have cells")


def _as_grids(op: Builder, boxes: Value, scores: Value, size: Size) -> list[Value]:
    """The corners are normalised. Cells that are left over score nothing."""
    table = op.Transpose(op.Concat(boxes, op.ReduceMax(scores, [1]), scores, axis=1), perm=[1, 0])
    channels, rows = table.shape
    grids, start = [], 0
    for across, down in ((size[0] // stride, size[1] // stride) for stride in _strides(size, rows)):
        end = start + across * down
        if start >= rows:  # it still has to be computed, to be an output
            part = op.Expand(op.slice(table, 1, 0, 1) * 0.0, [channels, end - start])
        else:
            part = op.Pad(op.slice(table, 1, start, min(end, rows)), [0, 0, 0, max(end - rows, 0)])
        part, centres = op.reshape(part, (1, channels, down, across)), np.indices((down, across), FLOAT)[::-1] + 0.5
        counts = np.array([across, down], FLOAT).reshape(2, 1, 1)
        near, far = op.slice(part, 1, 0, 2) * -counts + centres, op.slice(part, 1, 2, 4) * counts - centres
        grids.append(op.Concat(near, far, op.slice(part, 1, 4), axis=1))
        start = end
    return grids


def box_table(graph: Graph, task: Detection, size: Size) -> ParserHead:
    parser_heads.require_plain_boxes(graph, task)
    if yolo_head.has_grids(graph, size) or parser_heads.is_a_list(graph, task):
        raise Decline("the device cannot make the tensors that the parser reads")
    if task.count or task.image or (task.classes and not task.labels) or (task.grid and task.grid.anchors):
        raise Decline("its outputs have no form that the parser reads")
    if not task.grid and not task.box_units:
        raise Decline("task.box_units does not say whether its boxes are in pixels")
    if not all(value.is_static for value in graph.outputs.values()):
        raise Decline("the data decides the size of its outputs")
    with Builder().at(parser_heads.ORIGIN) as op:
        outputs = Outputs(op, {name: Table(value, value.shape) for name, value in graph.outputs.items()}, size)
        decoded, rows = task.decode(op, outputs), task.rows(outputs)
        if task.classes:
            distance = op.Abs(rows.field(task.classes, 1) - np.arange(len(task.labels), dtype=FLOAT))
            scores = rows.field(task.scores, 1) * op.Relu(1.0 - distance)
        else:
            scores = rows.field(task.scores)
        scores = scores * rows.field(task.objectness, 1) if task.objectness else scores
        grids = _as_grids(op, op.Squeeze(decoded["boxes"], [0]), op.Squeeze(scores, [0]), size)
    handed = {parser_heads.grid_name(index, "yolov8"): grid for index, grid in enumerate(grids)}
    keys = {"head": head_keys(task, "yolo", list(handed)) | {"subtype": "yolov8"}}
    return ParserHead(parser_heads.with_outputs(graph, handed, op, {}), tuple(handed), keys, "its boxes as YOLO grids")
