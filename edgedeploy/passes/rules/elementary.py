"""Elementary arithmetic and functions."""

import functools

import numpy as np

from edgedeploy.graph import Builder, Decline, Node, Value
from edgedeploy.passes.rules._formulas import floats, odd_polynomial
from edgedeploy.passes.rules.registry import rule

_LONGEST_POWER = 64
# atanh(erf(2 u)) for |2 u| <= 4
_ERF = (2.25674991, 0.822815563, -0.0130541442, -0.0571323751, 0.0181527091)


@rule("Neg")
def negation_as_product(op: Builder, node: Node) -> Value:
    return node.inputs[0] * -1


@rule("Abs")
def abs_as_max(op: Builder, node: Node) -> Value:
    (x,) = node.inputs
    return x if x.dtype.kind == "u" else op.Max(x, -x)


@rule("Reciprocal")
def reciprocal_as_quotient(op: Builder, node: Node) -> Value:
    return 1.0 / node.inputs[0]


@rule("Sum")
def sum_as_additions(op: Builder, node: Node) -> Value:
    return functools.reduce(op.Add, node.inputs)


@rule("Mean")
def mean_as_additions(op: Builder, node: Node) -> Value:
    """Each term is divided first, since the sum may overflow FP16."""
    return functools.reduce(op.Add, [x * (1 / len(node.inputs)) for x in node.inputs])


@rule("Max", "Min")
def extreme_in_pairs(op: Builder, node: Node) -> Value:
    if len(node.inputs) <= 2:
        raise Decline("it has only two inputs")
    return functools.reduce(getattr(op, node.op), node.inputs)


@rule("Max", "Min", cost=6)
def extreme_as_choice(op: Builder, node: Node) -> Value:
    better = op.Greater if node.op == "Max" else op.Less
    return functools.reduce(lambda a, b: op.Where(better(b, a), b, a), node.inputs)


@rule("Pow")
def power_as_products(op: Builder, node: Node) -> Value:
    """x^n by repeated squaring, for one constant, whole n"""
    x, exponent = node.inputs
    n = float(exponent.array.flat[0])
    if (exponent.array != n).any() or n % 1 or abs(n) > _LONGEST_POWER or (n < 0 and not x.is_float):
        raise Decline(f"its exponent is not one whole number up to {_LONGEST_POWER}")
    if n == 0:
        return op.Expand(np.ones(exponent.shape, x.dtype), op.Shape(x))
    result = base = x if n > 0 else 1.0 / x
    for bit in f"{abs(int(n)):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result if result.dims == node.output.dims else op.Expand(result, list(exponent.shape))


@rule("Pow")
def power_of_one_type(op: Builder, node: Node) -> Value:
    x, exponent = floats(node)
    if exponent.dtype == x.dtype:
        raise Decline("its exponent has the type of its base already")
    return op.Pow(x, op.cast(exponent, x.dtype))


@rule("Pow", cost=6)
def power_as_exponential(op: Builder, node: Node) -> Value:
    """exp(y * log|x|), negated where x is negative and y is odd"""
    x, exponent = floats(node)
    y = op.cast(exponent, x.dtype)
    size = op.Exp(y * op.Log(op.Where(op.Equal(y, 0.0), 1.0, op.Abs(x))))  # 0^0 is 1
    half = y * 0.5
    return op.Where(op.And(op.Less(x, 0.0), op.Greater(half, op.Floor(half))), -size, size)


@rule("Expm1")
def expm1_as_product(op: Builder, node: Node) -> Value:
    """tanh(x / 2) * (exp(x) + 1), which does not cancel near 0"""
    (x,) = node.inputs
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1.0)


@rule("Log1p")
def log1p_as_series(op: Builder, node: Node) -> Value:
    """log(1 + x) - log(1 + c) + 2 * atanh(c / (2 + c)), where c is x clipped to 1/4: near 0 only the series is left"""
    (x,) = node.inputs
    near = op.Clip(x, -0.25, 0.25)
    return op.Log(x + 1.0) - op.Log(near + 1.0) + odd_polynomial(near / (near + 2.0), (2, 2 / 3, 2 / 5, 2 / 7))


@rule("Erf", bound=1e-5)
def erf_as_tanh(op: Builder, node: Node) -> Value:
    (x,) = floats(node)
    return op.Tanh(odd_polynomial(op.Clip(x, -4.0, 4.0) * 0.5, _ERF))
