"""Generates TensorRT plugins around the CUDA launchers of custom operators."""

from __future__ import annotations

from pathlib import Path

from edgedeploy.graph import Graph, Node


def runs_natively(node: Node) -> bool:
    return False


def write_sources(graph: Graph, folder: Path) -> list[str]:
    return []
