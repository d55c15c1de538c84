"""The working graph: immutable, typed ONNX nodes, all with the meaning that they have in the newest opset."""

from edgedeploy.graph.builder import Builder, Operand, Result, rewrite
from edgedeploy.graph.core import (
    BOOL,
    FLOAT,
    HALF,
    INT32,
    INT64,
    Axis,
    CustomOp,
    Decline,
    Dim,
    Graph,
    Node,
    Tensors,
    Value,
    constant,
    placeholder,
)

__all__ = [
    "BOOL",
    "FLOAT",
    "HALF",
    "INT32",
    "INT64",
    "Axis",
    "Builder",
    "CustomOp",
    "Decline",
    "Dim",
    "Graph",
    "Node",
    "Operand",
    "Result",
    "Tensors",
    "Value",
    "constant",
    "placeholder",
    "rewrite",
]
