"""What a package adds to a build's blob, so that one of depthai's parsers can read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgedeploy.graph import Value


@dataclass(frozen=True)
class Ending:
    parser: str
    metadata: Mapping[str, Any]
    read: Mapping[str, Value]  # the tensors that the parser reads
    others: Mapping[str, Value] | None = None  # results that the parser has no place for

    def head(self, outputs: Sequence[str]) -> dict[str, Any]:
        return {"parser": self.parser, "metadata": dict(self.metadata), "outputs": sorted(outputs)}
