"""`task.only` on a detector: the model loses the columns of the other classes, and the work that they took."""

from __future__ import annotations

import dataclasses

import numpy as np

from edgedeploy.contracts.manifest import frame_size
from edgedeploy.graph import Axis, Builder, Decline
from edgedeploy.passes.prune import Part, pruned
from edgedeploy.pipeline.steps.ports import source_inputs
from edgedeploy.pipeline.steps.values import Model
from edgedeploy.support.journal import Journal
from edgedeploy.tasks.decoder import ORIGIN, misfits_refused
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.outputs import Outputs
from edgedeploy.tasks.task import columns_of, names_of


def _without_other_classes(model: Model, task: Detection) -> Model:
    scores, values, names = columns_of(task.scores), model.graph.outputs, list(model.graph.outputs)
    if task.classes or scores.activation == "softmax":
        raise Decline("the model chooses among all its classes" if task.classes else "a softmax needs every class")
    if any(
        each.known_dims is None or any(isinstance(size, Axis) for size in each.dims[1:]) for each in values.values()
    ):
        raise Decline("the size of its outputs is not fixed")
    shapes = {
        name: tuple(each if isinstance(each, int) else 1 for each in value.dims) for name, value in values.items()
    }
    with Builder().at(ORIGIN) as op:
        ports = ((name, value.dtype, shapes[name]) for name, value in values.items())
        task.decode(op, outputs := Outputs.like(op, ports, frame_size(source_inputs(model))))
        rows = task.rows(outputs)
        ids, layouts = list(task.class_ids or range(rows.field(scores).dim(2))), rows.layouts(scores)
    dropped = [scores.first + column for column, each in enumerate(ids) if each not in task.kept_classes]
    if not dropped:
        return dataclasses.replace(model, task=task.model_copy(update={"only": ()}))
    kept: dict[str, Part] = {}
    for name, (axis, width) in layouts.items():
        positions = np.delete(np.arange(shapes[name][axis]).reshape(-1, width), dropped, 1)
        kept[name] = axis, tuple(positions.ravel().tolist())
    own = [each for each in ids if each in task.kept_classes]
    update: dict[str, object] = {"only": (), "class_ids": tuple(own)}
    for key, given in task.fields.items():
        if (spec := columns_of(given)).first > scores.first and kept.keys() >= {*names_of(given, names)}:
            update[key] = spec.model_copy(update={"first": spec.first - len(dropped)})
    update["scores"] = scores.model_copy(update={"count": len(own)})
    return dataclasses.replace(model, graph=pruned(model.graph, kept), task=task.model_copy(update=update), kept=kept)


def with_only_its_classes(model: Model, task: object, journal: Journal) -> Model:
    if not isinstance(task, Detection) or not task.only:
        return model
    try:
        with misfits_refused():
            model = _without_other_classes(model, task)
    except Decline as reason:
        journal.note(f"the device still computes the classes that task.only leaves out, since {reason}")
    if model.kept:
        journal.note(f"task.only takes the other classes' columns out of {', '.join(map(repr, model.kept))}")
    return model
