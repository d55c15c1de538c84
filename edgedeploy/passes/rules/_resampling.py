"""Which inputs each output of a Resize reads, and with what weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgedeploy.graph import FLOAT, Decline, Node
from edgedeploy.graph.core import Array
from edgedeploy.passes.rules._indexing import check_table

CUBIC_RADIUS = 2


@dataclass(frozen=True)
class Stretch:
    """What a Resize does to one axis."""

    axis: int
    size: int
    length: int  # of the output
    scale: float
    start: float = 0.0
    end: float = 1.0


@dataclass(frozen=True)
class Taps:
    indices: Array  # [length, n]
    weights: Array
    outside: Array  # [length]: the outputs that take the extrapolation value

    def equals(self, other: Taps) -> bool:
        """Compares what they do to noise, since equal taps may be listed differently."""
        size = max(self.indices.max(), other.indices.max()) + 1
        probe = np.random.default_rng(0).random((size, 4))
        mine, theirs = ((probe[each.indices] * each.weights[..., None]).sum(axis=1) for each in (self, other))
        return bool(np.allclose(mine, theirs, rtol=0, atol=1e-5) and (self.outside == other.outside).all())


def listed_axes(node: Node) -> list[int]:
    rank = node.inputs[0].rank
    return [axis % rank for axis in node.attribute("axes", range(rank))]


def stretches(node: Node, *, with_roi: bool = True) -> list[Stretch]:
    """The axes that change, those that shrink most first, so that the later ones have less to do."""
    x, y, axes = node.inputs[0], node.output, listed_axes(node)
    roi, scales, sizes = (node.optional(index) for index in (1, 2, 3))
    spans = roi.array.reshape(2, -1).T.tolist() if roi and with_roi else [[0.0, 1.0]] * len(axes)
    policy = node.attrs["keep_aspect_ratio_policy"]
    if scales:
        factors = scales.array.tolist()
    elif sizes and policy != "stretch":
        wanted = [size / x.dim(axis) for size, axis in zip(sizes.ints(), axes, strict=True)]
        factors = [min(wanted) if policy == "not_larger" else max(wanted)] * len(axes)
    else:
        factors = [1.0 if x.dims[axis] == y.dims[axis] else y.dim(axis) / x.dim(axis) for axis in axes]
    changed = [
        Stretch(axis, x.dim(axis), y.dim(axis), factor, *span)
        for axis, factor, span in zip(axes, factors, spans, strict=True)
        if factor != 1 or span != [0, 1]
    ]
    return sorted(changed, key=lambda each: each.scale)


def _coordinates(stretch: Stretch, mapping: str, real: Any) -> Array:
    size, length, scale = real(stretch.size), real(stretch.length), real(stretch.scale)
    steps, half = np.arange(stretch.length, dtype=real), real(0.5)
    if mapping == "asymmetric":
        return steps / scale
    if mapping == "tf_half_pixel_for_nn":
        return (steps + half) / scale
    if mapping == "tf_crop_and_resize":
        start, end = real(stretch.start), real(stretch.end)
        if length == 1:
            return steps + half * (start + end) * (size - 1)
        return start * (size - 1) + steps * (end - start) * (size - 1) / (length - 1)
    if length == 1 and mapping in ("align_corners", "pytorch_half_pixel"):
        return steps
    if mapping == "align_corners":
        return steps * (size - 1) / (length - 1)
    if mapping == "half_pixel_symmetric":
        return size / 2 * (1 - length / (scale * size)) + (steps + half) / scale - half
    if mapping in ("half_pixel", "pytorch_half_pixel"):
        return (steps + half) / scale - half
    raise Decline(f"'{mapping}' is not a coordinate mapping")


def _nearest(coordinates: Array, mode: str) -> Array:
    if mode in ("floor", "ceil"):
        return np.floor(coordinates) if mode == "floor" else np.ceil(coordinates)
    return np.ceil(coordinates - 0.5) if mode == "round_prefer_floor" else np.floor(coordinates + 0.5)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < CUBIC_RADIUS, far, 0))


def taps(stretch: Stretch, attrs: Mapping[str, Any]) -> Taps:
    mode, mapping = attrs["mode"], attrs["coordinate_transformation_mode"]
    # Runtimes place a nearest sample in FP32, which decides the ties.
    where = _coordinates(stretch, mapping, FLOAT.type if mode == "nearest" else np.float64).astype(np.float64)
    outside = ((where < 0) | (where > stretch.size - 1)) & (mapping == "tf_crop_and_resize")
    if mode == "nearest":
        indices, weights = _nearest(where, attrs["nearest_mode"])[:, None], np.ones((stretch.length, 1))
    else:
        squeeze = min(stretch.scale, 1.0) if attrs.get("antialias") else 1.0
        reach = int(np.ceil((1 if mode == "linear" else CUBIC_RADIUS) / squeeze))
        check_table(stretch.length, 2 * reach)
        indices = np.floor(where)[:, None] + np.arange(1 - reach, reach + 1)
        distance = np.abs(indices - where[:, None]) * squeeze
        weights = np.maximum(1 - distance, 0) if mode == "linear" else _cubic(distance, attrs["cubic_coeff_a"])
        if attrs.get("exclude_outside"):
            weights = weights * ((indices >= 0) & (indices < stretch.size))
        sums = weights.sum(axis=1, keepdims=True)
        weights = weights / np.where(sums == 0, 1, sums)
    return Taps(indices.clip(0, stretch.size - 1).astype(np.int64), weights, outside)
