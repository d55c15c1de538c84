"""Rewrites the nodes that TensorRT's builder fails on."""

from __future__ import annotations

import itertools

import numpy as np

from edgedeploy.graph import FLOAT, HALF, Builder, Graph, Node, Result, Value, rewrite, traits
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


def with_zero_biases(graph: Graph) -> Graph:
    """Some parsers may fill a missing bias of LayerNormalization wrongly, and writing it costs nothing."""

    def lacks_bias(node: Node) -> bool:
        return node.op == "LayerNormalization" and node.optional(2) is None and node.inputs[1].is_static

    def visit(op: Builder, node: Node) -> Result | None:
        if not lacks_bias(node):
            return None
        x, scale = node.inputs
        return op.copy(node, [x, scale, np.zeros(scale.shape, scale.dtype)])

    return rewrite(graph, visit) if any(map(lacks_bias, graph.nodes)) else graph
