"""A vector that stands for the picture, to compare with those of others."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import Field

from edgedeploy.tasks.task import Agreement, Source, Task

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Value
    from edgedeploy.standalone.results import Result
    from edgedeploy.tasks.outputs import Outputs


class Embedding(Task):
    embedding: Source = None
    """Of transformers' tokens, the first is their first `count` numbers."""
    agreement: float = Field(default=0.99, gt=0, le=1)
    """The least agreement with the source that a build must keep."""

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        return {"embedding": outputs.flat(self.embedding).value}

    def agree(self, pairs: Iterable[tuple[Result, Result]]) -> Agreement:
        """The cosine similarity, on the worst frame."""
        vectors = ([each.tensors["embedding"].astype(float) for each in pair] for pair in pairs)
        cosines = [min(a @ b / ((a @ a * (b @ b)) ** 0.5 or 1), 1) for a, b in vectors if a.any()]
        return Agreement("cosine similarity", float(min(cosines, default=1)), len(cosines))
