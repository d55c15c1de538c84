"""Turns a quantised graph into a float one that keeps the clamps, and rounds only where the integers are really used.

Each quantiser becomes exact arithmetic, and is remembered with the real value that it stands for. A dequantiser takes
that value instead of the integers, so the arithmetic is dead unless something else reads them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from edgedeploy.graph import (
    FLOAT,
    INT32,
    Builder,
    Decline,
    Graph,
    Node,
    Result,
    Value,
    constant,
    rewrite,
    schemas,
    traits,
)
from edgedeploy.graph.bounds import bounds
from edgedeploy.graph.core import DType
from edgedeploy.passes.legalise import quantised_operators
from edgedeploy.passes.legalise.integers import integer_range
from edgedeploy.passes.legalise.quantised_operators import Grid, make_grid
from edgedeploy.support.journal import Journal, Rewrite

UINT8: DType = np.dtype("uint8")
FEWEST_LEVELS = 255  # with fewer, the rounding is part of what the model computes
# They commute with a rising function of their first input.
_COMMUTING = traits.COPYING | traits.EXTREMES
_QUANTISED = frozenset(
    {"ConvInteger", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "QuantizeLinear"}
    | {"com.microsoft::DequantizeLinear", "com.microsoft::QuantizeLinear", *quantised_operators.FUSED}
)


@dataclass(frozen=True)
class _Real:
    """What a tensor of integers stands for."""

    value: Value
    grid: Grid
    bound: float  # half a step, as a share of the range


def _same(a: Value, b: Value) -> bool:
    return a is b or (a.const is not None and b.const is not None and np.array_equal(a.const, b.const))


def _same_grid(a: Grid, b: Grid) -> bool:
    return _same(a.scale, b.scale) and _same(a.zero, b.zero)


def _clamp(op: Builder, x: Value, low: Value, high: Value) -> Value:
    if low.const is None or high.const is None or low.size > 1 or high.size > 1:
        return op.Min(op.Max(x, low), high)
    least, most = bounds(x)
    if low.array.item() <= least and most <= high.array.item():
        return x
    if (source := x.made_by("Relu")) and high.array.item() >= 0:
        return op.Clip(source.inputs[0], max(low.array.item(), 0.0), high)
    return op.Clip(x, low, high)


class _Dequantiser:
    def __init__(self, journal: Journal, keeps_rounding: bool) -> None:
        self._journal, self._keeps_rounding = journal, keeps_rounding
        self._real: dict[Value, _Real] = {}
        self._products: dict[Value, Node] = {}  # the results of ConvInteger and MatMulInteger, as floats
        self.bound = 0.0

    def quantise(self, op: Builder, x: Value, grid: Grid, dtype: DType) -> Value:
        """saturate(round(x / scale) + zero)"""
        x = op.cast(x, FLOAT)
        if "float" in dtype.name:
            kind = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
            low, high, bound = -float(kind.max), float(kind.max), float(kind.eps) / 2
            codes = op.cast(op.Clip(x / grid.scale, low, high), dtype)
        else:
            low, high = map(float, integer_range(dtype))
            bound = 0.5 / (high - low)
            codes = op.cast(op.Clip(op.Round(x / grid.scale) + grid.zero, low, high), dtype)
            if high - low < FEWEST_LEVELS or self._keeps_rounding:
                return codes
        if codes.const is None and (grid.scale.const is None or (grid.scale.const > 0).all()):
            real = _clamp(op, x, (low - grid.zero) * grid.scale, (high - grid.zero) * grid.scale)
            self._real[codes] = _Real(real, grid, bound)
        return codes

    def dequantise(self, op: Builder, codes: Value, grid: Grid) -> Value:
        """(codes - zero) * scale"""
        real = self._real.get(codes)
        if real is None:
            return (op.cast(codes, FLOAT) - grid.zero) * grid.scale
        self.bound = max(self.bound, real.bound)
        if _same_grid(real.grid, grid):
            return real.value
        return real.value * (grid.scale / real.grid.scale) + (real.grid.zero - grid.zero) * grid.scale

    def visit(self, op: Builder, node: Node) -> Result | None:
        self.bound = 0.0
        try:
            result = self._lower(op, node) if node.op in _QUANTISED else self._follow(op, node)
        except Decline:
            return None  # the legaliser names it
        if result is not None and (node.op in _QUANTISED or self.bound):
            reason = "quantised arithmetic runs in float" + (", clamped but not rounded" if self.bound else "")
            name = node.op.rpartition("::")[2]
            self._journal.rewrites.append(Rewrite("dequantise", node.origin, name, "to_float", reason, self.bound))
        return result

    def _lower(self, op: Builder, node: Node) -> Result:
        name, x = node.op.rpartition("::")[2], node.inputs[0]
        if node.op in quantised_operators.FUSED:
            return quantised_operators.FUSED[node.op](op, node, self)
        if name == "DynamicQuantizeLinear":
            return self._dynamic(op, x)
        if name in ("ConvInteger", "MatMulInteger"):
            total = self._product(op, node, *self._centred(op, node))
            result = op.cast(op.Round(total), INT32)
            self._products[op.cast(result, FLOAT)] = node
            return result
        zero = node.optional(2)
        grid = make_grid(op, x, node.inputs[1], zero, node.attribute("axis", 1), node.attribute("block_size", 0))
        if name == "DequantizeLinear":
            return self.dequantise(op, x, grid)
        code = node.attribute("output_dtype")
        return self.quantise(op, x, grid, zero.dtype if zero else schemas.numpy_type(code) if code else UINT8)

    def _dynamic(self, op: Builder, x: Value) -> list[Value]:
        """The grid spans the tensor and 0, so nothing is clamped."""
        low, high = op.Min(op.ReduceMin(x, keepdims=0), 0.0), op.Max(op.ReduceMax(x, keepdims=0), 0.0)
        scale = op.Where(op.Equal(low, high), 1.0, (high - low) / 255.0)
        zero = op.cast(op.Clip(op.Round(-low / scale), 0.0, 255.0), UINT8)
        codes = self.quantise(op, x, Grid(scale, op.cast(zero, FLOAT)), UINT8)
        if codes in self._real:
            self._real[codes] = replace(self._real[codes], value=x)
        return [codes, scale, zero]

    def _grids(self, op: Builder, node: Node) -> list[Grid]:
        """An integer product's two grids, with a scale of 1."""
        a, b = node.inputs[:2]
        axes = (1, 0) if node.op == "ConvInteger" else (-2, -1)
        one = constant(1.0)
        return [make_grid(op, a, one, node.optional(2), axes[0]), make_grid(op, b, one, node.optional(3), axes[1])]

    def _centred(self, op: Builder, node: Node) -> list[Value]:
        return [op.cast(x, FLOAT) - grid.zero for x, grid in zip(node.inputs, self._grids(op, node), strict=False)]

    def _product(self, op: Builder, node: Node, a: Value, b: Value) -> Value:
        return op.Conv(a, b, **node.attrs) if node.op == "ConvInteger" else a @ b

    def _scaled_product(self, op: Builder, product: Node, scale: Value) -> Value | None:
        """float(integer product) * scale, with the scale taken back to the operands: the sums would overflow FP16."""
        split = scale.made_by("Mul")
        factors = list(split.inputs) if split else [scale]
        operands, fixed = self._centred(op, product), constant(1.0)
        for index, grid in enumerate(self._grids(op, product)):
            real = self._real.get(product.inputs[index])
            if real is None or not _same(real.grid.zero, grid.zero) or real.grid.scale.dims:
                continue
            if real.grid.scale in factors:
                factors.remove(real.grid.scale)
            elif real.grid.scale.const is not None:
                fixed = fixed / real.grid.scale
            else:
                continue
            operands[index], self.bound = real.value, max(self.bound, real.bound)
        for factor in factors:
            fixed = fixed * factor
        a, b = operands
        channel = -1 if product.op == "MatMulInteger" else 1 - b.rank
        wide = [axis - fixed.rank for axis, size in enumerate(fixed.dims) if size != 1]
        if wide not in ([], [channel]) or b.rank < 2 or fixed.rank > product.output.rank:
            return self._product(op, product, a, b) * fixed
        shape = [-1] if product.op == "MatMulInteger" else [-1] + [1] * (b.rank - 1)
        return self._product(op, product, a, b * op.Reshape(fixed, shape))

    def _follow(self, op: Builder, node: Node) -> Result | None:
        """Carries real values through the operators that only move or select integers."""
        if node.op == "Mul":
            for total, scale in (node.inputs, node.inputs[::-1]):
                if total in self._products:
                    return self._scaled_product(op, self._products[total], scale)
        real = next((self._real[value] for value in node.inputs if value in self._real), None)
        if real is None:
            return None
        if node.op in ("Shape", "Size"):
            return op.copy(node, [real.value])
        operands = None if real.grid.scale.dims or real.grid.zero.dims else self._real_operands(op, node, real)
        if operands is None:
            return None
        results = op.copy(node)
        for codes, value in zip(results, op.copy(node, operands), strict=True):
            if codes.dtype == node.inputs[0].dtype:
                self._real[codes] = replace(real, value=value)
        self.bound = 0.0
        return results

    def _real_operands(self, op: Builder, node: Node, real: _Real) -> Sequence[Value | None] | None:
        x, rest = node.inputs[0], list(node.operands[1:])
        if node.op in ("Concat", "Clip", "Max", "Min"):
            return [value and self.dequantise(op, value, real.grid) for value in node.operands]
        if x not in self._real:
            return None
        if node.op == "Pad":
            fill = self.dequantise(op, node.optional(2) or constant(0, x.dtype), real.grid)
            return [real.value, rest[0], fill, *rest[2:]]
        resizes = node.op == "Resize" and node.attrs["coordinate_transformation_mode"] != "tf_crop_and_resize"
        return [real.value, *rest] if resizes or node.op in _COMMUTING else None


def dequantise(graph: Graph, journal: Journal, *, keeps_rounding: bool = False) -> Graph:
    if not any(node.op in _QUANTISED for node in graph.nodes):
        return graph
    return rewrite(graph, _Dequantiser(journal, keeps_rounding).visit)
