"""Rounding and remainders."""

from edgedeploy.graph import Builder, Decline, Node, Value
from edgedeploy.graph.bounds import bounds
from edgedeploy.passes.rules._formulas import floats, integers
from edgedeploy.passes.rules.registry import rule


@rule("Ceil")
def ceil_as_floor(op: Builder, node: Node) -> Value:
    return -op.Floor(-node.inputs[0])


@rule("Round")
def round_as_floor(op: Builder, node: Node) -> Value:
    """floor(x), plus 1 past the half, or at the half where the floor is odd"""
    (x,) = node.inputs
    low = op.Floor(x)
    rest, half = x - low, low * 0.5
    odd = op.cast(op.Greater(half, op.Floor(half)), x.dtype)
    return low + op.Where(op.Less(rest, 0.5), 0.0, op.Where(op.Greater(rest, 0.5), 1.0, odd))


@rule("Cast", cost=1)
def cast_after_truncating(op: Builder, node: Node) -> Value:
    """For a device that rounds when it converts: floor(max(x, 0)) - floor(max(-x, 0)), each converted by itself"""
    (x,), dtype = floats(node), node.output.dtype
    if dtype.kind not in "iu" or x.made_by("Floor"):
        raise Decline("it does not drop a fraction")
    positive = op.cast(op.Floor(op.Relu(x)), dtype)
    return positive if bounds(x)[0] >= 0 else positive - op.cast(op.Floor(op.Relu(-x)), dtype)


@rule("Mod")
def floored_mod_as_truncated(op: Builder, node: Node) -> Value:
    """fmod(a, b), plus b where their signs differ"""
    a, b = node.inputs
    if node.attribute("fmod"):
        raise Decline("it truncates already")
    rest = op.Mod(a, b, fmod=1)
    if min(bounds(a)[0], bounds(b)[0]) >= 0:
        return rest
    return rest - b * op.Min(op.Sign(rest) * op.Sign(b), 0)


@rule("Mod")
def integer_mod_as_division(op: Builder, node: Node) -> Value:
    """a - (a / b) * b"""
    a, b = integers(node)
    if not node.attribute("fmod"):
        raise Decline("it does not truncate")
    return a - a / b * b


@rule("Mod")
def float_mod_as_floor(op: Builder, node: Node) -> Value:
    """sign(a) * (|a| - floor(|a| / |b|) * |b|), brought back into range where the quotient rounded to a neighbour"""
    a, b = floats(node)
    if not node.attribute("fmod"):
        raise Decline("it does not truncate")
    size, period = op.Abs(a), op.Abs(b)
    rest = size - op.Floor(size / period) * period
    rest = op.Where(op.Less(rest, period), rest, rest - period)
    rest = op.Where(op.Less(rest, 0.0), rest + period, rest)
    return op.Where(op.Less(a, 0.0), -rest, rest)
