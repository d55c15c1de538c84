"""Writes a graph for ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from edgedeploy.graph import ort, schemas
from edgedeploy.graph.core import Decline, Graph
from edgedeploy.graph.export import export
from edgedeploy.support.errors import ModelError

HOST_OPSETS = (17, 21, ort.OPSET, schemas.NEWEST)  # the oldest that can hold the graph, so that old runtimes load it


def save_plain(graph: Graph, path: Path, opsets: Sequence[int] = HOST_OPSETS) -> None:
    for opset in opsets:
        try:
            return export(graph, opset).save(path)
        except Decline as reason:
            cause = str(reason)
    raise ModelError("unsupported-operator", f"{path.name} cannot be written: {cause}", "export the model again")
