"""Myriad X's last pass over a legal graph."""

from __future__ import annotations

from edgedeploy.graph import Graph
from edgedeploy.journal import Journal
from edgedeploy_myriad.spelling import respell


def polish(graph: Graph, journal: Journal) -> Graph:
    return respell(graph)
