"""Trigonometric functions and their relatives. The polynomials are minimax fits; docs/rules.md gives their errors."""

import math

from edgedeploy.graph import Builder, Node, Value
from edgedeploy.graph.bounds import magnitude
from edgedeploy.passes.rules._formulas import odd_polynomial
from edgedeploy.passes.rules.registry import rule

# sin(4 u) for |4 u| <= pi. The factor keeps every coefficient a normal FP16 number.
_SINE = (3.99999954, -10.6666208, 8.53258669, -3.24612562, 0.708726272, -0.0859655068)
# atan(t) for |t| <= 1
_ARCTANGENT = (0.999999348, -0.333265148, 0.198814811, -0.134871865, 0.083871101, -0.0370129235, 0.00786335106)
# The first three have so few bits that their multiples, and the differences, are exact in FP16.
_PI_IN_PARTS = (3.0, 1 / 8, 1 / 64, math.pi - 3 - 1 / 8 - 1 / 64)


def _sine_of_remainder(op: Builder, x: Value, half_turns: Value) -> Value:
    """sin(x - half_turns * pi)"""
    for part in _PI_IN_PARTS:
        x = x - half_turns * part
    return odd_polynomial(op.Clip(x, -math.pi, math.pi) * 0.25, _SINE)


def _alternating(op: Builder, k: Value) -> Value:
    """(-1)^k"""
    half = k * 0.5
    return (op.Floor(half) - half) * 4.0 + 1.0


@rule("Sin", bound=2e-6)
def sine_as_polynomial(op: Builder, node: Node) -> Value:
    """(-1)^k * sin(x - k * pi), for the nearest k"""
    (x,) = node.inputs
    if magnitude(x) <= math.pi:
        return odd_polynomial(x * 0.25, _SINE)
    k = op.Floor(x * (1 / math.pi) + 0.5)
    return _alternating(op, k) * _sine_of_remainder(op, x, k)


@rule("Cos", bound=2e-6)
def cosine_as_polynomial(op: Builder, node: Node) -> Value:
    """(-1)^k * sin(x - (k - 1/2) * pi), for the nearest k"""
    (x,) = node.inputs
    k = op.Floor(x * (1 / math.pi)) + 1.0
    return _alternating(op, k) * _sine_of_remainder(op, x, k - 0.5)


@rule("Tan", bound=1e-5)
def tangent_as_quotient(op: Builder, node: Node) -> Value:
    (x,) = node.inputs
    return op.Sin(x) / op.Cos(x)


@rule("Atan", bound=2e-6)
def arctangent_as_polynomial(op: Builder, node: Node) -> Value:
    """atan(x) up to |x| = 1, and sign(x) * pi / 2 - atan(1 / x) beyond"""
    (x,) = node.inputs
    size, near = op.Abs(x), op.Clip(x, -1.0, 1.0)
    angle = odd_polynomial(near / op.Max(size, 1.0), _ARCTANGENT)
    return op.Where(op.Greater(size, 1.0), near * (math.pi / 2) - angle, angle)


@rule("Asin", bound=2e-6)
def arcsine_as_half_angle(op: Builder, node: Node) -> Value:
    """2 * atan(x / (1 + sqrt(1 - x^2)))"""
    (x,) = node.inputs
    return odd_polynomial(x / (op.Sqrt((1.0 - x) * (1.0 + x)) + 1.0), [2 * each for each in _ARCTANGENT])


@rule("Acos", bound=2e-6)
def arccosine_as_arcsine(op: Builder, node: Node) -> Value:
    return math.pi / 2 - op.Asin(node.inputs[0])


@rule("Cosh")
def cosh_as_exponentials(op: Builder, node: Node) -> Value:
    """(exp(|x|) + exp(-|x|)) / 2. The first is halved before it is whole, so it overflows only if the result does."""
    size = op.Abs(node.inputs[0])
    root = op.Exp(size * 0.5)
    return root * 0.5 * root + op.Exp(-size) * 0.5


@rule("Sinh")
def sinh_as_product(op: Builder, node: Node) -> Value:
    """tanh(x) * cosh(x), which does not cancel near 0"""
    (x,) = node.inputs
    return op.Tanh(x) * op.Cosh(x)


@rule("Asinh")
def asinh_as_logarithm(op: Builder, node: Node) -> Value:
    """sign(x) * log(|x| + sqrt(x^2 + 1)), with max(|x|, 1) factored out"""
    (x,) = node.inputs
    large, small = op.Max(op.Abs(x), 1.0), op.Min(op.Abs(x), 1.0)
    ratio = small / large
    square = ratio * ratio
    size = op.Log(large) + op.Log1p(small + square / (op.Sqrt(square + 1.0) + 1.0))
    return op.Where(op.Less(x, 0.0), -size, size)


@rule("Acosh")
def acosh_as_logarithm(op: Builder, node: Node) -> Value:
    """log(x + sqrt(x^2 - 1)), with x factored out"""
    (x,) = node.inputs
    return op.Log(x) + op.Log1p(op.Sqrt((x - 1.0) / x * (1.0 / x + 1.0)))


@rule("Atanh")
def atanh_as_logarithms(op: Builder, node: Node) -> Value:
    """(log(1 + x) - log(1 - x)) / 2"""
    (x,) = node.inputs
    return (op.Log1p(x) - op.Log1p(-x)) * 0.5
