"""NVIDIA's stock NMS plugins: where each exists, what it computes, and how a plain NMS is put to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.graph.builder import Builder
from edgedeploy.graph.core import FLOAT, INT32, Array, CustomOp, DType, TensorType, Value
from edgedeploy.passes.capabilities import NmsPlugin, NmsSupport
from edgedeploy.tasks.boxes import by_class, filled, greedy, ranked
from edgedeploy_trt.forms import LARGEST_K

Attrs = Mapping[str, Any]

_DOMAIN = "trt.plugins"
_IDENTITY = {"plugin_version": "1", "plugin_namespace": ""}
_BATCHED_TOP_K = 4096
_EFFICIENT_CANDIDATES = 5000
_TABLE_ENTRIES = 1 << 23  # 16 MB in FP16, and room for 300 candidates in each of 90 classes


def _types(scores: Value, rows: int, classes: DType) -> list[TensorType]:
    batch = scores.dims[0]
    return [
        (INT32, (batch, 1)),
        (scores.dtype, (batch, rows, 4)),
        (scores.dtype, (batch, rows)),
        (classes, (batch, rows)),
    ]


def _fields(boxes: Array, scores: Array, index: Array, labels: Array, rows: int, no_class: int) -> list[Array]:
    found = filled(boxes[index, labels % boxes.shape[1]], rows), filled(scores[index, labels], rows)
    return [np.array([min(len(index), rows)], INT32), *found, filled(labels, rows, no_class)]


def _batched(inputs: Sequence[Array], attrs: Attrs) -> list[Array]:
    extra = 0 if attrs["isNormalized"] else 1
    images = []
    for boxes, scores in zip(*(array.astype(FLOAT) for array in inputs), strict=True):
        passed = (scores > attrs["scoreThreshold"]) & (np.arange(scores.shape[1]) != attrs["backgroundLabelId"])
        found = by_class(boxes, scores, passed, attrs["topK"], attrs["iouThreshold"], attrs["topK"], extra)
        images.append(_fields(boxes.clip(0, 1) if attrs["clipBoxes"] else boxes, scores, *found, attrs["keepTopK"], -1))
    return [np.stack(field) for field in zip(*images, strict=True)]


def _corners(inputs: Sequence[Array], centred: bool) -> Array:
    """[B, N, 1 or C, 4], from EfficientNMS's boxes and its optional anchors."""
    boxes = inputs[0].astype(FLOAT).reshape(*inputs[0].shape[:2], -1, 4)
    anchors = inputs[2].astype(FLOAT)[:, :, None] if len(inputs) > 2 else None
    if not centred:
        return boxes if anchors is None else boxes + anchors
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    if anchors is not None:
        centres, sizes = centres * anchors[..., 2:] + anchors[..., :2], np.exp(sizes) * anchors[..., 2:]
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def _efficient(inputs: Sequence[Array], attrs: Attrs) -> list[Array]:
    raw = inputs[1].astype(FLOAT).reshape(inputs[1].shape[:3])
    activated = 1 / (1 + np.exp(-raw)) if attrs["score_activation"] else raw
    iou = float(np.nextafter(np.float32(attrs["iou_threshold"]), np.float32(-1)))  # it suppresses at the threshold too
    rows = attrs["max_output_boxes"]
    images = []
    for boxes, scores in zip(_corners(inputs, bool(attrs["box_coding"])), activated, strict=True):
        passed = (scores >= attrs["score_threshold"]) & (np.arange(scores.shape[1]) != attrs["background_class"])
        index, labels = np.divmod(ranked(scores, passed)[:_EFFICIENT_CANDIDATES], scores.shape[1])
        kept = greedy(boxes[index, labels % boxes.shape[1]], rows, iou, None if attrs.get("class_agnostic") else labels)
        images.append(_fields(boxes, scores, index[kept], labels[kept], rows, 0))
    return [np.stack(field) for field in zip(*images, strict=True)]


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


_BATCHED = CustomOp(
    "BatchedNMS_TRT",
    lambda inputs, attrs: _types(inputs[1], attrs["keepTopK"], inputs[1].dtype),
    _batched,
    domain=_DOMAIN,
    plugin=_by_batched,
)
_EFFICIENT = CustomOp(
    "EfficientNMS_TRT",
    lambda inputs, attrs: _types(inputs[1], attrs["max_output_boxes"], INT32),
    _efficient,
    domain=_DOMAIN,
    plugin=_by_efficient,
)

NMS_OPS: dict[str, CustomOp] = {each.name: each for each in (_BATCHED, _EFFICIENT)}


def nms_support(version: tuple[int, int] | None, sm: int | None) -> NmsSupport:
    """What a TensorRT version offers on a GPU. None is TensorRT-RTX, which has neither native NMS nor plugins."""
    if version is None:
        return NmsSupport(table_entries=_TABLE_ENTRIES, top_k=LARGEST_K)
    considered = 2000 if sm in (53, 62) else _EFFICIENT_CANDIDATES
    plugins = []
    if version >= (8, 2):
        plugins.append(NmsPlugin(_EFFICIENT, considered if version >= (8, 5) else 4096))
    if version < (11, 0):
        plugins.append(NmsPlugin(_BATCHED, _BATCHED_TOP_K))
    return NmsSupport(considered if version >= (8, 5) else None, tuple(plugins), _TABLE_ENTRIES, LARGEST_K)
