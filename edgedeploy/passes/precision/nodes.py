"""What the precision passes ask of a node, and how they give it other types."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from edgedeploy.graph import FLOAT, Graph, Node, Value, schemas, traits
from edgedeploy.graph.core import DType

# Operands that describe a geometry. No device rounds them.
_GEOMETRY = {"Resize": (1, 2), "Upsample": (1,)}


def is_geometry(node: Node, index: int) -> bool:
    return index in _GEOMETRY.get(node.op, ())


def has_floats(node: Node) -> bool:
    return any(value.dtype == FLOAT for value in (*node.inputs, *node.outputs))


def elements(value: Value) -> int:
    """Its size, with open axes taken as 1."""
    return math.prod(size for size in value.known_dims or () if isinstance(size, int))


def work(node: Node) -> int:
    """About how many arithmetic operations the node takes."""
    size = max(elements(value) for value in (*node.inputs[:1], *node.outputs))
    if node.op not in traits.HEAVY or len(node.inputs) < 2:
        return 0 if node.op in traits.COPYING_OR_ZEROING else size
    if node.op == "Conv":
        return elements(node.output) * math.prod(s for s in node.inputs[1].dims[1:] if isinstance(s, int))
    a, b = (elements(value) for value in node.inputs[:2])
    return max(size, math.isqrt(a * b * elements(node.output)))


def precision_of(node: Node, fp32_nodes: Collection[Node] | None) -> str:
    """Without `fp32_nodes` the graph's own types tell, and with them all others are FP16."""
    if node.op in traits.HEAVY and all(value.made_by("DequantizeLinear") for value in node.inputs[:2]):
        return "int8"
    is_wide = has_floats(node) if fp32_nodes is None else node in fp32_nodes
    return "fp32" if is_wide else "fp16"


def shares_by_precision(graph: Graph, fp32_nodes: Collection[Node] | None) -> dict[str, float]:
    """Of the arithmetic."""
    totals: Counter[str] = Counter()
    for node in graph.nodes:
        if node.output.is_float and node.op not in ("Cast", "DequantizeLinear"):
            totals[precision_of(node, fp32_nodes)] += work(node)
    return {name: round(amount / totals.total(), 4) for name, amount in totals.most_common() if amount}


def retyped(
    node: Node, operands: Sequence[Value | None], dtypes: Iterable[DType], attrs: Mapping[str, Any] | None = None
) -> Node:
    """The same node over other types. Shapes stay, so this spares the builder's inference and its folding."""
    new = Node(node.op, operands, node.attrs if attrs is None else attrs, node.origin, node.custom)
    new.outputs = tuple(
        Value(dtype, value.known_dims, new, value.index) for dtype, value in zip(dtypes, node.outputs, strict=True)
    )
    for before, after in zip(node.outputs, new.outputs, strict=True):
        after.name = before.name
    return new


def converted(value: Value, dtype: DType, origin: str) -> Value:
    """A Cast node, even of a constant."""
    known = schemas.schema("Cast")
    assert known is not None
    node = Node("Cast", [value], {**known.defaults, "to": schemas.type_code(dtype)}, origin)
    node.outputs = (Value(dtype, value.known_dims, node),)
    return node.output


def scalar(value: Value) -> float | None:
    """The number, if the tensor is a constant that holds only one."""
    data = value.const
    if data is None or not data.size or (data.size > 1 and (data != data.flat[0]).any()):
        return None
    return float(data.flat[0])


def squared(value: Value) -> Value | None:
    """x, if the tensor is x * x or x ** 2."""
    node = value.made_by("Mul", "Pow")
    if node and (node.inputs[0] is node.inputs[1] if node.op == "Mul" else scalar(node.inputs[1]) == 2):
        return node.inputs[0] if node.inputs[0].known_dims == value.known_dims else None
    return None
