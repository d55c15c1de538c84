"""Gives a model's last NMS the recipe's score threshold and number of results."""

from __future__ import annotations

import numpy as np

from edgedeploy.custom.detection import COMBINED, NMS_OPS
from edgedeploy.graph import Builder, Graph, Node, Result, Value, rewrite
from edgedeploy.graph.core import ancestors
from edgedeploy.passes.nms.idioms import suppresses
from edgedeploy.recipe.nms import Nms


def _raised(op: Builder, threshold: Value | None, nms: Nms) -> Value | np.ndarray | None:
    if nms.min_score is None:
        return threshold
    return op.Max(threshold, nms.min_score) if threshold else np.array([nms.min_score], "float32")


def _lowered(op: Builder, count: Value | None, nms: Nms) -> Value | None:
    return op.Min(count, nms.max_results) if count and nms.max_results else count


def _limited(op: Builder, node: Node, nms: Nms) -> Result:
    if node.op == "If":
        branches = {key: with_limits(node.attrs[key], nms) for key in ("then_branch", "else_branch")}
        return op.copy(node, None, **branches)
    if node.op == "NonMaxSuppression":
        most, iou, threshold = map(node.optional, (2, 3, 4))
        return op.copy(node, [*node.inputs[:2], _lowered(op, most, nms), iou, _raised(op, threshold, nms)])
    if node.custom is COMBINED:
        boxes, scores, each, total, iou, threshold = node.inputs
        operands = [boxes, scores, _lowered(op, each, nms), _lowered(op, total, nms), iou, _raised(op, threshold, nms)]
        results = op.node(COMBINED, operands, node.attrs, len(node.outputs))
    else:
        assert node.custom
        attrs = dict(node.attrs)
        attrs["max_detections"] = min(attrs["max_detections"], nms.max_results or attrs["max_detections"])
        attrs["nms_score_threshold"] = max(
            attrs["nms_score_threshold"], -np.inf if nms.min_score is None else nms.min_score
        )
        results = op.node(node.custom, node.inputs, attrs, len(node.outputs))
    # These operators pad their lists, and what follows them counts on the old length.
    return [
        op.Pad(new, [0] * new.rank + [0, old.dim(1) - new.dim(1), 0][: new.rank]) if new.rank > 1 else new
        for old, new in zip(node.outputs, results, strict=True)
    ]


def _last(graph: Graph) -> set[Node]:
    """Not one that proposes boxes to a later stage."""
    found = [node for node in graph.nodes if node.op in (*NMS_OPS, "If") and suppresses(node)]
    return set(found).difference(ancestors(value for node in found for value in node.inputs))


def with_limits(graph: Graph, nms: Nms) -> Graph:
    last = _last(graph)
    return rewrite(graph, lambda op, node: _limited(op, node, nms) if node.output.node in last else None)


def has_nms(graph: Graph) -> bool:
    return bool(_last(graph))
