"""Writes FP16 into a graph, for compilers that take the precision from its types."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection

import numpy as np

from edgedeploy.graph import FLOAT, HALF, Graph, Node, Value, constant, schemas
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.legalise.driver import find_obstacle
from edgedeploy.passes.precision.nodes import converted, has_floats, is_geometry, retyped


def _in_half(node: Node, operands: list[Value | None]) -> Node:
    attrs = node.attrs
    if node.op == "Cast" and node.output.dtype == FLOAT:
        attrs = {**attrs, "to": schemas.type_code(HALF)}
    return retyped(node, operands, (HALF if value.dtype == FLOAT else value.dtype for value in node.outputs), attrs)


def _narrows(node: Node, index: int) -> bool:
    value = node.operands[index]
    return value is not None and value.dtype == FLOAT and not is_geometry(node, index)


def _stand_in(value: Value) -> Value:
    """`value` as FP16, for a question about types. A large weight's content is not converted for that."""
    if value.const is None:
        return Value(HALF, value.known_dims, value.node, value.index)
    with np.errstate(over="ignore"):
        small = value.const.size <= 64
        return constant(value.const.astype(HALF) if small else np.broadcast_to(HALF.type(1), value.shape))


def has_no_half(node: Node, capabilities: Capabilities, opset: int) -> bool:
    """Whether a node with floats exists only in FP32: by ONNX's types, by the backend's, or as a plugin."""
    if schemas.schema(node.op) is None or "captures" in node.attrs:
        return True
    if node.op != "Cast" and not any(_narrows(node, index) for index in range(len(node.operands))):
        return True  # an attribute decides its type
    if node.op == "LayerNormalization" and len(node.outputs) > 1:
        return True  # its statistics are FP32 whatever it reads
    operands = [_stand_in(value) if value and _narrows(node, i) else value for i, value in enumerate(node.operands)]
    return find_obstacle(_in_half(node, operands), capabilities, opset) is not None


def write_half(
    graph: Graph, fp32_nodes: Collection[Node], respell: Callable[[Node], Node] = lambda node: node
) -> Graph:
    """Every other node works in FP16. The ports keep their types."""
    new: dict[Value, Value] = {}
    casts: dict[Value, Value] = {}

    def read(value: Value, half: bool, origin: str) -> Value:
        dtype, made = HALF if half else value.dtype, new.get(value, value)
        if made.dtype == dtype:
            return made
        if made not in casts and made.const is None:
            casts[made] = converted(made, dtype, made.node.origin if made.node else origin)
        elif made not in casts:
            with np.errstate(over="ignore"):
                casts[made] = constant(made.array.astype(HALF))
            casts[made].name = made.name
        return casts[made]

    for node in graph.nodes:
        half = node not in fp32_nodes and has_floats(node)
        operands = [v and read(v, half and _narrows(node, i), node.origin) for i, v in enumerate(node.operands)]
        made = _in_half(node, operands) if half else retyped(node, operands, (v.dtype for v in node.outputs))
        new.update(zip(node.outputs, respell(made).outputs, strict=True))
    return dataclasses.replace(graph, outputs={name: read(v, False, name) for name, v in graph.outputs.items()})
