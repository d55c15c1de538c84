"""What every kind of task has: the keys that they share, and what each must implement."""

from __future__ import annotations

import importlib
import math
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from pydantic.fields import FieldInfo

from edgedeploy.support.errors import did_you_mean
from edgedeploy.support.section import Section

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Tensors, Value
    from edgedeploy.graph.core import Array
    from edgedeploy.tasks.outputs import Outputs

EVERY_OUTPUT = "*"
ROUNDING = 0.01  # by which a probability may pass 0 or 1
LARGEST_NORMALISED = 4  # normalised coordinates only stray a little past 1
SCORE_SLACK = 0.3  # the share of `min_score` by which a confident result's counterpart may fall below it


class Misfit(ValueError):
    """The task does not describe the model's outputs. A second argument is a hint."""


class Columns(Section):
    """Some columns of an output. A bare name stands for all of them."""

    output: str | tuple[str, ...] | None = None
    """The first output, if left out. The rows of several, such as one for each grid, are taken in turn; * is all."""
    first: NonNegativeInt = 0
    count: PositiveInt | None = None
    """Left out: 4 for boxes, 1 for objectness and classes, and all the rest for scores and masks."""
    activation: Literal["none", "sigmoid", "softmax"] = "none"
    """What turns the numbers into probabilities."""
    power: PositiveFloat = 1.0
    """The exponent of this factor of a detection's score."""
    background_last: bool = False
    """The softmax also covers the column after these, which stands for no object."""
    scale: PositiveFloat = 1.0
    """A quantised output means (number - zero_point) * scale."""
    zero_point: int = 0


Source = str | Columns | None  # where a task finds one of its fields


def columns_of(given: Source) -> Columns:
    return given if isinstance(given, Columns) else Columns(output=given)


def names_of(given: Source, names: Sequence[str]) -> list[str]:
    """Those of the model's outputs that a field lies in."""
    output = columns_of(given).output or names[0]
    wanted = sorted(names) if output == EVERY_OUTPUT else [output] if isinstance(output, str) else list(output)
    if unknown := next((name for name in wanted if name not in names), None):
        raise Misfit(f"it names the output '{unknown}', which the model lacks", did_you_mean(unknown, list(names)))
    return wanted


def unlike_probabilities(scores: Array) -> str | None:
    if ((scores < -ROUNDING) | (scores > 1 + ROUNDING)).any():
        return f"its scores would range from {scores.min():.3g} to {scores.max():.3g}, as logits do"
    return None


@dataclass(frozen=True)
class Agreement:
    metric: str
    value: float  # 0 to 1
    cases: int  # the rows, detections or classes compared; with none, the samples show nothing


class Task(Section):
    """What the outputs mean, so that results can be decoded, judged and drawn."""

    main_key = "kind"
    has_classes: ClassVar[bool] = False
    has_boxes: ClassVar[bool] = False  # which can be cropped, tracked and located

    kind: str
    agreement: float = Field(default=0.9, gt=0, le=1)
    """The least agreement with the source that a build must keep."""
    labels: tuple[str, ...] = ()
    """The names of the classes."""
    only: tuple[str, ...] = ()
    """The labels to keep, or their numbers. A detector then computes no other class."""
    axis: int | None = None
    """The axis that holds the columns. The last by default; for a grid or a mask, 1 or the last, by its shape."""

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        """The named tensors of its result, each with the batch first. Raises Misfit."""
        raise NotImplementedError

    def agree(self, pairs: Iterable[tuple[Any, Any]]) -> Agreement:
        """Of the source's result and the build's, for each frame."""
        raise NotImplementedError

    def read(self, want: Tensors, have: Tensors) -> dict[str, tuple[Array, Array]]:
        """For a kind that reads only some of its outputs' numbers: those, of the source's and of a build's decoding."""
        return {}

    def contradiction(self, decoded: Tensors) -> str | None:
        """Why the source's decoded outputs cannot be what the task takes them for."""
        return None

    def settled(self, decode: Callable[[Task], Sequence[Tensors]]) -> Task:
        """With the keys that the source's outputs show. `decode` gives them as a task reads them."""
        return self

    @property
    def confident_from(self) -> float:
        """The score from which its results are taken for true."""
        return 0.0

    @property
    def least_score(self) -> float:
        """From which results count in `agree`."""
        return self.confident_from - SCORE_SLACK * abs(self.confident_from)

    @property
    def kept_classes(self) -> list[int]:
        """Those that `only` names."""
        named = {index for index, label in enumerate(self.labels) if label in self.only}
        return sorted(named | {int(each) for each in self.only if each not in self.labels})

    @model_validator(mode="after")
    def _keeps_known_classes(self) -> Self:
        if self.only and not self.has_classes:
            raise ValueError(f"{self.kind} has no classes to choose from; remove 'only'")
        for each in self.only:
            if each not in self.labels and not (each.isdecimal() and int(each) < (len(self.labels) or math.inf)):
                hint = did_you_mean(each, list(self.labels)) if self.labels else "set task.labels, or give its number"
                raise ValueError(f"'only' names '{each}', which is no label; {hint}")
        return self

    @classmethod
    def all_keys(cls) -> dict[str, FieldInfo]:
        own = {name: info for kind in reversed(kinds().values()) for name, info in kind.model_fields.items()}
        return own | {"kind": FieldInfo.from_annotation(Literal[*kinds()])}  # type: ignore[arg-type]

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, given: Any, handler: ModelWrapValidatorHandler[Task]) -> Task:
        if cls is not Task or not isinstance(given, dict):
            return handler(given)
        if "kind" not in given:
            return handler({})
        if (kind := kinds().get(str(given["kind"]))) is None:
            raise ValueError(f"there is no kind '{given['kind']}'; {did_you_mean(str(given['kind']), list(kinds()))}")
        known = Task.all_keys()
        foreign = given.keys() & known.keys() - kind.model_fields.keys()
        for key in sorted(foreign):
            if given[key] != known[key].default:
                raise ValueError(f"'{key}' does not apply to {given['kind']}")
        return kind.model_validate({key: value for key, value in given.items() if key not in foreign})


@cache
def kinds() -> dict[str, type[Task]]:
    names = [each.name for each in pkgutil.iter_modules([str(Path(__file__).with_name("kinds"))])]
    modules = {importlib.import_module(f"{__package__}.kinds.{name}").__name__: name for name in names}
    return {
        name: kind for module, name in modules.items() for kind in Task.__subclasses__() if kind.__module__ == module
    }
