"""Finds the outputs that a preset names: by their shapes, and where those leave a choice, by the samples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import Tensors
from edgedeploy.recipe.presets import Preset, built_in, load_preset
from edgedeploy.recognition.labels import characters_for, labels_for, with_other_class
from edgedeploy.recognition.metadata import Keys, ModelMetadata, ProbeOutputs, RecognisedTask
from edgedeploy.standalone.transform import Size
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.task import Misfit, Task

Shapes = Mapping[str, Sequence[object]]
Pattern = list[int | None]
_MOST_READINGS = 64


def wanted_shapes(preset: Preset, size: Size) -> list[tuple[str, Pattern]]:
    """A name whose shape has `cells` stands for one output for each grid."""
    grid = preset.task.grid if isinstance(preset.task, Detection) else None
    strides, priors = (grid.strides, grid.priors or grid.anchors) if grid else (preset.strides, ())
    each_cell = itertools.chain(map(len, priors), itertools.repeat(1))
    cells = [
        -(-size[0] // stride) * -(-size[1] // stride) * count for stride, count in zip(strides, each_cell, strict=False)
    ]

    def length(given: int | str, own: int) -> int | None:
        word, _, divisor = str(given).partition("/")
        known = {"width": size[0], "height": size[1], "cells": own, "all_cells": sum(cells)}
        return given if isinstance(given, int) else -(-known[word] // int(divisor or 1)) if word in known else None

    return [
        (name, [length(each, own) for each in shape])
        for name, shape in preset.outputs.items()
        for own in (cells if "cells" in shape else [0])
    ]


def _has_shape(shape: Sequence[object], pattern: Pattern) -> bool:
    before, last = shape[: -len(pattern)], shape[-len(pattern) :]
    ends_so = len(last) == len(pattern) and all(want in (None, have) for want, have in zip(pattern, last, strict=True))
    return ends_so and all(each == 1 for each in before[1:])


def _namings(preset: Preset, shapes: Shapes, size: Size) -> Iterator[dict[str, list[str]]]:
    """Each way to give every output one of the preset's names."""
    wanted = wanted_shapes(preset, size)
    if len(wanted) != len(shapes) or (preset.heights and size[1] not in preset.heights):
        return
    choices = ([name for name, shape in shapes.items() if _has_shape(shape, pattern)] for _, pattern in wanted)
    for names in (each for each in itertools.product(*choices) if len({*each}) == len(each)):
        yield {
            own: [name for (role, _), name in zip(wanted, names, strict=True) if role == own] for own in preset.outputs
        }


def fitting(shapes: Shapes, size: Size) -> list[str]:
    """The built-in presets that have these ports."""
    return [name for name in built_in() if any(any(_namings(each, shapes, size)) for each in load_preset(name))]


def _renamed(keys: Keys, names: Mapping[str, list[str]]) -> Keys:
    def outputs(given: Any) -> Any:
        found = [name for each in ([given] if isinstance(given, str) else given) for name in names.get(each, [each])]
        return found if found[1:] else found[0]

    def value(key: str, given: Any) -> Any:
        if isinstance(given, dict) and "output" in given:
            return given | {"output": outputs(given["output"])}
        if key == "kind" or not isinstance(given, str) or given not in names:
            return given
        return {"output": names[given]} if names[given][1:] else names[given][0]

    return {key: value(key, given) for key, given in keys.items()}


def _read(task: Task, probe: ProbeOutputs) -> list[Tensors]:
    """Raises Misfit."""
    decoded = probe.decoded(task)
    for each in decoded:
        boxes = each["boxes"][each["scores"] > 0] if "boxes" in each else ()
        if len(boxes) and (np.diff(np.reshape(boxes, (-1, 2, 2)), axis=1) < 0).any(2).mean() > 0.5:
            raise Misfit("most of its boxes would be inside out")
        if cause := task.contradiction(each):
            raise Misfit(cause)
    return decoded


def _with_labels(keys: Keys, model: ModelMetadata, probe: ProbeOutputs, why: str) -> RecognisedTask:
    task, count = Task.model_validate(keys), None
    if task.kind == "text":
        return RecognisedTask(why, keys | {"labels": characters_for(model, next(iter(probe.shapes.values()))[-1])})
    if isinstance(task, Detection):
        count = None if task.classes else Decoder.of(task, probe.outputs[0], probe.size).class_count
    labels = (
        labels_for(model, count) if task.kind == "detection" else with_other_class(labels_for(model, 1), "background")
    )
    own = list(task.labels) if count in (None, len(task.labels)) else []
    return RecognisedTask(why, keys | {"labels": (labels if task.has_classes else []) or own}, count)


def preset_task(variants: Sequence[Preset], model: ModelMetadata, probe: ProbeOutputs, why: str) -> RecognisedTask:
    """Of the first variant that fits. Raises Misfit."""
    size, causes = probe.size or (1, 1), []
    for preset in variants:
        readings: list[tuple[Keys, list[Tensors]]] = []
        for names in itertools.islice(_namings(preset, probe.shapes, size), _MOST_READINGS):
            keys = _renamed(preset.task.model_dump(mode="json", exclude_unset=True), names)
            try:
                readings.append((keys, _read(Task.model_validate(keys), probe)))
            except Misfit as problem:
                causes.append(problem.args[0])
        for _, other in readings[1:]:
            pairs = zip(readings[0][1], other, strict=True)
            if not all(np.allclose(a[key], b[key], equal_nan=True) for a, b in pairs for key in a):
                raise Misfit(
                    "outputs of one shape could change places",
                    "remove the preset, and name the outputs in a `task:` of your own",
                )
        if readings:
            return _with_labels(readings[0][0], model, probe, why)
    wanted = [str(shape).replace("None", "any") for _, shape in wanted_shapes(variants[0], size)]
    given = ", ".join(str(list(shape)) for shape in probe.shapes.values())
    heights = " or ".join(map(str, variants[0].heights))
    causes += [f"its frames are {heights} pixels high"] if heights and size[1] not in variants[0].heights else []
    raise Misfit([*causes, f"at {size[0]}x{size[1]} it reads {', '.join(wanted)}, and the model gives {given}"][0])
