"""Operators that only move, repeat or mask elements."""

from __future__ import annotations

import itertools

import numpy as np

from edgedeploy.graph import INT64, Builder, Decline, Node, Value, constant
from edgedeploy.graph.bounds import bounds
from edgedeploy.graph.sizes import slice_range
from edgedeploy.passes.rules._indexing import FEW_SLICES, check_table, join_slices, pad_spatial, positions, replaced
from edgedeploy.passes.rules.registry import rule


def _bounds_of(node: Node) -> list[tuple[int, int, int, int]]:
    """(start, end, axis, step) for each axis of a Slice."""
    if len(node.inputs) < 5:
        raise Decline("it needs its bounds to be constants")
    return list(zip(*(value.ints() for value in node.inputs[1:]), strict=True))


@rule("Slice")
def slice_axis_by_axis(op: Builder, node: Node) -> Value:
    """One Slice for each axis."""
    x, rows = node.inputs[0], _bounds_of(node)
    if len(rows) < 2:
        raise Decline("it cuts one axis")
    for start, end, axis, step in rows:
        x = op.slice(x, axis, start, end, step)
    return x


@rule("Slice")
def strided_slice_as_reshape(op: Builder, node: Node) -> Value:
    """Every step-th element is the first of each group of `step`."""
    x, ((start, end, axis, step), *others) = node.inputs[0], _bounds_of(node)
    if others or step < 2:
        raise Decline("it is not a forward stride along one axis")
    taken = slice_range(x.dim(axis), start, end, step)
    first = max(min(taken[0], x.dim(axis) - len(taken) * step), taken[0] - step + 1, 0)
    edges, missing = [0] * (x.rank - 1 - axis), first + len(taken) * step - x.dim(axis)
    groups = pad_spatial(op, x, [-first, *edges], [missing, *edges])
    groups = op.reshape(groups, replaced(x.dims, axis, len(taken), step))
    return op.reshape(op.slice(groups, axis + 1, taken[0] - first, taken[0] - first + 1), node.output.dims)


@rule("Slice")
def reversed_slice_as_gather(op: Builder, node: Node) -> Value:
    """The same elements, by their indices."""
    x, ((start, end, axis, step), *others) = node.inputs[0], _bounds_of(node)
    if others or step > 0:
        raise Decline("it is not a reversal of one axis")
    indices = np.array(slice_range(x.dim(axis), start, end, step))
    return join_slices(op, x, axis, indices) if len(indices) <= FEW_SLICES else op.Gather(x, indices, axis=axis)


def _traced(vector: Value, index: int) -> tuple[Value | None, int, int]:
    """An element of an integer vector, as (an earlier vector or None for 0, an index in it, a constant to add)."""
    offset = 0
    while vector.const is None and (node := vector.made_by("Add", "Cast", "Concat", "Reshape")):
        if node.op == "Concat" and vector.rank == 1:
            for vector in node.inputs:
                if index < vector.size:
                    break
                index -= vector.size
        elif node.op == "Add" and (fixed := [each for each in node.inputs if each.const is not None]):
            offset += int(np.broadcast_to(fixed[0].array, vector.shape).flat[index])
            vector = next(each for each in node.inputs if each.const is None)
            index %= vector.size
        elif node.op in ("Cast", "Reshape") and node.inputs[0].dtype.kind == "i":
            vector = node.inputs[0]
        else:
            break
    return (vector, index, offset) if vector.const is None else (None, 0, offset + vector.ints()[index])


@rule("Slice")
def sliding_slice_as_gather(op: Builder, node: Node) -> Value:
    """x[i : i + n] for a run-time i, where the window is known to stay inside, so that its size is fixed."""
    x, starts, ends, *rest = node.inputs
    if len(rest) < 2 or (starts.const is not None and ends.const is not None):
        raise Decline("it has no run-time bounds")
    for index, (axis, step) in enumerate(zip(rest[0].ints(), rest[1].ints(), strict=True)):
        (source, at, start), (other, other_at, end) = _traced(starts, index), _traced(ends, index)
        if source is not other or at != other_at:
            raise Decline("its length depends on the data")
        if source is None:
            x = op.slice(x, axis, start, end, step)
            continue
        low, high = bounds(source)
        if step < 0 or end <= start or low + start < 0 or high + end > x.dim(axis):
            raise Decline("its window may leave the axis and get shorter; clamp the start in the model")
        first = op.slice(op.Reshape(source, [-1]), 0, at, at + 1)
        x = op.Gather(x, first + np.arange(start, end, step), axis=axis)
    return x


@rule("Split")
def split_as_slices(op: Builder, node: Node) -> list[Value]:
    """A Slice for each part."""
    x, axis = node.inputs[0], node.attrs["axis"]
    ends = itertools.accumulate((part.dim(axis) for part in node.outputs), initial=0)
    return [op.slice(x, axis, start, end) for start, end in itertools.pairwise(ends)]


@rule("Expand")
def expand_as_tile(op: Builder, node: Node) -> Value:
    """Repeats each axis of 1."""
    x, y = node.inputs[0], node.output
    x = op.reshape(x, [*[1] * (y.rank - x.rank), *x.dims])
    return op.Tile(x, [1 if old == y.dims[axis] else y.dim(axis) for axis, old in enumerate(x.dims)])


@rule("Tile")
def tile_as_concat(op: Builder, node: Node) -> Value:
    """Doubles each axis, and joins the powers of two that make up its count."""
    x, repeats = node.inputs
    for axis, count in reversed(list(enumerate(repeats.ints()))):
        powers = [x]
        while 2 ** len(powers) <= count and count > FEW_SLICES:
            powers.append(op.Concat(powers[-1], powers[-1], axis=axis))
        parts = [part for bit, part in enumerate(powers) if count >> bit & 1] if count > FEW_SLICES else [x] * count
        x = op.Concat(*parts, axis=axis)
    return x


@rule("Trilu")
def trilu_as_where(op: Builder, node: Node) -> Value:
    """Keeps the elements whose column minus row is at least k, or at most k."""
    x, k = node.inputs[0], op.Reshape(node.optional(1) or constant(0), [1])
    check_table(*x.dims[-2:])
    rows, columns = (positions(op, x, axis, x.rank, INT64) for axis in (x.rank - 2, x.rank - 1))
    dropped = (op.Less if node.attrs["upper"] else op.Greater)(columns - rows, k)
    return op.Where(dropped, constant(0, x.dtype), x)


@rule("EyeLike")
def eye_like_as_comparison(op: Builder, node: Node) -> Value:
    """1 where column minus row is k."""
    (x,) = node.inputs
    rows, columns = (positions(op, x, axis, 2, INT64) for axis in (0, 1))
    return op.cast(op.Equal(columns, rows + node.attrs["k"]), node.output.dtype)


@rule("DepthToSpace")
def depth_to_space_as_transpose(op: Builder, node: Node) -> Value:
    """The channels hold [row, column, channel] for DCR, and [channel, row, column] for CRD."""
    (x,), block, channels = node.inputs, node.attrs["blocksize"], node.output.dim(1)
    first = node.attrs["mode"] == "DCR"
    x = op.reshape(x, replaced(x.dims, 1, *([block, block, channels] if first else [channels, block, block])))
    return op.reshape(op.Transpose(x, perm=[0, 3, 4, 1, 5, 2] if first else [0, 1, 4, 2, 5, 3]), node.output.dims)


@rule("SpaceToDepth")
def space_to_depth_as_transpose(op: Builder, node: Node) -> Value:
    """The inverse of DepthToSpace."""
    (x,), block, y = node.inputs, node.attrs["blocksize"], node.output
    x = op.reshape(x, [*x.dims[:2], y.dim(2), block, y.dim(3), block])
    perm = [0, 3, 5, 1, 2, 4] if node.attrs["mode"] == "DCR" else [0, 1, 3, 5, 2, 4]
    return op.reshape(op.Transpose(x, perm=perm), y.dims)


@rule("Shape")
def partial_shape_as_slice(op: Builder, node: Node) -> Value:
    """shape[start:end]"""
    if not node.attrs["start"] and "end" not in node.attrs:
        raise Decline("it gives the whole shape")
    return op.slice(op.Shape(node.inputs[0]), 0, node.attrs["start"], node.attribute("end"))


@rule("ConstantOfShape")
def constant_of_shape_as_expand(op: Builder, node: Node) -> Value:
    """The value, broadcast to the shape."""
    return op.Expand(constant(node.attribute("value", [0]), node.output.dtype), node.inputs[0])
