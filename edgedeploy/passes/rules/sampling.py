"""Operators that read an image at places that the run decides.

A place along one axis is a float, so an axis must be short enough for FP16 to count. Flat indices are integers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import INT32, Builder, Decline, Node, Value, constant
from edgedeploy.graph.bounds import EXACT_IN_HALF
from edgedeploy.passes.rules._indexing import along, check_table, not_negative, positions, strides_of, total
from edgedeploy.passes.rules._windows import windows
from edgedeploy.passes.rules.convolution import add_bias, weigh_patches
from edgedeploy.passes.rules.registry import rule

Tap = tuple[Value, Value]  # a whole place along one axis, and its weight
CUBIC_A = -0.75


def spatial_sizes(x: Value) -> list[int]:
    sizes = [x.dim(axis) for axis in range(2, x.rank)]
    if max(sizes) > EXACT_IN_HALF:
        raise Decline(f"FP16 cannot address an axis of {max(sizes)}")
    return sizes


def _taps(op: Builder, where: Value, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(op.Round(where), constant(1.0))]
    low = op.Floor(where)
    t = where - low
    u = 1.0 - t
    if mode == "linear":
        return [(low, u), (low + 1.0, t)]
    near = [((CUBIC_A + 2) * d - (CUBIC_A + 3)) * d * d + 1.0 for d in (t, u)]
    both = t * u * CUBIC_A
    return [(low - 1.0, both * u), (low, near[0]), (low + 1.0, near[1]), (low + 2.0, both * t)]


def _zero_outside(op: Builder, tap: Tap, size: int) -> Tap:
    inside = op.Clip(tap[0], 0.0, size - 1.0)
    return inside, tap[1] * op.Relu(1.0 - op.Abs(tap[0] - inside))


def _reflected(op: Builder, place: Value, low: float, high: float) -> Value:
    period = 2 * (high - low)
    return op.Abs(place - op.Floor((place - low) / period + 0.5) * period - low) + low if period else place


def _sample(op: Builder, x: Value, taps: Sequence[Sequence[Tap]]) -> Value:
    """[N, C, *sizes], and taps of [N, P] inside each axis, give [N, C, P]."""
    sizes = spatial_sizes(x)
    rows = op.Reshape(op.move_axis(x, 1, -1), [-1, x.dim(1)])
    offsets = [
        [(op.cast(place, INT32) * step, weight) for place, weight in each]
        for each, step in zip(taps, strides_of(sizes), strict=True)
    ]
    images = positions(op, x, 0, 2, INT32) * math.prod(sizes)
    terms = []
    for corner in itertools.product(*offsets):
        weight = math.prod((each for _, each in corner[1:]), start=corner[0][1])
        values = op.Gather(rows, not_negative(op, total([images, *(offset for offset, _ in corner)])))
        terms.append(values * op.Unsqueeze(weight, [-1]))
    return op.Transpose(total(terms), perm=[0, 2, 1])


@rule("GridSample")
def grid_sample_as_gathers(op: Builder, node: Node) -> Value:
    """A weighted sum of the pixels around each place."""
    x, grid = node.inputs
    mode, padding, aligned = (node.attrs[key] for key in ("mode", "padding_mode", "align_corners"))
    if not x.is_float:
        raise Decline("it samples integers")
    sizes, margin = spatial_sizes(x), 0.0 if aligned else 0.5
    places = op.reshape(grid, [grid.dims[0], math.prod(grid.dim(axis) for axis in range(1, x.rank - 1)), len(sizes)])
    taps = []
    for axis, size in enumerate(sizes):
        share = op.Squeeze(op.slice(places, 2, len(sizes) - 1 - axis, len(sizes) - axis), [2])
        found = _taps(op, share * ((size - 1) / 2 + margin) + (size - 1) / 2, mode)
        if padding == "zeros":
            taps.append([_zero_outside(op, tap, size) for tap in found])
            continue
        if padding == "reflection":
            found = [(_reflected(op, place, -margin, size - 1 + margin), weight) for place, weight in found]
        taps.append([(op.Clip(place, 0.0, size - 1.0), weight) for place, weight in found])
    return op.reshape(_sample(op, x, taps), node.output.dims)


@rule("AffineGrid")
def affine_grid_as_matmul(op: Builder, node: Node) -> Value:
    """theta times each pixel's (x, y, 1)."""
    theta, y = node.inputs[0], node.output
    sizes = [y.dim(axis) for axis in range(1, y.rank - 1)]
    check_table(*sizes, len(sizes) + 1)
    aligned = node.attrs["align_corners"]
    axes = [np.linspace(-1, 1, size) if aligned else (2 * np.arange(size) + 1) / size - 1 for size in sizes]
    pixels = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)]).reshape(len(sizes) + 1, -1)
    return op.reshape(op.Transpose(theta @ pixels, perm=[0, 2, 1]), y.dims)


@rule("DeformConv")
def deform_conv_as_gathers(op: Builder, node: Node) -> Value:
    """Samples each tap at its offset, then weighs the patches. An offset's fraction is split off while it is small."""
    (x, w, offset), mask, found = node.inputs[:3], node.optional(4), windows(node)
    groups, spatial = node.attrs["offset_group"], len(found)
    kernel, places = math.prod(each.kernel for each in found), math.prod(each.length for each in found)
    check_table(kernel, places)
    offset = op.Reshape(offset, [-1, kernel, spatial, places])
    taps = []
    for axis, window in enumerate(found):
        base = along(np.arange(window.kernel) * window.dilation, axis, 2 * spatial)
        base = base + along(window.indices[:, 0], spatial + axis, 2 * spatial)
        base = np.broadcast_to(base, [each.kernel for each in found] + [each.length for each in found]).reshape(1, -1)
        shift = op.Reshape(op.slice(offset, 2, axis, axis + 1), [-1, kernel * places])
        near = [(place + base, weight) for place, weight in _taps(op, shift, "linear")]
        taps.append([_zero_outside(op, tap, window.size) for tap in near])
    patches = _sample(op, op.Reshape(x, [-1, x.dim(1) // groups, *spatial_sizes(x)]), taps)
    if mask:
        patches = patches * op.Reshape(mask, [-1, 1, kernel * places])
    y = weigh_patches(op, op.Reshape(patches, [-1, x.dim(1) * kernel, places]), w, node.attrs["group"])
    return add_bias(op, op.reshape(y, node.output.dims), node.optional(3))
