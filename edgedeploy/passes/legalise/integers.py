"""Carries narrow integers, which no device computes with, in a type that holds them exactly.

Each node is computed wide, wrapped, and cast back. A reader takes the wide value, so only the ports' casts stay.
"""

from __future__ import annotations

import contextlib

import ml_dtypes
import numpy as np

from edgedeploy.graph import (
    FLOAT,
    INT32,
    INT64,
    Builder,
    Decline,
    Graph,
    Node,
    Result,
    Value,
    constant,
    rewrite,
    traits,
)
from edgedeploy.graph.bounds import bounds
from edgedeploy.graph.core import DType
from edgedeploy.graph.trace import function_body
from edgedeploy.support.journal import Journal, Rewrite

# Up to 8 bits, a value and the sum of two are exact in FP16.
_CARRIERS: dict[str, DType] = {
    **dict.fromkeys(("int2", "uint2", "int4", "uint4", "int8", "uint8"), FLOAT),
    **dict.fromkeys(("int16", "uint16"), INT32),
    "uint32": INT64,
}
_STAY_IN_RANGE = (traits.MOVING | traits.SCATTERING | traits.EXTREMES | traits.COMPARISONS).union(
    ("ArgMax", "ArgMin", "Clip", "Max", "Min", "NonZero", "OneHot", "Relu", "Resize", "Shape", "Sign", "Size"),
    ("TensorScatter", "TopK", "Unique"),
)
_BIT_PACKING = ("Pack", "Unpack")
_ONE_BIT_MORE = frozenset({"Abs", "Add", "Neg", "Sub"})
_NEED_INTEGERS = frozenset(
    """BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CumProd CumSum Div Einsum Gemm MatMul Mod Mul Pow ReduceL1 ReduceMean
    ReduceProd ReduceSum ReduceSumSquare""".split()  # noqa: SIM905
)


def integer_range(dtype: DType) -> tuple[int, int]:
    """NumPy does not know the types of 2 and 4 bits."""
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def _is_narrow(value: Value) -> bool:
    return value.dtype.name in _CARRIERS


def _is_whole(x: Value, depth: int = 4) -> bool:
    if x.const is not None:
        return not (x.const % 1).any()
    if not x.is_float or x.made_by("Ceil", "Floor", "Round"):
        return True
    node = x.made_by("Add", "Cast", "Clip", "Max", "Min", "Sub")
    return node is not None and depth > 0 and all(_is_whole(value, depth - 1) for value in node.inputs)


def _wrapped(op: Builder, x: Value, dtype: DType) -> Value:
    """Whole numbers, brought into the range of `dtype` as its overflow does, in its carrier."""
    low, high = integer_range(dtype)
    span, carrier = high - low + 1, _CARRIERS[dtype.name]
    least, most = bounds(x)
    if x.dtype.kind == "b" or (low <= least and most <= high):
        return op.cast(x, carrier)
    if x.is_float and carrier == FLOAT:
        return x - op.Floor((x - low) * (1 / span)) * span
    if x.is_float or carrier == INT64:
        x = op.cast(x, INT64 if carrier == INT64 else INT32)
    return op.cast(op.Mod(x - low, span) + low, carrier)


class _Widener:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._wide: dict[Value, Value] = {}

    def _widened(self, op: Builder, value: Value) -> Value:
        if not _is_narrow(value):
            return value
        return self._wide.get(value) or op.cast(value, _CARRIERS[value.dtype.name])

    def visit(self, op: Builder, node: Node) -> Result | None:
        narrow = [value for value in (*node.inputs, *node.outputs) if _is_narrow(value)]
        if not narrow or (node.op == "Cast" and not _is_narrow(node.output) and node.inputs[0] not in self._wide):
            return None
        results = self._compute(op, node, [value and self._widened(op, value) for value in node.operands])
        if results is None:
            return None
        dtype = narrow[0].dtype
        rounds = node.op == "Resize" and node.attrs["mode"] != "nearest"
        bound = 2.0 ** (-8 * dtype.itemsize) if rounds else 0.0  # runtimes differ on ties, and on rounding
        reason = f"{dtype} is carried as {_CARRIERS[dtype.name]}"
        self._journal.rewrites.append(Rewrite("widen", node.origin, node.op, "widen_small_integers", reason, bound))
        outputs = [op.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]
        self._wide.update((output, new) for output, new in zip(outputs, results, strict=True) if _is_narrow(output))
        return outputs

    def unpack(self, op: Builder, node: Node) -> Result | None:
        """The standard's decomposition of these is narrow arithmetic, so it cannot wait for the legaliser."""
        if node.op in _BIT_PACKING:
            with contextlib.suppress(Decline):
                results = function_body(op, node)
                reason = "no target packs bits"
                self._journal.rewrites.append(Rewrite("widen", node.origin, node.op, "standard_decomposition", reason))
                return results
        return None

    def _compute(self, op: Builder, node: Node, operands: list[Value | None]) -> list[Value] | None:
        x, dtype = operands[0], node.output.dtype
        if x is None:
            return None
        if node.op == "Cast" or (node.op == "BitCast" and _is_narrow(node.inputs[0]) and _is_narrow(node.output)):
            return [self._cast(op, x, dtype, whole=node.inputs[0].dtype.kind != "f")]
        if node.op == "ConstantOfShape":
            return [op.Expand(constant(node.attrs["value"].reshape(()), _CARRIERS[dtype.name]), x)]
        if node.op == "Resize" and node.attrs["mode"] != "nearest":
            (smooth,) = op.copy(node, [op.cast(x, FLOAT), *operands[1:]])
            return [op.cast(op.Clip(op.Round(smooth), *map(float, integer_range(dtype))), x.dtype)]
        if node.op in _STAY_IN_RANGE and node.attribute("reduction", "none") in ("none", "max", "min"):
            return list(op.copy(node, operands))
        if node.op in _ONE_BIT_MORE:
            return [_wrapped(op, op.copy(node, operands)[0], dtype)]
        if not _is_narrow(node.output):
            return list(op.copy(node, operands)) if node.op == "Pow" else None
        whole = [
            op.cast(new, INT32) if old and new and _is_narrow(old) and new.is_float else new
            for old, new in zip(node.operands, operands, strict=True)
        ]
        if node.op == "BitShift":
            return [_wrapped(op, _shifted(op, node, *(value for value in whole if value)), dtype)]
        if node.op in _NEED_INTEGERS or node.op.startswith("Scatter"):
            return [_wrapped(op, op.copy(node, whole)[0], dtype)]
        return None

    def _cast(self, op: Builder, x: Value, dtype: DType, *, whole: bool) -> Value:
        if dtype.name not in _CARRIERS:
            return op.cast(x, dtype)
        if not whole and not _is_whole(x):
            if dtype.name.startswith("int") and bounds(x)[0] < 0:
                x = op.Floor(op.Relu(x)) - op.Floor(op.Relu(-x))
            else:  # of the negative numbers, an unsigned type defines only those that truncate to 0
                x = op.Floor(op.Relu(x) if bounds(x)[0] < 0 else x)
        return _wrapped(op, x, dtype)


def _shifted(op: Builder, node: Node, x: Value, amount: Value) -> Value:
    bits = 8 * node.output.dtype.itemsize
    power = op.Gather(constant(2 ** np.arange(bits + 1), x.dtype), op.Min(amount, bits))
    return x * power if node.attrs["direction"] == "LEFT" else (x - op.Mod(x, power)) / power


def widen_small_integers(graph: Graph, journal: Journal) -> Graph:
    dtypes = {value.dtype for node in graph.nodes for value in (*node.inputs, *node.outputs)}
    if not any(dtype.name in _CARRIERS for dtype in dtypes):
        return graph
    widener = _Widener(journal)
    if any(node.op in _BIT_PACKING for node in graph.nodes):
        graph = rewrite(graph, widener.unpack)
    return rewrite(graph, widener.visit)
