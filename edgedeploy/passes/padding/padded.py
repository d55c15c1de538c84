"""A tensor with run-time lengths, held in a fixed shape, and what the handlers of operators do with one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgedeploy.graph import BOOL, FLOAT, INT32, Builder, Decline, Node, Operand, Value
from edgedeploy.graph.bounds import EXACT_IN_HALF, bounds
from edgedeploy.passes.padding.arrays import along, counting, step
from edgedeploy.passes.padding.lengths import Length, Lengths

LARGEST = 1 << 26  # elements of a tensor whose size the padding decides


@dataclass(frozen=True)
class Padded:
    """Only the first `lengths[axis]` entries of an axis are real. The rest hold anything."""

    value: Value
    lengths: Mapping[int, Length] = field(default_factory=dict)

    def size(self, axis: int) -> Length:
        return self.lengths.get(axis) or Length(self.value.dim(axis))

    @property
    def sizes(self) -> list[Length]:
        return [self.size(axis) for axis in range(self.value.rank)]

    @property
    def whole(self) -> Value:
        if self.lengths:
            raise Decline("an operand has a run-time length where none is supported")
        return self.value

    def besides(self, *axes: int) -> dict[int, Length]:
        return {axis: size for axis, size in self.lengths.items() if axis not in axes}


class Padding:
    def __init__(self, op: Builder) -> None:
        self.op = op
        self.sizes = Lengths(op)

    def make(self, value: Value, lengths: Mapping[int, Length] | Sequence[Length]) -> Padded:
        """Drops the padding that is never needed, so that a length which turns out fixed gives a plain tensor."""
        kept = {}
        for axis, size in lengths.items() if isinstance(lengths, Mapping) else enumerate(lengths):
            if size.high < 0 or size.low > value.dim(axis):
                raise Decline("its sizes do not fit its operands")
            size = self.sizes.least(size, value.dim(axis))
            value = self.op.slice(value, axis, 0, size.high)
            if size.terms:
                kept[axis] = size
        return Padded(value, kept)

    def read(self, operand: Padded | None) -> list[Length]:
        return [] if operand is None else self.sizes.read(operand.whole)

    def room(self, sizes: Sequence[Length]) -> list[int]:
        """The shape that holds these sizes at their largest."""
        shape = [max(size.high, 0) for size in sizes]
        if np.prod(shape, dtype=float) > LARGEST:
            raise Decline("nothing in the model bounds its size")
        return shape

    def mask(self, length: Length, size: int) -> Value:
        """bool [size]: true for the first `length`."""
        if size < EXACT_IN_HALF and max(length.high, -length.low) <= EXACT_IN_HALF:
            return self.op.Greater(self.op.cast(self.sizes.value(length), FLOAT), np.arange(size, dtype=FLOAT))
        return self.op.Greater(self.op.cast(step(self.op, self.sizes.value(length) - counting(size)), FLOAT), 0.5)

    def real(self, x: Padded, axes: Iterable[int] | None = None) -> Value | None:
        """A mask of the real entries that broadcasts to `x`, or None if these axes have no padding."""
        found = None
        for axis in x.lengths if axes is None else (axis for axis in axes if axis in x.lengths):
            mask = along(self.op, self.mask(x.lengths[axis], x.value.dim(axis)), axis, x.value.rank)
            found = mask if found is None else self.op.And(found, mask)
        return found

    def where(self, mask: Value, yes: Value, no: Operand) -> Value:
        if yes.dtype != BOOL:
            return self.op.Where(mask, yes, no)
        other = self.op.cast(no, FLOAT) if isinstance(no, Value) else no
        return self.op.Greater(self.op.Where(mask, self.op.cast(yes, FLOAT), other), 0.5)

    def fill(self, x: Padded, content: Operand = 0, axes: Iterable[int] | None = None) -> Value:
        mask = self.real(x, axes)
        return x.value if mask is None else self.where(mask, x.value, content)

    def at(self, value: Value, axis: int, index: Value) -> Value:
        """Gather, with the indices held within the axis."""
        return self.op.Gather(value, self.op.Max(self.op.Min(index, value.dim(axis) - 1), 0), axis=axis)

    def resized(self, value: Value, axis: int, size: int) -> Value:
        if size <= value.dim(axis):
            return self.op.slice(value, axis, 0, size)
        if value.size == 0:
            return self.op.Expand(
                self.op.cast(counting(1), value.dtype), [*value.shape[:axis], size, *value.shape[axis + 1 :]]
            )
        return self.at(value, axis, counting(size))

    def stretched(self, x: Padded, axis: int, size: int) -> Value:
        """`size` entries, of which those past the length repeat the last real one."""
        return self.at(x.value, axis, self.op.Min(counting(size), self.sizes.value(x.size(axis) - 1)))

    def indices(self, index: Padded, into: Sequence[Length]) -> Value:
        """Indices that are safe to follow: 0 in the padding, and counted from the front of axes of these sizes."""
        op, (low, high) = self.op, bounds(index.value)
        value = index.value if 0 <= low <= high < min(size.high for size in into) else self.fill(index)
        if low >= 0 or not any(size.terms for size in into):
            return value
        value = op.cast(value, INT32)
        lengths = op.Concat(*map(self.sizes.value, into), axis=0)
        wrapped = value + step(op, 0 - value) * (op.reshape(lengths, []) if len(into) == 1 else lengths)
        return op.cast(op.Max(wrapped, 0), index.value.dtype)

    def trimmed(self, x: Padded) -> Value:
        """The tensor with its true, run-time shape."""
        value = x.value
        for axis, size in x.lengths.items():
            value = self.op.Slice(value, [0], self.op.cast(self.sizes.value(size), "int64"), [axis], [1])
        return value


Operands = Sequence[Padded | None]
Handler = Callable[[Padding, Node, Operands], Padded | Sequence[Padded]]

HANDLERS: dict[str, Handler] = {}


def handles(*ops: str) -> Callable[[Handler], Handler]:
    """Declares a function that gives a node's outputs in fixed shapes, or raises Decline."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register


def given(operands: Operands) -> list[Padded]:
    return [operand for operand in operands if operand is not None]


def optional(operands: Operands, index: int) -> Padded | None:
    return operands[index] if index < len(operands) else None


def others(operands: Operands, start: int = 1) -> list[Value | None]:
    """The operands from `start` on, none of which may be padded."""
    return [operand.whole if operand else None for operand in operands[start:]]


def axis_of(node: Node, x: Padded) -> int:
    return int(node.attrs["axis"] % x.value.rank)
