"""Measures the range of every tensor, holding only a stretch of the graph's tensors at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Graph, Node, Tensors, Value, traits
from edgedeploy.graph.core import Array
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision.nodes import elements
from edgedeploy.support.spool import spool

HALF_MAX = 65504.0
HALF_NORMAL = 2.0**-14  # below it, FP16 loses a bit of precision with each halving
HALF_TINY = 2.0**-24  # the smallest above zero
INVERTIBLE = 2.0**-15  # the smallest power of two whose reciprocal FP16 holds
SENTINEL = 1e30  # a number from here on stands for infinity, as FLT_MAX does in masks
STRETCH_BYTES = 1 << 27

# The result holds the same numbers as the operand.
_SAME_NUMBERS = traits.RESHAPING | traits.REORDERING | traits.REPEATING


@dataclass(frozen=True)
class Span:
    """The range of a tensor's ordinary numbers."""

    low: float = math.inf
    high: float = -math.inf
    sentinel: float = 0.0  # the largest finite number that was left out of the range, with its sign
    finite: bool = True

    @property
    def peak(self) -> float:
        return max(-self.low, self.high, 0.0)

    @property
    def extreme(self) -> float:
        return max(self.peak, abs(self.sentinel))

    def __or__(self, other: Span) -> Span:
        sentinel = max(self.sentinel, other.sentinel, key=abs)
        return Span(min(self.low, other.low), max(self.high, other.high), sentinel, self.finite and other.finite)

    def __str__(self) -> str:
        ends = [end for end in (self.low, self.high) if math.isfinite(end)] + [self.sentinel] * bool(self.sentinel)
        return f"{min(ends, default=0):.3g} to {max(ends, default=0):.3g}"


def span_of(array: Array) -> Span:
    if not array.size:
        return Span()
    low, high = float(array.min()), float(array.max())
    if low > -SENTINEL and high < SENTINEL:
        return Span(low, high)
    finite = array[np.isfinite(array)]
    large = np.abs(finite) >= SENTINEL
    rest = span_of(finite[~large])
    sentinel = float(finite[np.abs(finite).argmax()]) if large.any() else 0.0
    return Span(rest.low, rest.high, sentinel, finite.size == array.size)


class Spans(dict[Value, Span]):
    """A constant's span is found when it is first asked for."""

    def __missing__(self, value: Value) -> Span:
        self[value] = Span() if value.const is None or not value.is_float else span_of(value.const)
        return self[value]


def _stretches(graph: Graph, watch: set[Value], batch: int) -> list[list[Node]]:
    stretches: list[list[Node]] = [[]]
    held = 0
    for node in graph.nodes:
        if held > STRETCH_BYTES:
            stretches.append([])
            held = 0
        stretches[-1].append(node)
        for value in watch.intersection(node.outputs):
            held += elements(value) * value.dtype.itemsize * (1 if value.is_static else batch)
    return stretches


def survey(
    graph: Graph, watch: Iterable[Value], feeds: Sequence[Tensors], visit: Callable[[Value, Array], None]
) -> Sequence[Tensors]:
    """Runs the graph on each feed, shows `visit` each watched tensor, and returns the outputs."""
    watched = set(watch)
    growth = (np.size(feed[k]) // max(elements(v), 1) for feed in feeds for k, v in graph.inputs.items() if k in feed)
    stretches = _stretches(graph, watched, max(growth, default=1))
    last = {value: index for index, nodes in enumerate(stretches) for node in nodes for value in node.inputs}
    last |= dict.fromkeys(graph.outputs.values(), len(stretches))
    steps = []
    for index, nodes in enumerate(stretches):
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(v for node in nodes for v in node.inputs if v.const is None and v not in made)
        given = {str(number): value for number, value in enumerate(read)}
        wanted = [value for value in made if value in watched or last.get(value, -1) > index]
        steps.append((given, Runner(Graph(given, {}), wanted)))

    def run(feed: Tensors) -> Tensors:
        known = {value: np.asarray(feed[name], value.dtype) for name, value in graph.inputs.items() if name in feed}
        for value in watched.intersection(known):
            visit(value, known[value])
        for index, (given, runner) in enumerate(steps):
            known |= (found := runner.values({name: known[value] for name, value in given.items()}))
            for value in watched.intersection(found):
                visit(value, found[value])
            del found
            known = {value: array for value, array in known.items() if last.get(value, -1) > index}
        return {name: known[v] if v.const is None else v.const for name, v in graph.outputs.items()}

    return spool(map(run, feeds))


def own_floats(graph: Graph) -> list[Value]:
    """The float inputs and results, except those that only lay another's numbers out differently."""
    made = (value for node in graph.nodes if node.op not in _SAME_NUMBERS for value in node.outputs)
    return [value for value in (*graph.inputs.values(), *made) if value.is_float and graph.is_used(value)]


def measure(
    graph: Graph, feeds: Sequence[Tensors], twin: Graph | None = None, mapping: Mapping[Value, Value] | None = None
) -> tuple[Spans, Sequence[Tensors]]:
    """The span of each float tensor, and the outputs. With a `twin`, that is run, and `mapping` leads into it."""
    watch = {value: (mapping or {}).get(value, value) for value in own_floats(graph)}
    seen = Spans()

    def visit(value: Value, array: Array) -> None:
        seen[value] |= span_of(array)

    outputs = survey(twin or graph, watch.values(), feeds, visit)
    spans = Spans({value: seen[counterpart] for value, counterpart in watch.items()})
    for node in graph.nodes:
        if node.op in _SAME_NUMBERS:
            spans[node.output] = spans[node.inputs[0]]
    return spans, outputs
