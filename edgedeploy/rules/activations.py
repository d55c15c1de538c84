"""Activation functions."""

from edgedeploy.graph import Builder, Node, Value
from edgedeploy.rules.registry import rule


@rule("HardSigmoid")
def hard_sigmoid_as_clip(op: Builder, node: Node) -> Value:
    """max(0, min(1, alpha * x + beta))"""
    (x,) = node.inputs
    return op.Clip(x * node.attribute("alpha") + node.attribute("beta"), 0.0, 1.0)
