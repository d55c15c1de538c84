"""Removes tensors with more axes than any target takes.

The legaliser cannot: it refuses the Reshape that makes such a tensor before a rule has shown it to be needless.
"""

from __future__ import annotations

import contextlib

from edgedeploy.graph import Builder, Decline, Graph, Node, Result, Value, rewrite
from edgedeploy.passes.rules import ranks
from edgedeploy.support.journal import Journal, Rewrite

HIGHEST_RANK = 8
_RULES = (
    ranks.elementwise_at_a_lower_rank,
    ranks.reduction_at_a_lower_rank,
    ranks.one_axis_at_rank_3,
    ranks.transpose_at_a_lower_rank,
)


def _is_too_high(node: Node) -> bool:
    return any(len(value.known_dims or ()) > HIGHEST_RANK for value in (*node.inputs, *node.outputs))


class _Lowerer(Builder):
    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal = journal

    def accept(self, node: Node) -> tuple[Value, ...]:
        for rule in _RULES if _is_too_high(node) else ():
            if node.op in rule.ops:
                with contextlib.suppress(Decline):
                    result: Result = rule(self, node)
                    reason = f"no target takes more than {HIGHEST_RANK} axes"
                    self._journal.rewrites.append(Rewrite("legalise", node.origin, node.op, rule.name, reason))
                    return (result,) if isinstance(result, Value) else tuple(filter(None, result))
        return node.outputs


def lower_ranks(graph: Graph, journal: Journal) -> Graph:
    return rewrite(graph, builder=_Lowerer(journal)) if any(map(_is_too_high, graph.nodes)) else graph
