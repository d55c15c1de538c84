"""The form for any other detector: its boxes in pixels and its scores, in tensors beside its own outputs."""

from __future__ import annotations

import itertools
from types import SimpleNamespace

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Decline, Graph, Value
from edgedeploy.passes.handover import Form
from edgedeploy.recipe.task import Columns, Task
from edgedeploy.tasks import tables
from edgedeploy.tasks.decoding import corners_of
from edgedeploy.tasks.tables import FrameSize
from edgedeploy_oak import forms
from edgedeploy_oak.heads import ASSUMED_STRIDES, DECODED, head_keys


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


def box_table(graph: Graph, task: Task, size: FrameSize) -> Form:
    """YOLOv6's first decoding reads a centre and a size in pixels, so it needs no grid."""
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
        unit = np.array((1, 1) if task.box_units == "pixels" and not task.grid else size, FLOAT)
        scores = _field(op, graph, task, task.scores, rows, 1 if task.classes else None)
        if task.classes:
            distance = op.Abs(_field(op, graph, task, task.classes, rows, 1) - np.arange(len(task.labels), dtype=FLOAT))
            scores = scores * op.Relu(1.0 - distance)
        objectness = _field(op, graph, task, task.objectness, rows, 1) if task.objectness else np.ones((rows, 1), FLOAT)
        table = op.Transpose(
            op.Concat((low + high) * (unit / 2), (high - low) * unit, objectness, scores, axis=1), perm=[1, 0]
        )
        # Some releases of depthai insist on three tensors.
        bounds = itertools.pairwise(np.unique(np.linspace(0, rows, len(ASSUMED_STRIDES) + 1).astype(int)).tolist())
        handed = {
            forms.grid_name(index, DECODED): op.reshape(op.slice(table, 1, start, end), (1, -1, end - start, 1))
            for index, (start, end) in enumerate(bounds)
        }
    keys = {"head": head_keys(task, "yolo", list(handed)) | {"subtype": DECODED}}
    return Form(forms.with_outputs(graph, handed, op, {}), tuple(handed), keys, "a table of boxes")
