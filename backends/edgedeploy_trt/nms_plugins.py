"""NVIDIA's stock NMS plugins: where each exists, and how a plain NMS is put to it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgedeploy.custom import nms_plugins
from edgedeploy.graph.builder import Builder
from edgedeploy.graph.core import CustomOp, Value
from edgedeploy.passes.capabilities import NmsPlugin, NmsSupport

_IDENTITY = {"plugin_version": "1", "plugin_namespace": ""}
_BATCHED_TOP_K = 4096
_TABLE_ENTRIES = 1 << 23  # 16 MB in FP16
_ROUNDS = 16  # enough for the 25,200 boxes of a YOLOv5 that keeps 300


def _by_batched(op: Builder, boxes: Value, scores: Value, limit: int, iou: float, threshold: float) -> Value:
    batch, count, classes = scores.shape
    attrs = {
        "shareLocation": 1,
        "backgroundLabelId": -1,
        "numClasses": classes,
        "topK": count,
        "keepTopK": limit,
        "scoreThreshold": threshold,
        "iouThreshold": iou,
        "isNormalized": 1,  # otherwise it adds 1 to every side
        "clipBoxes": 0,
        "scoreBits": 16,
        "caffeSemantics": 0,
    }
    return op.node(_BATCHED, [op.reshape(boxes, [batch, count, 1, 4]), scores], attrs | _IDENTITY, 4)[2]


def _by_efficient(op: Builder, boxes: Value, scores: Value, limit: int, iou: float, threshold: float) -> Value:
    attrs = {
        "score_threshold": threshold,
        # The next float up, since it suppresses at the threshold too. A GPU may flush the one after 0.
        "iou_threshold": max(float(np.nextafter(np.float32(iou), np.float32(2))), 1e-30),
        "max_output_boxes": limit,
        "background_class": -1,
        "score_activation": 0,
        "box_coding": 0,
    }
    return op.node(_EFFICIENT, [boxes, scores], attrs | _IDENTITY, 4)[2]


_BATCHED = replace(nms_plugins.BATCHED, plugin=_by_batched)
_EFFICIENT = replace(nms_plugins.EFFICIENT, plugin=_by_efficient)

NMS_OPS: dict[str, CustomOp] = {each.name: each for each in (_BATCHED, _EFFICIENT)}


def nms_support(version: tuple[int, int] | None, sm: int | None) -> NmsSupport:
    """What a TensorRT version offers on a GPU. None is TensorRT-RTX, which has neither native NMS nor plugins."""
    if version is None:
        return NmsSupport(table_entries=_TABLE_ENTRIES)
    considered = 2000 if sm in (53, 62) else nms_plugins.EFFICIENT_CANDIDATES
    plugins = []
    if version >= (8, 2):
        plugins.append(NmsPlugin(_EFFICIENT, considered if version >= (8, 5) else 4096))
    if version < (11, 0):
        plugins.append(NmsPlugin(_BATCHED, _BATCHED_TOP_K))
    rounds = _ROUNDS if version >= (8, 2) else 1
    return NmsSupport(considered if version >= (8, 5) else None, tuple(plugins), _TABLE_ENTRIES, rounds)
