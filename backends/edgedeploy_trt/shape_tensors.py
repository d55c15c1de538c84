"""What an old TensorRT allows on the way from a Shape to an operand that decides a size."""

from __future__ import annotations

from edgedeploy.graph import Node, traits
from edgedeploy.graph.infer import shape_operands
from edgedeploy_trt.options import Version

FLOAT_SHAPE_TENSORS: Version = (8, 4)
# Those that the parser makes of layers that shape tensors may pass. No unary layer is among them.
_ALLOWED = (traits.RESHAPING | traits.SLICING | traits.COMPARISONS).union(
    ("Add", "And", "Cast", "Concat", "Div", "Gather", "Max", "Min", "Mul", "Or", "Shape", "Size", "Sub", "Where"),
    ("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"),
)


def shape_tensor_obstacle(node: Node, version: Version) -> str | None:
    """The rest of a sentence that starts with the library's name."""
    if version >= FLOAT_SHAPE_TENSORS:
        return None
    pending, seen = shape_operands(node), set()
    while pending:
        value = pending.pop()
        if value.is_float or value.rank > 1 or (value.node and value.node.op not in _ALLOWED):
            return "computes sizes only in integer scalars and vectors, and with no unary function"
        if value.node and value.node not in seen and not value.made_by("Shape", "Size"):
            seen.add(value.node)
            pending += value.node.inputs
    return None
