"""A finished entry, with the samples that it can be shown on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgedeploy.compare.results import Entry
    from edgedeploy.graph import Tensors
    from edgedeploy.pipeline.conversion import Conversion


@dataclass(frozen=True)
class Case:
    name: str
    feed: Tensors
    expected: Tensors  # from the source


@dataclass
class Finished:
    entry: Entry
    convert: Callable[[], Conversion] | None = None  # None for a folder that came without its recipe
    device_outputs: Sequence[Tensors] | None = None  # for each case, if a device gave them

    @cached_property
    def conversion(self) -> Conversion | None:
        return self.convert() if self.convert else None

    @cached_property
    def cases(self) -> Sequence[Case]:
        """The recipe's samples, or else the one whose outputs the folder stores."""
        if self.conversion is None:
            return [Case("stored sample", *self.entry.build.sample())] if self.entry.build else []
        pairs = zip(self.conversion.samples.items, self.conversion.expected.outputs, strict=True)
        return [Case(sample.name, sample.feed, expected) for sample, expected in pairs]
