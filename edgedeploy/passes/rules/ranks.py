"""Rules for many operators at once: another rank, an explicit broadcast, or another type to move data in."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from edgedeploy.graph import BOOL, FLOAT, INT32, INT64, Builder, Decline, Dim, Node, Value, traits
from edgedeploy.graph.bounds import exact_in_half, magnitude
from edgedeploy.graph.core import DType
from edgedeploy.passes.rules._indexing import check_table, merged
from edgedeploy.passes.rules.registry import rule

COMMON_RANK = 4  # every target has it
_ALONG_AN_AXIS = ("ArgMax", "ArgMin", "Concat", "Gather", "Hardmax", "LogSoftmax", "Softmax", "Split", "TopK")
# The inputs that hold the data which is moved.
_MOVED: dict[str, Sequence[int] | None] = {
    **dict.fromkeys(traits.COPYING_OR_ZEROING - {"CenterCropPad", "Compress", "Identity"}, (0,)),
    **dict.fromkeys(traits.SCATTERING | {"Pad"}, (0, 2)),
    "Concat": None,
}


def _aligned(value: Value, rank: int) -> list[Dim]:
    return [*[1] * (rank - value.rank), *value.dims]


def _restored(op: Builder, node: Node, results: Sequence[Value]) -> list[Value]:
    return [op.reshape(new, old.dims) for new, old in zip(results, node.outputs, strict=True)]


@rule(*traits.ELEMENTWISE, cost=4)
def scalars_as_vectors(op: Builder, node: Node) -> list[Value]:
    """The same, on vectors of one element."""
    if node.output.rank:
        raise Decline("it is not a scalar")
    lifted = [op.reshape(value, [1]) for value in (node.inputs[:1] if node.op == "Clip" else node.inputs)]
    return _restored(op, node, op.copy(node, [*lifted, *node.operands[len(lifted) :]]))


@rule(*traits.REDUCTIONS, "ArgMax", "ArgMin", cost=4)
def scalar_reduction_keeping_axes(op: Builder, node: Node) -> list[Value]:
    """The axes stay, at size 1, and a Reshape drops them."""
    if node.output.rank or node.attrs["keepdims"]:
        raise Decline("it does not reduce to a scalar")
    return _restored(op, node, op.copy(node, keepdims=1))


def _groups(keys: Sequence[object], dims: Sequence[Dim]) -> list[list[int]]:
    """The stretches of axes with equal keys. Axes of size 1 are left out."""
    wide = [axis for axis, size in enumerate(dims) if size != 1]
    return [list(group) for _, group in itertools.groupby(wide, keys.__getitem__)] or [[0]]


def _grouped(op: Builder, x: Value, dims: Sequence[Dim], groups: Sequence[Sequence[int]]) -> Value:
    return op.reshape(x, [merged([dims[axis] for axis in group]) for group in groups])


def _high_rank(value: Value) -> int:
    if value.rank <= COMMON_RANK:
        raise Decline("its rank is low already")
    return value.rank


@rule(*traits.ELEMENTWISE, cost=4)
def elementwise_at_a_lower_rank(op: Builder, node: Node) -> list[Value]:
    """Neighbouring axes that broadcast alike become one."""
    rank, y = _high_rank(node.output), node.output
    shapes = {value: _aligned(value, rank) for value in node.inputs}
    groups = _groups([[dims[axis] == 1 for dims in shapes.values()] for axis in range(rank)], y.dims)
    if len(groups) == rank:
        raise Decline("no two neighbouring axes broadcast alike")
    operands = [_grouped(op, v, shapes[v], groups) if v and v.rank else v for v in node.operands]
    return _restored(op, node, op.copy(node, operands))


@rule(*traits.REDUCTIONS, cost=4)
def reduction_at_a_lower_rank(op: Builder, node: Node) -> list[Value]:
    """The axes that stay become one, and so do the axes that go."""
    x, rank = node.inputs[0], _high_rank(node.inputs[0])
    axes = node.inputs[1].ints()
    groups = _groups([axis in axes for axis in range(rank)], x.dims)
    if len(groups) > COMMON_RANK:
        groups = [[axis for axis in range(rank) if axis not in axes], axes]
        moved = op.Transpose(x, perm=[*groups[0], *axes])
    else:
        moved = x
    reduced = [index for index, group in enumerate(groups) if group[0] in axes]
    attrs = {"keepdims": 1, "noop_with_empty_axes": 1}
    return _restored(op, node, op.copy(node, [_grouped(op, moved, x.dims, groups), reduced], **attrs))


def _around(op: Builder, x: Value, axis: int) -> Value:
    return op.reshape(x, [merged(x.dims[:axis]), x.dims[axis], merged(x.dims[axis + 1 :])])


@rule(*_ALONG_AN_AXIS, "Slice", cost=4)
def one_axis_at_rank_3(op: Builder, node: Node) -> list[Value]:
    """As [all the axes before, the axis, all the axes after]."""
    x, *rest = node.inputs
    _high_rank(x)
    if node.op == "Slice":
        if len(rest) < 4 or rest[2].size != 1:
            raise Decline("it cuts several axes")
        return _restored(op, node, op.copy(node, [_around(op, x, rest[2].ints()[0]), *rest[:2], [1], rest[3]]))
    data = [_around(op, value, node.attrs["axis"]) for value in (node.inputs if node.op == "Concat" else [x])]
    return _restored(op, node, op.copy(node, [*data, *node.inputs[len(data) :]], axis=1))


@rule("Transpose")
def transpose_at_a_lower_rank(op: Builder, node: Node) -> Value:
    """Axes that stay neighbours become one. If none do, each axis moves to its place in turn, at rank 4."""
    (x,), rank = node.inputs, _high_rank(node.output)
    wide = [axis for axis in range(rank) if x.dims[axis] != 1]
    perm = [wide.index(axis) for axis in node.attrs["perm"] if axis in wide]
    groups = [[wide[old] for _, old in run] for _, run in itertools.groupby(enumerate(perm), lambda p: p[1] - p[0])]
    if len(groups) < rank:
        before = sorted(groups)
        moved = op.Transpose(_grouped(op, x, x.dims, before), perm=[before.index(group) for group in groups])
        return op.reshape(moved, node.output.dims)
    order, sizes = list(range(rank)), x.dims
    for place, axis in enumerate(perm):
        at = order.index(axis)
        if at != place:
            x = _grouped(op, x, sizes, [order[:place], order[place:at], [axis], order[at + 1 :]])
            x = op.Transpose(x, perm=[0, 2, 1, 3])
            order.insert(place, order.pop(at))
    return op.reshape(x, node.output.dims)


@rule(*traits.BROADCASTING, cost=8)
def broadcast_made_explicit(op: Builder, node: Node) -> Value:
    """Each operand is expanded to the result's shape."""
    shape = node.output.shape
    if all(value.dims == shape for value in node.inputs):
        raise Decline("nothing is broadcast")
    check_table(*shape)
    return op.copy(node, [op.Expand(value, shape) for value in node.inputs])[0]


def _moved_as(op: Builder, node: Node, dtype: DType) -> list[Value]:
    if node.attribute("reduction", "none") != "none":
        raise Decline("it computes with the data")
    data, kind = _MOVED[node.op] or range(len(node.operands)), node.output.dtype
    operands = [op.cast(v, dtype) if v and index in data else v for index, v in enumerate(node.operands)]
    return [op.Greater(y, 0.5) if kind == BOOL else op.cast(y, kind) for y in op.copy(node, operands)]


@rule(*_MOVED, cost=7)
def movement_in_float(op: Builder, node: Node) -> list[Value]:
    """Booleans, and integers that FP16 holds, travel as floats."""
    if node.output.is_float or not exact_in_half(node.output):
        raise Decline("its data is not boolean, nor made of small integers")
    return _moved_as(op, node, FLOAT)


@rule(*_MOVED, cost=7)
def movement_in_int32(op: Builder, node: Node) -> list[Value]:
    """64-bit integers that fit travel as int32."""
    if node.output.dtype != INT64 or magnitude(node.output) >= 2**31:
        raise Decline("its data is not int64 within the range of int32")
    return _moved_as(op, node, INT32)


@rule("Cast")
def bytes_through_float(op: Builder, node: Node) -> Value:
    """A byte is exact in FP16. The Floor keeps the two casts from being merged again."""
    (x,) = node.inputs
    if x.dtype.name != "uint8" or node.output.is_float:
        raise Decline("it does not cast bytes to integers or booleans")
    return op.cast(op.Floor(op.cast(x, FLOAT)), node.output.dtype)
