"""Exact integer arithmetic from Add, Sub, Mul, Div, Min, Max and Equal, or from FP16 where the values are small."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Decline, Node, Value
from edgedeploy.graph.bounds import EXACT_IN_HALF, bounds, exact_in_half, magnitude
from edgedeploy.passes.rules._formulas import integers, mirrored
from edgedeploy.passes.rules.registry import rule

_LIMB = 16  # bits handled at once, so that no constant passes int32 even where the tensor is int64
_SHIFT = 30  # likewise

# Operators that only place elements, and that a device may have for floats alone -> the operands that hold them.
_PLACING: dict[str, slice] = {
    **dict.fromkeys(("DepthToSpace", "Expand", "Gather", "Slice", "SpaceToDepth", "Tile", "Transpose"), slice(1)),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Concat": slice(None),
}
# Operators that give whole numbers for whole numbers -> which of their operands hold those numbers.
_WHOLE: dict[str, slice] = {
    "Where": slice(1, 3),
    **dict.fromkeys(("ArgMax", "ArgMin", "CumSum", "ReduceMax", "ReduceMin", "ReduceSum", "TopK"), slice(1)),
    **dict.fromkeys(("Add", "Equal", "Greater", "Less", "MatMul", "Max", "Min", "Mul", "Sub"), slice(None)),
}


def _integer_data(node: Node, data: slice) -> list[Value]:
    values = [x for x in node.operands[data] if x is not None]
    if values[0].dtype.kind not in "iu":
        raise Decline(f"it needs integers, and has {values[0].dtype}")
    return values


@rule("Greater", "Less", "GreaterOrEqual", "LessOrEqual", cost=1)
def integer_comparison_as_equality(op: Builder, node: Node) -> Value:
    """a >= b is max(a, b) == a, and a < b is its negation. No difference is taken, so nothing overflows."""
    a, b = integers(node)
    extreme = op.Max(a, b) if node.op in ("GreaterOrEqual", "Less") else op.Min(a, b)
    equal = op.Equal(extreme, a)
    return equal if node.op.endswith("OrEqual") else op.Not(equal)


@rule(*_WHOLE, cost=2)
def small_integers_as_floats(op: Builder, node: Node) -> Sequence[Value]:
    """FP16 holds every integer up to 2048."""
    data = _WHOLE[node.op]
    values = _integer_data(node, data)
    results = [] if node.op.startswith("Arg") else [node.output]
    if not exact_in_half(*values, *results):
        raise Decline(f"its integers may pass {EXACT_IN_HALF}, where FP16 stops being exact")
    operands = list(node.operands)
    operands[data] = [x and op.cast(x, FLOAT) for x in operands[data]]
    computed = op.node(node.op, operands, node.attrs, len(node.outputs))
    return [op.cast(new, old.dtype) for new, old in zip(computed, node.outputs, strict=True)]


@rule(*_PLACING, cost=8)
def integers_moved_as_digits(op: Builder, node: Node) -> Sequence[Value]:
    """Moves each base-2048 digit as a float, and adds the digits up again."""
    data = _PLACING[node.op]
    values = _integer_data(node, data)
    if node.attribute("reduction", "none") != "none":
        raise Decline("digits cannot be reduced one by one")
    rest, dtype, digits = list(node.operands[data]), values[0].dtype, []
    for _ in range(0, max(int(max(map(magnitude, values))).bit_length(), 1), 11):
        higher = [x and x / EXACT_IN_HALF for x in rest]
        operands = list(node.operands)
        operands[data] = [
            x and high and op.cast(op.Clip(x - high * EXACT_IN_HALF, -EXACT_IN_HALF * (dtype.kind == "i"), 2047), FLOAT)
            for x, high in zip(rest, higher, strict=True)
        ]
        digits.append([op.cast(x, dtype) for x in op.node(node.op, operands, node.attrs, len(node.outputs))])
        rest = higher
    return [_from_digits(column, EXACT_IN_HALF) for column in zip(*digits, strict=True)]


def _from_digits(digits: Sequence[Value], base: int) -> Value:
    """The lowest digit comes first."""
    total = digits[-1]
    for digit in reversed(digits[:-1]):
        total = total * base + digit
    return total


def _minus_one_if_negative(op: Builder, x: Value) -> Value:
    return op.Max(op.Min(x, 0), -1)


def _floor_divide(op: Builder, x: Value, divisor: Value | int) -> Value:
    """For a positive divisor. A negative x is mirrored, so that truncating and flooring agree."""
    if bounds(x)[0] >= 0:
        return x / divisor
    negative = _minus_one_if_negative(op, x)
    quotient = op.Max(op.Max(x, mirrored(x)), 0) / divisor
    return quotient * (negative * 2 + 1) + negative


@rule("Div")
def division_of_magnitudes(op: Builder, node: Node) -> Value:
    """sign(b) * floor((a + |b| - 1) / |b|) for a negative a, so that the device never divides a negative number"""
    a, b = integers(node)
    if min(bounds(a)[0], bounds(b)[0]) >= 0:
        raise Decline("nothing is negative")
    size = op.Max(op.Abs(b), 1)
    raised = a if bounds(a)[0] >= 0 else a - _minus_one_if_negative(op, a) * (size - 1)
    return _floor_divide(op, raised, size) * op.Sign(b)


@rule("Pow", cost=1)
def integer_power_by_squaring(op: Builder, node: Node) -> Value:
    """The product of x^(2^i) over the exponent's bits. Past 63 only -1, 0 and 1 do not overflow, so parity decides."""
    x, exponent = integers(node)
    if exponent.is_float and (exponent.array % 1).any():
        raise Decline("its exponent has a fraction")
    signed = op.cast(exponent, x.dtype)
    n = op.Max(op.Abs(signed), 0)
    rest, square, factors = op.Min(n, op.Mod(n, 2, fmod=1) + 62), x, []
    for _ in range(max(int(min(magnitude(exponent), 63)).bit_length(), 1)):
        higher = op.Max(rest, 0) / 2
        factors.append((rest - higher * 2) * (square - 1) + 1)
        rest, square = higher, square * square
    result = factors[0]
    for factor in factors[1:]:
        result = result * factor
    if bounds(exponent)[0] >= 0:
        return result
    return op.Where(op.And(op.Less(signed, 0), op.Greater(op.Abs(x), 1)), 0, result)


@rule("BitwiseNot")
def bitwise_not_as_difference(op: Builder, node: Node) -> Value:
    return mirrored(node.inputs[0])


@rule("BitwiseOr", "BitwiseXor")
def bitwise_or_as_and(op: Builder, node: Node) -> Value:
    """a + b, less the bits that they share: once for Or, twice for Xor"""
    a, b = node.inputs
    shared = op.BitwiseAnd(a, b)
    return (a - shared) + (b if node.op == "BitwiseOr" else b - shared)


@rule("BitwiseAnd")
def low_bits_as_remainder(op: Builder, node: Node) -> Value:
    """x & (2^k - 1) is x mod 2^k"""
    x, mask = sorted(node.inputs, key=lambda value: value.const is not None)
    ones = mask.array
    if ones.min() < 0 or ones.max() >= min(2**_SHIFT, np.iinfo(x.dtype).max) or (ones & (ones + 1)).any():
        raise Decline("its mask is not the lowest bits")
    return op.Min(op.Max(x - _floor_divide(op, x, mask + 1) * (mask + 1), 0), mask)


@rule("BitwiseAnd", cost=1)
def bitwise_and_as_products(op: Builder, node: Node) -> Value:
    """The sum of 2^i * a_i * b_i, with the bits along a new axis"""
    a, b = node.inputs
    if a.dtype.itemsize < 4:
        raise Decline(f"{a.dtype} is too narrow for its constants")
    # A side that is never negative has no bits above its highest, so neither has the result.
    highest = [bounds(x)[1] for x in (a, b) if bounds(x)[0] >= 0]
    width = min(int(min(highest, default=max(magnitude(a), magnitude(b)))).bit_length(), 8 * a.dtype.itemsize)
    weights, limbs = 2 ** np.arange(_LIMB), []
    for _ in range(0, max(width, 1), _LIMB):
        shifted = [op.Unsqueeze(op.BitwiseAnd(x, 2**_LIMB - 1), [x.rank]) / weights for x in (a, b)]
        bits = [op.BitwiseAnd(x, 1) for x in shifted]
        limbs.append(op.ReduceSum(bits[0] * bits[1] * weights, [-1], keepdims=0))
        a, b = (_floor_divide(op, x, 2**_LIMB) for x in (a, b))
    return _from_digits(limbs if highest else [*limbs, op.Max(a, b)], 2**_LIMB)  # what is left is the sign: 0 or -1


@rule("BitShift")
def shift_as_powers_of_two(op: Builder, node: Node) -> Value:
    """x * 2^n, or floor(x / 2^n). A negative n shifts everything out, as one past the width does."""
    x, amount = node.inputs
    width = 8 * x.dtype.itemsize
    step = min(_SHIFT, width - 2)
    n = op.cast(op.Min(op.Where(op.Less(amount, 0), width, amount), width), np.int32)
    for done in range(0, max(width if bounds(amount)[0] < 0 else int(min(bounds(amount)[1], width)), 1), step):
        factor = op.Gather((2 ** np.clip(np.arange(width + 1) - done, 0, step)).astype(x.dtype), n)
        x = x * factor if node.attribute("direction") == "LEFT" else _floor_divide(op, x, factor)
    return x
