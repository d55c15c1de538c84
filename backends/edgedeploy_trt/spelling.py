"""Forms that TensorRT's builder fails on, spelt so that it does not."""

from __future__ import annotations

import itertools

from edgedeploy.graph import FLOAT, HALF, Node, Value, traits
from edgedeploy.passes.precision.nodes import retyped


def unfused_sum(add: Node) -> Node:
    """An FP32 layer plus an FP16 shortcut, as layer - (-shortcut). TensorRT-RTX 1.7 fails as it fuses the sum."""
    for layer, shortcut in itertools.permutations(add.inputs):
        cast = shortcut.made_by("Cast")
        if layer.node and layer.node.op in traits.HEAVY and cast and cast.inputs[0].dtype == HALF:
            negation = Node("Neg", [shortcut], {}, add.origin)
            negation.outputs = (Value(FLOAT, shortcut.known_dims, negation),)
            difference = Node("Sub", [], {}, add.origin)
            difference.outputs = add.outputs
            return retyped(difference, [layer, negation.output], [FLOAT])
    return add
