"""Myriad X's last pass over a legal graph."""

from __future__ import annotations

from edgedeploy.graph import Graph
from edgedeploy.journal import Journal
from edgedeploy.optimise import affine
from edgedeploy.optimise.kinds import CONVOLUTIONS, apply_folds, recorder
from edgedeploy.optimise.transposes import MOVABLE, move_transposes
from edgedeploy_myriad import engine
from edgedeploy_myriad.spelling import respell

# Whether these are legal depends on their axes.
_FIXED = {"PRelu", "Pad", "Softmax"}


def polish(graph: Graph, journal: Journal) -> Graph:
    record = recorder(journal, "legalise")
    graph = move_transposes(graph, record, MOVABLE - _FIXED)  # the rules leave their own
    if any(node.op in CONVOLUTIONS for node in graph.nodes):
        for folds in (affine.FOLDS, engine.MERGES, engine.DENSE):
            graph = apply_folds(graph, folds, record)
        graph = engine.merge_siblings(graph, record)
    return respell(graph)
