"""Scatters, with every reduction."""

from __future__ import annotations

import math

import numpy as np

from edgedeploy.graph import FLOAT, INT32, Builder, Decline, Node, Value, constant
from edgedeploy.graph.bounds import EXACT_IN_HALF
from edgedeploy.graph.core import Array
from edgedeploy.passes.rules._indexing import MOST_TAPS, check_table, not_negative, positions, take, wrapped
from edgedeploy.passes.rules.gather import flat_elements, flat_rows
from edgedeploy.passes.rules.registry import rule

_COMBINE = {"add": "Add", "mean": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_REDUCE = {"add": "ReduceSum", "mean": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def _as_rows(op: Builder, node: Node) -> tuple[Value, Value, Value]:
    """The data as [R, F], the row that each update goes to as [U], and the updates as [U, F]."""
    x, indices, updates = node.inputs
    whole_rows = node.op == "ScatterND"
    row = math.prod(x.dim(axis) for axis in range(indices.dim(-1), x.rank)) if whole_rows else 1
    rows = flat_rows(op, node) if whole_rows else flat_elements(op, node)
    return op.Reshape(x, [-1, row]), op.Reshape(rows, [-1]), op.Reshape(updates, [-1, row])


def _mean(op: Builder, sums: Value, counts: Value) -> Value:
    """Integers round down."""
    counts = op.cast(counts, sums.dtype)
    return sums / counts if sums.is_float else (sums - op.Mod(sums, counts)) / counts


def _combine(op: Builder, reduction: str, a: Value, b: Value) -> Value:
    return op.node(_COMBINE[reduction], [a, b])[0]


def _pieces(op: Builder, x: Value, axis: int, start: int, end: int) -> list[Value]:
    """x[start:end] along an axis, from the parts that x was joined from. So a chain of assignments is one Concat."""
    join = x.made_by("Concat")
    if join is None or join.attrs["axis"] != axis:
        return [op.slice(x, axis, start, end)] if start < end else []
    pieces, first = [], 0
    for part in join.inputs:
        pieces += _pieces(op, part, axis, max(start - first, 0), min(end - first, part.dim(axis)))
        first += part.dim(axis)
    return pieces


def _replace(op: Builder, x: Value, lines: list[Array], block: Value, axis: int = 0) -> Value:
    """`x`, with `block` at the crossings of these indices of its first axes."""
    if axis == len(lines):
        return block
    size, line = x.dim(axis), lines[axis]
    if len(line) == size:
        return _replace(op, x, lines, block, axis + 1)
    if (np.diff(line) == 1).all():
        start, end = int(line[0]), int(line[-1]) + 1
        inner = _replace(op, op.Concat(*_pieces(op, x, axis, start, end), axis=axis), lines, block, axis + 1)
        return op.Concat(*_pieces(op, x, axis, 0, start), inner, *_pieces(op, x, axis, end, size), axis=axis)
    inner = _replace(op, take(op, x, axis, line), lines, block, axis + 1)
    sources = np.arange(size)
    sources[line] = size + np.arange(len(line))
    return take(op, op.Concat(x, inner, axis=axis), axis, sources)


@rule("ScatterND")
def slice_assignment_as_concat(op: Builder, node: Node) -> Value:
    """x[a:b, c:d] = updates, which exporters write with a constant tuple for each element."""
    x, indices, updates = node.inputs
    depth = indices.dim(-1)
    tuples = indices.array.reshape(-1, depth) % [x.dim(axis) for axis in range(depth)]
    lines = [np.unique(column) for column in tuples.T]
    if node.attrs["reduction"] != "none" or math.prod(map(len, lines)) != len(tuples):
        raise Decline("it does not assign to a slice")
    if not np.array_equal(tuples, np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, depth)):
        raise Decline("it does not assign to a slice")
    return _replace(op, x, lines, op.reshape(updates, [*map(len, lines), *x.dims[depth:]]))


@rule("ScatterElements", "ScatterND", cost=1)
def constant_scatter_as_gathers(op: Builder, node: Node) -> Value:
    """Each row reads the update that lands on it. Where several do, they are combined a layer at a time."""
    if node.inputs[1].const is None:
        raise Decline("it needs its indices to be a constant")
    (table, targets, updates), reduction = _as_rows(op, node), node.attrs["reduction"]
    size, rows = table.dim(0), targets.array
    if reduction == "none":
        check_table(size)
        sources = np.arange(size)
        sources[rows] = size + np.arange(len(rows))
        return op.reshape(take(op, op.Concat(table, updates, axis=0), 0, sources), node.output.dims)
    counts, order = np.bincount(rows, minlength=size), np.argsort(rows, kind="stable")
    if counts.max() > MOST_TAPS:
        raise Decline(f"{counts.max()} updates land on one place")
    check_table(size, int(counts.max()))
    # A row that has no update in a layer reads something that leaves it as it is.
    neutral = (
        table if reduction in ("max", "min") else constant(np.full((1, table.dim(1)), reduction == "mul"), table.dtype)
    )
    pool, idle = op.Concat(updates, neutral, axis=0), len(rows) + np.arange(size) % neutral.dim(0)
    firsts = np.cumsum(counts) - counts
    for layer in range(counts.max()):
        sources = np.where(layer < counts, order[np.minimum(firsts + layer, len(rows) - 1)], idle)
        table = _combine(op, reduction, table, take(op, pool, 0, sources))
    table = _mean(op, table, constant(counts[:, None] + 1)) if reduction == "mean" else table
    return op.reshape(table, node.output.dims)


@rule("ScatterND", cost=1)
def scatter_nd_as_elements(op: Builder, node: Node) -> Value:
    """Along the first axis of the data as rows."""
    if node.attrs["reduction"] != "none":
        raise Decline("it has a reduction")
    table, targets, updates = _as_rows(op, node)
    indices = op.Expand(op.Unsqueeze(targets, [1]), op.Shape(updates))
    return op.reshape(op.ScatterElements(table, indices, updates, axis=0), node.output.dims)


def _overwrite(op: Builder, table: Value, hits: Value, updates: Value) -> Value:
    """Each row reads the last update that hits it. Updates go in batches, so that FP16 can count them."""
    row = table.dim(2)
    for start in range(0, updates.dim(1), EXACT_IN_HALF):
        some = op.slice(updates, 1, start, start + EXACT_IN_HALF)
        numbers = op.cast(op.slice(hits, 2, start, start + EXACT_IN_HALF), FLOAT) * np.arange(1, some.dim(1) + 1)
        last = op.ReduceMax(numbers, [2])
        sources = op.cast(op.Relu(last - 1.0), INT32) + positions(op, table, 0, 3, INT32) * some.dim(1)
        picked = op.Gather(op.reshape(some, [-1, row]), op.reshape(not_negative(op, sources), [-1]))
        table = op.Where(op.Greater(last, 0.5), op.reshape(picked, table.dims), table)
    return table


def _scatter_groups(op: Builder, reduction: str, table: Value, targets: Value, updates: Value) -> Value:
    """table is [G, R, F], targets [G, 1, U] and updates [G, U, F]."""
    check_table(*table.dims[:2], updates.dims[1])
    hits = op.Equal(targets, positions(op, table, 1, 3, targets.dtype))
    if reduction == "none":
        return _overwrite(op, table, hits, updates)
    if _COMBINE[reduction] == "Add" and table.is_float:
        landed = op.cast(hits, table.dtype) @ updates
    else:
        check_table(*table.dims, updates.dims[1])
        idle = op.Unsqueeze(table, [2]) if reduction in ("max", "min") else constant(reduction == "mul", table.dtype)
        spread = op.Where(op.Unsqueeze(hits, [3]), op.Unsqueeze(updates, [1]), idle)
        (landed,) = op.node(_REDUCE[reduction], [spread, [2]], {"keepdims": 0})
    table = _combine(op, reduction, table, landed)
    return _mean(op, table, op.ReduceSum(op.cast(hits, table.dtype), [2]) + 1) if reduction == "mean" else table


@rule("ScatterElements", "ScatterND", cost=2)
def scatter_by_comparison(op: Builder, node: Node) -> Value:
    """Compares every place with every index."""
    (x, indices, updates), reduction, axis = node.inputs, node.attrs["reduction"], node.attribute("axis")
    if axis is None or any(x.dims[each] != indices.dims[each] for each in range(x.rank) if each != axis):
        table, targets, updates = _as_rows(op, node)
        operands = op.Unsqueeze(table, [0]), op.Reshape(targets, [1, 1, -1]), op.Unsqueeze(updates, [0])
        return op.reshape(_scatter_groups(op, reduction, *operands), x.dims)
    size, count = x.dim(axis), indices.dim(axis)
    moved, targets, updates = (op.move_axis(each, axis, -1) for each in (x, wrapped(op, indices, x, axis), updates))
    operands = (
        op.Reshape(moved, [-1, size, 1]),
        op.Reshape(targets, [-1, 1, count]),
        op.Reshape(updates, [-1, count, 1]),
    )
    return op.move_axis(op.reshape(_scatter_groups(op, reduction, *operands), moved.dims), -1, axis)
