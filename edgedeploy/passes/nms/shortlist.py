"""For NMS on the host with `nms.candidates`: the device sends the scores of that many boxes only.

The host puts them back among zeros, so the rest of the graph stays as it is. Each detection that scores above the last
box of the shortlist is exact.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import INT32, Builder, Graph, Node, Result, Value, rewrite, traits
from edgedeploy.graph.bounds import bounds
from edgedeploy.graph.core import ancestors, descendants
from edgedeploy.passes.cheapest_cut import bytes_sent, widened
from edgedeploy.passes.nms.idioms import suppresses
from edgedeploy.passes.nms.selection import Cap
from edgedeploy.passes.split import may_move

RULE = "nms_shortlist"
_LEAST_SAVING = 250_000  # bytes; Gigabit Ethernet carries fewer in about the time that the device takes to sort


@dataclass(frozen=True)
class Shortlist:
    graph: Graph
    restoring: Node  # the first node on the host
    cap: Cap
    bytes_before: int
    bytes_after: int


def _origins(scores: Value) -> list[Value]:
    """It, and each earlier tensor whose numbers it holds."""
    found = [scores]
    while (node := found[-1].node) and (node.op in traits.COPYING or (node.op == "TopK" and found[-1].index == 0)):
        found.append(node.inputs[0])
    return found


def _table_of_scores(graph: Graph) -> Value | None:
    """The tensor of probabilities that every NMS takes its scores from, before they are merely laid out anew."""
    ways = [_origins(node.inputs[1]) for node in graph.nodes if node.op == "NonMaxSuppression"]
    shared = [value for value in (ways[0] if ways else ()) if value.is_static and all(value in way for way in ways)]
    table = next((value for value in reversed(shared) if value.size == shared[0].size and value.rank > 1), None)
    return table if table and table.node and bounds(table)[0] >= 0 else None


def _best_rows(op: Builder, table: Value, axis: int, count: int) -> Value:
    """The table, with zeros for all but the `count` places along `axis` that hold the largest numbers."""
    others = [each for each in range(table.rank) if each != axis]
    _, index = op.node("TopK", [op.ReduceMax(table, others, keepdims=0), [count]], {"axis": 0}, 2)
    index = op.cast(index, INT32)
    rows = op.Gather(table, index, axis=axis)
    place = op.ScatterElements(np.full(table.dim(axis), count, INT32), index, np.arange(count, dtype=INT32), axis=0)
    one_more = [0] * table.rank + [int(each == axis) for each in range(table.rank)]
    return op.Gather(op.Pad(rows, one_more), place, axis=axis)


def _bytes(graph: Graph, *first_on_the_host: Node) -> int:
    tail = descendants(graph, [*filter(suppresses, graph.nodes), *first_on_the_host])
    return int(bytes_sent(graph, widened(graph, tail, may_move)))


def shortlisted(graph: Graph, count: int) -> Shortlist | None:
    """None where that would save little, or change an output that is not behind NMS."""
    table = _table_of_scores(graph)
    if table is None or table.node is None or (total := max(table.shape)) <= count:
        return None
    behind_nms = descendants(graph, list(filter(suppresses, graph.nodes)))
    if table.node in ancestors(value for value in graph.outputs.values() if value.node not in behind_nms):
        return None
    origin = f"{table.node.origin}/shortlist"

    def visit(op: Builder, node: Node) -> Result | None:
        if table not in node.outputs:
            return None
        results = list(op.copy(node))
        with op.at(origin):
            results[table.index] = _best_rows(op, results[table.index], table.shape.index(total), count)
        return results

    shorter = rewrite(graph, visit)
    restoring = next(node for node in shorter.nodes if (node.origin, node.op) == (origin, "ScatterElements"))
    before, after = _bytes(graph), _bytes(shorter, restoring)
    if before - after < _LEAST_SAVING:
        return None
    best = next(node for node in shorter.nodes if (node.origin, node.op) == (origin, "TopK")).outputs[0]
    suppressions, op = [node for node in graph.nodes if node.op == "NonMaxSuppression"], Builder()
    with op.at(origin):
        reached = op.Greater(op.slice(best, 0, count - 1), min(map(_threshold, suppressions)))
    return Shortlist(shorter, restoring, Cap(suppressions[0].origin, count, total, reached), before, after)


def _threshold(node: Node) -> float:
    threshold = node.optional(4)
    return max(threshold.array.item(), 0.0) if threshold and threshold.const is not None else 0.0
