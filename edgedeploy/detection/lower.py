from __future__ import annotations

from dataclasses import dataclass

from edgedeploy.detection.fused import lower_fused
from edgedeploy.detection.ops import FUSED_OPS
from edgedeploy.graph import Graph, Node, rewrite


@dataclass(frozen=True)
class Detections:
    graph: Graph
    host: frozenset[Node] = frozenset()


def lower_detections(graph, capabilities, opset, nms, journal, *, may_split, feeds=()):
    if any(node.op in FUSED_OPS for node in graph.nodes):
        graph = rewrite(graph, lambda op, node: lower_fused(op, node, None) if node.op in FUSED_OPS else None)
    return Detections(graph, frozenset(node for node in graph.nodes if node.op == "NonMaxSuppression"))
