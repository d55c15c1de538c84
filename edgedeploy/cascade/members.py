"""The models of a recipe in the order that they run, and the mistakes in how they are joined."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgedeploy.pipeline.targets.recipes import Recipe
from edgedeploy.recipe.crops import Crops
from edgedeploy.recipe.presets import load_preset
from edgedeploy.support.errors import EdgeDeployError, did_you_mean

if TYPE_CHECKING:
    from edgedeploy.tasks.decoder import Decoder


@dataclass(frozen=True)
class Member:
    name: str
    recipe: Recipe  # with its share of the device
    target: str
    crops: Crops | None  # as written

    def mistake(self, key: str, code: str, message: str, hint: str) -> EdgeDeployError:
        return self.recipe.place_of(("crops", key), self.target).error(code, message, hint)


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    """An error names the model, and its hint gives flags that reach that model alone."""
    try:
        yield
    except EdgeDeployError as error:
        error.message = f"model '{name}': {error.message}"
        error.hint = error.hint and hint_for(name, error.hint)
        raise


def hint_for(name: str, hint: str) -> str:
    hint = re.sub(r"--input ('?)([^=\s]+)=", r"--set \1inputs.\2.shape=", hint).replace("--preset ", "--set preset=")
    return re.sub(r"--set ('?)(?!models\.)", rf"--set \1models.{name}.", hint)


def members_of(recipe: Recipe, target: str) -> list[Member]:
    """The first has no crops, and each other comes after the one that it crops. No model is read."""
    resolved = {name: each.resolve(target) for name, each in recipe.models.items()}
    left = {name: Member(name, recipe.models[name], target, each.settings.crops) for name, each in resolved.items()}
    for member in left.values():
        if member.crops and member.crops.of not in left:
            hint = did_you_mean(member.crops.of, [name for name in left if name != member.name])
            raise member.mistake("of", "unknown-model", f"there is no model '{member.crops.of}'", hint)
    order: dict[str, Member] = {}
    while ready := next((each for each in left.values() if not each.crops or each.crops.of in order), None):
        order[ready.name] = left.pop(ready.name)
    if left:
        path = [next(iter(left))]
        while path.count(path[-1]) == 1 and (crops := left[path[-1]].crops):
            path.append(crops.of)
        circle = path[path.index(path[-1]) :]
        message = f"the crops run in a circle: {', which crops '.join(map(repr, circle))}"
        raise left[circle[0]].mistake("of", "crops-circle", message, "remove `crops` from the model that comes first")
    first = resolved[next(iter(order))]
    written = {
        name: resolved[name].options.model_dump(exclude_unset=True) | {"locate": resolved[name].settings.locate}
        for name in order
    }
    shares = first.backend.share_device(first.profile.facts, written)
    return [
        Member(name, each.recipe.given(shares.get(name, {}), "its share of the device"), target, each.crops)
        for name, each in order.items()
    ]


def _keypoints_of(decoder: Decoder) -> int:
    points = decoder.graph.outputs.get("keypoints")
    return points.dim(2) // decoder.task.model_dump()["keypoint_size"] if points else 0


def joined(member: Member, decoders: Mapping[str, Decoder | None]) -> Crops | None:
    """Its crops over its preset's, once they are held against the earlier model. That has no decoder without a task."""
    if (crops := member.crops) is None:
        return None
    if (earlier := decoders[crops.of]) is None or not earlier.task.has_boxes:
        has = f"its task is {earlier.task.kind}" if earlier else "it has no task"
        hint = f"crop a detector's results, or give '{crops.of}' `auto: true`, a preset or a detection task"
        raise member.mistake("of", "no-detections", f"'{crops.of}' gives no detections to crop: {has}", hint)
    task, count = earlier.task, _keypoints_of(earlier)
    kept = task.kept_classes or range(earlier.class_count or 0)
    labels = [task.labels[index] for index in kept if index < len(task.labels)]
    for label in crops.labels:
        if label not in labels and not (label.isdecimal() and (int(label) in kept or not kept)):
            hint = did_you_mean(label, labels) if labels else "give one of its class numbers, or set its task.labels"
            raise member.mistake("labels", "unknown-label", f"'{crops.of}' finds no '{label}'", hint)
    if crops.align and max(crops.align) >= count:
        has = f"only the keypoints 0 to {count - 1}" if count else "no keypoints"
        message = f"align names keypoint {max(crops.align)}, and '{crops.of}' gives {has}"
        raise member.mistake("align", "no-keypoints", message, "choose two of those" if count else "remove align")
    preset = member.recipe.resolve(member.target).settings.preset
    usual = load_preset(preset)[0].crops.model_dump() if preset else {}
    if max(usual.get("align") or [0]) >= count:
        usual.pop("align", None)
    return Crops.model_validate(usual | crops.model_dump(exclude_unset=True))
