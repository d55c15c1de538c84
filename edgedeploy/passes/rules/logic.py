"""Comparisons and boolean tensors."""

from edgedeploy.graph import BOOL, FLOAT, Builder, Decline, Node, Value, constant
from edgedeploy.graph.bounds import magnitude
from edgedeploy.passes.rules._formulas import floats
from edgedeploy.passes.rules.registry import rule


def _number(op: Builder, x: Value) -> Value:
    return op.cast(x, FLOAT)


@rule("Or")
def or_as_and(op: Builder, node: Node) -> Value:
    a, b = node.inputs
    return op.Not(op.And(op.Not(a), op.Not(b)))


@rule("Xor")
def xor_as_and(op: Builder, node: Node) -> Value:
    a, b = node.inputs
    return op.And(op.Not(op.And(a, b)), op.Or(a, b))


@rule("And", cost=1)
def and_as_product(op: Builder, node: Node) -> Value:
    a, b = node.inputs
    return op.Greater(_number(op, a) * _number(op, b), 0.5)


@rule("Not", cost=1)
def not_as_comparison(op: Builder, node: Node) -> Value:
    return op.Less(_number(op, node.inputs[0]), 0.5)


@rule("Equal")
def equal_booleans_as_numbers(op: Builder, node: Node) -> Value:
    a, b = node.inputs
    if a.dtype != BOOL:
        raise Decline("it does not compare booleans")
    return op.Less(op.Abs(_number(op, a) - _number(op, b)), 0.5)


@rule("Equal", cost=6)
def equal_as_neither_greater_nor_less(op: Builder, node: Node) -> Value:
    """NaN is neither greater nor less than anything, so each side must also be above -1 or below 1."""
    a, b = floats(node)
    numbers = op.And(*(op.Or(op.Greater(x, -1.0), op.Less(x, 1.0)) for x in (a, b)))
    return op.And(numbers, op.Not(op.Or(op.Greater(a, b), op.Less(a, b))))


@rule("IsNaN")
def nan_as_unequal_to_itself(op: Builder, node: Node) -> Value:
    (x,) = node.inputs
    return op.Not(op.Equal(x, x))


@rule("IsInf")
def infinity_as_its_own_half(op: Builder, node: Node) -> Value:
    """|x| > 1 and |x| / 2 == |x|, which needs no infinite constant"""
    (x,), positive, negative = node.inputs, node.attribute("detect_positive"), node.attribute("detect_negative")
    if not (positive or negative):
        return op.Expand(constant(False), op.Shape(x))
    size = op.Abs(x) if positive and negative else x if positive else -x
    return op.And(op.Greater(size, 1.0), op.Equal(size * 0.5, size))


@rule("Sign")
def sign_as_comparisons(op: Builder, node: Node) -> Value:
    """(x > 0) - (x < 0); for integers, x clipped to 1"""
    (x,) = node.inputs
    if not x.is_float:
        return op.Min(x if x.dtype.kind == "u" else op.Max(x, -1), 1)
    return op.cast(op.Greater(x, 0.0), x.dtype) - op.cast(op.Less(x, 0.0), x.dtype)


@rule("Cast")
def cast_to_boolean_as_comparison(op: Builder, node: Node) -> Value:
    (x,) = node.inputs
    if node.output.dtype != BOOL:
        raise Decline("it does not give booleans")
    return op.Not(op.Equal(x, 0))


@rule("Cast", cost=1)
def cast_of_boolean_as_choice(op: Builder, node: Node) -> Value:
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype != BOOL:
        raise Decline("it does not take booleans")
    return op.Where(x, constant(1, dtype), constant(0, dtype))


@rule("Where")
def boolean_choice_as_logic(op: Builder, node: Node) -> Value:
    condition, yes, no = node.inputs
    if yes.dtype != BOOL:
        raise Decline("it does not choose booleans")
    return op.Or(op.And(condition, yes), op.And(op.Not(condition), no))


@rule("Where", cost=9)
def choice_as_blend(op: Builder, node: Node) -> Value:
    """c * yes + (1 - c) * no"""
    condition, yes, no = node.inputs
    if yes.dtype == BOOL or (yes.is_float and max(magnitude(yes), magnitude(no)) > 65504):
        raise Decline("a side may be infinite, and 0 * inf is NaN")
    weight = op.cast(condition, yes.dtype)
    return weight * yes + (1 - weight) * no


@rule("ReduceMax", "ReduceMin")
def any_and_all_as_numbers(op: Builder, node: Node) -> Value:
    x, *axes = node.inputs
    if x.dtype != BOOL:
        raise Decline("it does not reduce booleans")
    return op.Greater(op.node(node.op, [_number(op, x), *axes], node.attrs)[0], 0.5)
