"""The compiler's own NMS stage.

Its result has a length that only the run knows. The passes see one node with fixed shapes in its place, and the few
standard nodes that this stands for appear only in model.onnx.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import FLOAT, INT32, Builder, CustomOp, Graph, Node, Value, rewrite
from edgedeploy.graph.core import Array
from edgedeploy.standalone.boxes import greedy, ranked

_LARGEST = float(np.finfo("float16").max)


def _survivors(inputs: Sequence[Array], attrs: Mapping[str, Any]) -> list[Array]:
    boxes, scores = inputs
    kept = np.zeros(boxes.shape[:2], FLOAT)
    for index, label in np.ndindex(scores.shape[:2]):
        order = ranked(scores[index, label], scores[index, label] > _floor(attrs))
        kept[index, order[greedy(boxes[index, order], attrs["limit"], attrs["iou"])]] = 1
    return [kept]


def _floor(attrs: Mapping[str, Any]) -> float:
    """A step under the threshold, so that its rounding drops nothing. The passes apply the threshold itself."""
    return float(np.nextafter(np.float16(min(attrs["threshold"], _LARGEST / 2)), np.float16(-np.inf)))


SURVIVORS = CustomOp("Survivors", lambda inputs, attrs: [(FLOAT, inputs[0].dims[:2])], _survivors)


def _in_standard_nodes(op: Builder, node: Node) -> Value | None:
    """Scattering ends the run-time length at once, and does not depend on the order of the firmware's rows."""
    if node.custom is not SURVIVORS:
        return None
    (boxes, scores), attrs = node.inputs, node.attrs
    lists, classes, count = scores.shape
    iou = np.float16(attrs["iou"])  # rounded up, since an overlap at the threshold does not suppress
    iou = iou if float(iou) >= attrs["iou"] else np.nextafter(iou, np.float16(2))
    # An empty box with the best score always survives. A firmware might not bear an empty result.
    boxes = op.Concat(np.zeros((lists, 1, 4), FLOAT), boxes, axis=1)
    scores = op.Concat(np.full((lists, classes, 1), _LARGEST, FLOAT), scores, axis=2)
    rows = op.cast(op.NonMaxSuppression(boxes, scores, [attrs["limit"] + 1], [float(iou)], [_floor(attrs)]), INT32)
    index = op.Gather(rows, 2, axis=1)
    places = index if lists == 1 else index + op.Gather(rows, 0, axis=1) * (count + 1)
    kept = op.ScatterElements(np.zeros(lists * (count + 1), INT32), places, index, axis=0)
    return op.cast(op.Min(op.slice(op.reshape(kept, (lists, count + 1)), 1, 1), 1), FLOAT)


def has_nms_stage(graph: Graph) -> bool:
    return any(node.custom is SURVIVORS for node in graph.nodes)


def decomposed(graph: Graph) -> Graph:
    return rewrite(graph, _in_standard_nodes) if has_nms_stage(graph) else graph
