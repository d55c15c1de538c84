"""Sequences and optionals exist only while a model is traced, as Python lists and None."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from edgedeploy.graph.builder import Builder
from edgedeploy.graph.control import Item, tensor
from edgedeploy.graph.core import BOOL, INT64, Decline, Value, constant

Attrs = Mapping[str, Any]


def _items(item: Item) -> list[Value]:
    if not isinstance(item, list):
        raise Decline("its input is not a sequence that the model builds itself")
    return list(item)


def _position(operands: Sequence[Item], index: int, default: int) -> int:
    return tensor(operands[index]).ints()[0] if index < len(operands) else default


def _insert(op: Builder, operands: Sequence[Item], attrs: Attrs) -> list[Item]:
    items = _items(operands[0])
    items.insert(_position(operands, 2, len(items)), tensor(operands[1]))
    return [items]


def _erase(op: Builder, operands: Sequence[Item], attrs: Attrs) -> list[Item]:
    items = _items(operands[0])
    del items[_position(operands, 1, -1)]
    return [items]


def _at(op: Builder, operands: Sequence[Item], attrs: Attrs) -> list[Item]:
    items, position = _items(operands[0]), tensor(operands[1])
    if position.const is None:
        return [op.Gather(op.stack(items), op.reshape(position, []), axis=0)]
    return [items[position.ints()[0]]]


def _concat(op: Builder, operands: Sequence[Item], attrs: Attrs) -> list[Item]:
    items = _items(operands[0])
    return [op.stack(items, attrs["axis"]) if attrs.get("new_axis") else op.Concat(*items, axis=attrs["axis"])]


def _split(op: Builder, operands: Sequence[Item], attrs: Attrs) -> list[Item]:
    x, axis = tensor(operands[0]), attrs.get("axis", 0)
    split = tensor(operands[1]) if len(operands) > 1 else None
    if split is not None and split.rank == 1:
        sizes = split.ints()
    else:
        part = split.ints()[0] if split else 1
        sizes = [min(part, x.dim(axis) - start) for start in range(0, x.dim(axis), part)]
    parts = op.node("Split", [x, sizes], {"axis": axis}, len(sizes))
    return [list(parts) if split or attrs.get("keepdims", 1) else [op.Squeeze(part, [axis]) for part in parts]]


OPERATORS: dict[str, Callable[[Builder, Sequence[Item], Attrs], list[Item]]] = {
    "ConcatFromSequence": _concat,
    "Optional": lambda op, operands, attrs: [operands[0] if operands else None],
    "OptionalGetElement": lambda op, operands, attrs: [operands[0]],
    "OptionalHasElement": lambda op, operands, attrs: [constant(bool(operands) and operands[0] is not None, BOOL)],
    "SequenceAt": _at,
    "SequenceConstruct": lambda op, operands, attrs: [[tensor(item) for item in operands]],
    "SequenceEmpty": lambda op, operands, attrs: [[]],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda op, operands, attrs: [constant(len(_items(operands[0])), INT64)],
    "SplitToSequence": _split,
}
