"""64-bit integers on a device that computes them in 32 bits."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from edgedeploy.graph import INT32, INT64, Graph, Node, Tensors, Value, traits
from edgedeploy.graph.bounds import magnitude
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision.nodes import converted, retyped

_LIMITS = np.iinfo(INT32)
_NO_NEW_VALUES = traits.MOVING | traits.EXTREMES | {"Max", "Min", "NonMaxSuppression", "NonZero", "Shape", "Size"}


def _may_wrap(graph: Graph) -> list[Value]:
    wide = (node.output for node in graph.nodes if node.output.dtype == INT64 and node.op not in _NO_NEW_VALUES)
    return [value for value in wide if magnitude(value) > _LIMITS.max]


def first_wrap(graph: Graph, feeds: Iterable[Tensors]) -> tuple[Node, int] | None:
    """A node whose result does not fit 32 bits on these feeds, and the number that it reaches."""
    watched = _may_wrap(graph)
    if not watched:
        return None
    for known in map(Runner(Graph(graph.inputs, {}), watched).values, feeds):
        for value in watched:
            for number in (int(known[value].max(initial=0)), int(known[value].min(initial=0))):
                if value.node and not _LIMITS.min <= number <= _LIMITS.max:
                    return value.node, number
    return None


def with_wrapping(graph: Graph) -> Graph:
    """A graph for Runner, in which each 64-bit result wraps as a 32-bit one does."""
    wrapping = set(_may_wrap(graph))
    if not wrapping:
        return graph
    new: dict[Value, Value] = {}
    for node in graph.nodes:
        operands = [value and new.get(value, value) for value in node.operands]
        results = retyped(node, operands, [value.dtype for value in node.outputs]).outputs
        for old, result in zip(node.outputs, results, strict=True):
            new[old] = (
                converted(converted(result, INT32, node.origin), INT64, node.origin) if old in wrapping else result
            )
    return Graph(graph.inputs, {name: new.get(value, value) for name, value in graph.outputs.items()}, graph.lengths)
