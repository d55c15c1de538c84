"""What recognition gives a build that did not ask for `auto`: advice, and detections to hold a package against."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import Tensors
from edgedeploy.graph.core import Array
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.pipeline.model import clues_of, model_of
from edgedeploy.pipeline.plan import Plan
from edgedeploy.pipeline.values import Model, OnnxSource
from edgedeploy.recipe.task import Task
from edgedeploy.support.errors import EdgeDeployError
from edgedeploy.support.journal import Journal
from edgedeploy.tasks import recognition
from edgedeploy.tasks.fitting import as_rows
from edgedeploy.tasks.recognition.clues import Seen


def auto_advice(plan: Plan, source: OnnxSource) -> str | None:
    settings = plan.recipe.settings
    if settings.auto or settings.task or plan.like:
        return None
    with contextlib.suppress(EdgeDeployError, OSError):
        clues = clues_of(plan.source, source, settings)
        if clues.picture and (maker := recognition.maker_of(clues)):
            return f"this model follows {maker}, so --auto can fill in its size, preprocessing, labels and task"
    return None


def seen_by(model: Model, feeds: Sequence[Tensors]) -> Seen:
    frame = next(iter(model.images.values()))
    return Seen(model.graph, (frame.width, frame.height), list(map(Runner(model.graph), feeds)))


def detections_of_the_whole(plan: Plan, source: OnnxSource, feed: Tensors) -> Array | None:
    """What the model finds with all its outputs, as `as_rows` gives it, if it is a known detector."""
    settings = plan.recipe.settings
    if settings.task or not any(section.claims_detections for section in plan.recipe.family_settings):
        return None
    rename = {old: new for old, new in settings.rename.items() if new in feed}
    whole = dataclasses.replace(plan.recipe, settings=settings.model_copy(update={"outputs": None, "rename": rename}))
    with contextlib.suppress(EdgeDeployError, CannotRun), np.errstate(all="ignore"):
        model = model_of(source, whole, Journal())
        if model.images and model.graph.inputs.keys() == feed.keys():
            seen = seen_by(model, [feed])
            meaning = recognition.meaning_of(clues_of(plan.source, source, whole.settings), seen)
            if meaning and (task := Task.model_validate(meaning.task)).kind == "detection":
                return as_rows(task, seen.outputs[0], seen.size)
    return None
