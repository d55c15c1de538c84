"""The order of the passes."""

from __future__ import annotations

from edgedeploy.graph import Graph, rewrite
from edgedeploy.journal import Journal
from edgedeploy.lowering.capabilities import Capabilities


def optimise(graph: Graph, capabilities: Capabilities, journal: Journal) -> Graph:
    """The same function with the same ports, in fewer or cheaper nodes."""
    return rewrite(graph, lambda op, node: op.copy(node) if node.op == "Transpose" else None)
