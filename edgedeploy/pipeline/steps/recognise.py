"""The step `recognise`: under `auto`, the keys that a recipe leaves out. What the model does not say is asked for."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgedeploy import recognition
from edgedeploy.graph.core import show_dims
from edgedeploy.passes.normalise.names import match
from edgedeploy.pipeline.plan import Plan, import_request
from edgedeploy.pipeline.steps.importing import imported_as
from edgedeploy.pipeline.steps.normalise import metadata_of, model_of
from edgedeploy.pipeline.steps.probe import probe
from edgedeploy.pipeline.steps.values import Context, OnnxSource, Recognised
from edgedeploy.pipeline.targets.recipes import Resolved
from edgedeploy.recipe.document import one_line
from edgedeploy.recipe.schema import example_image
from edgedeploy.recognition.metadata import Keys, ModelMetadata, Preprocessing, ProbeOutputs, RecognisedTask
from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import value_hash
from edgedeploy.support.journal import Journal
from edgedeploy.support.progress import progress
from edgedeploy.tasks.task import ROUNDING, Misfit, Task

_SHOWN_LABELS = 3
_PLACES = ("boxes", "scores", "mask")  # a task that names one of these describes the outputs itself


@dataclass
class Findings:
    keys: Keys = field(default_factory=dict)
    journal: Journal = field(default_factory=Journal)
    questions: list[tuple[str, str]] = field(default_factory=list)  # what is not known, and the flag that says it

    def assume(self, path: tuple[str, ...], value: Any, why: str, shown: str | None = None) -> None:
        keys = self.keys
        for part in path[:-1]:
            keys = keys.setdefault(part, {})
        keys[path[-1]] = value
        self.journal.note(f"assumed {'.'.join(path)}: {shown or one_line(value)}, {why}")


def _unsaid(keys: Keys, written: Mapping[str, Any] | None) -> Keys:
    return {key: value for key, value in keys.items() if key not in (written or {})}


def _shape(metadata: ModelMetadata, name: str, preprocessing: Preprocessing) -> list[int] | None:
    """The input's own sizes, with the preprocessing's for those that it leaves open."""
    dims, (across, down) = metadata.inputs[name].known_dims or (None,) * 4, preprocessing.size or (None, None)
    is_planar = dims[1] in (1, 3) or (dims[3] not in (1, 3) and metadata.is_planar)
    wanted = (1, 3, down, across) if is_planar else (1, down, across, 3)
    sizes = [own if isinstance(own, int) else other for own, other in zip(dims, wanted, strict=True)]
    return None if None in sizes else [size for size in sizes if size]


def find_input(metadata: ModelMetadata, written: Mapping[str, Any], found: Findings) -> None:
    name = metadata.picture or ""
    key = match(name, written.get("inputs", {})) or name
    own, value = written.get("inputs", {}).get(key, {}), metadata.inputs[name]
    preprocessing, shape = recognition.preprocessing_of(metadata) or Preprocessing("", None), own.get("shape")
    if shape is None and (shape := _shape(metadata, name, preprocessing)) is None:
        example = "x".join(map(str, _shape(metadata, name, Preprocessing("", None, (640, 480))) or ()))
        question = f"the size of input '{name}', which is {show_dims(value.known_dims)}"
        found.questions.append((question, f"--input {shlex.quote(f'{key}={example}')}"))
    elif "shape" not in own and not value.is_static and not ("batch" in written and preprocessing.size is None):
        found.assume(("inputs", key, "shape"), shape, preprocessing.why or "for one picture")
    if preprocessing.image and (image := _unsaid(preprocessing.image, own.get("image"))):
        found.assume(("inputs", key, "image"), image, preprocessing.why)
    elif "image" not in own:
        color = "gray" if 1 in (value.known_dims or ())[1::2] else "rgb"
        flag = shlex.quote(f"inputs.{key}.image={example_image(value.dtype.name, color)}")
        question = f"the colour order, mean and scale that input '{name}' was trained with"
        found.questions.append((question, f"--set {flag}"))
    for other, dims in preprocessing.filled.items():
        if shape and all(str(size).isdigit() for size in shape) and not match(other, written.get("inputs", {})):
            sizes = [size or int(like) for size, like in zip(dims, (1, *shape[-2:]), strict=True)]
            found.assume(("inputs", other), {"shape": sizes, "value": 1}, "since no pixel is padding")
    if preprocessing.outputs and "outputs" not in written and len(preprocessing.outputs) < len(metadata.outputs):
        found.assume(("outputs",), list(preprocessing.outputs), "which hold the detections")


def _doubt(recognised: RecognisedTask, probed: ProbeOutputs) -> str | None:
    """Stricter than for a written task: a classifier's scores must be probabilities, and the classes are known."""
    task = Task.model_validate(recognised.task)
    try:
        decoded = probed.decoded(task)
    except Misfit as problem:
        return str(problem.args[0])
    for each in decoded if recognised.classes else ():
        if "classes" in each and (most := each["classes"][each["scores"] >= 0].max(initial=0)) >= recognised.classes:
            return f"it would give the class {most:.0f}, and has {recognised.classes}"
    for scores in (each["scores"] for each in decoded if each.keys() == {"scores"}):
        if not -ROUNDING <= scores.min() <= scores.max() <= 1 + ROUNDING:
            return f"its scores would range from {scores.min():.3g} to {scores.max():.3g}"
    return next(filter(None, map(task.contradiction, decoded)), None)


def _find_task(metadata: ModelMetadata, probed: ProbeOutputs, own: Mapping[str, Any], found: Findings) -> None:
    recognised = recognition.task_of(metadata, probed)
    doubt = recognised and _doubt(recognised, probed)
    describes_itself = any(key in own for key in _PLACES) or (
        recognised and own.get("kind", recognised.task["kind"]) != recognised.task["kind"]
    )
    if recognised is None or doubt:
        if not describes_itself and "kind" not in own:
            cause = f"read {recognised.why}, {doubt}" if recognised else "the model does not say what its outputs mean"
            found.journal.warn(f"auto found no task: {cause}. `predict` needs one, so add `task:` to the recipe")
        return
    task = _unsaid({} if describes_itself else recognised.task, own)
    if task := {key: value for key, value in task.items() if key != "labels"}:
        found.assume(("task",), task, recognised.why)
    if "labels" in own:
        return
    if labels := recognised.task["labels"]:
        named = list(filter(None, labels))
        more = f" and {len(named) - _SHOWN_LABELS} more" if len(named) > _SHOWN_LABELS else ""
        found.assume(("task", "labels"), labels, "as the model names them", ", ".join(named[:_SHOWN_LABELS]) + more)
    else:
        found.journal.note("the classes go by their numbers: put a labels.txt beside the model, or set task.labels")


class Questions(UsageError):
    """`keys` are those that were found before the answers were needed."""

    keys: Keys


def _asking(found: Findings) -> Questions:
    unknown, flags = zip(*found.questions, strict=True)
    hint = f"say it, with your own numbers: {' '.join(flags)}"
    error = Questions("auto-unknown", f"the model does not say {', or '.join(unknown)}", hint)
    error.keys = found.keys
    return error


def recognise(context: Context, source: OnnxSource) -> Recognised:
    if not context.settings.auto:
        return Recognised(source)
    plan, kind = context.plan, source.located.kind
    progress(f"recognising {plan.name}")
    found, written = Findings(journal=context.journal), plan.written.written(plan.target)
    metadata = metadata_of(source, context.settings)
    if metadata.picture is None:
        context.journal.note("auto assumed nothing, since no input takes a picture")
        return Recognised(source)
    find_input(metadata, written, found)
    if found.questions:
        raise _asking(found)
    recipe, journal = plan.written.over(found.keys, complete=False).resolve(plan.target), Journal()
    request = import_request(recipe)
    if request.key(kind) == source.request.key(kind):
        source = dataclasses.replace(source, request=request)
    else:  # a converter needs the size or the outputs that have now been found
        source = imported_as(context, request, value_hash([source.key, request.key(kind)]))
    model = model_of(source, recipe, journal, plan.stand_in)
    with np.errstate(all="ignore"):
        _find_task(metadata, probe(dataclasses.replace(context, recipe=recipe), model), written.get("task", {}), found)
    return Recognised(source, found.keys, (model, journal.remarks()))


def completed(plan: Plan, recognised: Recognised) -> Resolved:
    """The recipe that the later steps follow."""
    return plan.written.over(recognised.keys).resolve(plan.target) if plan.recipe.settings.auto else plan.recipe
