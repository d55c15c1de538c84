"""The element types that each TensorRT takes, operator by operator."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import BOOL, FLOAT, HALF, INT32, INT64, Node, Value
from edgedeploy_trt.options import Version

NATIVE_INT64: Version = (10, 0)  # before, the parser narrows it to int32
UINT8_INPUTS: Version = (8, 5)
_ORDINARY = (FLOAT, HALF, INT32, INT64, BOOL)
_INT32 = np.iinfo(INT32)


def has_int64(version: Version | None) -> bool:
    return version is None or version >= NATIVE_INT64


def _since(table: dict[Version, str]) -> dict[str, Version]:
    return {op: version for version, ops in table.items() for op in ops.split()}


# An operator that is in neither table takes only floats.
_INTEGERS = _since(
    {
        (7, 1): """
            Add Cast Concat ConstantOfShape DepthToSpace Div Equal Expand Flatten Gather Greater Identity Less Max Min
            Mul Range Reshape Shape Size Slice SpaceToDepth Split Squeeze Sub Sum Tile Transpose Unsqueeze Where""",
        (8, 2): """
            Clip GatherElements GatherND GreaterOrEqual LessOrEqual Neg Pad ScatterElements ScatterND""",
        (8, 5): "Mod NonZero OneHot Trilu",
        (8, 6): "ArgMax ArgMin TopK",
        (10, 0): "Abs ReduceMax ReduceMin ReduceProd ReduceSum Sign",
    }
)
_BOOLEANS = _since(
    {
        (7, 1): "And Flatten Identity Not Or Reshape Shape Size Squeeze Transpose Unsqueeze",
        (8, 0): "Cast",
        (8, 2): "Concat Expand Slice Split Tile",
        (8, 5): "Gather GatherElements GatherND NonZero Where Xor",
    }
)


def _cast(node: Node, version: Version) -> str | None:
    (x,), result = node.inputs, node.output
    if x.dtype == np.uint8 and version >= UINT8_INPUTS:
        return None if x.node is None and result.dtype in (FLOAT, HALF) else "casts uint8 only from an input to a float"
    if result.dtype == BOOL and version < (8, 5):
        return "cannot cast to bool"
    return _unknown(node) or _operand(node, x, version)


def _unknown(node: Node) -> str | None:
    odd = next((value for value in (*node.inputs, *node.outputs) if value.dtype not in _ORDINARY), None)
    return f"does not compute in {odd.dtype}" if odd else None


def _operand(node: Node, data: Value, version: Version) -> str | None:
    if data.is_float:
        return None
    since = (_BOOLEANS if data.dtype == BOOL else _INTEGERS).get(node.op)
    return None if since and since <= version else f"has no {node.op} of {data.dtype}"


def _narrowed(node: Node) -> str | None:
    """Clamping leaves a slice's bounds, and the limits of Clip, Min and Max, meaning the same."""
    for value in node.inputs if node.op not in ("Slice", "Clip", "Min", "Max") else ():
        wide = value.const is not None and value.dtype == INT64 and value.size
        if wide and not _INT32.min <= value.array.min() <= value.array.max() <= _INT32.max:
            return "narrows int64 to int32, and a constant here does not fit"
    return None


def type_obstacle(node: Node, version: Version) -> str | None:
    """The rest of a sentence that starts with the library's name."""
    if node.op == "Cast":
        return _cast(node, version)
    if node.op in ("QuantizeLinear", "DequantizeLinear"):
        real, stored = (node.inputs[0], node.output)[:: 1 if node.op == "QuantizeLinear" else -1]
        return None if real.dtype in (FLOAT, HALF) and stored.dtype == np.int8 else "quantises only floats, to int8"
    if reason := _unknown(node) or (_narrowed(node) if version < NATIVE_INT64 else None):
        return reason
    if node.op == "Pow" and node.inputs[0].dtype != node.inputs[1].dtype:
        return "needs Pow's base and exponent to be of one type"
    if node.op == "ConstantOfShape" and version < (8, 5) and node.output.dtype != FLOAT:
        return "fills a shape only with float32"
    if not node.inputs:
        return None
    return _operand(node, node.inputs[{"Where": 1, "OneHot": 2}.get(node.op, 0)], version)
