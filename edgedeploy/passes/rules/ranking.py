"""ArgMax, ArgMin and TopK. Among equal values the lowest index wins, as the standard asks."""

from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import FLOAT, INT64, Builder, Decline, Node, Value
from edgedeploy.graph.bounds import EXACT_IN_HALF
from edgedeploy.passes.rules._formulas import afford, length, mirrored, positions
from edgedeploy.passes.rules.registry import rule

_MOST_ROUNDS = 64
_PIECE = 3840  # the largest K that a GPU's TopK takes


@rule("ArgMax", "ArgMin")
def arg_extreme_that_keeps_its_axis(op: Builder, node: Node) -> Value:
    if node.attrs["keepdims"]:
        raise Decline("it keeps it already")
    return op.Squeeze(op.copy(node, keepdims=1)[0], [node.attrs["axis"]])


@rule("ArgMax", "ArgMin", cost=3)
def arg_extreme_by_comparison(op: Builder, node: Node) -> Value:
    """The first or last position that holds the extreme"""
    (x,), axis, keep = node.inputs, node.attrs["axis"], node.attrs["keepdims"]
    size = x.dims[axis]
    missed = op.Less(x, op.ReduceMax(x, [axis])) if node.op == "ArgMax" else op.Greater(x, op.ReduceMin(x, [axis]))
    dtype = FLOAT if isinstance(size, int) and size <= EXACT_IN_HALF else INT64
    steps = positions(op, x, axis, dtype)
    if node.attrs["select_last_index"]:
        return op.cast(op.ReduceMax(op.Where(missed, 0, steps), [axis], keepdims=keep), INT64)
    last = op.cast(length(op, x, axis) - 1, dtype)
    return op.cast(op.ReduceMin(op.Where(missed, last, steps), [axis], keepdims=keep), INT64)


def _top(op: Builder, node: Node, x: Value, **attrs: int) -> tuple[Value, ...]:
    return op.node("TopK", [x, node.inputs[1]], {**node.attrs, **attrs}, 2)


@rule("TopK")
def top_k_in_order(op: Builder, node: Node) -> Sequence[Value]:
    """Any order may be given where none is asked for."""
    if node.attrs["sorted"]:
        raise Decline("it is sorted already")
    return _top(op, node, node.inputs[0], sorted=1)


@rule("TopK")
def smallest_as_largest(op: Builder, node: Node) -> Sequence[Value]:
    if node.attrs["largest"] or not node.inputs[0].is_float:
        raise Decline("it does not take the smallest floats")
    values, indices = _top(op, node, -node.inputs[0], largest=1)
    return [-values, indices]


@rule("TopK", cost=3)
def top_k_on_last_axis(op: Builder, node: Node) -> Sequence[Value]:
    x, axis = node.inputs[0], node.attrs["axis"]
    if axis == x.rank - 1:
        raise Decline("its axis is the last already")
    return [op.move_axis(result, -1, axis) for result in _top(op, node, op.move_axis(x, axis, -1), axis=-1)]


@rule("TopK", cost=5)
def top_k_in_pieces(op: Builder, node: Node) -> Sequence[Value]:
    """Takes the best few, puts them below all the others, and takes the next."""
    x, (k,), axis = node.inputs[0], node.inputs[1].ints(), node.attrs["axis"]
    if k <= _PIECE or not x.is_float:
        raise Decline(f"it takes no more than {_PIECE:,} floats")
    left, found = x if node.attrs["largest"] else -x, []
    taken = op.Min(op.ReduceMin(left), 0.0) * 1.125 - 1.0
    for start in range(0, k, _PIECE):
        best, indices = op.node("TopK", [left, [min(_PIECE, k - start)]], {"axis": axis}, 2)
        left = op.ScatterElements(left, indices, op.Expand(taken, op.Shape(best)), axis=axis)
        found.append((best if node.attrs["largest"] else -best, indices))
    return [op.Concat(*pieces, axis=axis) for pieces in zip(*found, strict=True)]


@rule("TopK", cost=6)
def top_k_by_counting(op: Builder, node: Node) -> Sequence[Value]:
    """An element's place is the number of elements that beat it."""
    x, (k,), axis = node.inputs[0], node.inputs[1].ints(), node.attrs["axis"]
    size = x.dim(axis)
    if size > EXACT_IN_HALF:
        raise Decline(f"FP16 cannot count past {EXACT_IN_HALF} elements")
    afford(x.size * size, "the table of comparisons")
    rows = op.move_axis(x if node.attrs["largest"] else mirrored(x), axis, -1)
    mine, other = op.Unsqueeze(rows, [x.rank]), op.Unsqueeze(rows, [x.rank - 1])
    greater, less = (op.cast(compare(other, mine), FLOAT) for compare in (op.Greater, op.Less))
    beaten = op.Max(greater, (1.0 - less) * np.tri(size, k=-1))
    places = op.Unsqueeze(op.ReduceSum(beaten, [-1], keepdims=0), [x.rank - 1])
    found = op.ReduceMax(
        op.Where(op.Equal(places, np.arange(k)[:, None]), np.arange(size) * 1.0, 0.0), [-1], keepdims=0
    )
    indices = op.move_axis(op.cast(found, INT64), -1, axis)
    return [op.GatherElements(x, indices, axis=axis), indices]


@rule("TopK", cost=7)
def top_k_one_by_one(op: Builder, node: Node) -> Sequence[Value]:
    """k times, takes the first position of the best element that is left."""
    x, (k,), axis = node.inputs[0], node.inputs[1].ints(), node.attrs["axis"]
    if k > _MOST_ROUNDS:
        raise Decline(f"k is over {_MOST_ROUNDS}")
    left = x if node.attrs["largest"] else mirrored(x)
    size, worst, found = x.dim(axis), op.ReduceMin(left, [axis]), []
    steps = free = positions(op, x, axis)  # a position that is taken becomes `size`
    for _ in range(k):
        found.append(op.ReduceMin(op.Where(op.Less(left, op.ReduceMax(left, [axis])), size, free), [axis]))
        taken = op.Equal(steps, found[-1])
        left, free = op.Where(taken, worst, left), op.Where(taken, size, free)
    indices = op.Concat(*found, axis=axis)
    return [op.GatherElements(x, indices, axis=axis), indices]
