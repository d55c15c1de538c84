"""Padded forms of arithmetic: elementwise operators, reductions, sorting, and layers that treat each row alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import Decline, Node, Value, traits
from edgedeploy.passes.padding.arrays import beyond
from edgedeploy.passes.padding.lengths import Length
from edgedeploy.passes.padding.padded import Operands, Padded, Padding, axis_of, given, handles, optional, others


def _joint(pad: Padding, a: Length, b: Length) -> Length:
    """The size that two broadcast to."""
    if a == b or b.fixed == 1:
        return a
    if a.fixed == 1 or not b.terms:
        return b
    return pad.sizes.choose(pad.sizes.equal(a, 1), b, a) if a.terms else a


def _broadcast(pad: Padding, shapes: Sequence[Sequence[Length]]) -> list[Length]:
    rank = max(map(len, shapes))
    columns = zip(*([Length(1)] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True)
    return [functools.reduce(lambda a, b: _joint(pad, a, b), column) for column in columns]


def _aligned(pad: Padding, x: Padded, sizes: Sequence[Length]) -> Value:
    """`x` in a shape that broadcasts to the room of `sizes`, even if a run-time length turns out to be 1."""
    value = x.value
    for axis, own in x.lengths.items():
        size = sizes[axis - value.rank]
        if own != size:
            value = pad.stretched(Padded(value, x.lengths), axis, size.high)
    return value


@handles(*traits.ELEMENTWISE)
def elementwise(pad: Padding, node: Node, operands: Operands) -> Padded:
    sizes = _broadcast(pad, [operand.sizes for operand in given(operands)])
    # The padding must not divide by zero: that stops an integer kernel, and looks like an overflow of FP16.
    risky = {"Div": 1, "Mod": 1, "Log": 0, "Reciprocal": 0, "Sqrt": 0}.get(node.op)
    safe = [x and Padded(pad.fill(x, 1), x.lengths) if index == risky else x for index, x in enumerate(operands)]
    return pad.make(pad.op.copy(node, [_aligned(pad, x, sizes) if x else None for x in safe])[0], sizes)


@handles("Expand")
def expand(pad: Padding, node: Node, operands: Operands) -> Padded:
    x = given(operands)[0]
    sizes = _broadcast(pad, [x.sizes, pad.read(operands[1])])
    return pad.make(pad.op.Expand(_aligned(pad, x, sizes), pad.room(sizes)), sizes)


def _neutral(op: str, x: Value) -> float:
    """What adds nothing to a reduction."""
    if op not in ("ReduceMax", "ReduceMin", "ReduceLogSumExp"):
        return int(op == "ReduceProd")
    if x.dtype.kind == "b":
        return int(op == "ReduceMin")
    if x.is_float:
        return math.inf if op == "ReduceMin" else -math.inf
    limits = np.iinfo(x.dtype)
    return limits.max if op == "ReduceMin" else limits.min


def _reduced(node: Node, x: Padded, axes: Sequence[int]) -> list[Length]:
    kept = node.attrs["keepdims"]
    return [Length(1) if axis in axes else size for axis, size in enumerate(x.sizes) if kept or axis not in axes]


@handles(*traits.REDUCTIONS)
def reduction(pad: Padding, node: Node, operands: Operands) -> Padded:
    op, x, listed = pad.op, given(operands)[0], optional(operands, 1)
    axes = [axis % x.value.rank for axis in listed.whole.ints()] if listed else []
    if not axes and not node.attrs["noop_with_empty_axes"]:
        axes = list(range(x.value.rank))
    value = pad.fill(x, _neutral(node.op, x.value), axes)
    if node.op != "ReduceMean" or value is x.value:
        return pad.make(op.copy(node, [value, *others(operands)])[0], _reduced(node, x, axes))
    count = pad.sizes.most(pad.sizes.product([x.size(axis) for axis in axes]), 1)
    total = op.ReduceSum(value, axes, keepdims=node.attrs["keepdims"])
    return pad.make(total / op.cast(op.reshape(pad.sizes.value(count), []), value.dtype), _reduced(node, x, axes))


def _sortable(pad: Padding, x: Padded, axis: int, largest: bool) -> Value:
    """`x`, with padding that comes last along the axis."""
    if axis not in x.lengths:
        return x.value
    mask = pad.real(x)
    assert mask
    return beyond(pad.op, x.value, mask, below=largest)


@handles("ArgMax", "ArgMin")
def extreme(pad: Padding, node: Node, operands: Operands) -> Padded:
    (x,) = given(operands)
    axis = axis_of(node, x)
    return pad.make(pad.op.copy(node, [_sortable(pad, x, axis, node.op == "ArgMax")])[0], _reduced(node, x, [axis]))


@handles("TopK")
def top_k(pad: Padding, node: Node, operands: Operands) -> list[Padded]:
    x, (count,) = given(operands)[0], pad.read(operands[1])
    axis = axis_of(node, x)
    keys = _sortable(pad, x, axis, node.attrs["largest"])
    results = pad.op.copy(node, [keys, [min(count.high, keys.dim(axis))]], sorted=1)
    return [pad.make(value, {**x.lengths, axis: count}) for value in results]


@handles("CumSum")
def cumulative_sum(pad: Padding, node: Node, operands: Operands) -> Padded:
    x = given(operands)[0]
    return Padded(pad.op.copy(node, [pad.fill(x), *others(operands)])[0], x.lengths)


@handles("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "LayerNormalization", "RMSNormalization")
def along_an_axis(pad: Padding, node: Node, operands: Operands) -> Padded:
    x = given(operands)[0]
    axis = axis_of(node, x)
    spanned = range(axis, x.value.rank) if node.op in ("LayerNormalization", "RMSNormalization") else [axis]
    if x.besides(*spanned) != x.lengths or len(node.outputs) > 1:
        raise Decline("it normalises over a run-time length")
    return Padded(pad.op.copy(node, [x.value, *others(operands)])[0], x.lengths)


@handles("MatMul")
def matrix_product(pad: Padding, node: Node, operands: Operands) -> Padded:
    a, b = given(operands)
    if min(a.value.rank, b.value.rank) < 2 or any(axis < b.value.rank - 2 for axis in b.lengths):
        raise Decline("its second operand is a batch of run-time length")
    if b.value.rank > 2 and any(axis < a.value.rank - 2 for axis in a.lengths):
        raise Decline("it broadcasts a batch of run-time length")
    inner = min(a.value.dim(-1), b.value.dim(-2))
    left = pad.resized(pad.fill(a, 0, [a.value.rank - 1]), a.value.rank - 1, inner)
    right = pad.resized(pad.fill(b, 0, [b.value.rank - 2]), b.value.rank - 2, inner)
    batch = _broadcast(pad, [a.sizes[:-2], b.sizes[:-2]])
    return pad.make(pad.op.MatMul(left, right), [*batch, a.sizes[-2], b.sizes[-1]])


_ROW_BY_ROW = """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace Gemm GlobalAveragePool GlobalMaxPool
GroupNormalization InstanceNormalization LRN LpPool MaxPool OneHot Resize SpaceToDepth"""


@handles(*_ROW_BY_ROW.split())
def row_by_row(pad: Padding, node: Node, operands: Operands) -> Padded:
    """The second stage of a detector, whose batch is the boxes that the first stage found."""
    x, rest = given(operands)[0], list(operands)
    if node.op == "Resize" and optional(operands, 3) and (sizes := pad.read(operands[3]))[0] == x.size(0):
        rest[3] = Padded(
            pad.op.Concat(
                *(pad.op.cast(pad.sizes.value(size), "int64") for size in [Length(x.value.dim(0)), *sizes[1:]]), axis=0
            )
        )
    mixes = (
        node.attribute("transA")
        or node.attribute("training_mode")
        or (node.op == "OneHot" and node.attrs["axis"] in (0, -x.value.rank - 1))
    )
    if x.besides(0) or mixes or len(node.outputs) > 1:
        raise Decline("it mixes the entries of an axis of run-time length")
    (value,) = pad.op.copy(node, [x.value, *others(rest)])
    if value.shape[0] != x.value.dim(0):
        raise Decline("it resizes an axis of run-time length")
    return Padded(value, x.lengths)
