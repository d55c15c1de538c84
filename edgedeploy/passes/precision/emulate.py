"""Makes a graph that rounds as the device does, and computes each operator in FP32 in between."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from edgedeploy.graph import FLOAT, HALF, Graph, Node, Value, constant, schemas, traits
from edgedeploy.passes.precision.nodes import converted, is_geometry, retyped

if TYPE_CHECKING:
    from edgedeploy.recipe.schema import Precision

# From this many elements a weight is rounded on each run, so that no second copy of it is held.
_LARGE = 1 << 16


class _Rounder:
    """Carries every float as FP32. `rounded` are the tensors that hold only FP16 numbers."""

    def __init__(self, new: dict[Value, Value]) -> None:
        self.new = new
        self.rounded: dict[Value, Value] = {}

    def wide(self, value: Value, origin: str) -> Value:
        if value not in self.new:
            self.new[value] = self.round(value, origin) if value.dtype == HALF else value
        return self.new[value]

    def round(self, value: Value, origin: str) -> Value:
        if value not in self.rounded:
            if value.const is not None and value.const.size < _LARGE:
                with np.errstate(over="ignore"):
                    result = constant(value.const.astype(HALF).astype(FLOAT))
            else:
                result = converted(value if value.dtype == HALF else converted(value, HALF, origin), FLOAT, origin)
            self.rounded[value] = self.rounded[result] = result
        return self.rounded[value]

    def add(self, node: Node, *, narrow: bool) -> None:
        """With `narrow`, the node's FP32 operands and results stand for FP16 ones."""
        operands = [value and self.wide(value, node.origin) for value in node.operands]
        if narrow:
            operands = [
                self.round(value, node.origin) if value and value.dtype == FLOAT and not is_geometry(node, i) else value
                for i, value in enumerate(operands)
            ]
        attrs, dtypes = node.attrs, [value.dtype for value in node.outputs]
        if node.op == "Cast" or any(value.dtype == HALF for value in node.inputs):
            dtypes = [FLOAT if dtype == HALF else dtype for dtype in dtypes]
        results: tuple[Value, ...]
        if node.op == "Cast" and operands[0] and operands[0].dtype == dtypes[0]:
            results = (operands[0],)
        else:
            if node.op == "Cast":
                attrs = {**attrs, "to": schemas.type_code(dtypes[0])}
            results = retyped(node, operands, dtypes, attrs).outputs
        for old, result in zip(node.outputs, results, strict=True):
            if old.dtype == HALF or (narrow and old.dtype == FLOAT):
                if node.op in traits.UNROUNDED:
                    self.rounded[result] = result
                result = self.round(result, node.origin)
            self.new[old] = result

    def finish(self, graph: Graph) -> Graph:
        outputs = {}
        for name, value in graph.outputs.items():
            result = self.wide(value, name)
            outputs[name] = result if result.dtype == value.dtype else converted(result, value.dtype, name)
        return dataclasses.replace(graph, outputs=outputs)


class _Widener(_Rounder):
    def round(self, value: Value, origin: str) -> Value:
        return converted(value, FLOAT, origin) if value.dtype == HALF else value


class _Jitterer(_Rounder):
    def round(self, value: Value, origin: str) -> Value:
        if value.const is None and value not in self.rounded:
            steps = (3, -2, 1, -3, 2, -1)[len(self.rounded) // 2 % 6]  # unlike for neighbours, so that none cancel
            product = Node("Mul", [value, constant(1 + steps * 2.0**-23)], {}, origin)
            product.outputs = (Value(FLOAT, value.known_dims, product),)
            self.rounded[value] = self.rounded[product.output] = product.output
        return self.rounded.get(value, value)


class _WeightRounder(_Rounder):
    def round(self, value: Value, origin: str) -> Value:
        return value if value.const is None else super().round(value, origin)


def fused(graph: Graph, fp32_nodes: Collection[Node]) -> Graph:
    """An untyped graph as a compiler runs it that fuses all it can: the weights are FP16, and no result is rounded."""
    kept, rounder = frozenset(fp32_nodes), _WeightRounder({})
    for node in graph.nodes:
        rounder.add(node, narrow=node not in kept)
    return rounder.finish(graph)


def jittered(graph: Graph) -> Graph:
    """An FP32 graph with every result moved in its last bits. It shows how much of an output is only rounding."""
    jitterer = _Jitterer({})
    for node in graph.nodes:
        jitterer.add(node, narrow=True)
    return jitterer.finish(graph)


def emulate(
    graph: Graph,
    precision: Precision,
    *,
    typed: bool,
    fp32_nodes: Collection[Node] = (),
    mapping: dict[Value, Value] | None = None,
) -> Graph:
    """A graph for Runner with the same ports. Values past FP16's range become infinite.

    A `typed` graph is rounded where its types say. Otherwise FP16 rounds the operands and results of every node
    but `fp32_nodes`. INT8 is in the graph's Q/DQ nodes either way. `mapping` receives each value's counterpart.
    """
    kept = frozenset(fp32_nodes)
    rounder = _Rounder({} if mapping is None else mapping)
    for node in graph.nodes:
        rounder.add(node, narrow=precision == "fp16" and not typed and node not in kept)
    return rounder.finish(graph)


def unrounded(graph: Graph, mapping: dict[Value, Value]) -> Graph:
    """The graph in FP32 throughout, without its FP16 types and its Q/DQ pairs."""
    widener = _Widener(mapping)
    for node in graph.nodes:
        if node.op == "DequantizeLinear" and (pair := node.inputs[0].made_by("QuantizeLinear")):
            mapping[node.output] = widener.wide(pair.inputs[0], node.origin)
        else:
            widener.add(node, narrow=False)
    return widener.finish(graph)
