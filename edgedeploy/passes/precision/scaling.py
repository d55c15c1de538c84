"""Moves powers of two through a graph, so that each tensor fits FP16. In FP32 the graph computes what it did."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Graph, Node, Result, Value, constant, rewrite, traits
from edgedeploy.passes.precision.bands import FREE, Band, Bands, common_scale, exponent_for
from edgedeploy.passes.precision.hazards import ROOMY, squares
from edgedeploy.passes.precision.nodes import scalar, squared
from edgedeploy.passes.precision.ranges import HALF_MAX, Spans

_STEP = 14  # the largest power of two that FP16 holds as a normal number, either way
_SQUARES_AIM = 256.0
_FLAT = 64.0  # from here on, the functions below are straight to FP32's precision

_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Div", "Gemm", "MatMul", "Mul"})
_BLIND = frozenset({"ArgMax", "ArgMin", "Hardmax", "IsInf", "IsNaN", "Shape", "Sign", "Size"})  # to any factor
_SATURATING = frozenset({"Erf", "Sigmoid", "Tanh"})
_RELU_LIKE = frozenset({"Elu", "Gelu", "HardSwish", "Mish", "Softplus", "Swish"})
_POWERS = {"Sqrt": 0.5, "Reciprocal": -1.0, "ReduceSumSquare": 2.0}
_FOLDABLE = traits.HEAVY | {"Add", "Sub"}

Scaled = tuple[Result, int]


def _power(node: Node) -> float | None:
    return 2.0 if squared(node.output) else scalar(node.inputs[1]) if node.op == "Pow" else _POWERS.get(node.op)


class _Rescaler:
    """Its methods take nodes and values of the graph that was measured, and return new ones."""

    def __init__(self, spans: Spans, bands: Bands) -> None:
        self.op = Builder()
        self.spans, self.bands = spans, bands
        self.new: dict[Value, Value] = {}
        self.exponents: dict[Value, int] = {}

    def exponent(self, value: Value) -> int:
        return self.exponents.get(value, 0)

    def times(self, x: Value, power: int) -> Value:
        if x.const is not None and power:
            with np.errstate(over="ignore"):
                return constant(np.ldexp(x.const, power))
        while power:
            step = max(min(power, _STEP), -_STEP)
            x, power = self.op.Mul(x, 2.0**step), power - step
        return x

    def at(self, value: Value, exponent: int) -> Value:
        """The tensor, carried at `exponent`."""
        x, power = self.new.get(value, value), self.exponent(value) - exponent
        if power > 0 and x.made_by(*_FOLDABLE):
            x = self.op.Clip(x, -HALF_MAX, HALF_MAX)  # or the compiler folds the factor back into the layer
        return self.times(x, power)

    def copy(self, node: Node, exponents: dict[int, int], **attrs: float) -> tuple[Value, ...]:
        """With some operands at these exponents, and the others at their true size."""
        operands = [value and self.at(value, exponents.get(index, 0)) for index, value in enumerate(node.operands)]
        return self.op.copy(node, operands, **attrs)

    def clipped(self, value: Value, limit: float) -> Value:
        """The tensor at its true size, cut off at the limit."""
        exponent = self.exponent(value)
        limit = max(math.ldexp(limit, -exponent), 2.0**-_STEP)
        return self.times(self.op.Clip(self.at(value, exponent), -limit, limit), exponent)

    def squares_floor(self, node: Node, exponent: int) -> int:
        peak = squares(node, self.spans)
        return exponent_for(peak**0.5, _SQUARES_AIM**0.5) if math.ldexp(peak, -2 * exponent) > ROOMY else exponent

    def homogeneous(self, node: Node, positions: list[int]) -> Scaled:
        operands = [value for index in positions if (value := node.operands[index]) and value.const is None]
        held = {self.exponent(value) for value in operands}
        exponent = max(held, default=0)
        if node.output.dtype == FLOAT and (len(held) != 1 or self.bands.of(node.output).miss(exponent)):
            exponent = self.bands.wanted(node.output)
        exponent = max([exponent, *(min(self.bands.of(value).low, self.exponent(value)) for value in operands)])
        exponent = self.squares_floor(node, exponent)
        return self.copy(node, dict.fromkeys(positions, exponent)), exponent

    def product(self, node: Node) -> Scaled:
        """Weights take a factor for nothing, so they go first. A bias follows the result."""
        a, b = operands = node.inputs[:2]
        signs = (1, -1 if node.op == "Div" else 1)
        weights = 1 if b.const is not None else 0 if a.const is not None else None
        bands = [self.bands.of(value) for value in operands]
        held = [
            self.exponent(value) if value.const is None else bands[i].nearest(0) for i, value in enumerate(operands)
        ]

        if node.op == "Div":  # the device may multiply by the reciprocal, which has to fit as well
            held[1] = bands[1].nearest(held[1])

        def total() -> int:
            return held[0] + signs[1] * held[1]

        def move(index: int, goal: int, band: Band) -> None:
            if goal != total():
                held[index] = band.nearest(held[index] + signs[index] * (goal - total()))

        goal, band = self.bands.wanted(node.output), self.bands.of(node.output)
        if weights is None:
            for index in sorted((0, 1), key=lambda index: -self.spans[operands[index]].peak * (node.op != "Div")):
                move(index, goal, bands[index])
            move(0, band.nearest(total()), Band())
        else:
            move(weights, goal, bands[weights])
            if (least := self.bands.layer_floor(node, total(), held[weights])) is not None:
                band = Band(max(least, band.low), max(least, band.high))
            for index, allowed in ((weights, bands[weights]), (1 - weights, bands[1 - weights]), (weights, Band())):
                move(index, band.nearest(total()), allowed)
        return self.copy(node, {0: held[0], 1: held[1], 2: total()}), total()

    def power(self, node: Node, power: float) -> Scaled:
        x = node.inputs[0]
        inner, outer, goal = self.bands.of(x), self.bands.of(node.output), self.bands.wanted(node.output)

        def cost(exponent: int) -> tuple[int, ...]:
            result = int(exponent * power)
            astray = abs(result - goal) // 2 if goal and power > 1 else 0
            return outer.miss(result) + inner.miss(exponent), astray, abs(exponent - self.exponent(x))

        if not self.exponent(x) and not goal:
            return self.copy(node, {}), 0
        best = min((each for each in range(-FREE // 2, FREE // 2) if not each * power % 1), key=cost)
        return self.copy(node, {0: best, 1: best if node.op == "Mul" else 0}), int(best * power)

    def normalisation(self, node: Node) -> Scaled:
        exponent = self.squares_floor(node, self.exponent(node.inputs[0]))
        attrs = {"epsilon": math.ldexp(node.attrs["epsilon"], -2 * exponent)} if "epsilon" in node.attrs else {}
        return self.copy(node, {0: exponent}, **attrs), 0

    def too_large(self, node: Node) -> Scaled | None:
        """Functions of a tensor that does not fit at its true size."""
        op, x = self.op, node.inputs[0]
        exponent = self.exponent(x)
        if node.op in _SATURATING:
            return op.copy(node, [self.clipped(x, _FLAT)]), 0
        held = self.at(x, exponent)
        if node.op in _RELU_LIKE and (node.op != "Swish" or node.attrs["alpha"] >= 1):
            near = self.clipped(x, _FLAT)
            return op.Relu(held) + self.times(op.copy(node, [near])[0] - op.Relu(near), -exponent), exponent
        if node.op == "Softmax":
            floor = max(math.ldexp(2 * _FLAT, -exponent), 2.0**-_STEP)
            below = op.Max(held - op.ReduceMax(held, [node.attrs["axis"]]), -floor)
            return op.copy(node, [self.times(below, exponent)]), 0
        return None

    def scaled(self, node: Node) -> Scaled:
        x = node.inputs[0] if node.inputs else None
        if positions := common_scale(node):
            return self.homogeneous(node, positions)
        if x is None or x.dtype != FLOAT:
            return self.copy(node, {}), 0
        if (power := _power(node)) is not None:
            return self.power(node, power)
        if node.op in _PRODUCTS:
            return self.product(node)
        if node.op in traits.NORMALISING and len(node.outputs) == 1:
            return self.normalisation(node)
        if node.op in _BLIND:
            return self.copy(node, {0: self.exponent(x)}), 0
        if node.op == "BatchNormalization" and len(node.outputs) == 1 and node.inputs[3].const is not None:
            inner, outer = self.exponent(x), self.bands.wanted(node.output)
            return self.copy(node, {0: inner, 1: outer - inner, 2: outer, 3: inner}), outer
        if node.op == "Log" and self.bands.of(x).miss(0):
            exponent = self.bands.of(x).nearest(self.exponent(x))
            return self.op.Log(self.at(x, exponent)) + exponent * math.log(2), 0
        if node.op == "Exp" and (exponent := self.bands.wanted(node.output)):
            return self.op.Exp(self.at(x, 0) - exponent * math.log(2)), exponent
        large = self.too_large(node) if self.exponent(x) > 0 and self.bands.of(x).low > 0 else None
        return large or (self.copy(node, {}), 0)

    def visit(self, op: Builder, node: Node) -> Result:
        measured = node.output.node
        assert measured is not None
        result, exponent = self.scaled(measured)
        self.exponents.update((value, exponent) for value in node.outputs if value.dtype == FLOAT)
        return result


def rescale(graph: Graph, spans: Spans, bands: Bands) -> Graph:
    """Inputs and outputs keep their true size."""
    rescaler = _Rescaler(spans, bands)
    scaled = rewrite(graph, rescaler.visit, builder=rescaler.op, mapping=rescaler.new)
    outputs = {}
    for name, value in graph.outputs.items():
        with rescaler.op.at(value.node.origin if value.node else name):
            outputs[name] = rescaler.at(value, 0)
    return dataclasses.replace(scaled, outputs=outputs)
