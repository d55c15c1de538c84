"""Fused quantised operators, of the standard and of ONNX Runtime, as dequantise, compute, quantise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Decline, Node, Value, constant
from edgedeploy.graph.core import Array, DType


@dataclass(frozen=True)
class Grid:
    """real = (integer - zero) * scale. Both are floats that broadcast against the tensor."""

    scale: Value
    zero: Value


class Codec(Protocol):
    bound: float  # of the rounding that the node in hand has lost

    def quantise(self, op: Builder, x: Value, grid: Grid, dtype: DType) -> Value: ...

    def dequantise(self, op: Builder, codes: Value, grid: Grid) -> Value: ...


def make_grid(op: Builder, x: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0) -> Grid:
    """From parameters for the whole tensor, for each index of `axis`, or for each block along it."""

    def spread(parameter: Value) -> Value:
        parameter = op.cast(parameter, FLOAT)
        if parameter.const is not None and (parameter.const == parameter.const.flat[0]).all():
            return constant(parameter.const.flat[0], FLOAT)
        if parameter.is_static and parameter.size == 1:
            return op.reshape(parameter, [])
        if block:
            return op.Gather(parameter, np.arange(x.dim(axis)) // block, axis=axis)
        return parameter if parameter.rank > 1 else op.Reshape(parameter, [-1] + [1] * (x.rank - 1 - axis % x.rank))

    return Grid(spread(scale), spread(zero) if zero else constant(0.0))


def _operand(node: Node, index: int) -> Value:
    value = node.optional(index)
    if value is None:
        raise Decline(f"it lacks input {index}")
    return value


def _read(op: Builder, node: Node, codec: Codec, index: int, axis: int = 1) -> Value:
    """The real value of the three inputs from `index`: integers, scale and zero point."""
    x = _operand(node, index)
    return codec.dequantise(op, x, make_grid(op, x, _operand(node, index + 1), node.optional(index + 2), axis))


def _write(op: Builder, node: Node, codec: Codec, y: Value, index: int) -> Value:
    """Quantises with the scale at `index` and the zero point after it."""
    zero = node.optional(index + 1)
    return codec.quantise(op, y, make_grid(op, y, _operand(node, index), zero), (zero or node.inputs[0]).dtype)


def _channels_first(op: Builder, node: Node, x: Value, compute: Callable[[Value], Value]) -> Value:
    if not node.attribute("channels_last"):
        return compute(x)
    return op.move_axis(compute(op.move_axis(x, -1, 1)), 1, -1)


def _without(node: Node, *names: str) -> dict[str, object]:
    return {key: value for key, value in node.attrs.items() if key not in ("channels_last", *names)}


def _conv(op: Builder, node: Node, codec: Codec) -> Value:
    weights, bias = _read(op, node, codec, 3, axis=0), node.optional(8)
    bias = bias and op.cast(bias, FLOAT) * op.Reshape(_operand(node, 1) * _operand(node, 4), [-1])
    y = _channels_first(op, node, _read(op, node, codec, 0), lambda x: op.Conv(x, weights, bias, **_without(node)))
    return _write(op, node, codec, y, 6)


def _matmul(op: Builder, node: Node, codec: Codec) -> Value:
    return _write(op, node, codec, _read(op, node, codec, 0, axis=-2) @ _read(op, node, codec, 3, axis=-1), 6)


def _gemm(op: Builder, node: Node, codec: Codec) -> Value:
    a, b = _read(op, node, codec, 0), _read(op, node, codec, 3, axis=0 if node.attribute("transB") else 1)
    bias = node.optional(6)
    bias = bias and op.cast(bias, FLOAT) * (_operand(node, 1) * _operand(node, 4) * node.attribute("alpha", 1.0))
    y = op.Gemm(a, b, bias, **node.attrs)
    return _write(op, node, codec, y, 7) if node.optional(7) else y


def _binary(op: Builder, node: Node, codec: Codec) -> Value:
    (y,) = op.node(node.op.rpartition("QLinear")[2], [_read(op, node, codec, 0), _read(op, node, codec, 3)])
    return _write(op, node, codec, y, 6)


def _unary(op: Builder, node: Node, codec: Codec) -> Value:
    name = node.op.rpartition("QLinear")[2]
    y = _channels_first(op, node, _read(op, node, codec, 0), lambda x: op.node(name, [x], _without(node))[0])
    return _write(op, node, codec, y, 3)


def _softmax(op: Builder, node: Node, codec: Codec) -> Value:
    x, axis = _read(op, node, codec, 0), node.attribute("axis", -1)
    if node.attribute("opset", 13) >= 13:
        return _write(op, node, codec, op.Softmax(x, axis=axis), 3)
    return _write(op, node, codec, op.Reshape(op.Softmax(op.Flatten(x, axis=axis), axis=1), op.Shape(x)), 3)


def _concat(op: Builder, node: Node, codec: Codec) -> Value:
    parts = [_read(op, node, codec, index) for index in range(2, len(node.operands), 3)]
    return _write(op, node, codec, op.Concat(*parts, axis=node.attrs["axis"]), 0)


def _where(op: Builder, node: Node, codec: Codec) -> Value:
    return _write(op, node, codec, op.Where(node.inputs[0], _read(op, node, codec, 1), _read(op, node, codec, 4)), 7)


def _biased(y: Value, bias: Value | None) -> Value:
    return y + bias if bias else y


def _dynamic_matmul(op: Builder, node: Node, codec: Codec) -> Value:
    """Only the weights are stored as integers; the activations were rounded on the fly."""
    codec.bound = max(codec.bound, 0.5 / 255)
    return _biased(node.inputs[0] @ _read(op, node, codec, 1, axis=-1), node.optional(4))


def _matmul_to_float(op: Builder, node: Node, codec: Codec) -> Value:
    a, b = (
        codec.dequantise(op, x, make_grid(op, x, node.inputs[2 + index], node.optional(4 + index), index - 2))
        for index, x in enumerate(node.inputs[:2])
    )
    return _biased(a @ b, node.optional(6))


def _unpacked(packed: Array, bits: int, rows: int) -> Array:
    shifts = np.arange(0, 8, bits, dtype="uint8")
    return ((packed.reshape(rows, -1, 1) >> shifts) & (2**bits - 1)).reshape(rows, -1).astype(FLOAT)


def _matmul_packed(op: Builder, node: Node, codec: Codec) -> Value:
    """Weights of 2, 4 or 8 bits, with a scale for each block of a column."""
    depth, columns, block, bits = node.attrs["K"], node.attrs["N"], node.attrs["block_size"], node.attribute("bits", 4)
    if 8 % bits or node.optional(4):
        raise Decline("its weights are reordered, or straddle bytes")
    scales, given = node.inputs[2].array.reshape(columns, -1, 1), node.optional(3)
    zero = np.full((columns, scales.shape[1]), 2 ** (bits - 1), FLOAT)
    if given:
        zero = given.array.reshape(columns, -1) if given.is_float else _unpacked(given.array, bits, columns)
    codes = _unpacked(node.inputs[1].array, bits, columns).reshape(columns, -1, block)
    weights = ((codes - zero[:, : scales.shape[1], None]) * scales).reshape(columns, -1)[:, :depth]
    return _biased(node.inputs[0] @ weights.T, node.optional(5))


_RUNTIME = {
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": _matmul_to_float,
    "MatMulNBits": _matmul_packed,
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "QLinearConv": _conv,
    "QLinearSoftmax": _softmax,
    "QLinearWhere": _where,
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _binary),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid"), _unary),
}
FUSED: dict[str, Callable[[Builder, Node, Codec], Value]] = {
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    **{f"com.microsoft::{name}": function for name, function in _RUNTIME.items()},
}
