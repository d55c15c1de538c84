"""Padded forms of the operators that find, gather and scatter entries."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import BOOL, FLOAT, INT32, INT64, Decline, Node, Value
from edgedeploy.graph.bounds import EXACT_IN_HALF
from edgedeploy.passes.padding.arrays import true_first
from edgedeploy.passes.padding.padded import Operands, Padded, Padding, axis_of, given, handles
from edgedeploy.passes.padding.shapes import flattened

_UNIQUE_PAIRS = 1 << 22  # Unique compares every entry with every other


def compacted(pad: Padding, mask: Value) -> Padded:
    """The positions of the true entries of a vector."""
    index, count = true_first(pad.op, mask)
    return pad.make(index, [pad.sizes.unknown(count, 0, mask.size)])


@handles("NonZero")
def non_zero(pad: Padding, node: Node, operands: Operands) -> Padded:
    op, (x,) = pad.op, given(operands)
    if x.value.rank == 0:
        raise Decline("its input is a scalar")
    found = compacted(pad, op.reshape(op.cast(pad.fill(x), BOOL), [x.value.size]))
    rest, coordinates = found.value, []
    for size in x.value.shape[:0:-1]:
        outer = rest / size
        coordinates.append(op.Max(rest - outer * size, 0))
        rest = outer
    return pad.make(op.cast(op.stack([rest, *reversed(coordinates)]), INT64), {1: found.size(0)})


@handles("Compress")
def compress(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, condition = given(operands)
    x, axis = (x, axis_of(node, x)) if "axis" in node.attrs else (flattened(pad, x), 0)
    mask = pad.op.slice(pad.fill(condition), 0, 0, x.value.dim(axis))
    found = compacted(pad, mask)
    return pad.make(pad.op.Gather(x.value, found.value, axis=axis), {**x.lengths, axis: found.size(0)})


@handles("Unique")
def unique(pad: Padding, node: Node, operands: Operands) -> list[Padded]:
    op, (x,) = pad.op, given(operands)
    x, axis = (x, axis_of(node, x)) if "axis" in node.attrs else (flattened(pad, x), 0)
    count = x.value.dim(axis)
    width = x.value.size // max(count, 1)
    if x.besides(axis) or max(count, width) > EXACT_IN_HALF or count * count * width > _UNIQUE_PAIRS:
        raise Decline(f"comparing its {count:,} entries in pairs is too much work")
    real = op.cast(pad.mask(x.size(axis), count), FLOAT)
    rows = op.reshape(op.move_axis(x.value, axis, 0), [count, 1, width])
    rows = op.cast(rows, FLOAT) if rows.dtype == BOOL else rows
    # The first column in which two entries differ decides their order, so it gets the largest weight.
    larger = op.cast(op.Greater(rows, op.reshape(rows, [1, count, width])), FLOAT)
    ahead = op.ReduceMax(larger * np.arange(width, 0, -1, dtype=FLOAT), [2], keepdims=0)
    behind = op.Transpose(ahead)
    earliness = np.arange(count, 0, -1, dtype=FLOAT)
    origin = op.ReduceMax(op.Relu(1.0 - ahead - behind) * earliness, [1])  # of the first entry that equals each
    is_first = op.Relu(1.0 - (op.reshape(origin, [count]) - earliness)) * real
    later = ahead - behind if node.attrs["sorted"] else earliness - origin
    place = op.ReduceSum(op.Clip(later, 0.0, 1.0) * is_first, [1], keepdims=0)
    members = op.Relu(1.0 - op.Abs(place - np.arange(count, dtype=FLOAT)[:, None])) * real
    index = op.cast(op.Clip(count - op.ReduceMax(members * earliness, [1], keepdims=0), 0, count - 1), INT32)
    length = pad.sizes.unknown(op.cast(op.ReduceSum(is_first), INT32), min(x.size(axis).low, 1), count)
    results = [
        pad.make(op.Gather(x.value, index, axis=axis), {axis: length}),
        pad.make(op.cast(index, INT64), [length]),
        pad.make(op.cast(place, INT64), [x.size(axis)]),
        pad.make(op.cast(op.ReduceSum(members, [1], keepdims=0), INT64), [length]),
    ]
    return results[: len(node.outputs)]


@handles("Gather")
def gather(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, index = given(operands)
    axis = axis_of(node, x)
    value = pad.op.Gather(x.value, pad.indices(index, [x.size(axis)]), axis=axis)
    return pad.make(value, [*x.sizes[:axis], *index.sizes, *x.sizes[axis + 1 :]])


@handles("GatherElements")
def gather_elements(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, index = given(operands)
    axis = axis_of(node, x)
    index = pad.make(
        index.value,
        {each: pad.sizes.least(size, x.value.dim(each)) for each, size in index.besides(axis).items()}
        | ({axis: index.size(axis)}),
    )
    return Padded(pad.op.GatherElements(x.value, pad.indices(index, [x.size(axis)]), axis=axis), index.lengths)


@handles("GatherND")
def gather_nd(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, index = given(operands)
    batch, depth = node.attrs["batch_dims"], index.sizes[-1].fixed
    if depth is None:
        raise Decline("its indices have a run-time depth")
    data = x.value
    for axis in range(batch):
        data = pad.resized(data, axis, index.value.dim(axis))
    value = pad.op.GatherND(data, pad.indices(index, x.sizes[batch : batch + depth]), batch_dims=batch)
    return pad.make(value, [*index.sizes[:-1], *x.sizes[batch + depth :]])


def _scatter(pad: Padding, node: Node, operands: Operands, axis: int, spare: np.ndarray, shape: list[int]) -> Padded:
    """Updates in the padding go to a spare slice at the end of `axis`, which is then dropped."""
    x, index, updates = given(operands)
    into = x.sizes[axis : axis + spare.size]
    targets, mask = pad.indices(index, into), pad.real(index)
    size, values = x.value.dim(axis), pad.fill(updates)
    for each, room in enumerate(shape):
        values = pad.resized(values, each, room)
    if mask is None:
        return Padded(pad.op.copy(node, [x.value, targets, values])[0], x.lengths)
    # Negative indices count from the end of the axis as it was.
    first = np.arange(spare.size) == 0
    targets += pad.op.Min(pad.op.Max(0 - targets, 0), 1) * (first * size)
    (grown,) = pad.op.copy(node, [pad.resized(x.value, axis, size + 1), pad.op.Where(mask, targets, spare), values])
    return Padded(pad.op.slice(grown, axis, 0, size), x.lengths)


@handles("ScatterND")
def scatter_nd(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, index, _ = given(operands)
    depth = index.sizes[-1].fixed
    if not depth:
        raise Decline("its indices have a run-time depth")
    spare = np.array([x.value.dim(0), *[0] * (depth - 1)])
    return _scatter(pad, node, operands, 0, spare, [*index.value.shape[:-1], *x.value.shape[depth:]])


@handles("ScatterElements")
def scatter_elements(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, index, _ = given(operands)
    axis = axis_of(node, x)
    if any(index.value.dim(each) > x.value.dim(each) for each in range(x.value.rank) if each != axis):
        raise Decline("its indices have more padding than its data")
    return _scatter(pad, node, operands, axis, np.array([x.value.dim(axis)]), list(index.value.shape))


@handles("RoiAlign")
def roi_align(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, boxes, images = given(operands)
    rows = boxes.value.dim(0)
    (value,) = pad.op.copy(node, [x.whole, pad.fill(boxes), pad.resized(pad.fill(images), 0, rows)])
    return pad.make(value, {0: boxes.size(0)})


@handles("GridSample")
def grid_sample(pad: Padding, node: Node, operands: Operands) -> Padded:
    """The grid's axes of points become the last axes of the result."""
    x, grid = given(operands)
    if 0 in grid.lengths or grid.value.rank - 1 in grid.lengths:
        raise Decline("its batch has a run-time length")
    (value,) = pad.op.copy(node, [x.whole, pad.fill(grid)])
    return pad.make(value, {axis + 1: size for axis, size in grid.lengths.items()})
