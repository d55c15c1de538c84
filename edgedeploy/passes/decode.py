"""Joins a task's decode graph, and its NMS if that is asked for, to the model. The source's outputs stay."""

from __future__ import annotations

import dataclasses

from edgedeploy.custom.detection import SELECT
from edgedeploy.graph import Builder, Graph, Tensors, Value
from edgedeploy.passes.legalise.ports import unique
from edgedeploy.passes.padding.arrays import take
from edgedeploy.recipe.nms import Nms
from edgedeploy.standalone.transform import Size
from edgedeploy.support.errors import ModelError
from edgedeploy.tasks.decoder import ORIGIN
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.outputs import Outputs, Table
from edgedeploy.tasks.task import Task

# The host decodes a frame that needs more results or lower scores, so these decide only how often it must.
RESULTS, LOWEST_SCORE = 300, 0.0005


def selected(
    op: Builder, task: Detection, candidates: dict[str, Value], classes: int | None, nms: Nms
) -> dict[str, Value]:
    """The best candidates that survive NMS. A row that holds none scores -1."""
    scores = candidates["scores"]
    causes = {"its boxes are oriented": task.angle, "it merges boxes": task.nms_merge}
    causes["the data decides how many boxes it has"] = not isinstance(scores.dims[1], int)
    if cause := next(filter(causes.get, causes), None):
        raise ModelError(
            "nms-unsupported", f"the task's NMS cannot run on the device, since {cause}", "remove nms.mode"
        )
    limit, threshold = min(nms.max_results or RESULTS, scores.dim(1)), nms.min_score or LOWEST_SCORE
    attrs = {
        "limit": limit,
        "iou": task.nms_iou,
        "threshold": threshold,
        "classes": 1 if task.nms_agnostic else classes,
    }
    index, valid = op.node(SELECT, [candidates["boxes"], scores, candidates["classes"]], attrs, 2)
    found = {name: value if name == "prototypes" else take(op, value, index) for name, value in candidates.items()}
    found["scores"] = op.Where(op.Greater(valid, 0.5), found["scores"], -1.0)
    return found | {"complete_above": op.Max(op.slice(found["scores"], 1, limit - 1), threshold)}


def with_decoding(
    graph: Graph, task: Task, example: Tensors, size: Size | None, nms: Nms | None
) -> tuple[Graph, dict[str, str]]:
    """Also gives the name of the output that holds each decoded tensor. With `nms`, the device selects too."""
    with Builder().at(ORIGIN) as op:
        tables = {name: Table(value, example[name].shape) for name, value in graph.outputs.items()}
        decoded = task.decode(op, outputs := Outputs(op, tables, size))
        if nms and isinstance(task, Detection):
            decoded = selected(op, task, decoded, task.class_count(outputs), nms)
    names = {name: unique(f"decoded_{name}", {*graph.inputs, *graph.outputs}) for name in decoded}
    added = {names[name]: value for name, value in decoded.items()}
    return dataclasses.replace(graph, outputs={**graph.outputs, **added}), names
