"""The compiler's DetectionOutput stage as plain NMS: every prior is zero, so the offsets are the boxes themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import FLOAT, Builder, CustomOp, Value
from edgedeploy.graph.core import Array
from edgedeploy.standalone.boxes import by_class

_COLUMNS = 7  # image, class, score and corners


def _rows(inputs: Sequence[Array], attrs: Mapping[str, Any]) -> list[Array]:
    """By class, and ended by an image of -1. The firmware leaves the rest unwritten, which here are rows of ones."""
    boxes, limit = inputs[0].reshape(-1, 1, 4), attrs["keep_top_k"]
    scores = inputs[1].reshape(len(boxes), -1)[:, 1:]
    passed = scores > np.float32(attrs["confidence_threshold"])
    index, labels = (each[:limit] for each in by_class(boxes, scores, passed, limit, attrs["nms_threshold"]))
    found = np.column_stack([0 * index, labels + 1, scores[index, labels], boxes[index, 0]])
    rows = np.ones((limit + 1, _COLUMNS), FLOAT)
    rows[: len(found)], rows[len(found), 0] = found[np.argsort(labels, kind="stable")], -1
    return [rows[None, None, :limit]]


def _select(op: Builder, boxes: Value, scores: Value, limit: int, iou: float, threshold: float) -> Value:
    """Each stage has one image and a background class, as those of the published SSDs have."""
    lists, count, classes = scores.shape
    attrs = {
        "num_classes": classes + 1,
        "background_label_id": 0,
        "top_k": count,
        "keep_top_k": limit,
        "code_type": "caffe.PriorBoxParameter.CORNER",
        "share_location": 1,
        "variance_encoded_in_target": 1,
        "normalized": 1,  # otherwise it adds 1 to every side
        "nms_threshold": iou,
        "confidence_threshold": threshold,
    }
    tables = op.reshape(boxes, [lists, -1]), op.reshape(op.Pad(scores, [0, 0, 1, 0, 0, 0]), [lists, -1])
    priors = np.zeros((1, 1, 4 * count), FLOAT)
    found = (
        op.node(DETECTION_OUTPUT, [*(op.slice(table, 0, each, each + 1) for table in tables), priors], attrs)[0]
        for each in range(lists)
    )
    rows = op.reshape(op.Concat(*found, axis=1), [lists, limit, _COLUMNS])
    places = np.arange(limit, dtype=FLOAT)[None, :, None]
    end = op.ReduceMin(op.Where(op.Less(op.slice(rows, 2, 0, 1), -0.5), places, float(limit)), [1])
    return op.Where(op.Less(places, end), rows + np.array([1, -1, 0, 0, 0, 0, 0], FLOAT), 0.0)


DETECTION_OUTPUT = CustomOp(
    "DetectionOutput",
    lambda inputs, attrs: [(FLOAT, (1, 1, attrs["keep_top_k"], _COLUMNS))],
    _rows,
    domain="org.openvinotoolkit",
    plugin=_select,
)
