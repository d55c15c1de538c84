"""Estimates the time that a camera takes for each frame. docs/speed.md has the method and its error."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from edgedeploy.contracts.manifest import Estimate, LayerTime
from edgedeploy_myriad.artifact.blob import Blob
from edgedeploy_myriad.artifact.stages import kind_of, name_of
from edgedeploy_myriad.speed import workload

# Milliseconds for each unit of work, and the factor that gives the range, from `python -m tools.fit_speed`.
FITTED = {
    workload.ENGINE_CYCLES: 7.48e-7,
    workload.MOVED_BYTES: 8.38e-8,
    workload.SHAVE_BYTES: 3.05e-7,
    workload.ENGINE_STAGES: 0.0145,
    workload.SHAVE_STAGES: 0.0361,
}
SPREAD = 1.5
# The published models have too little of these to fit them. Two inferences share 12 shaves at 700 MHz.
ASSUMED = {
    workload.SHAVE_PRODUCTS: 1 / (12 * 2 * 7e5),  # a quarter of a shave's eight lanes
    workload.COMPARISONS: 4 / (2 * 7e5),  # four cycles each, on one shave
}
PRICES = FITTED | ASSUMED
COSTLY_LAYERS = 8
_FASTEST_MS, _SLOWEST_MS = 6, 240  # of the published figures
_UNREPORTED = "(the layers before the outputs)"  # the compiler's report leaves some of those out
_SHAVES = range(5, 9)
_FAMILIAR = 0.8  # the share of the time that must lie in stages which the published models have
_UNFAMILIAR = (
    "TopK",
    "NMS",
    "DetectionOutput",
    "GEMM",
    "LSTMCell",
    "Conv",
    "DepthConv",
    "Im2ColConv",
    "Deconv",
    "ConvND",
)


def milliseconds(work: Mapping[str, float]) -> float:
    return sum(PRICES[kind] * amount for kind, amount in work.items())


def _unlike(blob: Blob, times: Sequence[float]) -> Iterator[str]:
    """Why the published figures say less about this blob than about most."""
    total, odd = sum(times), Counter[str]()
    for stage, time in zip(blob.stages, times, strict=True):
        if name_of(stage.code) in _UNFAMILIAR:
            odd[name_of(stage.code)] += time  # type: ignore[assignment]
    if odd.total() > (1 - _FAMILIAR) * total or odd.keys() & {"NMS", "DetectionOutput"}:
        yield f"it has {', '.join(name for name, _ in odd.most_common(3))} stages, whose cost is assumed"
    if total < _FASTEST_MS:
        yield f"it is faster than {1000 // _FASTEST_MS} frames a second, where the link may set the pace"
    if total > _SLOWEST_MS:
        yield f"it takes more than {_SLOWEST_MS} ms"
    if blob.shaves not in _SHAVES:
        yield f"it uses {blob.shaves} shave{'s' * (blob.shaves > 1)}, and not {_SHAVES[0]} to {_SHAVES[-1]}"


def _layers(blob: Blob, times: Sequence[float], owners: Mapping[int, str]) -> Iterator[LayerTime]:
    groups = defaultdict(list)
    for index in range(len(times)):
        groups[owners.get(index, _UNREPORTED if owners else f"stage {index + 1}")].append(index)
    ranked = sorted(groups.items(), key=lambda group: -sum(times[index] for index in group[1]))
    for layer, indices in ranked[:COSTLY_LAYERS]:
        operations = ", ".join(sorted({name_of(blob.stages[index].code) for index in indices}))
        yield LayerTime(
            layer=layer, ms=round(sum(times[i] for i in indices), 3), stages=len(indices), operations=operations
        )


def estimate(blob: Blob, owners: Mapping[int, str] | None = None) -> Estimate:
    """`owners` has the user's layer behind each stage, by its index."""
    times = list(map(milliseconds, workload.work_of_stages(blob)))
    by_kind: dict[str, float] = defaultdict(float)
    for stage, time in zip(blob.stages, times, strict=True):
        by_kind[kind_of(stage.code)] += time
    total = max(sum(times), PRICES[workload.SHAVE_STAGES])
    return Estimate(
        ms=round(total, 3),
        low_ms=round(total / SPREAD, 3),
        high_ms=round(total * SPREAD, 3),
        memory_bytes=blob.memory_bytes,
        ms_by_kind={kind: round(time, 3) for kind, time in sorted(by_kind.items(), key=lambda item: -item[1])},
        layers=tuple(_layers(blob, times, owners or {})),
        unlike=tuple(_unlike(blob, times)),
    )
