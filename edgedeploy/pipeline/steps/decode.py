"""The step `decode`: holds the task against the model, and decides where its decode graph runs."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np

from edgedeploy.graph import Decline, Graph, Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.decode import with_decoding
from edgedeploy.passes.legalise.quantised import dequantise
from edgedeploy.passes.nms.limits import has_nms
from edgedeploy.pipeline.steps.normalise import metadata_of, model_of
from edgedeploy.pipeline.steps.probe import probe, samples_for
from edgedeploy.pipeline.steps.values import Context, Decoded, Model
from edgedeploy.pipeline.targets import registry
from edgedeploy.recognition import ultralytics, yolo_head
from edgedeploy.recognition.metadata import ProbeOutputs
from edgedeploy.support.errors import EdgeDeployError, UsageError
from edgedeploy.support.journal import Journal
from edgedeploy.tasks.decoder import misfits_refused
from edgedeploy.tasks.kinds.classification import Classification
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.task import Misfit, Task


def _as_recognised(context: Context, model: Model, probed: ProbeOutputs) -> Sequence[Tensors]:
    """The candidates of a detector that `auto` knows, read from all the source's outputs without the task."""
    settings, source = context.settings, model.source
    with contextlib.suppress(EdgeDeployError, CannotRun, Misfit):
        if settings.outputs or model.kept:
            rename = {old: new for old, new in settings.rename.items() if new in model.graph.inputs}
            settings = settings.model_copy(update={"outputs": None, "rename": rename})
            graph = model_of(source, dataclasses.replace(context.recipe, settings=settings), Journal()).graph
            if graph.inputs.keys() != model.graph.inputs.keys():
                return []
            probed = dataclasses.replace(probed, graph=graph, outputs=list(map(Runner(graph), probed.feeds)))
        if not yolo_head.has_grids(probed.graph, probed.size):  # only those leave no doubt of how outputs are read
            return []
        known = ultralytics.recognised_task(metadata_of(source, settings), probed)
        if known and isinstance(task := Task.model_validate(known.task), Detection):
            decoded = probed.decoded(task)
            return [] if any(map(task.contradiction, decoded)) else decoded
    return []


def _confirmed(context: Context, model: Model, task: Task, probed: ProbeOutputs) -> Task:
    """Raises Misfit. Verification cannot see a misreading, since it reads the source's outputs in the same way."""
    task = task.settled(probed.decoded)
    decoded = probed.decoded(task)
    is_written = "boxes" in context.plan.written.written(context.plan.target).get("task", {})
    if context.plan.like or context.plan.stand_in:
        return task
    if cause := next(filter(None, map(task.contradiction, decoded)), None):
        raise Misfit(cause)
    images, frames = len(next(iter(decoded[0].values()))), {len(probed.feeds[0][name]) for name in model.images}
    if frames and images not in {1, *frames} and not isinstance(task, Classification):
        raise Misfit(
            f"it would give {images} results for a batch of {min(frames)}", "correct task.axis, or set batch: 1"
        )
    if isinstance(task, Detection) and is_written:
        for own, known in zip(decoded, _as_recognised(context, model, probed), strict=False):
            if cause := task.misreading(own, known):
                raise Misfit(cause, "correct its keys, or remove them and build with --auto")
    elif (
        isinstance(task, Detection)
        and not any((each["scores"] >= task.min_score).any() for each in decoded)
        and samples_for(context, model)[0].real
    ):
        context.journal.warn(
            f"the model finds nothing in {len(decoded)} of the samples, so they do not confirm what auto "
            "assumed; check that they show its classes"
        )
    return task


def _with_parser_head(context: Context, model: Model, plain: Decoded, probed: ProbeOutputs) -> Decoded:
    """Under `auto`, the device's part ends in what the device's own parser reads, unless the recipe describes that."""
    names = registry.parser_heads(context.plan.target)
    is_described = any(section.model_dump(exclude_defaults=True) for section in context.recipe.family_settings)
    if not names or not context.settings.auto or not model.images or is_described:
        return plain
    task, in_float = plain.task, dequantise(model.graph, Journal())
    for make in map(resolve_name, names) if "no_parser_head" not in context.fallbacks else ():
        try:
            head = make(in_float, task, probed.size)
        except Decline:
            continue
        context.journal.note(f"the device gives {head.summary}, for its own decoder")

        def with_head(graph: Graph, make: Any = make) -> Graph:
            return make(graph, task, probed.size).graph

        return dataclasses.replace(plain, head=head, with_head=with_head)
    return plain


def decode_task(context: Context, model: Model) -> Decoded:
    task, nms, recipe = model.task or context.settings.task, context.settings.nms, context.recipe
    is_for_the_task = nms.mode not in ("auto", "host") and not has_nms(model.graph)
    selects = is_for_the_task and isinstance(task, Detection)
    if nms.edits and not selects and not model.unedited:
        key = next(iter(nms.edits))
        raise UsageError("no-nms", f"the recipe sets nms.{key}, but the model has no NMS", f"remove nms.{key}")
    if is_for_the_task and task is None:
        context.journal.warn(
            f"nms.mode is {nms.mode}, but the model has no NMS and the recipe no task; add --auto, or a detection task"
        )
    for key in ("track", "locate"):
        if getattr(context.settings, key) and not (task and task.has_boxes):
            has = f"its task is {task.kind}" if task else "it has no task"
            hint = f"remove {key}" if task else "add `auto: true`, a preset or a detection task"
            place = context.plan.written.place_of((key,), context.plan.target)
            raise place.error("no-detections", f"{key} needs a model that detects objects, and {has}", hint)
    if task is None:
        return Decoded(model.graph)
    probed = probe(context, model)
    implying = [each for each in recipe.family_settings if each.implied_keys().get("task")]
    key = next((name for each in implying for name in each.model_dump(exclude_defaults=True)), "task")
    with misfits_refused(key), np.errstate(all="ignore"):
        task = _confirmed(context, model, task, probed)
        # A reader that wants the decoding has no host to fall back on, so it gets every candidate and selects itself.
        if (is_wanted := recipe.backend.wants_decoding(recipe.options)) or selects:
            selection = None if is_wanted else nms
            graph, names = with_decoding(model.graph, task, probed.outputs[0], probed.size, selection)
            context.journal.note(f"the task's decoding joins the model, as the outputs {', '.join(names.values())}")
            return Decoded(graph, task, names, example=probed.outputs[0])
    plain = Decoded(model.graph, task, example=probed.outputs[0])
    return _with_parser_head(context, model, plain, probed) if isinstance(task, Detection) else plain
