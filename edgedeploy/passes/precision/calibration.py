"""The symmetric INT8 scales of tensors and weights.

ONNX Runtime's calibrators need a whole model that it can load, and their entropy search is a loop in Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from edgedeploy.graph import FLOAT, HALF, Graph, Node, Tensors, Value
from edgedeploy.graph.core import Array
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision.ranges import HALF_MAX, span_of

if TYPE_CHECKING:
    from edgedeploy.recipe.schema import Calibration

LARGEST, PERCENTILE = 127, 99.999
_BINS, _STRIDE = 2048, 16  # of a histogram of sizes; and between the ends that the entropy search tries


def scales_for(peaks: Array | float) -> Array:
    """The next numbers that FP16 holds, so that a pair means the same in either type."""
    exact = np.where(np.greater(peaks, 0), np.divide(peaks, LARGEST), 1)
    with np.errstate(over="ignore"):
        nearest = exact.astype(HALF)
    above = np.where(nearest < exact, np.nextafter(nearest, HALF.type(np.inf)), nearest)
    return np.asarray(above.clip(max=HALF_MAX), FLOAT)


def weight_scales(layer: Node) -> tuple[Array, int]:
    """One for each of the result's channels, and their axis in the weights."""
    weights = layer.inputs[1].array
    axis = int(layer.op != "Conv" and not (layer.op == "Gemm" and layer.attrs["transB"]))
    return scales_for(np.abs(weights).max(tuple(each for each in range(weights.ndim) if each != axis))), axis


def _by_percentile(counts: Array) -> int:
    return int(np.searchsorted(counts.cumsum(), counts.sum() * PERCENTILE / 100)) + 1


def _by_entropy(counts: Array) -> int:
    """The end at which clipping and rounding change the distribution least (Migacz, 2017)."""
    counts = np.append(counts[1], counts[1:])  # the zeros of a ReLU are exact at any scale

    def divergence(end: int) -> float:
        clipped, level = np.append(counts[: end - 1], counts[end - 1 :].sum()), np.arange(end) * (LARGEST + 1) // end
        used = clipped > 0
        rounded = (np.bincount(level, counts[:end]) / np.bincount(level, used).clip(1))[level][used].clip(1e-9)
        p, q = clipped[used] / clipped.sum(), rounded / rounded.sum()
        return float((p * np.log(p / q)).sum())

    return min(range(_BINS, LARGEST, -_STRIDE), key=divergence)


def calibrate(
    graph: Graph, tensors: Sequence[Value], feeds: Sequence[Tensors], method: Calibration
) -> dict[Value, float]:
    """The largest size that each tensor's scale is to reach."""
    runner = Runner(Graph(graph.inputs, {str(index): each for index, each in enumerate(tensors)}))
    peaks = dict.fromkeys(tensors, 0.0)
    for feed in feeds:
        peaks = {tensor: max(peaks[tensor], span_of(array).peak) for tensor, array in runner.values(feed).items()}
    if method == "max":
        return peaks
    counts = {tensor: np.zeros(_BINS) for tensor in tensors}
    for feed in feeds:
        for tensor, array in runner.values(feed).items():
            bins = np.fmin(np.abs(array.ravel()) * np.float32(_BINS / (peaks[tensor] or 1)), _BINS - 1)
            counts[tensor] += np.bincount(bins.astype(np.int16), minlength=_BINS)
    end_of = {"percentile": _by_percentile, "entropy": _by_entropy}[method]
    # With less than a number for each bin, a histogram shows no distribution.
    return {
        each: peak * (end_of(counts[each]) / _BINS if counts[each][1:].sum() > _BINS else 1)
        for each, peak in peaks.items()
    }
