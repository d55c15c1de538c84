"""Moves a reordering of the channels down the graph, until a convolution's weights can take it over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Builder, Node, Value

_UNARY = ("Cast", "Clip", "Relu", "Round", "Identity", "QuantizeLinear", "DequantizeLinear")
_BINARY = ("Add", "Sub", "Mul", "Div")
_SPATIAL = ("MaxPool", "AveragePool")


@dataclass(frozen=True)
class _Pending:
    raw: Value
    axis: int
    order: tuple[int, ...]  # the reordered tensor's channel i is raw's channel order[i]


class Reordering:
    """Each step leaves a Gather that is right as it stands. One that no node reads drops out of the graph."""

    def __init__(self) -> None:
        self._pending: dict[Value, _Pending] = {}

    def reorder(self, op: Builder, raw: Value, axis: int, order: Sequence[int]) -> Value:
        result = op.Gather(raw, np.array(order, np.int64), axis=axis)
        self._pending[result] = _Pending(raw, axis, tuple(order))
        return result

    def visit(self, op: Builder, node: Node) -> Value | None:
        found = [self._pending.get(value) for value in node.inputs]
        if not any(found) or len(node.outputs) != 1:
            return None
        if node.op == "Concat":
            return self._concat(op, node, [each for each in found if each]) if all(found) else None
        if node.op in _BINARY:
            return self._binary(op, node, next(each for each in found if each))
        first = found[0]
        if first is None or any(found[1:]):
            return None
        rest = list(node.operands[1:])
        if node.op == "Conv" and first.axis == 1 and node.attrs["group"] == 1:
            weights = op.Gather(node.inputs[1], np.argsort(first.order), axis=1)
            return op.copy(node, [first.raw, weights, *rest[1:]])[0]
        axis = list(node.attrs["perm"]).index(first.axis) if node.op == "Transpose" else first.axis
        if node.op == "Transpose" or _spares(node, axis):
            return self.reorder(op, op.copy(node, [first.raw, *rest])[0], axis, first.order)
        return None

    def _binary(self, op: Builder, node: Node, pending: _Pending) -> Value | None:
        operands = []
        for value in node.inputs:
            if self._pending.get(value) is pending:
                operands.append(pending.raw)
            elif value.const is None or value.rank > pending.raw.rank:
                return None
            else:
                axis = pending.axis - pending.raw.rank + value.rank
                varies = axis >= 0 and value.shape[axis] > 1
                operands.append(op.Gather(value, np.argsort(pending.order), axis=axis) if varies else value)
        return self.reorder(op, op.copy(node, operands)[0], pending.axis, pending.order)

    def _concat(self, op: Builder, node: Node, parts: Sequence[_Pending]) -> Value | None:
        axis = node.attrs["axis"] % node.output.rank
        if any(part.axis != axis for part in parts):
            return None
        order: list[int] = []
        for part in parts:
            order += [len(order) + channel for channel in part.order]
        return self.reorder(op, op.copy(node, [part.raw for part in parts])[0], axis, order)


def _spares(node: Node, axis: int) -> bool:
    """Whether the node treats every channel alike, and leaves each where it is."""
    rank, rest = node.inputs[0].rank, node.inputs[1:]
    if any(value.const is None for value in rest):
        return False
    if node.op == "Slice":
        axes = node.optional(3)
        return axes is not None and axis not in [each % rank for each in axes.ints()]
    if node.op == "Pad":
        return node.optional(3) is None and rest[0].ints()[axis::rank] == [0, 0]
    return (node.op in _UNARY and all(value.size == 1 for value in rest)) or (node.op in _SPATIAL and axis == 1)
