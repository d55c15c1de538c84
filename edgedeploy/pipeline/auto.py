"""`auto`: finds the keys that a recipe leaves unsaid. What the model does not say is asked for."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgedeploy.graph import Decline
from edgedeploy.graph.core import show_dims
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.legalise.quantised import dequantise
from edgedeploy.passes.normalise.names import match
from edgedeploy.pipeline import registry, steps
from edgedeploy.pipeline.assumptions import Assumptions
from edgedeploy.pipeline.evidence import samples_for
from edgedeploy.pipeline.model import clues_of, model_of
from edgedeploy.pipeline.plan import Plan, make_plan
from edgedeploy.pipeline.recipes import Recipe
from edgedeploy.pipeline.recognised import seen_by
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.values import Context, Model, OnnxSource
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.recipe.document import one_line
from edgedeploy.recipe.schema import example_image
from edgedeploy.recipe.task import Task
from edgedeploy.support.errors import EdgeDeployError, ModelError, UsageError
from edgedeploy.support.journal import Journal, Remarks
from edgedeploy.support.progress import progress
from edgedeploy.tasks import recognition
from edgedeploy.tasks.recognition.clues import Clues, Keys, Seen, Wish
from edgedeploy.tasks.recognition.confirming import contradiction, detects_nothing

PROBED_SAMPLES = 4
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


def _shape(clues: Clues, name: str, wish: Wish) -> list[int] | None:
    """The input's own sizes, with the wish's for those that it leaves open."""
    dims, (across, down) = clues.inputs[name].known_dims or (None,) * 4, wish.size or (None, None)
    is_planar = dims[1] in (1, 3) or (dims[3] not in (1, 3) and clues.is_planar)
    wished = (1, 3, down, across) if is_planar else (1, down, across, 3)
    sizes = [own if isinstance(own, int) else other for own, other in zip(dims, wished, strict=True)]
    return None if None in sizes else [size for size in sizes if size]


def find_input(clues: Clues, written: Mapping[str, Any], found: Findings) -> None:
    name = clues.picture or ""
    key = match(name, written.get("inputs", {})) or name
    own, value = written.get("inputs", {}).get(key, {}), clues.inputs[name]
    wish, shape = recognition.wish_of(clues) or Wish("", None), own.get("shape")
    if shape is None and (shape := _shape(clues, name, wish)) is None:
        example = "x".join(map(str, _shape(clues, name, Wish("", None, (640, 480))) or ()))
        question = f"the size of input '{name}', which is {show_dims(value.known_dims)}"
        found.questions.append((question, f"--input {shlex.quote(f'{key}={example}')}"))
    elif "shape" not in own and not value.is_static and not ("batch" in written and wish.size is None):
        found.assume(("inputs", key, "shape"), shape, wish.why or "for one picture")
    if wish.image and (image := _unsaid(wish.image, own.get("image"))):
        found.assume(("inputs", key, "image"), image, wish.why)
    elif "image" not in own:
        color = "gray" if 1 in (value.known_dims or ())[1::2] else "rgb"
        flag = shlex.quote(f"inputs.{key}.image={example_image(value.dtype.name, color)}")
        question = f"the colour order, mean and scale that input '{name}' was trained with"
        found.questions.append((question, f"--set {flag}"))
    for other, dims in wish.filled.items():
        if shape and all(str(size).isdigit() for size in shape) and not match(other, written.get("inputs", {})):
            sizes = [size or int(like) for size, like in zip(dims, (1, *shape[-2:]), strict=True)]
            found.assume(("inputs", other), {"shape": sizes, "value": 1}, "since no pixel is padding")
    if wish.outputs and "outputs" not in written and len(wish.outputs) < len(clues.outputs):
        found.assume(("outputs",), list(wish.outputs), "which hold the detections")


def _find_task(clues: Clues, seen: Seen, own: Mapping[str, Any], found: Findings) -> None:
    meaning = recognition.meaning_of(clues, seen)
    doubt = meaning and contradiction(Task.model_validate(meaning.task), seen, meaning.classes)
    describes_itself = any(key in own for key in _PLACES) or (
        meaning and own.get("kind", meaning.task["kind"]) != meaning.task["kind"]
    )
    if meaning is None or doubt:
        if not describes_itself and "kind" not in own:
            cause = f"read {meaning.why}, {doubt}" if meaning else "the model does not say what its outputs mean"
            found.journal.warn(f"auto found no task: {cause}. `predict` needs one, so add `task:` to the recipe")
        return
    task = _unsaid({} if describes_itself else meaning.task, own)
    if task := {key: value for key, value in task.items() if key != "labels"}:
        found.assume(("task",), task, meaning.why)
    if "labels" in own:
        return
    if labels := meaning.task["labels"]:
        named = list(filter(None, labels))
        more = f" and {len(named) - _SHOWN_LABELS} more" if len(named) > _SHOWN_LABELS else ""
        found.assume(("task", "labels"), labels, "as the model names them", ", ".join(named[:_SHOWN_LABELS]) + more)
    else:
        found.journal.note("the classes go by their numbers: put a labels.txt beside the model, or set task.labels")


def find_keys(recipe: Recipe, plan: Plan, source: OnnxSource) -> tuple[Findings, Model | None]:
    """With questions, the findings end where the answers are needed."""
    found, written = Findings(), recipe.written(plan.target)
    clues = clues_of(plan.source, source, plan.recipe.settings)
    if clues.picture is None:
        found.journal.note("auto assumed nothing, since no input takes a picture")
        return found, None
    find_input(clues, written, found)
    if found.questions:
        return found, None
    resolved = recipe.over(found.keys, complete=False).resolve(plan.target)
    model = model_of(source, resolved, Journal())
    samples = samples_for(resolved.settings, model, Journal())
    step = -(-len(samples.items) // PROBED_SAMPLES)
    try:
        seen = seen_by(model, [samples.items[index].feed for index in range(0, len(samples.items), step)])
    except CannotRun as error:
        raise ModelError("no-reference", f"the source does not run: {error}", "check the input's size") from None
    with np.errstate(all="ignore"):
        _find_task(clues, seen, written.get("task", {}), found)
        task = recipe.over(found.keys).resolve(plan.target).settings.task
        if (
            samples.real
            and task
            and "task" in found.keys
            and not contradiction(task, seen, None)
            and detects_nothing(task, seen)
        ):
            found.journal.warn(
                f"the model finds nothing in {len(seen.outputs)} of the samples, so they do not confirm what auto "
                "assumed; check that they show its classes"
            )
    return found, model


def _lowered_form(
    recipe: Recipe, plan: Plan, workspace: Workspace, model: Model, keys: Keys, name: str
) -> tuple[Any, ...]:
    """The form, and the device's part with it. Raises Decline."""
    settings = recipe.over(keys).resolve(plan.target).settings
    form = steps.form_of(name, dequantise(model.graph, Journal()), model, settings)
    resolved = recipe.over(form.keys).over(keys).resolve(plan.target)
    trial = make_plan(plan.name, resolved, plan.source, assumed=Assumptions(form=name))
    context = Context(trial, workspace, 0, Remarks(), Journal())
    try:
        lowered = steps.split_model(context, steps.legalise_model(context, model)).lowered
    except EdgeDeployError as error:
        raise Decline(error.message) from None
    given = lowered.device.outputs.keys()
    if form.alone and lowered.rewritten.detections.caps:
        raise Decline("it takes one output, and the recipe's cap on NMS adds a flag")
    if lowered.obstacles or not given >= {*form.handed} or (form.alone and len(given) > len(form.handed)):
        raise Decline("the device cannot make it")
    return form, lowered.device


def _choose_form(recipe: Recipe, plan: Plan, workspace: Workspace, model: Model, found: Findings) -> str | None:
    """The fastest of the forms that the device's own decoder reads, unless the recipe describes the decoding."""
    resolved, names = recipe.over(found.keys).resolve(plan.target), registry.forms(plan.target)
    task = resolved.settings.task
    if (
        not names
        or not task
        or task.kind != "detection"
        or any(each.claims_detections for each in resolved.family_settings)
    ):
        return None
    forms, reasons = {}, []
    for name in names:
        try:
            forms[name] = _lowered_form(recipe, plan, workspace, model, found.keys, name)
        except Decline as reason:
            reasons.append(str(reason))
    if not forms:
        found.journal.note(f"the device's own decoder cannot read this model, so the host decodes it: {reasons[-1]}")
        return None
    times: dict[str, float | None] = {}
    if len(forms) > 1:
        times = {
            name: resolved.backend.milliseconds(graph, resolved.options, workspace.scratch())
            for name, (_, graph) in forms.items()
        }
    best = min(forms, key=lambda name: times.get(name) or math.inf)
    figures = ", ".join(f"{ms:.3g} ms with {forms[name][0].summary}" for name, ms in times.items() if ms)
    found.journal.note(
        f"the device gives {forms[best][0].summary}, for its own decoder"
        + (f" (estimated: {figures})" if figures else "")
    )
    found.keys |= forms[best][0].keys
    return best


def assume(recipe: Recipe, plan: Plan, workspace: Workspace) -> Assumptions:
    """`plan` is that of the recipe as it is written."""
    source = run(plan, workspace, "import")["import"]
    progress(f"recognising {plan.name}")
    found, model = find_keys(recipe, plan, source)
    if found.questions:
        unknown, flags = zip(*found.questions, strict=True)
        hint = f"say it, with your own numbers: {' '.join(flags)}"
        raise UsageError("auto-unknown", f"the model does not say {', or '.join(unknown)}", hint)
    form = _choose_form(recipe, plan, workspace, model, found) if model else None
    return Assumptions(found.keys, found.journal.notes, found.journal.warnings, form)
