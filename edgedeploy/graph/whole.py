"""Floats that hold ids or indices, where a number that is nearly right is wrong."""

from __future__ import annotations

from collections.abc import Sequence

from edgedeploy.graph import traits
from edgedeploy.graph.bounds import EXACT_IN_HALF
from edgedeploy.graph.core import Node, Value

_KEEPING_WHOLE = frozenset({"Add", "Concat", "Max", "Min", "Mul", "Neg", "Sub"})


def before_copying(value: Value) -> Value:
    """The tensor whose numbers `value` only lays out anew."""
    while node := value.made_by(*traits.COPYING):
        value = node.inputs[0]
    return value


def whole_operands(node: Node) -> Sequence[Value]:
    """The operands which, if they are whole numbers, make the result whole. Empty if there are no such."""
    if node.op in traits.COPYING:
        return node.inputs[:1]
    if node.op in ("Pad", "Where"):
        return [value for value in node.inputs if value.dtype == node.output.dtype]
    return node.inputs if node.op in _KEEPING_WHOLE else ()


def id_sources(value: Value) -> list[Value]:
    """The wide integers and tables of large whole numbers that a float is made of. Empty if it may be a fraction."""
    found, pending, seen = [], [value] if value.is_float else [], {value}
    while pending:
        each = pending.pop()
        if each.const is not None:
            if not (abs(each.const) < 2**24).all() or (each.const % 1).any():
                return []
            if each.size > 1 and abs(each.const).max() > EXACT_IN_HALF and each.const.min() < each.const.max():
                found.append(each)
        elif (cast := each.made_by("Cast")) and not cast.inputs[0].is_float:
            found += [source for source in cast.inputs if source.dtype.itemsize >= 4]  # narrow ones are magnitudes
        elif each.node and (operands := whole_operands(each.node)):
            pending += set(operands) - seen
            seen.update(operands)
        else:
            return []
    return found
