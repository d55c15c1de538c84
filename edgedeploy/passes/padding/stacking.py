"""Joins the branches of an unrolled loop over classes, so that 90 copies of a few small operators become one."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from edgedeploy.graph import INT32, Builder, Graph, Node, Value, constant, rewrite, traits
from edgedeploy.graph.bounds import bounds
from edgedeploy.passes.padding.arrays import take

_FEWEST = 3  # branches
_DEPTH = 32  # operators of a branch


class _Stacker:
    def __init__(self, op: Builder) -> None:
        self.op = op
        self._done: dict[tuple[Value, ...], Value | None] = {}

    def stacked(self, parts: Sequence[Value], depth: int = 0) -> Value | None:
        """Equal to stacking `parts` on a new first axis, or None if they are not computed alike."""
        key = tuple(parts)
        if key not in self._done:
            alike = all(part.is_static and (part.dtype, part.dims) == (parts[0].dtype, parts[0].dims) for part in parts)
            self._done[key] = self._stack(parts, depth) if alike and depth < _DEPTH else None
        return self._done[key]

    def _stack(self, parts: Sequence[Value], depth: int) -> Value | None:
        if all(part.const is not None for part in parts):
            return constant(np.stack([part.array for part in parts]))
        first = parts[0].node
        nodes = [part.node for part in parts if part.node is not None]
        if first is None or len(nodes) < len(parts) or first.op not in _ALIKE or len(set(nodes)) < len(nodes):
            return None
        if any(
            (n.op, n.attrs, len(n.inputs), len(n.operands)) != (first.op, first.attrs, *[len(first.inputs)] * 2)
            for n in nodes
        ):
            return None
        columns = list(zip(*(node.inputs for node in nodes), strict=True))
        if first.op == "Slice" and _shared(columns[0]):
            return self._pieces(nodes)
        if first.op in traits.ELEMENTWISE:
            return self._elementwise(first, columns, depth)
        if first.op == "Gather":
            return self._gather(first, columns, depth)
        source = self.stacked(columns[0], depth + 1)
        if source is not None and first.op == "Reshape":
            return self.op.reshape(source, [len(parts), *first.output.shape])
        if source is None or not all(_shared(column) and column[0].const is not None for column in columns[1:]):
            return None
        if len(columns) < 5:
            return None
        starts, ends, axes, steps = (column[0].array for column in columns[1:])
        return self.op.Slice(source, starts, ends, axes + 1, steps)

    def _elementwise(self, first: Node, columns: Sequence[Sequence[Value]], depth: int) -> Value | None:
        operands = []
        for index, column in enumerate(columns):
            if _shared(column):
                operands.append(column[0])
                continue
            source = None if first.op == "Clip" and index else self.stacked(column, depth + 1)
            if source is None:
                return None
            ones = [1] * (first.output.rank - column[0].rank)
            operands.append(self.op.reshape(source, [len(column), *ones, *column[0].shape]))
        return None if all(map(_shared, columns)) else self.op.node(first.op, operands, first.attrs)[0]

    def _gather(self, first: Node, columns: Sequence[Sequence[Value]], depth: int) -> Value | None:
        data, index = columns[0], self.stacked(columns[1], depth + 1)
        axis = first.attrs["axis"]
        if index is None or (axis and index.rank > 1):
            return None
        if _shared(data):
            return self.op.move_axis(self.op.Gather(data[0], index, axis=axis), axis, 0)
        source = self.stacked(data, depth + 1)
        if source is None or axis or bounds(index)[0] < 0:
            return None
        taken = take(self.op, source, self.op.reshape(self.op.cast(index, INT32), [len(data), first.inputs[1].size]))
        return self.op.reshape(taken, [len(data), *first.output.shape])

    def _pieces(self, nodes: Sequence[Node]) -> Value | None:
        """Slices of one tensor that follow each other along one axis."""
        if any(len(node.inputs) < 5 or any(each.const is None for each in node.inputs[1:]) for node in nodes):
            return None
        cuts = [[each.ints() for each in node.inputs[1:]] for node in nodes]
        if len(cuts[0][0]) != 1:
            return None
        (start,), (end,), (axis,), _ = cuts[0]
        size, shape = end - start, nodes[0].output.shape
        if cuts != [[[start + index * size], [end + index * size], [axis], [1]] for index in range(len(nodes))]:
            return None
        whole = self.op.slice(nodes[0].inputs[0], axis, start, start + len(nodes) * size)
        return self.op.move_axis(self.op.reshape(whole, [*shape[:axis], len(nodes), *shape[axis:]]), axis, 0)


_ALIKE = traits.ELEMENTWISE | {"Gather", "Reshape", "Slice"}


def _shared(column: Sequence[Value]) -> bool:
    first = column[0]
    if first.const is None:
        return all(each is first for each in column)
    return all(
        each.dtype == first.dtype and each.const is not None and np.array_equal(first.const, each.const)
        for each in column
    )


def stack_branches(graph: Graph, leave: Collection[Node]) -> Graph:
    """Moves each Concat of like branches up to where they part, except for the nodes in `leave`."""
    builder = Builder()
    stacker = _Stacker(builder)

    def visit(op: Builder, node: Node) -> Value | None:
        if node.op != "Concat" or node.attrs["axis"] or len(node.inputs) < _FEWEST or node.output.node in leave:
            return None
        joined = stacker.stacked(node.inputs)
        return op.reshape(joined, node.output.shape) if joined else None

    return rewrite(graph, visit, builder=builder)
