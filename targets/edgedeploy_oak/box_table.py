"""The form for any other detector: its decoded boxes, dealt out over anchor-free grids beside its own outputs.

A cell there gives the distance of each side from its centre. A distance may be negative, so any cell can hold any box.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Decline, Graph, Value
from edgedeploy.passes.handover import Form
from edgedeploy.recipe.task import Columns, Task
from edgedeploy.tasks import tables
from edgedeploy.tasks.decoding import corners_of
from edgedeploy.tasks.tables import FrameSize
from edgedeploy_oak import forms
from edgedeploy_oak.heads import ASSUMED_STRIDES, head_keys


def _field(op: Builder, graph: Graph, task: Task, given: str | Columns | None, rows: int, count: int | None) -> Value:
    """[rows, columns], as `tables.take` reads it."""
    parts, spec = [], tables.columns_of(given)
    for name in tables.names_of(given, list(graph.outputs)):
        value = op.cast(graph.outputs[name], FLOAT)
        if value.size != rows:
            value = op.move_axis(value, tables.column_axis(task, value.shape, planar=bool(task.grid)), -1)
        parts.append(op.reshape(value, (-1, 1 if value.size == rows else value.shape[-1])))
    table = op.Concat(*parts, axis=0)
    own, covered = tables.column_span(given, table.shape[1], count)
    table = (table - float(spec.zero_point)) * spec.scale
    if spec.activation == "softmax":
        table = op.Softmax(op.slice(table, 1, covered.start, covered.stop), axis=1)
        own = range(own.start - covered.start, own.stop - covered.start)
    table = op.slice(table, 1, own.start, own.stop)
    table = op.Sigmoid(table) if spec.activation == "sigmoid" else table
    return table if spec.power == 1 else op.Pow(op.Relu(table), spec.power)


def _strides(size: FrameSize, rows: int) -> Sequence[int]:
    """Three whose grids have room for the rows: those that every depthai assumes, or else the coarsest."""
    whole = [stride for stride in range(1, min(size) // 2 + 1) if size[0] % stride == size[1] % stride == 0]
    others = (whole[start : start + 3] for start in reversed(range(max(len(whole) - 2, 1))))
    for strides in (ASSUMED_STRIDES, *others):
        if {*strides} <= {*whole} and sum(size[0] * size[1] // stride**2 for stride in strides) >= rows:
            return strides
    raise Decline("it has more boxes than grids over its frame have cells")


def _as_grids(op: Builder, low: Value, high: Value, scores: Value, size: FrameSize) -> list[Value]:
    """The corners are shares of the frame. Cells that are left over score nothing."""
    table = op.Transpose(op.Concat(low, high, op.ReduceMax(scores, [1]), scores, axis=1), perm=[1, 0])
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


def box_table(graph: Graph, task: Task, size: FrameSize) -> Form:
    forms.require_plain_boxes(graph, task)
    if forms.has_grids(graph, size) or forms.is_a_list(graph, task):
        raise Decline("the device cannot make the tensors that the parser reads")
    if task.count or (task.classes and not task.labels) or (task.grid and task.grid.anchors):
        raise Decline("its outputs have no form that the parser reads")
    if not task.grid and not task.box_units:
        raise Decline("task.box_units does not say whether its boxes are in pixels")
    op, shapes = Builder(), {name: np.zeros(value.shape, bool) for name, value in graph.outputs.items()}
    parts = tables.box_parts(task, shapes)
    rows = sum(part.size // part.shape[-1] for part in parts)
    cells = tables.Cells(*(each.astype(FLOAT) for each in tables.cells_of(task, parts, size))) if task.grid else None
    maths = SimpleNamespace(
        sigmoid=op.Sigmoid, tanh=op.Tanh, exp=op.Exp, swapped=lambda x: op.Gather(x, [1, 0], axis=1)
    )
    with op.at(forms.ORIGIN):
        boxes = _field(op, graph, task, task.boxes, rows, 4)
        low, high = corners_of(task, op.slice(boxes, 1, 0, 2), op.slice(boxes, 1, 2), cells, maths)
        unit = np.array(size if task.box_units == "pixels" and not task.grid else (1, 1), FLOAT)
        scores = _field(op, graph, task, task.scores, rows, 1 if task.classes else None)
        if task.classes:
            distance = op.Abs(_field(op, graph, task, task.classes, rows, 1) - np.arange(len(task.labels), dtype=FLOAT))
            scores = scores * op.Relu(1.0 - distance)
        if task.objectness:
            scores = scores * _field(op, graph, task, task.objectness, rows, 1)
        grids = _as_grids(op, low / unit, high / unit, scores, size)
    handed = {forms.grid_name(index, "yolov8"): grid for index, grid in enumerate(grids)}
    keys = {"head": head_keys(task, "yolo", list(handed)) | {"subtype": "yolov8"}}
    return Form(forms.with_outputs(graph, handed, op, {}), tuple(handed), keys, "its boxes as YOLO grids")
