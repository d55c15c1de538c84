"""Labelled data in a model's own classes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.samples.labelled import masks
from edgedeploy.samples.labelled.data import Data, Example, bad_data
from edgedeploy.samples.labelled.paths import folded
from edgedeploy.standalone.results import Entry, label_of
from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.task import Task

_SHOWN = 3


def _spelling(name: str) -> str:
    return " ".join(re.sub(r"[_-]", " ", folded(name)).split())


def _some(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:_SHOWN]) + (", ..." if names[_SHOWN:] else "")


def _follows_the_model(found: dict[int, int], data: Data, task: Task) -> bool:
    """Whether masks hold the model's own numbers. Their list of names often leaves out the background."""
    shifts = {number - label for label, number in found.items()}
    return (shifts == {0} and len(data.names) <= len(task.labels)) or (
        shifts == {1} and len(data.names) == len(found) == len(task.labels) - 1
    )


def _own_numbers(data: Data, task: Task, warn: Callable[[str], None]) -> dict[int, int]:
    """The model's number for each of the data's classes that it has: by name where they share any."""
    used = sorted({each.label for example in data.examples for each in example.things} or range(len(data.names)))
    if not data.names:
        if task.labels and used and used[-1] >= len(task.labels):
            message = f"the data has the class {used[-1]}, and the model's go from 0 to {len(task.labels) - 1}"
            raise UsageError("other-classes", message, "give the data a classes.txt or a data.yaml with its names")
        return {label: label for label in used}
    numbered = list(enumerate(task.labels))[::-1]
    own = {_spelling(name.partition(",")[0]): index for index, name in numbered}  # ImageNet lists synonyms
    own |= {_spelling(name): index for index, name in numbered}
    found = {label: own[_spelling(data.names[label])] for label in used if _spelling(data.names[label]) in own}
    if data.kind == "segmentation" and (_follows_the_model(found, data, task) or not task.labels):
        return {}
    if found:
        if unknown := [data.names[label] for label in used if label not in found]:
            warn(f"the model has no class {_some(unknown)}, so {len(unknown)} of the data's classes are left out")
        return found
    if all(name.isdecimal() and len(name) < 10 and int(name) < (len(task.labels) or np.inf) for name in data.names):
        return {label: int(data.names[label]) for label in used}
    if len(task.labels) not in (0, len(data.names)) or not (data.are_numbered or len(task.labels) == 1):
        message = f"the data's classes are {_some(data.names)}, and the model's are {_some(task.labels) or 'not named'}"
        raise UsageError("other-classes", message, "give them the same names, in the data or with task.labels")
    warn(f"the model does not name its classes as the data does, so they are paired in order: {_some(data.names)}")
    return {label: label for label in used}


@dataclass(frozen=True)
class Truth:
    task: Task
    examples: Sequence[Example]
    numbers: dict[int, int]
    white_is_a_class: bool
    names: Sequence[str]  # the data's own

    @classmethod
    def of(cls, data: Data, task: Task, warn: Callable[[str], None]) -> Truth:
        if data.kind != task.kind:
            message = f"--data gives {data.description}, which suit {data.kind}, and the model does {task.kind}"
            raise UsageError("other-task", message, "give data for the model's task")
        numbers = _own_numbers(data, task, warn)
        examples = [each for each in data.examples if data.kind != "classification" or each.label in numbers]
        is_binary = len(task.labels) <= 2 and masks.are_black_and_white(each.mask for each in examples if each.mask)
        return cls(task, examples, numbers, is_binary, data.names)

    def _entry(self, index: int) -> Entry:
        return {"label": label_of(self.task.labels, index), "class": index}

    def result(self, example: Example, size: tuple[int, int]) -> Entry:
        """What a faultless model would give."""
        example.require_size(size)
        if self.task.kind == "classification":
            return {"classes": [self._entry(self.numbers[example.label])]}
        if example.mask is None:
            things = (each for each in example.things if each.label in self.numbers)
            return {
                "detections": [
                    self._entry(self.numbers[label])
                    | {"box": np.multiply(box, size * 2).tolist(), "is_crowd": is_crowd, "is_difficult": is_difficult}
                    for label, box, is_crowd, is_difficult in things
                ]
            }
        mask = masks.read_mask(example.mask)
        if mask.shape != size[::-1]:
            raise bad_data(example.mask, f"it is {mask.shape[1]}x{mask.shape[0]}, and its picture {size[0]}x{size[1]}")
        mask[mask == masks.IGNORED] = 1 if self.white_is_a_class else -1
        if self.numbers:
            if mask.max() >= len(self.names):
                cause = (
                    f"it has the class {mask.max()}, and the data's list of names goes from 0 to {len(self.names) - 1}"
                )
                raise bad_data(example.mask, cause, "list every class in the order of its number, the background too")
            mask = np.array([*(self.numbers.get(label, -1) for label in range(len(self.names))), -1])[mask]
        if self.task.labels and mask.max() >= len(self.task.labels):
            cause = f"it has the class {mask.max()}, and the model's go from 0 to {len(self.task.labels) - 1}"
            raise bad_data(
                example.mask, cause, f"use the model's numbers, and {masks.IGNORED} for what is not labelled"
            )
        return {"mask": mask, "segments": list(map(self._entry, np.unique(mask[mask >= 0]).tolist()))}
