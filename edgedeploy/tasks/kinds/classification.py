"""A score for each class."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from edgedeploy.tasks.task import Agreement, Source, Task

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Value
    from edgedeploy.standalone.results.classification import Classes
    from edgedeploy.tasks.outputs import Outputs

TIE = 2**-9  # two classes are tied if their scores differ by this share of the largest: two steps of FP16


class Classification(Task):
    has_classes = True

    scores: Source = None
    """A score for each class, or one for each detection."""
    top_k: PositiveInt = 1
    """How many of the best classes must agree."""

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        """`scores` [rows, classes]. A single score p stands for the two classes 1 - p and p."""
        table = outputs.moved(outputs.named(self.scores)[0], self.axis)
        shape = table.shape or (1,)
        while self.axis is None and len(shape) > 2 and shape[-1] == 1:  # as after a global pool
            shape = shape[:-1]
        scores = outputs.columns(table.reshaped(op, (-1, shape[-1])), self.scores)
        return {"scores": op.Concat(1.0 - scores.value, scores.value, axis=1) if scores.shape[1] == 1 else scores.value}

    def agree(self, pairs: Iterable[tuple[Classes, Classes]]) -> Agreement:
        """The share of the build's best classes that are among the source's, or tied with them."""
        shares = []
        for source, build in pairs:
            want, have = source.tensors["scores"], build.tensors["scores"]
            k = min(self.top_k, len(want) - 1)
            least = sorted(want)[-k] - TIE * abs(want[want == want]).max(initial=0)
            shares.append((want[(-have).argsort(kind="stable")[:k]] >= least).mean())
        return Agreement(f"top-{self.top_k} agreement", sum(shares) / len(shares) if shares else 1.0, len(shares))
