"""What every backend's model of speed has in common: from the times of an artifact's steps to its Estimate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from edgedeploy.contracts.manifest import Estimate, LayerTime

COSTLY_LAYERS = 8
_FAMILIAR = 0.8  # the share of the time that must lie in steps like those of the published models


@dataclass(frozen=True)
class Timed:
    """A stage of a blob, or a kernel of an engine."""

    layer: str  # the user's name for it; empty for time that belongs to no layer
    operation: str
    kind: str
    ms: float


def _ranked(steps: Iterable[Timed], key: Callable[[Timed], str]) -> list[tuple[str, float, list[Timed]]]:
    groups = defaultdict(list)
    for step in filter(key, steps):
        groups[key(step)].append(step)
    totals = ((name, round(sum(each.ms for each in group), 3), group) for name, group in groups.items())
    return sorted(totals, key=lambda total: -total[1])


def unfamiliar(steps: Sequence[Timed], is_odd: Callable[[str], bool], always: Iterable[str] = ()) -> str:
    """The costliest odd operations, if they take much of the time or if one is among `always`."""
    odd = _ranked((each for each in steps if is_odd(each.operation)), lambda step: step.operation)
    names = [name for name, _, _ in odd]
    is_much = sum(ms for _, ms, _ in odd) > (1 - _FAMILIAR) * sum(each.ms for each in steps)
    return ", ".join(names[:3]) if is_much or {*names} & {*always} else ""


def estimate_of(steps: Sequence[Timed], spread: float, in_flight: float = 1, **more: Any) -> Estimate:
    """The range reaches a factor of `spread` to each side. `in_flight` is the latency over the time between results."""
    total = sum(each.ms for each in steps)
    layers = (
        LayerTime(layer=name, ms=ms, stages=len(own), operations=", ".join(sorted({each.operation for each in own})))
        for name, ms, own in _ranked(steps, lambda step: step.layer)[:COSTLY_LAYERS]
    )
    return Estimate(
        ms=round(total, 3),
        low_ms=round(total / spread, 3),
        high_ms=round(total * spread, 3),
        latency_ms=round(total * in_flight, 3),
        ms_by_kind={kind: ms for kind, ms, _ in _ranked(steps, lambda step: step.kind)},
        layers=tuple(layers),
        **more,
    )
