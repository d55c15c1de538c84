"""Pad and CenterCropPad."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import Builder, Decline, Node, Value, constant
from edgedeploy.passes.rules._indexing import FEW_SLICES, filled, merged, pad_spatial, take
from edgedeploy.passes.rules.registry import rule


def _amounts(node: Node) -> tuple[list[int], list[int]]:
    pads = node.inputs[1].ints()
    if node.optional(3):
        raise Decline("it needs its axes to be a constant")
    return pads[: len(pads) // 2], pads[len(pads) // 2 :]


@rule("Pad")
def negative_pad_as_slice(op: Builder, node: Node) -> Value:
    """It crops first, and pads what is left."""
    x, (before, after) = node.inputs[0], _amounts(node)
    if min(*before, *after) >= 0:
        raise Decline("no amount is negative")
    cropped = pad_spatial(op, x, [min(n, 0) for n in before], [min(n, 0) for n in after])
    if 0 in cropped.dims:
        return op.Expand(node.optional(2) or constant(0, x.dtype), list(node.output.shape))
    return op.copy(node, [cropped, np.maximum([*before, *after], 0), node.optional(2)])[0]


@rule("Pad")
def pad_as_image(op: Builder, node: Node) -> Value:
    """The last two axes, as those of [N, C, H, W]."""
    x, (before, after) = node.inputs[0], _amounts(node)
    if x.rank == 4 or any(before[:-2]) or any(after[:-2]) or not x.is_float:
        raise Decline("it is not a pad of the last two axes, at a rank other than 4")
    lead = [1] * max(2 - x.rank, 0)
    image = op.reshape(x, [merged(x.dims[:-2][:1]), merged(x.dims[1:-2]), *lead, *x.dims[-2:]])
    pads = [*[0, 0, 0, *before[-2:]][-4:], *[0, 0, 0, *after[-2:]][-4:]]
    return op.reshape(op.copy(node, [image, pads, node.optional(2)])[0], node.output.dims)


def _border(op: Builder, x: Value, axis: int, mode: str, count: int, *, leading: bool) -> Value:
    size = x.dims[axis]
    if isinstance(size, int):
        indices = np.pad(np.arange(size), count, mode)  # type: ignore[call-overload]
        return take(op, x, axis, indices[:count] if leading else indices[-count:])
    if mode == "wrap":
        return op.slice(x, axis, -count) if leading else op.slice(x, axis, 0, count)
    if count > FEW_SLICES**2:
        raise Decline("it repeats many elements of a dynamic axis")
    depths = [0] * count if mode == "edge" else range(count, 0, -1) if leading else range(1, count + 1)
    starts = [depth if leading else -1 - depth for depth in depths]
    return op.Concat(*(op.slice(x, axis, start, start + 1 or None) for start in starts), axis=axis)


@rule("Pad", cost=1)
def pad_as_concat(op: Builder, node: Node) -> Value:
    """Joins a border to each side, an axis at a time."""
    x, (before, after), mode = node.inputs[0], _amounts(node), node.attrs["mode"]
    if min(*before, *after) < 0:
        raise Decline("an amount is negative")
    fill = node.optional(2) or constant(0, x.dtype)
    for axis, counts in enumerate(zip(before, after, strict=True)):
        first, last = (
            [filled(op, x, axis, n, fill) if mode == "constant" else _border(op, x, axis, mode, n, leading=not side)]
            if n
            else []
            for side, n in enumerate(counts)
        )
        x = op.Concat(*first, x, *last, axis=axis)
    return x


@rule("CenterCropPad")
def center_crop_pad_as_pad(op: Builder, node: Node) -> Value:
    """The smaller half of the difference goes in front."""
    x, shape = node.inputs
    before, after = [0] * x.rank, [0] * x.rank
    for axis, size in zip(node.attribute("axes", range(x.rank)), shape.ints(), strict=True):
        before[axis] = int((size - x.dim(axis)) / 2)
        after[axis] = size - x.dim(axis) - before[axis]
    return pad_spatial(op, x, before, after)
