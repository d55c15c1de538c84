"""Activation functions. No exponential here gets a positive argument, so none overflows FP16."""

import math

from edgedeploy.graph import Builder, Node, Value
from edgedeploy.passes.rules._formulas import floats
from edgedeploy.passes.rules.registry import rule


@rule("HardSigmoid")
def hard_sigmoid_as_clip(op: Builder, node: Node) -> Value:
    """max(0, min(1, alpha * x + beta))"""
    (x,) = node.inputs
    return op.Clip(x * node.attribute("alpha") + node.attribute("beta"), 0.0, 1.0)


@rule("Clip")
def clip_as_min_and_max(op: Builder, node: Node) -> Value:
    """min(max(x, low), high)"""
    x, low, high = node.inputs[0], node.optional(1), node.optional(2)
    x = op.Max(x, low) if low else x
    return op.Min(x, high) if high else x


@rule("Relu")
def relu_as_max(op: Builder, node: Node) -> Value:
    return op.Max(node.inputs[0], 0)


@rule("LeakyRelu", "PRelu")
def leaky_relu_as_two_sides(op: Builder, node: Node) -> Value:
    """max(x, 0) + slope * min(x, 0)"""
    x = node.inputs[0]
    return op.Max(x, 0) + op.Min(x, 0) * (node.optional(1) or node.attribute("alpha"))


@rule("Elu", "Selu", "Celu")
def elu_as_exponential(op: Builder, node: Node) -> Value:
    """gamma * (max(x, 0) + alpha * (exp(min(x, 0) / width) - 1)), where Celu's width is alpha"""
    (x,), alpha = node.inputs, node.attribute("alpha")
    negative = op.Min(x, 0.0) / (alpha if node.op == "Celu" else 1.0)
    return (op.Relu(x) + op.Expm1(negative) * alpha) * node.attribute("gamma", 1.0)


@rule("Softplus")
def softplus_without_overflow(op: Builder, node: Node) -> Value:
    """max(x, 0) + log(1 + exp(-|x|))"""
    (x,) = node.inputs
    return op.Relu(x) + op.Log1p(op.Exp(op.Min(x, -x)))


@rule("Gelu")
def gelu_as_formula(op: Builder, node: Node) -> Value:
    """x * (1 + erf(x / sqrt(2))) / 2, or x * sigmoid(sqrt(8 / pi) * (x + 0.044715 * x^3))"""
    (x,) = floats(node)
    if node.attribute("approximate") != "tanh":
        return x * 0.5 * (op.Erf(x / math.sqrt(2)) + 1.0)
    near = op.Clip(x, -10.0, 10.0)  # the gate is flat beyond, and the cube overflows FP16 from 41
    gain = math.sqrt(8 / math.pi)
    return x * op.Sigmoid(near * (near * near * (gain * 0.044715) + gain))
