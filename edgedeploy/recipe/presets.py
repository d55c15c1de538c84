"""Presets: a model family's preprocessing and task, as data. docs/presets.md describes their files."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt, SerializeAsAny

from edgedeploy import tasks
from edgedeploy.recipe.crops import Cut
from edgedeploy.recipe.document import read_document
from edgedeploy.recipe.layers import validate
from edgedeploy.recipe.schema import Image
from edgedeploy.recipe.shorthand import Layer, keys_of
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.support.section import Section
from edgedeploy.tasks.task import Task

Length = PositiveInt | Annotated[str, Field(pattern=r"^(any|cells|all_cells|(width|height)(/[1-9]\d*)?)$")]


class Preset(Section):
    """One of its variants."""

    summary: str = ""
    image: Image
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The width and height, for an input that leaves them open."""
    heights: tuple[PositiveInt, ...] = ()
    """If the family's frames have only these."""
    strides: tuple[PositiveInt, ...] = ()
    """For `cells`, where the task has no grid."""
    outputs: dict[str, tuple[Length, ...]]
    """The last axes of each output, under the name by which the task knows it."""
    task: SerializeAsAny[Task]
    crops: Cut = Cut()
    """The family's usual crop, where it runs on the detections of another model."""


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(tasks.__file__).with_name("presets").glob("*.yaml"))}


def load_preset(name: str | Path) -> list[Preset]:
    """The preset as its file states it, and then each of its `variants`, whose keys lie over those."""
    path = name if isinstance(name, Path) else built_in().get(name)
    if path is None:
        raise UsageError("unknown-preset", f"there is no preset '{name}'", did_you_mean(str(name), list(built_in())))
    root = read_document(path)
    variants = root.value.pop("variants", None) if isinstance(root.value, dict) else None

    def layer(item: Any) -> Layer:
        if not isinstance(item.value, dict):
            raise item.place.error("bad-value", "a preset is a mapping of keys", "`edgedeploy presets NAME` prints one")
        own = Layer(path.parent, places={(): item.place})
        own.data = own.read(item.value, keys_of(Preset))
        return own

    base, others = layer(root), (variants.value if isinstance(variants.value, list) else [variants]) if variants else []
    return [validate(Preset, [base, *more]) for more in ([], *([layer(item)] for item in others))]
