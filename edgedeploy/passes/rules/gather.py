"""Gathers, and the operators that are one. Indices stay integers throughout."""

from __future__ import annotations

import math

import numpy as np

from edgedeploy.graph import INT32, INT64, Builder, Decline, Node, Value, constant
from edgedeploy.graph.bounds import bounds
from edgedeploy.passes.rules._indexing import (
    MOST_TAPS,
    along,
    join_slices,
    merged,
    not_negative,
    positions,
    replaced,
    runs,
    total,
    wrapped,
)
from edgedeploy.passes.rules.registry import rule


def _indexed_axes(node: Node) -> range:
    if not node.op.endswith("ND"):
        return range(node.attrs["axis"], node.attrs["axis"] + 1)
    first = node.attribute("batch_dims", 0)
    return range(first, first + node.inputs[1].dim(-1))


def _stride(x: Value, axis: int, end: int) -> int:
    return math.prod(x.dim(later) for later in range(axis + 1, end))


def flat_rows(op: Builder, node: Node) -> Value:
    """The tuples of GatherND or ScatterND, as rows of the data once its batch and indexed axes are merged."""
    (x, indices), axes = node.inputs[:2], _indexed_axes(node)
    parts = [positions(op, indices, axis, indices.rank, indices.dtype) for axis in range(axes.start)]
    parts += [wrapped(op, op.slice(indices, indices.rank - 1, n, n + 1), x, axis) for n, axis in enumerate(axes)]
    return not_negative(op, total(part * _stride(x, axis, axes.stop) for axis, part in enumerate(parts)))


def flat_elements(op: Builder, node: Node) -> Value:
    """The indices of GatherElements or ScatterElements, as positions in the flattened data."""
    (x, indices), axis = node.inputs[:2], node.attrs["axis"]
    parts = {each: positions(op, indices, each, x.rank, indices.dtype) for each in range(x.rank) if each != axis}
    parts[axis] = wrapped(op, indices, x, axis)
    return not_negative(op, total(part * _stride(x, each, x.rank) for each, part in parts.items()))


@rule("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
def indices_from_the_front(op: Builder, node: Node) -> Value:
    """i + size, where i is negative."""
    x, indices, *rest = node.inputs
    if bounds(indices)[0] >= 0:
        raise Decline("no index is negative")
    return op.copy(node, [x, wrapped(op, indices, x, *_indexed_axes(node)), *rest])[0]


@rule("GatherND", "ScatterND")
def tuples_as_int64(op: Builder, node: Node) -> Value:
    """Before opset 29, these take no other type."""
    x, indices, *rest = node.inputs
    if indices.dtype == INT64:
        raise Decline("its indices are int64 already")
    return op.copy(node, [x, op.cast(indices, INT64), *rest])[0]


@rule("Gather")
def gather_by_a_vector(op: Builder, node: Node) -> Value:
    """Gathers by the flattened indices, and gives the result their shape."""
    x, indices = node.inputs
    if indices.rank == 1:
        raise Decline("its indices are a vector already")
    return op.reshape(op.copy(node, [x, op.Reshape(indices, [-1])])[0], node.output.dims)


@rule("Gather", cost=1)
def gather_as_slices(op: Builder, node: Node) -> Value:
    """A slice for each stretch of consecutive constant indices."""
    x, indices = node.inputs[0], node.inputs[1].array.reshape(-1)
    if indices.min() < 0 or len(runs(indices)) > MOST_TAPS:
        raise Decline("its indices are too scattered")
    return op.reshape(join_slices(op, x, node.attrs["axis"], indices), node.output.dims)


@rule("GatherND", cost=1)
def gather_nd_as_gather(op: Builder, node: Node) -> Value:
    """Each tuple names a row of the data."""
    x = node.inputs[0]
    row = _stride(x, _indexed_axes(node)[-1], x.rank)
    picked = op.Gather(op.Reshape(x, [-1, row]), op.Reshape(flat_rows(op, node), [-1]))
    return op.reshape(picked, node.output.dims)


@rule("GatherElements", cost=1)
def gather_elements_as_gather(op: Builder, node: Node) -> Value:
    """Each index names an element of the flattened data."""
    flat = op.Reshape(flat_elements(op, node), [-1])
    return op.reshape(op.Gather(op.Reshape(node.inputs[0], [-1]), flat), node.output.dims)


@rule("OneHot")
def one_hot_as_comparison(op: Builder, node: Node) -> Value:
    """on where the index is the position, counted from either end, and off elsewhere."""
    indices, depth, values = node.inputs
    size, axis = int(depth.array.item()), node.attrs["axis"] % node.output.rank
    indices = op.Unsqueeze(op.cast(indices, INT32) if indices.is_float else indices, [axis])
    if bounds(indices)[0] < 0:
        indices = indices - op.Max(op.Min(indices, 0), -1) * size
    hit = op.Equal(indices, along(np.arange(size), axis, indices.rank))
    if values.const is not None and values.const.tolist() == [0, 1]:
        return op.cast(hit, values.dtype)
    return op.Where(hit, op.slice(values, 0, 1, 2), op.slice(values, 0, 0, 1))


def _gather_per_batch(op: Builder, x: Value, batch: int, axis: int, indices: Value) -> Value:
    """y[b, i] = x[b, indices[b, i]], where b and i run along these two axes."""
    perm = [batch, axis, *(each for each in range(x.rank) if each not in (batch, axis))]
    moved = op.Transpose(x, perm=perm)
    rows = op.Reshape(moved, [-1, merged(moved.dims[2:])])
    picked = op.Gather(rows, not_negative(op, indices + positions(op, moved, 0, 2, INT64) * moved.dim(1)))
    return op.Transpose(op.reshape(picked, replaced(moved.dims, 1, indices.dim(1))), perm=np.argsort(perm).tolist())


def _step(op: Builder, x: Value) -> Value:
    """1 where an integer is positive, and otherwise 0."""
    return op.Min(op.Max(x, 0), 1)


@rule("ReverseSequence")
def reverse_sequence_as_gather(op: Builder, node: Node) -> Value:
    """Step t reads length - 1 - t, up to the length."""
    x, lengths = node.inputs
    times = np.arange(x.dim(node.attrs["time_axis"]))[None]
    left = op.Reshape(lengths, [-1, 1]) - times
    sources = _step(op, left) * (left - (times + 1)) + times
    return _gather_per_batch(op, x, node.attrs["batch_axis"], node.attrs["time_axis"], sources)


@rule("TensorScatter")
def tensor_scatter_as_gather(op: Builder, node: Node) -> Value:
    """Each place of the cache reads itself, or the part of the update that lands on it."""
    past, update = node.inputs[:2]
    axis = node.attrs["axis"] % past.rank
    size, count = past.dim(axis), update.dim(axis)
    starts = op.Reshape(node.optional(2) or constant([0]), [-1, 1])
    places = np.arange(size)[None]
    offsets = op.Mod(places - starts, size) if node.attrs["mode"] == "circular" else places - starts
    sources = _step(op, offsets + 1) * _step(op, count - offsets) * (offsets + (size - places)) + places
    return _gather_per_batch(op, op.Concat(past, update, axis=axis), 0, axis, sources)
