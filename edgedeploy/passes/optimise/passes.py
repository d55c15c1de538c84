"""The order of the passes."""

from __future__ import annotations

from edgedeploy.graph import Graph, traits
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.optimise import affine, channels
from edgedeploy.passes.optimise.folding import apply_folds, recorder
from edgedeploy.passes.optimise.transposes import move_transposes
from edgedeploy.support.journal import Journal


def optimise(graph: Graph, capabilities: Capabilities, journal: Journal) -> Graph:
    """The same function with the same ports, in fewer or cheaper nodes."""
    record = recorder(journal, "optimise")
    graph = move_transposes(graph, record)
    if any(node.op in traits.CONVOLUTIONS for node in graph.nodes):
        # Scales go first, since they may lie between a convolution and a shuffle, and again for those beyond one.
        for folds in (affine.FOLDS, channels.SHUFFLES, channels.FOLDS, affine.FOLDS):
            graph = apply_folds(graph, folds, record)
    return graph
