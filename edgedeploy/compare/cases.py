"""The inputs that a build is shown on, with the source's outputs for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgedeploy.compare.results import Entry
    from edgedeploy.folder.build import Build
    from edgedeploy.graph import Tensors
    from edgedeploy.pipeline.conversion import Conversion


@dataclass(frozen=True)
class Case:
    name: str
    feed: Tensors
    expected: Tensors


@dataclass(frozen=True)
class Finished:
    """An entry, with what the page needs beyond it."""

    entry: Entry
    cases: Callable[[], Sequence[Case]]
    device_outputs: Sequence[Tensors] | None = None  # for each case, if a device gave them


def cases_of(build: Build, conversion: Conversion | None) -> Sequence[Case]:
    """The recipe's samples; for a folder without its recipe, the one whose outputs it stores."""
    if conversion is None:
        return [Case("stored sample", *build.sample())]
    pairs = zip(conversion.samples.items, conversion.expected.outputs, strict=True)
    return [Case(sample.name, sample.feed, expected) for sample, expected in pairs]
