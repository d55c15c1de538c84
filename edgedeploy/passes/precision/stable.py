"""Identities whose right side keeps its inner values within FP16's range, whatever the input is."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Graph, Node, Result, Value, rewrite
from edgedeploy.passes.precision.nodes import scalar, squared
from edgedeploy.support.journal import Journal, Rewrite

Formula = Callable[[Builder], Value]
Identity = Callable[[Node], Formula | None]


def _operand(value: Value, op: str) -> Value | None:
    node = value.made_by(op)
    return node.inputs[0] if node else None


def _softplus(op: Builder, x: Value) -> Value:
    return op.Relu(x) + op.Log(op.Exp(-op.Abs(x)) + 1.0)


def _sum_of_exps(value: Value) -> tuple[Node, Value] | None:
    total = value.made_by("ReduceSum")
    x = total and _operand(total.inputs[0], "Exp")
    return (total, x) if total and x and len(total.inputs) == 2 and total.inputs[1].const is not None else None


def log_of_softmax(node: Node) -> Formula | None:
    """a small probability is zero in FP16, and its logarithm infinite"""
    softmax = node.inputs[0].made_by("Softmax")
    if softmax is None:
        return None

    def formula(op: Builder) -> Value:
        x, axes = softmax.inputs[0], [softmax.attrs["axis"]]
        shifted = x - op.ReduceMax(x, axes)
        return shifted - op.Log(op.ReduceSum(op.Exp(shifted), axes))

    return formula


def log_of_sigmoid(node: Node) -> Formula | None:
    """a small sigmoid is zero in FP16, and its logarithm infinite"""
    x = _operand(node.inputs[0], "Sigmoid")
    return None if x is None else lambda op: -_softplus(op, -x)


def log_of_one_plus_exp(node: Node) -> Formula | None:
    """exp(x) passes FP16's range from x = 11.1"""
    total = node.inputs[0].made_by("Add")
    for a, b in (total.inputs, total.inputs[::-1]) if total else ():
        if (x := _operand(a, "Exp")) and scalar(b) == 1 and x.known_dims == node.output.known_dims:
            return lambda op: _softplus(op, x)
    return None


def log_of_sum_of_exps(node: Node) -> Formula | None:
    """exp(x) passes FP16's range from x = 11.1"""
    found = _sum_of_exps(node.inputs[0])
    if found is None:
        return None
    total, x = found

    def formula(op: Builder) -> Value:
        top = op.ReduceMax(x, total.inputs[1])
        return op.Log(op.copy(total, [op.Exp(x - top), total.inputs[1]])[0]) + op.reshape(top, node.output.dims)

    return formula


def share_of_exps(node: Node) -> Formula | None:
    """exp(x) passes FP16's range from x = 11.1"""
    found = _sum_of_exps(node.inputs[1])
    if found is None or found[0].inputs[0] is not node.inputs[0] or not found[0].attrs["keepdims"]:
        return None
    total, x = found
    if (shift := x.made_by("Sub")) and shift.inputs[1].made_by("ReduceMax"):
        return None

    def formula(op: Builder) -> Value:
        powers = op.Exp(x - op.ReduceMax(x, total.inputs[1]))
        return powers / op.ReduceSum(powers, total.inputs[1])

    return formula


def centred_variance(node: Node) -> Formula | None:
    """mean(x * x) - mean(x) ** 2 cancels to noise in FP16"""
    second, mean = node.inputs[0].made_by("ReduceMean"), squared(node.inputs[1])
    first = mean and mean.made_by("ReduceMean")
    if not (first and second) or squared(second.inputs[0]) is not first.inputs[0] or first.attrs != second.attrs:
        return None
    axes = [each.optional(1) for each in (first, second)]
    if any(each is None or each.const is None for each in axes) or first.inputs[1].ints() != second.inputs[1].ints():
        return None

    def formula(op: Builder) -> Value:
        x, over = first.inputs
        deviation = x - op.copy(first, keepdims=1)[0]
        return op.copy(second, [deviation * deviation, over])[0]

    return formula


def batch_norm_as_affine(node: Node) -> Formula | None:
    """its variance is outside FP16's range"""
    x, *statistics = node.inputs
    if len(node.outputs) > 1 or any(value.const is None for value in statistics):
        return None
    scale, bias, mean, variance = (v.array.astype("float64").reshape(-1, *[1] * (x.rank - 2)) for v in statistics)
    variance = variance + node.attrs["epsilon"]
    if variance.min() >= 1e-5 and variance.max() <= 6e4:
        return None
    gain = scale / np.sqrt(variance)
    return lambda op: x * gain.astype(FLOAT) + (bias - mean * gain).astype(FLOAT)


_IDENTITIES: dict[str, tuple[Identity, ...]] = {
    "BatchNormalization": (batch_norm_as_affine,),
    "Div": (share_of_exps,),
    "Log": (log_of_softmax, log_of_sigmoid, log_of_one_plus_exp, log_of_sum_of_exps),
    "Sub": (centred_variance,),
}
# The left side loses digits even in FP32, so the source is this far from the right side.
_BOUNDS: dict[Identity, float] = {centred_variance: 2e-3, log_of_sigmoid: 2e-3}


def _match(node: Node) -> tuple[Identity, Formula] | None:
    identities = _IDENTITIES.get(node.op, ()) if node.output.dtype == FLOAT else ()
    return next(((identity, formula) for identity in identities if (formula := identity(node))), None)


def stabilise(graph: Graph, journal: Journal) -> Graph:
    def visit(op: Builder, node: Node) -> Result | None:
        found = _match(node)
        if found is None:
            return None
        identity, formula = found
        reason, bound = identity.__doc__ or "", _BOUNDS.get(identity, 0.0)
        journal.rewrites.append(Rewrite("precision", node.origin, node.op, identity.__name__, reason, bound))
        return formula(op)

    return rewrite(graph, visit) if any(map(_match, graph.nodes)) else graph
