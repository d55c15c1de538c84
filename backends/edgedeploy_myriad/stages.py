"""The stages of a blob: the steps that the device runs, one after another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from edgedeploy_myriad.blob import ENGINE_CODE

COSTLY_LAYERS = 8
_FREE = {"NONE", "Crop", "Expand", "Reshape", "Split", "StubConcat"}  # ports and views, which the device never runs
_KINDS = {
    "neural compute engine": {ENGINE_CODE},
    "copy": {19},
    # Tile, Permute, FC relayout, Pad, Upsampling, Gather, Concat, Broadcast, StridedSlice
    "data movement on SHAVEs": {28, 34, 56, 71, 73, 100, 128, 129, 133},
    "type conversion on SHAVEs": {111},
}
_OTHER = "arithmetic on SHAVEs"


@dataclass(frozen=True)
class Stage:
    """A stage as the compiler reports it. Its report may lack some of those that feed a last stage."""

    name: str
    operation: str
    layers: str  # the IR layers behind it, with commas between
    elements: int  # that it writes

    @property
    def runs(self) -> bool:
        return self.operation not in _FREE

    @property
    def on_engine(self) -> bool:
        return self.operation.startswith("MyriadXHwOp")


def by_kind(codes: Iterable[int]) -> dict[str, int]:
    """How many stages of each kind, from the firmware's operation numbers."""
    counts = Counter(next((kind for kind, known in _KINDS.items() if code in known), _OTHER) for code in codes)
    return {kind: counts[kind] for kind in (*_KINDS, _OTHER) if counts[kind]}


def costly_layers(stages: Sequence[Stage], origin: Callable[[str], str | None]) -> list[dict[str, Any]]:
    """The user's layers whose stages write the most elements outside the neural compute engine."""
    groups: dict[str, list[Stage]] = {}
    for stage in stages:
        if stage.runs and not stage.on_engine:
            layer = origin(stage.name) or origin(stage.layers) or stage.name.partition("@")[0]
            groups.setdefault(layer, []).append(stage)
    rows: list[dict[str, Any]] = [
        {
            "layer": layer,
            "stages": len(group),
            "operations": ", ".join(sorted({stage.operation for stage in group})),
            "elements": sum(stage.elements for stage in group),
        }
        for layer, group in groups.items()
    ]
    return sorted(rows, key=lambda row: -row["elements"])[:COSTLY_LAYERS]
