"""The graph as the compiler gets it. These forms wait for the export, since the FP16 repairs would not follow them."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import Builder, Graph, Node, Value, constant, rewrite
from edgedeploy.passes.precision.ranges import HALF_TINY
from edgedeploy_myriad.lowering.nms_stage import decomposed

_TAKEN_FOR_ZERO = 1e-5  # the compiler deletes the addition of any smaller number
_ROUNDS_TO_ZERO = HALF_TINY / 2


def _tiny_term(node: Node) -> tuple[Value, float] | None:
    """The tensor and the number, if the node adds one that FP16 holds and the compiler would drop."""
    if node.op not in ("Add", "Sub") or not node.output.is_float:
        return None
    x, term = node.inputs[::-1] if node.op == "Add" and node.inputs[0].const is not None else node.inputs
    if term.const is None or x.dims != node.output.dims:
        return None
    number = float(term.const.flat[0])
    if not _ROUNDS_TO_ZERO < abs(number) < _TAKEN_FOR_ZERO or (term.const != number).any():
        return None
    return x, number if node.op == "Add" else -number


def _keep_tiny_term(op: Builder, node: Node) -> Value | None:
    """clip(x, c, c) is c, and no constant to the compiler. Without its epsilon, a norm of a flat area is NaN."""
    if (found := _tiny_term(node)) is None:
        return None
    x, number = found
    return x + op.Clip(x, number, number)


def _without_misrounded_numbers(graph: Graph) -> Graph:
    """OpenVINO rounds a number below 2 ** -45 to as much as 1e-4. So what FP16 has no digits for is zero already."""
    flushed = {}
    for value in {value for node in graph.nodes for value in node.inputs if value.const is not None and value.is_float}:
        if (tiny := (np.abs(value.array) <= _ROUNDS_TO_ZERO) & (value.array != 0)).any():
            flushed[value] = constant(np.where(tiny, 0, value.array), value.dtype)
    return rewrite(graph, replace=flushed) if flushed else graph


def for_compiler(graph: Graph) -> Graph:
    graph = _without_misrounded_numbers(decomposed(graph))
    return rewrite(graph, _keep_tiny_term) if any(map(_tiny_term, graph.nodes)) else graph
