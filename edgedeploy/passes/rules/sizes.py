"""Sizes that an exporter computes in floats, as in floor(height * 0.5), computed in integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from edgedeploy.graph import FLOAT, INT64, Builder, Decline, Node, Value, constant, traits
from edgedeploy.graph.bounds import bounds
from edgedeploy.graph.infer import SHAPE_OPERANDS, shape_operands
from edgedeploy.passes.rules.registry import rule

_LARGEST_DENOMINATOR = 1024
_SIZES = np.arange(1 << 14)  # on all of which a fraction must round as its float does
_REARRANGING = traits.RESHAPING | {"Gather", "Slice"}


class _Ratio(NamedTuple):
    top: Value  # integers
    bottom: int


def _of_constant(numbers: np.ndarray, *, inverted: bool = False) -> _Ratio:
    """With `inverted`, of their reciprocals."""
    fractions = []
    for number in numbers.astype(FLOAT).flat:
        if not np.isfinite(number) or (inverted and number == 0):
            raise Decline("a size is scaled by something that is no fraction")
        exact = Fraction(float(number)).limit_denominator(_LARGEST_DENOMINATOR) ** (-1 if inverted else 1)
        as_float = _SIZES.astype(FLOAT) / number if inverted else _SIZES.astype(FLOAT) * number
        if any(
            (np.floor(sign * as_float) != sign * _SIZES * exact.numerator // exact.denominator).any()
            for sign in (1, -1)
        ):
            raise Decline(f"no fraction rounds every size as {number:g} does")
        fractions.append(exact)
    bottom = math.lcm(*(each.denominator for each in fractions))
    return _Ratio(constant(np.reshape([int(each * bottom) for each in fractions], numbers.shape), INT64), bottom)


def _is_never_negative(value: Value) -> bool:
    """Unlike `bounds`, this knows that sizes are too small for a product to wrap."""
    node = value.made_by("Add", "Cast", "Concat", "Div", "Mul", *_REARRANGING)
    operands = () if node is None else node.inputs[:1] if node.op in _REARRANGING else node.inputs
    return bounds(value)[0] >= 0 or (bool(operands) and all(map(_is_never_negative, operands)))


def _rounded(ratio: _Ratio, how: str) -> _Ratio:
    """Integer division truncates, as a Cast does."""
    if ratio.bottom > 1 and how != "Cast" and not _is_never_negative(ratio.top):
        raise Decline("a size that is rounded may be negative")
    return _Ratio((ratio.top + (ratio.bottom - 1 if how == "Ceil" else 0)) / ratio.bottom, 1)


def _as_ratio(op: Builder, value: Value) -> _Ratio:
    node = value.node
    if value.const is not None:
        return _of_constant(value.const) if value.is_float else _Ratio(op.cast(value, INT64), 1)
    if node is None or node.op in ("Shape", "Size"):
        if value.is_float:
            raise Decline("a size comes from a float input")
        return _Ratio(op.cast(value, INT64), 1)
    if node.inputs[0].dtype.kind == "b":
        raise Decline("a size comes from a condition")
    x = _as_ratio(op, node.inputs[0])
    if node.op in ("Floor", "Ceil") or (node.op == "Cast" and not value.is_float):
        return _rounded(x, node.op)
    if node.op in ("Cast", "Neg"):
        return x if node.op == "Cast" else _Ratio(x.top * -1, x.bottom)
    if node.op in _REARRANGING:
        return _Ratio(op.node(node.op, [x.top, *node.operands[1:]], node.attrs)[0], x.bottom)
    if node.op == "Div" and not value.is_float:
        return _Ratio(x.top / _as_ratio(op, node.inputs[1]).top, 1)
    if node.op in ("Mul", "Div"):
        y = _of_constant(node.inputs[1].array, inverted=True) if node.op == "Div" else _as_ratio(op, node.inputs[1])
        return _Ratio(x.top * y.top, x.bottom * y.bottom)
    if node.op in ("Add", "Concat", "Max", "Min", "Sub"):
        parts = [x, *(_as_ratio(op, each) for each in node.inputs[1:])]
        bottom = math.lcm(*(part.bottom for part in parts))
        return _Ratio(op.node(node.op, [part.top * (bottom // part.bottom) for part in parts], node.attrs)[0], bottom)
    raise Decline(f"a size passes through {node.op}")


@rule(*SHAPE_OPERANDS, cost=3)
def sizes_in_integers(op: Builder, node: Node) -> Sequence[Value]:
    """Each float on the way is an integer over a fixed denominator."""
    computed = [value for value in shape_operands(node) if not value.is_float]
    exact = {value: op.cast(_as_ratio(op, value).top, value.dtype) for value in computed}
    if all(new is old for old, new in exact.items()):
        raise Decline("it has no sizes that are computed in floats")
    return op.copy(node, [value and exact.get(value, value) for value in node.operands])
