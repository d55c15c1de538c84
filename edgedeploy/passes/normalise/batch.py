"""Frees a batch that an exporter baked into the graph's constants.

The batch axis is followed from the inputs. Where a Reshape merges it with the axes before it, the Axis is named
`batch~N`: N values then come before each row's. Every node must keep the rows apart.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from edgedeploy.graph import Axis, Builder, Decline, Dim, Graph, Node, Result, Value, placeholder, rewrite, traits
from edgedeploy.graph.core import ancestors, descendants
from edgedeploy.graph.sizes import items_of
from edgedeploy.passes.normalise.shapes import BATCH
from edgedeploy.support.errors import ModelError

_ALONG_AXIS = frozenset(
    """ArgMax ArgMin Compress Concat Gather GatherElements Hardmax LogCumSumExp LogSoftmax LpNormalization
    ScatterElements Softmax Split TopK""".split()  # noqa: SIM905
)
_BATCH_FIRST = frozenset(
    """AveragePool Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample
    GroupNormalization InstanceNormalization LRN LpPool MaxPool SpaceToDepth""".split()  # noqa: SIM905
)
_RECURRENT = frozenset({"LSTM", "GRU", "RNN"})


class KeepsUnitAxes(Builder):
    """At batch 1 these nodes look like no-ops, and simplifying them would hide where the batch goes."""

    unsimplified = traits.REDUCTIONS | {"Transpose", "Gather", "Squeeze", "Unsqueeze", "Flatten"}


def batch_axes(value: Value) -> list[int]:
    dims = value.known_dims or ()
    return [axis for axis, dim in enumerate(dims) if isinstance(dim, Axis) and dim.name.partition("~")[0] == BATCH]


def mixes_rows(node: Node, how: str = "mixes the rows of a batch") -> ModelError:
    return ModelError(
        "batch-mixes-rows",
        f"the batch cannot be changed: {node.label} {how}",
        "keep the model's own batch, or cut the graph before this node with `outputs:`",
    )


def _spanned(node: Node, x: Value) -> Sequence[int]:
    """The axes of the first input along which the node combines values."""
    if node.op in _ALONG_AXIS:
        return [node.attribute("axis", 0)]
    if node.op in ("GatherND", "ScatterND"):
        first = node.attribute("batch_dims", 0)
        return range(first, first + node.inputs[1].dim(-1))
    if node.op in ("LayerNormalization", "RMSNormalization"):
        return range(node.attrs["axis"], x.rank)
    if node.op in _BATCH_FIRST:
        return range(1, x.rank)
    if node.op in _RECURRENT:
        return [node.attrs["layout"], 2]
    if node.op in ("CumSum", "CumProd") or node.op in traits.REDUCTIONS:
        return [axis % x.rank for axis in node.inputs[1].ints()]
    if node.op == "MeanVarianceNormalization":
        return [axis % x.rank for axis in node.attrs["axes"]]
    return [x.rank - 2, x.rank - 1] if node.op in ("Trilu", "Det") else []


def check_rows(node: Node, outputs: Sequence[Value]) -> None:
    if node.op in ("Shape", "Size") or not any(map(batch_axes, node.inputs)):
        return
    x = node.inputs[0]
    if set(batch_axes(x)) & set(_spanned(node, x) if batch_axes(x) else ()):
        raise mixes_rows(node)
    for value in outputs:
        if any(isinstance(dim, Axis) and dim.from_data for dim in value.known_dims or ()):
            raise mixes_rows(node, "puts the results of all rows in one list")
        if len(batch_axes(value)) != 1:
            raise mixes_rows(node)


class _Freer:
    def __init__(self, stored: int) -> None:
        self.stored = stored

    def visit(self, op: Builder, node: Node) -> Result | None:
        batched = next((value for value in node.inputs if batch_axes(value)), None)
        if batched is None:
            return None
        try:
            if node.op in ("GatherND", "ScatterND") and self._addresses_one_row(node, batched):
                return self._indexed(op, node, batched)
            results = self._freed(op, node, batched)
        except Decline as reason:
            raise mixes_rows(node, f"hides where the rows go: {reason}") from None
        except ModelError as error:
            if error.code != "invalid-node":
                raise
            raise mixes_rows(node) from None
        check_rows(node, results)
        return results

    def _freed(self, op: Builder, node: Node, batched: Value) -> Sequence[Value]:
        x = node.inputs[0]
        if node.op in ("Squeeze", "Unsqueeze") and (moved := _after_unit_axes(node, x)) is not None:
            return [self._reshape(op, node, x, moved)]
        if node.op in ("Reshape", "Flatten", "Squeeze"):
            return [self._reshape(op, node, x, None)]
        if node.op in ("Expand", "Tile") and x is batched:
            return [self._repeat(op, node, x)]
        if node.op == "Resize" and (sizes := node.optional(3)) is not None and "axes" not in node.attrs:
            return op.copy(node, [x, node.optional(1), None, self._with_batch(op, sizes, batch_axes(x)[0], x, node)])
        if node.op == "AffineGrid":
            size = self._size(op, x, node.output.dim(0) // self.stored)
            grid = op.copy(node, [x, op.Concat(size, op.slice(node.inputs[1], 0, 1), axis=0)])[0]
            return [op.assume(grid, (x.dims[0], *node.output.dims[1:]))]
        if node.op == "Col2Im" and batch_axes(x) == [0]:
            return [op.assume(op.copy(node)[0], (x.dims[0], *node.output.dims[1:]))]
        if node.op == "Concat":
            return op.copy(node, [self._widened(op, value, batch_axes(batched)[0], batched) for value in node.inputs])
        if node.op in _RECURRENT:
            axes = {4: 0, 5: 1 - node.attrs["layout"], 6: 1 - node.attrs["layout"]}
            operands = [
                v and (self._widened(op, v, axes[i], batched) if i in axes else v) for i, v in enumerate(node.operands)
            ]
            return op.copy(node, operands)
        if node.op in traits.BROADCASTING or node.op in ("Clip", "MatMul"):
            axis = batch_axes(batched)[0] - batched.rank
            if node.op != "MatMul" or axis < -2:
                return op.copy(node, [v and self._aligned(op, v, axis, batched) for v in node.operands])
        return op.copy(node)

    def _addresses_one_row(self, node: Node, batched: Value) -> bool:
        """Constant indices that start with the row's number, as assignment to a slice is exported."""
        x, indices = node.inputs[:2]
        if self.stored > 1 or indices.const is None or node.attribute("batch_dims") or indices.rank < 2:
            return False
        one_row = _at(x.dims[0], 1) == _at(batched.dims[0], 1) == indices.dim(0) == 1
        return one_row and batch_axes(batched) == [0] and indices.dim(-1) > 1

    def _indexed(self, op: Builder, node: Node, batched: Value) -> Value:
        """With the batch last, the same indices serve every row."""
        x, *updates = (op.move_axis(self._widened(op, v, 0, batched), 0, -1) for v in node.inputs[::2])
        return op.move_axis(op.copy(node, [x, node.inputs[1].array[0, ..., 1:], *updates])[0], -1, 0)

    def _reshape(self, op: Builder, node: Node, x: Value, axis: int | None) -> Value:
        (source,) = batch_axes(x)
        rows = x.dims[source]
        assert isinstance(rows, Axis)
        inner = int(rows.name.partition("~")[2] or 1)
        before = math.prod(x.dim(index) for index in range(source)) * inner
        target = list(node.output.dims)
        if axis is None:
            axis, inner = self._place(target, before)
        size = target[axis]
        if not isinstance(size, int) or size % self.stored:
            raise Decline("it merges the batch with another open axis")
        target[axis] = Axis(BATCH if inner == 1 else f"{BATCH}~{inner}", size // self.stored, rows.cause)
        if node.op != "Reshape" and not node.output.is_static:
            result = op.copy(node)[0]
        elif node.output.is_static:
            result = op.reshape(x, target)
        else:
            result = op.Reshape(x, self._with_batch(op, node.inputs[1], axis, x, node))
        return op.assume(result, target)

    def _place(self, target: Sequence[Dim], before: int) -> tuple[int, int]:
        """The axis of `target` that holds the batch, and how many values precede each row's within that axis."""
        passed = 1
        for axis, size in enumerate(target):
            if not isinstance(size, int) or before % passed:
                break
            inner = before // passed
            # At batch 1, [S, H, D] may be [S * batch, H, D] or [S, batch * H, D]. Only a matrix is read the first way.
            later = inner > 1 and size == inner and (len(target) - axis > 2 or target[axis + 1 :] == [1])
            if size % (inner * self.stored) == 0 and not later:
                return axis, inner
            passed *= size
        raise Decline("its shape cuts across the rows")

    def _size(self, op: Builder, like: Value, per_row: int) -> Value:
        """`per_row` times the batch, at run time."""
        (axis,) = batch_axes(like)
        rows = like.dims[axis]
        assert isinstance(rows, Axis)
        return op.Gather(op.Shape(like), [axis], axis=0) / rows.factor * per_row

    def _with_batch(self, op: Builder, shape: Value, axis: int, like: Value, node: Node) -> Value:
        size = self._size(op, like, node.output.dim(axis) // self.stored)
        return op.Concat(op.slice(shape, 0, 0, axis), size, op.slice(shape, 0, axis + 1), axis=0)

    def _repeat(self, op: Builder, node: Node, x: Value) -> Value:
        amounts = node.inputs[1]
        axis = batch_axes(x)[0] - x.rank
        if node.output.dims[axis] != _at(x.dims[axis], self.stored):
            raise mixes_rows(node, "repeats the rows of a batch")
        if node.op == "Tile" or -axis > amounts.size or (items_of(amounts) or ())[axis] == 1:
            return op.copy(node)[0]
        keep = [int(index != amounts.size + axis) for index in range(amounts.size)]
        return op.Expand(x, amounts * keep + [1 - each for each in keep])

    def _aligned(self, op: Builder, value: Value, axis: int, like: Value) -> Value:
        """An operand that has no batch must broadcast against it, or be given one."""
        if batch_axes(value) or value.rank < -axis or value.dims[axis] == 1:
            return value
        one = self._one_row(op, value, value.rank + axis, like)
        return one if one.dims[axis] == 1 else self._widened(op, value, value.rank + axis, like)

    def _one_row(self, op: Builder, value: Value, axis: int, like: Value) -> Value:
        per_row = value.dim(axis) // self.stored
        one = op.slice(value, axis, 0, per_row)
        repeats = [self.stored if index == axis else 1 for index in range(value.rank)]
        if self.stored > 1 and (op.Tile(one, repeats).array != value.array).any():
            raise Decline("a constant gives each row of the batch its own values")
        return one

    def _widened(self, op: Builder, value: Value, axis: int, like: Value) -> Value:
        """A tensor that is the same for every row, repeated to the batch of `like`."""
        if batch_axes(value):
            return value
        rows = like.dims[batch_axes(like)[0]]
        if not isinstance(rows, Axis) or rows.name != BATCH or value.dims[axis] != rows.factor * self.stored:
            raise Decline("it joins the batch with a tensor of another layout")
        ones = [[1] * axis, self._size(op, like, 1), [1] * (value.rank - axis - 1)]
        repeats = op.Concat(*ones, axis=0)
        one = self._one_row(op, value, axis, like)
        return op.Expand(one, repeats) if rows.factor == 1 else op.Tile(one, repeats)


def _at(dim: Dim, batch: int) -> int:
    return dim.factor * batch if isinstance(dim, Axis) else dim


def _after_unit_axes(node: Node, x: Value) -> int | None:
    """Where Squeeze or Unsqueeze leaves the batch axis. None if it is squeezed itself."""
    (source,) = batch_axes(x)
    if node.op == "Unsqueeze":
        added = {axis % node.output.rank for axis in node.inputs[1].ints()}
        return [axis for axis in range(node.output.rank) if axis not in added][source]
    axes = node.optional(1)
    removed = {axis % x.rank for axis in axes.ints()} if axes else {source}
    return None if source in removed else source - sum(axis < source for axis in removed)


def with_batch(graph: Graph, axes: Mapping[str, int], size: int | None) -> dict[str, Value]:
    """The graph's inputs with another batch, or an open one."""
    inputs = dict(graph.inputs)
    for name, axis in axes.items():
        dims = list(inputs[name].dims)
        dims[axis] = size or Axis(BATCH, cause=f"input '{name}'")
        inputs[name] = placeholder(name, inputs[name].dtype, dims)
    return inputs


def free_batch(graph: Graph, axes: Mapping[str, int], stored: int) -> Graph:
    """`graph` was traced at the stored batch, with KeepsUnitAxes."""
    inputs = with_batch(graph, axes, None)
    swaps = {graph.inputs[name]: inputs[name] for name in axes}
    return rewrite(graph, _Freer(stored).visit, replace=swaps, inputs=inputs)


def fix_batch(graph: Graph, axes: Mapping[str, int], size: int) -> Graph:
    inputs = with_batch(graph, axes, size)
    return rewrite(graph, replace={graph.inputs[name]: inputs[name] for name in axes}, inputs=inputs)


def with_nms_for_each_row(graph: Graph, axes: Mapping[str, int], size: int) -> Graph | None:
    """For a batch of 1 whose NMS takes the first row, as exporters write it: each row gets a copy of that tail."""
    before_nms = ancestors(value for node in graph.nodes if node.op == "NonMaxSuppression" for value in node.inputs)
    picks = {node for node in before_nms if node.op == "Gather" and not node.attribute("axis", 0)}
    tail = descendants(
        graph,
        [node for node in picks if (node.inputs[0].known_dims or ())[:1] == (1,) and node.inputs[1].const is not None],
    )
    are_rows = all(value.node in tail and (value.known_dims or ())[:1] == (1,) for value in graph.outputs.values())
    if not are_rows or any(node.op in traits.HEAVY for node in tail):
        return None
    crossing = {
        v: None for node in graph.nodes if node in tail for v in node.inputs if v.const is None and v.node not in tail
    }
    head = free_batch(Graph(graph.inputs, {str(index): value for index, value in enumerate(crossing)}), axes, 1)
    fixed, op, rows = fix_batch(head, axes, size), Builder(), []
    for row in range(size):
        with op.at("the rows of the batch"):
            swaps = {
                value: op.slice(fixed.outputs[name], batch_axes(free)[0], row, row + 1)
                if batch_axes(free)
                else fixed.outputs[name]
                for value, (name, free) in zip(crossing, head.outputs.items(), strict=True)
            }
        rows.append(rewrite(graph, builder=op, replace=swaps, inputs=fixed.inputs).outputs)
    with op.at("the rows of the batch"):
        return Graph(fixed.inputs, {name: op.Concat(*(each[name] for each in rows), axis=0) for name in graph.outputs})
