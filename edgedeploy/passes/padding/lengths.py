"""Run-time lengths as sums of bounded unknowns, so that `n + (100 - n)` is known to be 100."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import INT32, INT64, Builder, Decline, Node, Value, constant, traits
from edgedeploy.graph.bounds import bounds
from edgedeploy.graph.core import Array
from edgedeploy.graph.sizes import SMALL

ENDLESS = 2**30  # stands for the largest integer, which exporters write for "no limit", and leaves room to add to


@dataclass(frozen=True, eq=False)
class Unknown:
    serial: int
    value: Value  # int32 [1]
    low: int
    high: int


@dataclass(frozen=True)
class Length:
    """`number` plus a multiple of each unknown. Equal sums compare equal."""

    number: int
    terms: tuple[tuple[Unknown, int], ...] = ()

    @property
    def fixed(self) -> int | None:
        return None if self.terms else self.number

    @property
    def low(self) -> int:
        return self.number + sum(times * (each.low if times > 0 else each.high) for each, times in self.terms)

    @property
    def high(self) -> int:
        return -(self * -1).low

    def __add__(self, other: Length | int) -> Length:
        other, terms = _size(other), dict(self.terms)
        for each, times in other.terms:
            terms[each] = terms.get(each, 0) + times
        kept = sorted((term for term in terms.items() if term[1]), key=lambda term: term[0].serial)
        return Length(self.number + other.number, tuple(kept))

    def __sub__(self, other: Length | int) -> Length:
        return self + _size(other) * -1

    def __mul__(self, factor: int) -> Length:
        return Length(self.number * factor, tuple((each, times * factor) for each, times in self.terms if factor))


def _size(size: Length | int) -> Length:
    return size if isinstance(size, Length) else Length(size)


def _array(sizes: Sequence[Length], shape: Sequence[int]) -> Array:
    return np.array(sizes, object).reshape(shape)


class Lengths:
    """Computes with sizes, gives each as a tensor, and reads the sizes that a model's own arithmetic holds."""

    def __init__(self, op: Builder) -> None:
        self.op = op
        self._serial = itertools.count()
        self._unknowns: dict[Hashable, Length] = {}
        self._read: dict[Value, Array | None] = {}

    def value(self, size: Length | int) -> Value:
        """int32 [1]."""
        size = _size(size)
        if any(abs(number) >= 2**31 for number in (size.number, *(times for _, times in size.terms))):
            raise Decline("a length may pass 2^31")
        parts = [self.op.Mul(each.value, times) for each, times in size.terms]
        total = functools.reduce(self.op.Add, [*parts, constant([size.number], INT32)])
        self._read[total] = _array([size], [1])
        return total

    def unknown(self, value: Value, low: int, high: int) -> Length:
        if value.const is not None or low == high:
            return Length(low if value.const is None else value.ints()[0])
        return self._named(value, low, high, lambda: self.op.reshape(value, [1]))

    def _named(self, key: Hashable, low: int, high: int, make: Callable[[], Value]) -> Length:
        if low == high:
            return Length(low)
        if key not in self._unknowns:
            value = make()
            self._unknowns[key] = Length(0, ((Unknown(next(self._serial), value, low, high), 1),))
            # The builder joins reshapes, so the model's arithmetic may come to read the tensor before this one.
            source = node.inputs[0] if (node := value.made_by("Reshape")) else value
            self._read.setdefault(source, _array([self._unknowns[key]], source.shape))
        return self._unknowns[key]

    def least(self, a: Length | int, b: Length | int) -> Length:
        a, b = _size(a), _size(b)
        if (a - b).high <= 0 or (a - b).low >= 0:
            return a if (a - b).high <= 0 else b
        low, high = min(a.low, b.low), min(a.high, b.high)
        return self._named(("min", frozenset((a, b))), low, high, lambda: self.op.Min(self.value(a), self.value(b)))

    def most(self, a: Length | int, b: Length | int) -> Length:
        a, b = _size(a), _size(b)
        if (a - b).high <= 0 or (a - b).low >= 0:
            return b if (a - b).high <= 0 else a
        low, high = max(a.low, b.low), max(a.high, b.high)
        return self._named(("max", frozenset((a, b))), low, high, lambda: self.op.Max(self.value(a), self.value(b)))

    def greater(self, a: Length | int, b: Length | int) -> Length:
        """1 or 0."""
        return self.least(self.most(_size(a) - b, 0), 1)

    def equal(self, a: Length | int, b: Length | int) -> Length:
        return Length(1) - self.greater(a, b) - self.greater(b, a)

    def times(self, a: Length, b: Length) -> Length:
        if not a.terms or not b.terms:
            return a * b.number if a.terms else b * a.number
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        key = ("product", frozenset((a, b)))
        return self._named(key, min(corners), max(corners), lambda: self.op.Mul(self.value(a), self.value(b)))

    def product(self, sizes: Sequence[Length]) -> Length:
        return functools.reduce(self.times, sizes, Length(1))

    def divided(self, a: Length, by: int) -> Length:
        """Rounded down; `a` is not negative."""
        if not any(times % by for _, times in a.terms):
            return Length(a.number // by, tuple((each, times // by) for each, times in a.terms))
        low, high = max(a.low, 0) // by, a.high // by
        return self._named(("quotient", a, by), low, high, lambda: self.op.Div(self.op.Max(self.value(a), 0), by))

    def choose(self, condition: Length, yes: Length, no: Length) -> Length:
        if not condition.terms or yes == no:
            return yes if condition.number else no
        if condition in (self.greater(yes, no), Length(1) - self.greater(no, yes)):
            return self.most(yes, no)
        if condition in (self.greater(no, yes), Length(1) - self.greater(yes, no)):
            return self.least(yes, no)
        low, high = min(yes.low, no.low), max(yes.high, no.high)
        key = ("choice", condition, yes, no)
        return self._named(key, low, high, lambda: self.value(no + self.times(condition, yes - no)))

    def read(self, value: Value) -> list[Length]:
        """The elements of a small tensor of whole numbers."""
        stack = [value]
        while stack:
            top = stack[-1]
            node = top.node if top.node and _follows(top.node) else None
            if top in self._read:
                stack.pop()
            elif node and (missing := [each for each in node.inputs if each not in self._read]):
                stack += missing
            else:
                found = self._through(node, top) if node else None
                self._read[stack.pop()] = self._opaque(top) if found is None else found
        sizes = self._read[value]
        if sizes is None:
            raise Decline("a size is not a short list of whole numbers")
        return list(sizes.reshape(-1))

    def _opaque(self, value: Value) -> Array | None:
        if not _small(value) or value.dtype.kind not in "iubf":
            return None
        if value.const is not None:
            numbers = value.const.astype(np.float64).reshape(-1).clip(-ENDLESS, ENDLESS)
            return None if (numbers % 1).any() else _array([Length(int(each)) for each in numbers], value.shape)
        if value.is_float:
            return None
        low, high = bounds(value)
        flat = self.op.reshape(value, [value.size])
        if value.dtype == INT64 and max(-low, high) > ENDLESS:
            flat = self.op.Min(self.op.Max(flat, -ENDLESS), ENDLESS)
        parts = (self.op.slice(self.op.cast(flat, INT32), 0, index, index + 1) for index in range(value.size))
        low, high = (int(np.clip(edge, -ENDLESS, ENDLESS)) for edge in (low, high))
        return _array([self.unknown(part, low, high) for part in parts], value.shape)

    def _through(self, node: Node, result: Value) -> Array | None:
        operands = [found for each in node.inputs if (found := self._read[each]) is not None]
        if len(operands) < len(node.inputs):
            return None
        if node.op in _MOVES:
            return self._moved(node, result, operands)
        if node.op in ("ReduceProd", "ReduceSum"):
            flat = list(operands[0].reshape(-1))
            total = self.product(flat) if node.op == "ReduceProd" else sum(flat, Length(0))
            return _array([total], result.shape) if result.size == 1 else None
        rows = zip(*(np.broadcast_to(each, result.shape).reshape(-1) for each in operands), strict=True)
        sizes = [self._element(node, row) for row in rows]
        known = [size for size in sizes if size is not None]
        return _array(known, result.shape) if len(known) == len(sizes) else None

    def _moved(self, node: Node, result: Value, operands: Sequence[Array]) -> Array | None:
        """Runs the node on the elements' positions."""
        data = operands if node.op == "Concat" else operands[:1]
        others = node.operands[len(data) :]
        if any(each is not None and each.const is None for each in others):
            return None
        starts = itertools.accumulate((each.size for each in data), initial=0)
        positions = [
            np.arange(each.size).reshape(each.shape) + start for each, start in zip(data, starts, strict=False)
        ]
        moved = self.op.copy(node, [*map(constant, positions), *others])[result.index]
        return _array(list(np.concatenate(data, axis=None)[moved.ints()]), result.shape)

    def _element(self, node: Node, row: Sequence[Length]) -> Length | None:
        a, b, kind = row[0], row[-1], node.output.dtype
        if node.op == "Cast":
            if kind.kind == "b":
                return Length(1) - self.equal(a, 0)
            return a if kind.itemsize >= 4 and (kind.kind != "u" or a.low >= 0) else None
        if node.op == "Div":
            return self.divided(a, b.number) if kind.kind != "f" and a.low >= 0 and (b.fixed or 0) > 0 else None
        return _ARITHMETIC[node.op](self, *row)


_MOVES = traits.SLICING | traits.REPEATING | {"Concat", "Gather", "Reshape", "Transpose"}  # of a vector of lengths
_ARITHMETIC: dict[str, Callable[..., Length]] = {
    "Abs": lambda sizes, a: sizes.most(a, a * -1),
    "Add": lambda sizes, a, b: a + b,
    "And": Lengths.least,
    "Equal": Lengths.equal,
    "Greater": Lengths.greater,
    "GreaterOrEqual": lambda sizes, a, b: Length(1) - sizes.greater(b, a),
    "Less": lambda sizes, a, b: sizes.greater(b, a),
    "LessOrEqual": lambda sizes, a, b: Length(1) - sizes.greater(a, b),
    "Max": lambda sizes, *each: functools.reduce(sizes.most, each),
    "Min": lambda sizes, *each: functools.reduce(sizes.least, each),
    "Mul": Lengths.times,
    "Neg": lambda sizes, a: a * -1,
    "Not": lambda sizes, a: Length(1) - a,
    "Or": Lengths.most,
    "Relu": lambda sizes, a: sizes.most(a, 0),
    "Sub": lambda sizes, a, b: a - b,
    "Sum": lambda sizes, *each: sum(each, Length(0)),
    "Where": Lengths.choose,
}
_FOLLOWED = _MOVES | _ARITHMETIC.keys() | {"Cast", "Div", "ReduceProd", "ReduceSum"}


def _small(value: Value) -> bool:
    return value.is_static and math.prod(value.shape) <= 2 * SMALL


def _follows(node: Node) -> bool:
    return node.op in _FOLLOWED and all(map(_small, (*node.inputs, *node.outputs)))
