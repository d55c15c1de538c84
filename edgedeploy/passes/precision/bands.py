"""Plans the power of two at which each tensor is carried. A tensor with exponent e holds its true value / 2 ** e."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from edgedeploy.graph import FLOAT, Graph, Node, Value, traits
from edgedeploy.passes.precision.hazards import ACCUMULATOR, FAINT, ROOMY, compiler_gain, typical_exponent
from edgedeploy.passes.precision.ranges import HALF_MAX, Spans

FREE = 200  # an exponent beyond FP32's own
_DIM = 2.0**-5  # a tensor is not scaled down to a lower peak than this
_WEIGHT_FLOOR = -10  # nor weights to a lower mean exponent

# f(c * x, ...) = c * f(x, ...) for c > 0, in the first operand alone.
_FIRST = traits.COPYING_OR_ZEROING | frozenset(
    """Abs AveragePool CumSum GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample LeakyRelu LpPool MaxPool Neg
    PRelu ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu Resize RoiAlign TopK""".split()  # noqa: SIM905
)
# The same, in all float operands together.
_ALL = traits.COMPARISONS | frozenset(
    "Add Clip Concat Max Mean Min Mod Pad ScatterElements ScatterND Sub Sum Where".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Policy:
    aim: float  # the peak that a tensor is given once it has to be scaled
    lift: bool  # whether faint tensors are scaled up too


@dataclass(frozen=True)
class Band:
    """The exponents at which FP16 holds a tensor well."""

    low: int = -FREE
    high: int = FREE

    def nearest(self, exponent: int) -> int:
        return max(min(exponent, self.high), self.low)

    def miss(self, exponent: int) -> int:
        return abs(exponent - self.nearest(exponent))


def exponent_for(peak: float, aim: float) -> int:
    """The least exponent that brings `peak` to `aim` or below."""
    return math.ceil(math.log2(peak / aim))


def common_scale(node: Node) -> list[int]:
    """The positions of the operands whose common factor passes to the result. Empty for other operators."""
    if node.attribute("reduction") == "mul" or node.attribute("extrapolation_value"):
        return []
    count = len(node.operands) if node.op in _ALL else int(node.op in _FIRST)
    return [index for index, value in enumerate(node.operands[:count]) if value and value.dtype == FLOAT]


class Bands:
    def __init__(self, graph: Graph, spans: Spans, masked: Collection[Value], headroom: float, policy: Policy) -> None:
        self._graph, self._spans, self._masked, self._headroom, self._policy = graph, spans, masked, headroom, policy
        self._parent: dict[Value, Value] = {}
        for node in graph.nodes:
            joined = [node.operands[index] for index in common_scale(node)]
            for value in joined:
                if value and value.const is None:
                    for result in node.outputs[: None if node.op == "Split" else 1]:
                        self._parent[self._root(value)] = self._root(result)
        needs = defaultdict(list)
        for value in (*graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs)):
            if value.dtype == FLOAT and (need := self._need(value)):
                needs[self._root(value)].append(need)
        self._shared = {root: max(each) for root, each in needs.items()}

    def _root(self, value: Value) -> Value:
        while (parent := self._parent.get(value, value)) is not value:
            self._parent[value] = self._parent.get(parent, parent)
            value = self._parent[value]
        return value

    def _is_faint(self, value: Value) -> bool:
        """Whether to lift it: for its peak, or for its smallest numbers where those decide the result."""
        span = self._spans[value]
        if not self._policy.lift or not 0 < span.peak < self._policy.aim / 4:
            return False
        steep = any(
            use.op in ("Log", "Pow", "Reciprocal", "Sqrt") or (use.op == "Div" and use.inputs[1] is value)
            for use in self._graph.uses(value)
        )
        return span.peak < _DIM / 8 or (steep and 0 <= max(span.low, -span.high) < FAINT)

    def _need(self, value: Value) -> int:
        peak = self._spans[value].peak
        if value.node and (least := self.layer_floor(value.node, 0, 0)) is not None:
            return least
        if self.of(value).miss(0):
            return exponent_for(peak, self._policy.aim)
        return 0

    def layer_floor(self, node: Node, exponent: int, shift: int) -> int | None:
        """The least exponent that is safe under the compiler's own scaling, if `exponent` is not."""
        peak = self._spans[node.output].peak
        held = math.ldexp(peak, -exponent)
        if node.op not in traits.HEAVY or self._headroom == 1 or held * self._headroom <= ACCUMULATOR:
            return None
        if all(value.const is None for value in node.inputs[:2]):
            return None
        if held <= ROOMY and held * compiler_gain(node, self._headroom, shift) <= ACCUMULATOR:
            return None
        return exponent_for(peak, ACCUMULATOR / self._headroom)

    def of(self, value: Value) -> Band:
        peak = self._spans[value].peak
        if not peak:
            return Band()
        if value.const is not None:
            low, high = exponent_for(peak, HALF_MAX), typical_exponent(value) - _WEIGHT_FLOOR
            return Band(low, max(low, high if self._policy.lift and high < -2 else max(high, 0)))
        low = exponent_for(peak, self._policy.aim)
        if self._is_faint(value):
            return Band(low, min(low + 2, -1) if peak >= _DIM / 8 else exponent_for(peak, 1))
        if peak <= (HALF_MAX if value in self._masked else ROOMY):
            low = min(low, 0)
        return Band(low, max(exponent_for(peak, 2 * _DIM), 0))

    def wanted(self, value: Value) -> int:
        """The exponent that it shares with the tensors that it is added to or copied into, as far as it can."""
        return self.of(value).nearest(self._shared.get(self._root(value), 0))
