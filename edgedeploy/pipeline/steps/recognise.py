"""The step `recognise`: under `auto`, the keys that a recipe leaves out. What the model does not say is asked for."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edgedeploy import recognition
from edgedeploy.graph.core import show_dims
from edgedeploy.passes.normalise.names import match
from edgedeploy.pipeline.plan import Plan, import_request
from edgedeploy.pipeline.steps.importing import imported_as
from edgedeploy.pipeline.steps.normalise import metadata_of, model_of
from edgedeploy.pipeline.steps.probe import probe
from edgedeploy.pipeline.steps.sizing import at_its_size
from edgedeploy.pipeline.steps.values import Context, OnnxSource, Recognised
from edgedeploy.pipeline.targets.recipes import Resolved
from edgedeploy.recipe.document import one_line
from edgedeploy.recipe.presets import load_preset
from edgedeploy.recipe.schema import example_image
from edgedeploy.recognition import presets
from edgedeploy.recognition.labels import lists_of_labels
from edgedeploy.recognition.metadata import Keys, ModelMetadata, Preprocessing, ProbeOutputs, RecognisedTask
from edgedeploy.support.errors import EdgeDeployError, UsageError
from edgedeploy.support.hashing import value_hash
from edgedeploy.support.journal import Journal
from edgedeploy.support.progress import progress
from edgedeploy.tasks.task import Misfit, Task, kinds, unlike_probabilities

_SHOWN_LABELS = 3
_FITTING = ("anchor", "fill", "crop_share")  # these belong to the `resize` that they came with
_TRIAL_SIZE = (320, 320)
_PLACES = ("boxes", "scores", "mask")  # a task that names one of these describes the outputs itself


@dataclass
class Findings:
    keys: Keys = field(default_factory=dict)
    journal: Journal = field(default_factory=Journal)
    presets: Sequence[str] = ()  # those whose ports the model has, where it leaves something unsaid
    questions: list[tuple[str, str]] = field(default_factory=list)  # what is not known, and the flag that says it

    def assume(self, path: tuple[str, ...], value: Any, why: str, shown: str | None = None) -> None:
        keys = self.keys
        for part in path[:-1]:
            keys = keys.setdefault(part, {})
        keys[path[-1]] = value
        self.journal.note(f"assumed {'.'.join(path)}: {shown or one_line(value)}, {why}")


def _unsaid(keys: Keys, written: Collection[str] | None) -> Keys:
    return {key: value for key, value in keys.items() if key not in (written or {})}


def _shape(metadata: ModelMetadata, name: str, preprocessing: Preprocessing) -> list[int] | None:
    """The input's own sizes, with the preprocessing's for those that it leaves open."""
    dims, (across, down) = metadata.inputs[name].known_dims or (None,) * 4, preprocessing.size or (None, None)
    wanted = (1, 3, down, across) if metadata.has_planar(name) else (1, down, across, 3)
    sizes = [own if isinstance(own, int) else other for own, other in zip(dims, wanted, strict=True)]
    return None if None in sizes else [size for size in sizes if size]


def find_input(
    metadata: ModelMetadata, preprocessing: Preprocessing, written: Mapping[str, Any], found: Findings
) -> None:
    name = metadata.picture or ""
    key = match(name, written.get("inputs", {})) or name
    own, value = written.get("inputs", {}).get(key, {}), metadata.inputs[name]
    shape, image = own.get("shape"), _unsaid(preprocessing.image or {}, own.get("image"))
    if "resize" in own.get("image", {}) and own["image"]["resize"] != (preprocessing.image or {}).get("resize"):
        image = _unsaid(image, dict.fromkeys(_FITTING))
    if shape is None and (shape := _shape(metadata, name, preprocessing)) is None:
        example = "x".join(map(str, _shape(metadata, name, Preprocessing("", None, (640, 480))) or ()))
        question = f"the size of input '{name}', which is {show_dims(value.known_dims)}"
        found.questions.append((question, f"--input {shlex.quote(f'{key}={example}')}"))
    elif "shape" not in own and not value.is_static and not ("batch" in written and preprocessing.size is None):
        found.assume(("inputs", key, "shape"), shape, preprocessing.why or "for one picture")
    if image:
        found.assume(("inputs", key, "image"), image, preprocessing.why)
    elif "image" not in own:
        color = "gray" if 1 in (value.known_dims or ())[1::2] else "rgb"
        flag = shlex.quote(f"inputs.{key}.image={example_image(value.dtype.name, color)}")
        question = f"the colour order, mean and scale that input '{name}' was trained with"
        question += f" ({preprocessing.unknown})" if preprocessing.unknown else ""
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
    if task.kind == "classification" and (
        cause := unlike_probabilities(np.concatenate([each["scores"] for each in decoded]))
    ):
        return cause
    return next(filter(None, map(task.contradiction, decoded)), None)


def _fitting_presets(metadata: ModelMetadata, written: Mapping[str, Any]) -> list[str]:
    """By the ports alone, so the model need not run."""
    name = metadata.picture or ""
    shape = written.get("inputs", {}).get(match(name, written.get("inputs", {})), {}).get("shape")
    with contextlib.suppress(EdgeDeployError, ValueError, TypeError):
        sizes = list(map(int, shape or _shape(metadata, name, Preprocessing("", None, _TRIAL_SIZE)) or ()))
        down, across = sizes[2:] if sizes[1] in (1, 3) else sizes[1:3]
        outputs = metadata.graph_for(name, sizes).outputs
        return presets.fitting({name: value.known_dims or () for name, value in outputs.items()}, (across, down))
    return []


def _offer(names: Sequence[str]) -> str:
    return f"if it is of that family, pass {' or '.join(f'--preset {name}' for name in names)}, whose ports it has"


def _by_preset(metadata: ModelMetadata, probed: ProbeOutputs, preset: str | Path) -> RecognisedTask:
    name = preset if isinstance(preset, str) else preset.name
    try:
        return presets.preset_task(load_preset(preset), metadata, probed, f"from the preset {name}")
    except Misfit as problem:
        others = [each for each in presets.fitting(probed.shapes, probed.size or (1, 1)) if each != preset]
        hint = _offer(others) if others else "describe the model with `task:`; `edgedeploy inspect` shows its ports"
        message = f"the preset {name} does not fit the model: {problem.args[0]}"
        raise UsageError("preset-mismatch", message, (*problem.args, hint)[1]) from None


def _find_labels(metadata: ModelMetadata, recognised: RecognisedTask, found: Findings) -> None:
    labels, kind = recognised.task["labels"], recognised.task["kind"]
    if labels:
        named = list(filter(None, labels))
        more = f" and {len(named) - _SHOWN_LABELS} more" if len(named) > _SHOWN_LABELS else ""
        found.assume(("task", "labels"), labels, "as the model names them", ", ".join(named[:_SHOWN_LABELS]) + more)
    elif kind == "text":
        found.questions.append(("the characters that it reads", "--set task.dictionary=dict.txt"))
    elif kinds()[kind].has_classes and (files := lists_of_labels(metadata)):
        counts = " and ".join(f"{name} names {len(each)}" for name, each in files.items())
        has = f"the model has {recognised.classes}, but " if recognised.classes else ""
        found.journal.warn(
            f"the classes go by their numbers: {has}{counts}. Keep one file that fits, or set task.labels"
        )
    elif kinds()[kind].has_classes:
        found.journal.note("the classes go by their numbers: put a labels.txt beside the model, or set task.labels")


def _find_task(
    metadata: ModelMetadata, probed: ProbeOutputs, preset: str | Path | None, own: Mapping[str, Any], found: Findings
) -> None:
    recognised = _by_preset(metadata, probed, preset) if preset else recognition.task_of(metadata, probed)
    doubt = recognised and not preset and _doubt(recognised, probed)
    describes_itself = not preset and any(key in own for key in _PLACES)
    if (recognised is None or doubt) and not describes_itself and "kind" not in own:
        cause = f"read {recognised.why}, {doubt}" if recognised else "the model does not say what its outputs mean"
        found.presets = presets.fitting(probed.shapes, probed.size or (1, 1))
        remedy = _offer(found.presets) + "; or add" if found.presets else "add"
        found.journal.warn(f"auto found no task: {cause}. `predict` needs one, so {remedy} `task:` to the recipe")
    if recognised is None or doubt or own.get("kind", recognised.task["kind"]) != recognised.task["kind"]:
        return
    if task := _unsaid({} if describes_itself else recognised.task, {*own, "labels"}):
        found.assume(("task",), task, recognised.why)
    if recognised.doubt and not describes_itself and recognised.doubt[0] not in own:
        key, question, example = recognised.doubt
        found.questions.append((question, f"--set task.{key}={example}"))
    if not own.keys() & {"labels", "dictionary"}:
        _find_labels(metadata, recognised, found)


class Questions(UsageError):
    """`recognised` is what was found before the answers were needed."""

    recognised: Recognised


def _ask(found: Findings, source: OnnxSource) -> None:
    if found.questions:
        unknown, flags = zip(*found.questions, strict=True)
        hint = f"{_offer(found.presets)}. Or say" if found.presets else "say"
        hint += f" it, with your own {'numbers' if 'task.' not in flags[0] else 'answer'}: {' '.join(flags)}"
        error = Questions("auto-unknown", f"the model does not say {', or '.join(unknown)}", hint)
        error.recognised = Recognised(source, found.keys, found.presets)
        raise error


def _recognised(context: Context, source: OnnxSource) -> Recognised:
    if not context.settings.auto:
        return Recognised(source)
    plan, kind = context.plan, source.located.kind
    progress(f"recognising {plan.name}")
    found, written = Findings(journal=context.journal), plan.written.written(plan.target)
    metadata = metadata_of(source, context.settings)
    preset = context.settings.preset
    if metadata.picture is None and preset:
        raise UsageError("preset-mismatch", "a preset is for a model with one input that takes a picture", "remove it")
    if metadata.picture is None:
        context.journal.note("auto assumed nothing, since no input takes a picture")
        return Recognised(source)
    if preset:
        own = load_preset(preset)[0]
        image = {"resize": own.image.resize} | own.image.model_dump(mode="json", exclude_unset=True)
        preprocessing = Preprocessing(f"from the preset {Path(preset).name}", image, own.size)
    else:
        preprocessing = recognition.preprocessing_of(metadata) or Preprocessing("", None)
    find_input(metadata, preprocessing, written, found)
    found.presets = _fitting_presets(metadata, written) if found.questions and not preset else ()
    _ask(found, source)
    recipe, journal = plan.written.over(found.keys, complete=False).resolve(plan.target), Journal()
    request = import_request(recipe)
    if request.key(kind) == source.request.key(kind):
        source = dataclasses.replace(source, request=request)
    else:  # a converter needs the size or the outputs that have now been found
        source = imported_as(context, request, value_hash([source.key, request.key(kind)]))
    model = model_of(source, recipe, journal, plan.stand_in)
    with np.errstate(all="ignore"):
        probed = probe(dataclasses.replace(context, recipe=recipe), model)
        _find_task(metadata, probed, preset, written.get("task", {}), found)
    _ask(found, source)
    return Recognised(source, found.keys, found.presets, (model, journal.remarks()))


def recognise(context: Context, source: OnnxSource) -> Recognised:
    if not context.settings.size:
        return _recognised(context, source)
    source, given = at_its_size(context, source)
    plan = dataclasses.replace(context.plan, written=context.plan.written.given(given, "size"))
    context = dataclasses.replace(context, plan=plan, recipe=plan.written.resolve(plan.target))
    found = _recognised(context, source)
    grid = getattr(completed(plan, found).settings.task, "grid", None)
    if source.resized_from and grid and grid.size == "sigmoid" and not grid.trained_size:
        given |= {"task": {"grid": {"trained_size": list(source.resized_from)}}}
    return dataclasses.replace(found, given=given)


def completed(plan: Plan, recognised: Recognised) -> Resolved:
    """The recipe that the later steps follow."""
    if not plan.recipe.settings.auto and not recognised.given:
        return plan.recipe
    return plan.written.given(recognised.given, "size").over(recognised.keys).resolve(plan.target)
