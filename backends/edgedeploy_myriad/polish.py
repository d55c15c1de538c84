"""Myriad X's last passes over a legal graph."""

from __future__ import annotations

from edgedeploy.graph import Graph, traits
from edgedeploy.passes.optimise import affine
from edgedeploy.passes.optimise.folding import apply_folds, recorder
from edgedeploy.passes.optimise.transposes import MOVABLE, move_transposes
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.lowering import convolutions, kernels
from edgedeploy_myriad.workarounds.fusions import respell
from edgedeploy_myriad.workarounds.miscompilations import WORKAROUNDS

# Whether these are legal depends on their axes.
_FIXED = {"PRelu", "Pad", "Softmax"}


def polish(graph: Graph, journal: Journal) -> Graph:
    record = recorder(journal, "legalise")
    graph = move_transposes(graph, record, MOVABLE - _FIXED)  # the rules leave their own
    if any(node.op in traits.CONVOLUTIONS for node in graph.nodes):
        for folds in (affine.FOLDS, convolutions.MERGES, kernels.PIXELS, kernels.WINDOWS):
            graph = apply_folds(graph, folds, record)
    return apply_folds(respell(graph), WORKAROUNDS, record)


def tuned(polished: Graph, journal: Journal) -> Graph:
    """With wider convolutions. Whether those are faster depends on how the compiler tiles them, so only it can tell."""
    record = recorder(journal, "optimise")
    graph = convolutions.merge_siblings(apply_folds(polished, convolutions.DENSE, record), record)
    graph = apply_folds(graph, kernels.BANDS, record)
    return apply_folds(respell(graph), WORKAROUNDS, recorder(Journal(), "")) if journal.rewrites else polished
