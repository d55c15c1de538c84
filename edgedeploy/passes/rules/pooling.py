"""Pools with dilations, ceil_mode, odd padding or other ranks, and MaxPool's indices."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from edgedeploy.graph import FLOAT, INT32, INT64, Builder, Decline, Node, Value, constant
from edgedeploy.graph.core import Array
from edgedeploy.passes.rules._indexing import (
    MOST_TAPS,
    along,
    check_table,
    merged,
    mix,
    pad_spatial,
    positions,
    shape_of,
    strides_of,
    take,
)
from edgedeploy.passes.rules._windows import WINDOW_ATTRIBUTES, Window, as_two_dimensional, pads_of, windows
from edgedeploy.passes.rules.registry import rule


def _values_only(node: Node) -> Value:
    if len(node.outputs) > 1:
        raise Decline("it gives indices too")
    return node.inputs[0]


def _is_dilated(node: Node) -> bool:
    return set(node.attrs["dilations"]) != {1}


def _counts(node: Node, window: Window) -> Array:
    """What AveragePool divides each window by.

    In ONNX Runtime and PyTorch, what ceil_mode adds never counts. The standard's tests of dilated pools count it.
    """
    if node.attrs["count_include_pad"] and _is_dilated(node):
        return np.full(window.length, window.kernel)
    counted = window.indices < window.size + window.after if node.attrs["count_include_pad"] else window.inside
    return np.maximum(counted.sum(axis=1), 1)


def _real_indices(window: Window) -> Array:
    """Each tap in the padding reads the window's first real element again, which a maximum ignores."""
    if not window.inside.any(axis=1).all():
        raise Decline("a window lies wholly in the padding")
    first = window.indices[np.arange(window.length), window.inside.argmax(axis=1)]
    return np.where(window.inside, window.indices, first[:, None])


def _lp_norm(op: Builder, node: Node, mean: Value, count: int) -> Value:
    p = node.attrs["p"]
    root = mean if p == 1 else op.Sqrt(mean) if p == 2 else op.Pow(mean, 1 / p)
    return root * count ** (1 / p)


def _lp_powers(op: Builder, node: Node) -> Value:
    x, p = node.inputs[0], node.attrs["p"]
    return x * x if p == 2 else op.Pow(op.Abs(x), float(p))


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool_as_reduction(op: Builder, node: Node) -> Value:
    """The mean or the maximum of all the spatial axes."""
    (x,) = node.inputs
    return (op.ReduceMax if node.op == "GlobalMaxPool" else op.ReduceMean)(x, list(range(2, x.rank)))


@rule("GlobalLpPool")
def global_lp_pool_as_mean(op: Builder, node: Node) -> Value:
    """(count * mean(|x|^p))^(1/p). The mean stays in FP16's range where the sum would not."""
    (x,) = node.inputs
    count = math.prod(x.dim(axis) for axis in range(2, x.rank))
    return _lp_norm(op, node, op.GlobalAveragePool(_lp_powers(op, node)), count)


@rule("LpPool")
def lp_pool_as_average(op: Builder, node: Node) -> Value:
    """(count * mean(|x|^p))^(1/p), where the padding counts as zeros."""
    before, after = pads_of(node)
    after = [window.overhang for window in windows(node)] if node.attrs["ceil_mode"] else after
    powers = pad_spatial(op, _lp_powers(op, node), before, after)
    mean = op.AveragePool(powers, **{key: node.attrs[key] for key in WINDOW_ATTRIBUTES})
    return _lp_norm(op, node, mean, math.prod(node.attrs["kernel_shape"]))


@rule("AveragePool", "MaxPool")
def pool_1d_as_2d(op: Builder, node: Node) -> list[Value]:
    """On an image of one row."""
    _values_only(node)
    return as_two_dimensional(op, node)


@rule("AveragePool", "MaxPool")
def pool_volume_as_two_pools(op: Builder, node: Node) -> Value:
    """A box is separable: pool each plane, then pool across the planes."""
    x, (before, after) = _values_only(node), pads_of(node)
    if x.rank < 5 or _is_dilated(node):
        raise Decline("it is dilated, or not a volume")
    (batch, channels, depth, *plane), out = x.dims, node.output.dims
    inner = {key: node.attrs[key][1:] for key in WINDOW_ATTRIBUTES}
    planes = op.reshape(x, [batch, merged([channels, depth]), *plane])
    (planes,) = op.copy(node, [planes], **inner, pads=[*before[1:], *after[1:]])
    outer = {key: (node.attrs[key][0], 1) for key in WINDOW_ATTRIBUTES}
    columns = op.reshape(planes, [batch, channels, depth, merged(out[3:])])
    return op.reshape(op.copy(node, [columns], **outer, pads=[before[0], 0, after[0], 0])[0], out)


@rule("AveragePool", "MaxPool")
def pool_ceil_as_padding(op: Builder, node: Node) -> Value:
    """The last window hangs over the edge, as it would with more padding that does not count."""
    x, (before, after) = _values_only(node), pads_of(node)
    if not node.attrs["ceil_mode"] or (
        node.attribute("count_include_pad") and (any(before + after) or _is_dilated(node))
    ):
        raise Decline("it has no ceil_mode, or counts its padding")
    if all(isinstance(size, int) for size in x.dims[2:]):
        after = [each.overhang for each in windows(node)]
    else:  # rounding up is rounding down after adding stride - 1, at any size
        after = [pad + stride - 1 for pad, stride in zip(after, node.attrs["strides"], strict=True)]
        if any(pad >= kernel for pad, kernel in zip(after, node.attrs["kernel_shape"], strict=True)):
            raise Decline("it needs a fixed size to tell whether its last window starts in the padding")
    return op.copy(node, pads=before + after, ceil_mode=0, count_include_pad=0 if node.op == "AveragePool" else None)[0]


@rule("AveragePool")
def average_pool_counting_padding(op: Builder, node: Node) -> Value:
    """Divides by the whole window, and rescales the outputs at the edge."""
    found = windows(node)
    if (node.attrs["count_include_pad"] and not node.attrs["ceil_mode"]) or _is_dilated(node):
        raise Decline("it is dilated, or counts its padding already")
    after = [each.overhang if node.attrs["ceil_mode"] else each.after for each in found]
    (y,) = op.copy(node, pads=[each.before for each in found] + after, ceil_mode=0, count_include_pad=1)
    return y * math.prod(along(each.kernel / _counts(node, each), axis, y.rank) for axis, each in enumerate(found, 2))


@rule("AveragePool", "MaxPool")
def pool_after_padding(op: Builder, node: Node) -> Value:
    """The padding as a node of its own: the edge for a maximum, and zeros for an average that counts them."""
    x, (before, after) = _values_only(node), pads_of(node)
    if _is_dilated(node) or not (any(before) or any(after)):
        raise Decline("it is dilated, or has no padding")
    if node.attrs["ceil_mode"] or not node.attribute("count_include_pad", 1):
        raise Decline("its windows are not all alike")
    return op.copy(
        node, [pad_spatial(op, x, before, after, "edge" if node.op == "MaxPool" else "constant")], pads=None
    )[0]


@rule("AveragePool", cost=1)
def average_pool_axis_by_axis(op: Builder, node: Node) -> Value:
    """A weighted sum along each axis in turn."""
    (x,) = node.inputs
    for axis, window in enumerate(windows(node), start=2):
        x = mix(op, x, axis, window.indices.clip(0, window.size - 1), window.inside / _counts(node, window)[:, None])
    return x


@rule("MaxPool", cost=1)
def max_pool_axis_by_axis(op: Builder, node: Node) -> Value:
    """The maximum of each tap's copy, along each axis in turn."""
    x = _values_only(node)
    for axis, window in enumerate(windows(node), start=2):
        indices = _real_indices(window)
        if window.kernel > MOST_TAPS // 16:
            check_table(*indices.shape)
            x = op.ReduceMax(op.Gather(x, indices, axis=axis), [axis + 1], keepdims=0)
        else:
            x = functools.reduce(op.Max, [take(op, x, axis, column) for column in indices.T])
    return x


@rule("MaxPool")
def max_pool_indices_by_comparison(op: Builder, node: Node) -> list[Value]:
    """The index of the first tap that equals the maximum. Only the tap's number passes through a float."""
    x, found = node.inputs[0], windows(node)
    taps = list(itertools.product(*(range(each.kernel) for each in found)))
    if len(node.outputs) < 2 or len(taps) > MOST_TAPS:
        raise Decline(f"it gives no indices, or its window has more than {MOST_TAPS} elements")
    y = op.MaxPool(x, **{**node.attrs, "storage_order": 0})
    scores = []
    for number, tap in enumerate(taps):
        shifted, score = x, np.full([1] * x.rank, len(taps) - number, FLOAT)
        for axis, (window, column) in enumerate(zip(found, tap, strict=True), start=2):
            shifted = take(op, shifted, axis, _real_indices(window)[:, column])
            if not window.inside[:, column].all():
                score = score * along(window.inside[:, column], axis, x.rank)
        scores.append(op.cast(op.Equal(shifted, y), FLOAT) * score)
    first = op.cast(op.Clip(float(len(taps)) - functools.reduce(op.Max, scores), 0.0, len(taps) - 1.0), INT32)
    shape = [each.size for each in found]
    steps = strides_of(shape[::-1])[::-1] if node.attrs["storage_order"] else strides_of(shape)
    offsets = np.array(taps) @ [each.dilation * step for each, step in zip(found, steps, strict=True)]
    corners = sum(along(each.indices[:, 0] * steps[axis], axis + 2, x.rank) for axis, each in enumerate(found))
    planes = positions(op, x, 0, x.rank, INT64) * x.dim(1) + positions(op, x, 1, x.rank, INT64)
    return [y, op.Gather(constant(offsets, INT64), first) + corners + planes * math.prod(shape)]


@rule("MaxUnpool")
def max_unpool_as_scatter(op: Builder, node: Node) -> Value:
    """Each value goes to its flat index in a tensor of zeros."""
    x, indices = node.inputs[:2]
    zeros = op.Reshape(op.Expand(constant([0], x.dtype), shape_of(op, x, node.output.dims)), [-1])
    return op.reshape(op.ScatterElements(zeros, op.Reshape(indices, [-1]), op.Reshape(x, [-1])), node.output.dims)
