"""The order of the passes."""

from __future__ import annotations

from edgedeploy.graph import Graph, traits
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.legalise.driver import find_obstacle
from edgedeploy.passes.optimise import affine, channels, fusions
from edgedeploy.passes.optimise.folding import apply_folds, recorder
from edgedeploy.passes.optimise.transposes import move_transposes
from edgedeploy.support.journal import Journal


def optimise(graph: Graph, capabilities: Capabilities, journal: Journal, opset: int | None = None) -> Graph:
    """The same function with the same ports, in fewer or cheaper nodes."""
    record = recorder(journal, "optimise")
    # Before a factor of an activation can move into the next layer.
    native = fusions.folds_for(lambda node: not find_obstacle(node, capabilities, opset or capabilities.opset))
    graph = move_transposes(apply_folds(graph, native, record), record)
    if any(node.op in traits.CONVOLUTIONS for node in graph.nodes):
        # Scales go first, since they may lie between a convolution and a shuffle, and again for those beyond one.
        for folds in (affine.FOLDS, channels.SHUFFLES, channels.FOLDS, affine.FOLDS):
            graph = apply_folds(graph, folds, record)
    return graph
