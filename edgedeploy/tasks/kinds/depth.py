"""A depth, or a disparity, for each pixel."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from edgedeploy.tasks.task import Agreement, Source, Task

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Value
    from edgedeploy.standalone.results import Result
    from edgedeploy.tasks.outputs import Outputs

CLOSE = 0.05  # of the range that the source's map has


class Depth(Task):
    map: Source = None

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        return {"depth": outputs.one_map(self.map, self.axis)}

    def agree(self, pairs: Iterable[tuple[Result, Result]]) -> Agreement:
        """The share of the pixels that are close. A map that is flat shows nothing."""
        maps = ((source.tensors["depth"], build.tensors["depth"]) for source, build in pairs)
        shares = [(abs(a - b) <= CLOSE * (a.max() - a.min())).mean() for a, b in maps if a.max() > a.min()]
        return Agreement("matched depths", sum(shares) / len(shares) if shares else 1.0, len(shares))
