"""The arithmetic of sliding windows, over [batch, channels, *space]."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy_myriad.simulator.faults import StageFault

_PATCH_ELEMENTS = 1 << 22  # a convolution gathers about this many at a time
_LONGEST_OVERHANG = 512  # how far a window may reach past its input before the blob counts as damaged


@dataclass(frozen=True)
class Window:
    """A blob states only the leading pads. The size of the result says how far the last window reaches."""

    kernel: Sequence[int]
    strides: Sequence[int]
    before: Sequence[int]
    result: Sequence[int]
    dilations: Sequence[int] = (1, 1, 1)

    def after(self, sizes: Sequence[int]) -> list[int]:
        """How far the last window hangs over each far edge."""
        axes = zip(sizes, self.kernel, self.strides, self.before, self.result, self.dilations, strict=False)
        return [
            (count - 1) * stride + (taps - 1) * gap + 1 - pad - size for size, taps, stride, pad, count, gap in axes
        ]

    def padded(self, x: Array, fill: float) -> Array:
        """Exactly what the windows cover. A negative pad cuts."""
        pads = list(zip(self.before, self.after(x.shape[2:]), strict=True))
        if min(*self.kernel, *self.strides, *self.dilations) < 1 or max(map(max, pads)) > _LONGEST_OVERHANG:
            raise StageFault("has a window that does not fit its tensors")
        if max(map(max, pads)) > 0:
            x = np.pad(x, [(0, 0), (0, 0), *np.maximum(pads, 0)], constant_values=fill)
        return x[:, :, *(slice(max(-first, 0), min(last, 0) or None) for first, last in pads)]

    def patches(self, padded: Array) -> Array:
        """A view: [batch, channels, *kernel, *result]."""
        steps = padded.strides[2:]
        within = [step * gap for step, gap in zip(steps, self.dilations, strict=False)]
        between = [step * stride for step, stride in zip(steps, self.strides, strict=True)]
        if max(self.after(padded.shape[2:])[axis] + pad for axis, pad in enumerate(self.before)) > 0:
            raise StageFault("has a window that does not fit its tensors")
        shape = (*padded.shape[:2], *self.kernel, *self.result)
        return np.lib.stride_tricks.as_strided(padded, shape, (*padded.strides[:2], *within, *between), writeable=False)

    def taps(self, padded: Array) -> Iterator[Array]:
        """For each place in the kernel, what it meets in every window."""
        patches = self.patches(padded)
        return (patches[:, :, *place] for place in np.ndindex(*self.kernel))


def convolve(x: Array, weights: Array, window: Window, fill: float = 0.0) -> Array:
    """`weights` are [outputs, inputs of a group, *kernel]. The sums are in FP32."""
    batch, groups = len(x), x.shape[1] // weights.shape[1]
    patches, rank = window.patches(window.padded(x, fill)), len(window.kernel)
    matrices = weights.reshape(groups, len(weights) // groups, -1)
    result = np.empty((batch, len(weights), *window.result), np.float32)
    rows = max(_PATCH_ELEMENTS * window.result[0] // max(patches.size, 1), 1)
    for start in range(0, window.result[0], rows):
        some = patches[(slice(None),) * (2 + rank) + (slice(start, start + rows),)]
        products = matrices @ some.reshape(batch, groups, matrices.shape[2], -1)
        result[:, :, start : start + rows] = products.reshape(batch, len(weights), *some.shape[2 + rank :])
    return result


def fold(function: np.ufunc, padded: Array, window: Window) -> Array:
    """Joins the elements of each window with `function`."""
    if math.prod(window.kernel) > math.prod(window.result):
        return function.reduce(window.patches(padded), tuple(range(2, 2 + len(window.kernel))))
    taps = window.taps(padded)
    result = next(taps).copy()
    for tap in taps:
        function(result, tap, out=result)
    return result
