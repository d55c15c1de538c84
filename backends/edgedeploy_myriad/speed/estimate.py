"""Estimates a blob's throughput and latency. docs/speed.md has the method and its error."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from edgedeploy.contracts.manifest import Estimate, batch_of
from edgedeploy.pipeline.targets.estimates import Timed, estimate_of, unfamiliar
from edgedeploy_myriad.artifact.blob import Blob
from edgedeploy_myriad.artifact.stages import kind_of, name_of
from edgedeploy_myriad.devices import hardware
from edgedeploy_myriad.speed import workload

# Milliseconds for each unit of work, and the factor that gives the range, from `python -m tools.fit_speed`.
FITTED = {
    workload.ENGINE_CYCLES: 8.32e-7,
    workload.MOVED_BYTES: 1.04e-7,
    workload.MEMORY_BOUND_BYTES: 1.68e-7,
    workload.COMPUTE_BOUND_BYTES: 5.57e-7,
    workload.ENGINE_STAGES: 0.0142,
    workload.SHAVE_STAGES: 0.0234,
    workload.SHAVE_CONVOLUTIONS: 0.219,
    workload.INFERENCES: 0.593,
}
SPREAD = 1.5
# The published models have too little of these to fit them. Two inferences share 12 shaves at 700 MHz.
ASSUMED = {
    workload.SHAVE_PRODUCTS: 1 / (12 * 2 * 7e5),  # a quarter of a shave's eight lanes
    workload.COMPARISONS: 4 / (2 * 7e5),  # four cycles each, on one shave
}
COEFFICIENTS = FITTED | ASSUMED
# An inference's latency over the time between results, with two at once: the median of Luxonis's pairs of figures.
IN_FLIGHT = 1.8
_FASTEST_MS, _SLOWEST_MS = 4.5, 290  # of the published figures
_FEWEST_SHAVES, _MOST_SHAVES = 6, 8  # likewise
_UNREPORTED = "(the layers before the outputs)"  # the compiler's report leaves some of those out
_SELECTING = ("NMS", "DetectionOutput")
_UNFAMILIAR = (*_SELECTING, "TopK", "GEMM", "LSTMCell", "Conv", "DepthConv", "Im2ColConv", "Deconv", "ConvND")


def milliseconds(work: Mapping[str, float], shaves: int = _FEWEST_SHAVES) -> float:
    """With two inferences at once. More shaves than the published blobs have help only the kernels that compute."""
    share = min(max(shaves, _FEWEST_SHAVES), _MOST_SHAVES) / max(shaves, 1)
    factors = dict.fromkeys((workload.COMPUTE_BOUND_BYTES, workload.SHAVE_PRODUCTS), share)
    factors[workload.MEMORY_BOUND_BYTES] = max(share, 1)
    return sum(COEFFICIENTS[kind] * factors.get(kind, 1) * amount for kind, amount in work.items())


def _runs_alone(blob: Blob) -> bool:
    return 2 * blob.shaves > hardware.SHAVES


def _slowdown(blob: Blob) -> float:
    return IN_FLIGHT if _runs_alone(blob) else 1


def stage_times(blob: Blob) -> list[float]:
    return [milliseconds(work, blob.shaves) * _slowdown(blob) for work in workload.work_of_stages(blob)]


def _unlike(blob: Blob, steps: Sequence[Timed]) -> Iterator[str]:
    """Why the published figures say less about this blob than about most."""
    total = sum(each.ms for each in steps)
    if odd := unfamiliar(steps, _UNFAMILIAR.__contains__, _SELECTING):
        yield f"it has {odd} stages, whose cost is assumed"
    if total < _FASTEST_MS:
        yield f"it is faster than {1000 / _FASTEST_MS:.0f} frames a second, where the link may set the pace"
    if total > _SLOWEST_MS:
        yield f"it takes more than {_SLOWEST_MS} ms"
    if not _FEWEST_SHAVES <= blob.shaves <= _MOST_SHAVES:
        yield f"it uses {blob.shaves} shave{'s' * (blob.shaves > 1)}, and not {_FEWEST_SHAVES} to {_MOST_SHAVES}"


def estimate(blob: Blob, owners: Mapping[int, str] | None = None) -> Estimate:
    """`owners` has the user's layer behind each stage, by its index."""
    steps = [Timed("", "", "starting an inference", FITTED[workload.INFERENCES] * _slowdown(blob))]
    for index, (stage, ms) in enumerate(zip(blob.stages, stage_times(blob), strict=True)):
        layer = owners.get(index, _UNREPORTED) if owners else f"stage {index + 1}"
        steps.append(Timed(layer, name_of(stage.code), kind_of(stage.code), ms))
    alone = f"one inference at a time, since two would need {2 * blob.shaves} of the {hardware.SHAVES} shaves"
    return estimate_of(
        steps,
        SPREAD,
        IN_FLIGHT / _slowdown(blob),
        batch=batch_of(port.model_shape for port in blob.inputs),
        assumes=alone if _runs_alone(blob) else "two inferences at once",
        memory_bytes=blob.memory_bytes,
        unlike=tuple(_unlike(blob, steps)),
    )
