"""Finds the tensors that come too close to either end of FP16's range."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import FLOAT, Graph, Node, Value, traits
from edgedeploy.passes.precision.nodes import is_geometry
from edgedeploy.passes.precision.ranges import HALF_MAX, HALF_NORMAL, INVERTIBLE, Span, Spans
from edgedeploy.support.journal import Journal

ROOMY = HALF_MAX / 4  # a peak up to here leaves room for inputs that the samples did not show
FAINT = 2 * HALF_NORMAL  # under this peak, most of a tensor's numbers are subnormal
ACCUMULATOR = HALF_MAX / 2  # for a layer's result under the compiler's own scaling, which is an upper estimate

# An operand past FP16's range only acts as a limit here, and infinity serves as well.
_LIMITING = traits.COMPARISONS | {"Clip", "Max", "Min"}
# Kernels that square their input, maybe in FP16.
SQUARING = traits.NORMALISING | {"GlobalLpPool", "LpPool", "ReduceL2"}


@dataclass(frozen=True)
class Hazard:
    node: Node  # the node that makes the tensor, or the first that reads an input or a constant
    value: Value
    span: Span
    problem: str
    certain: bool = False  # FP16 cannot hold it, as opposed to leaving little room

    @property
    def reason(self) -> str:
        if self.value.node is self.node:
            subject = "its result"
        elif self.value.node is None and self.value.const is None:
            subject = f"the input '{self.value.name}'"
        else:
            subject = "its input" if self.value.const is None else "a constant of it"
        return f"{subject} ranges from {self.span}, {self.problem}"

    def __str__(self) -> str:
        return f"{self.node.label}: {self.reason}"


def _tensors(graph: Graph) -> Iterator[tuple[Node, Value]]:
    """Each float tensor in the order of the graph, with the node that answers for it."""
    for node in graph.nodes:
        for index, value in enumerate(node.operands):
            if value and value.node is None and value.dtype == FLOAT and not is_geometry(node, index):
                yield node, value
        yield from ((node, value) for value in node.outputs if value.dtype == FLOAT)


def typical_exponent(weights: Value) -> int:
    """The mean of the weights' binary exponents. As in the compiler, zeros do not count."""
    flat = weights.array.reshape(-1)
    part = np.abs(flat[:: flat.size // 65536 | 1])
    part = part[np.isfinite(part) & (part > 0)]
    return math.floor(np.floor(np.log2(part)).mean()) if part.size else 0


def compiler_gain(node: Node, headroom: float, shift: int = 0) -> float:
    """The most that the compiler scales this layer's result by, were its weights divided by 2 ** `shift`.

    It brings the weights' mean exponent up to zero, by a factor of at most `headroom`.
    """
    weights = next((value for value in node.inputs[:2] if value.const is not None), None)
    if node.op not in traits.HEAVY or weights is None or headroom == 1:
        return 1.0
    return min(max(2.0 ** (shift - typical_exponent(weights)), 1.0), headroom)


def squares(node: Node, spans: Spans) -> float:
    """The peak of what a kernel holds inside, where that is a square."""
    if node.op not in SQUARING:
        return 0.0
    return max(spans[node.inputs[0]].peak, 0 if node.op in traits.NORMALISING else spans[node.output].peak) ** 2


def overflowing(graph: Graph, spans: Spans, masked: Collection[Value] = (), headroom: float = 1.0) -> list[Hazard]:
    """`masked` tensors are large by design, and need no room."""
    found = []
    for node, value in _tensors(graph):
        if value.const is not None and node.op in _LIMITING:
            continue
        span = spans[value]
        if span.extreme > HALF_MAX:
            found.append(Hazard(node, value, span, "past FP16's largest number, 65504", certain=True))
        elif value.const is not None or value in masked:
            continue
        elif span.peak > ROOMY:
            found.append(Hazard(node, value, span, "which leaves other inputs little room below FP16's 65504"))
        elif value.node is None:
            continue
        elif squares(node, spans) > ROOMY:
            problem = "and the sum of its squares may pass FP16's 65504"
            found.append(Hazard(node, node.inputs[0], spans[node.inputs[0]], problem))
        elif span.peak * headroom > ACCUMULATOR and span.peak * (gain := compiler_gain(node, headroom)) > ACCUMULATOR:
            found.append(Hazard(node, value, span, f"and the compiler may scale this layer up {gain:g} times"))
    return found


def tiny_divisors(graph: Graph, spans: Spans) -> list[Hazard]:
    """For compilers that multiply by the reciprocal. An epsilon that FP16 flushes has a guard of its own."""
    problem = "and FP16 cannot hold the reciprocal, by which the device divides"
    divisors = [(node, node.inputs[1]) for node in graph.nodes if node.op == "Div" and node.output.dtype == FLOAT]
    return [
        Hazard(node, value, spans[value], problem)
        for node, value in divisors
        if 0 < max(spans[value].low, -spans[value].high) < INVERTIBLE
    ]


def vanishing(graph: Graph, spans: Spans) -> list[Hazard]:
    """An epsilon or a bias is small beside what it is added to, so only constants that multiply count."""
    problem = "near or below FP16's smallest normal number, 6.1e-05"
    return [
        Hazard(node, value, spans[value], problem, certain=True)
        for node, value in _tensors(graph)
        if 0 < spans[value].extreme < FAINT
        and (value.const is None or (node.op in traits.HEAVY | {"Div", "Mul"} and value in node.inputs[:2]))
    ]


def reaches_output(graph: Graph, faint: Sequence[Hazard]) -> Hazard | None:
    return next((hazard for hazard in faint if graph.is_output(hazard.value)), None)


def _is_a_score(value: Value) -> bool:
    """Of which a tiny one means no more than 0."""
    while node := value.made_by(*traits.COPYING, "ReduceMax"):
        value = node.inputs[0]
    return value.made_by("Sigmoid") is not None


def mention_faint(graph: Graph, faint: Sequence[Hazard], journal: Journal) -> None:
    """Names the first tensor that is left to vanish."""
    if output := reaches_output(graph, faint):
        journal.warn(f"{output}; it is an output, so scale it up in the model if its digits matter")
    elif faint := [each for each in faint if not _is_a_score(each.value)]:
        journal.note(f"{faint[0]}; rescuing it does not improve the outputs")
