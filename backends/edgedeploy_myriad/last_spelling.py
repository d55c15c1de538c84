"""The graph as the compiler gets it. These forms wait for the export, since the FP16 repairs would not follow them."""

from __future__ import annotations

from edgedeploy.graph import Builder, Graph, Node, Value, rewrite
from edgedeploy.passes.precision.ranges import HALF_TINY
from edgedeploy_myriad.nms_stage import spelt_out

_TAKEN_FOR_ZERO = 1e-5  # the compiler deletes the addition of any smaller number


def _tiny_term(node: Node) -> tuple[Value, float] | None:
    """The tensor and the number, if the node adds one that FP16 holds and the compiler would drop."""
    if node.op not in ("Add", "Sub") or not node.output.is_float:
        return None
    x, term = node.inputs[::-1] if node.op == "Add" and node.inputs[0].const is not None else node.inputs
    if term.const is None or x.dims != node.output.dims:
        return None
    number = float(term.const.flat[0])
    if not HALF_TINY / 2 < abs(number) < _TAKEN_FOR_ZERO or (term.const != number).any():
        return None
    return x, number if node.op == "Add" else -number


def _keep_tiny_term(op: Builder, node: Node) -> Value | None:
    """clip(x, c, c) is c, and no constant to the compiler. Without its epsilon, a norm of a flat area is NaN."""
    if (found := _tiny_term(node)) is None:
        return None
    x, number = found
    return x + op.Clip(x, number, number)


def for_compiler(graph: Graph) -> Graph:
    graph = spelt_out(graph)
    return rewrite(graph, _keep_tiny_term) if any(map(_tiny_term, graph.nodes)) else graph
