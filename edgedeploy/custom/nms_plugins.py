"""The NMS plugins of NVIDIA and MMDeploy, which exporters write into ONNX files: their shapes and their meaning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgedeploy.graph.core import FLOAT, INT32, Array, CustomOp, Decline, DType, TensorType, Value
from edgedeploy.standalone.boxes import by_class, filled, greedy, ranked

Attrs = Mapping[str, Any]

EFFICIENT_CANDIDATES = 5000
_DOMAIN = "trt.plugins"
# Of the attributes that an exporter may leave out.
_DEFAULTS = {"background_class": -1, "score_activation": 0, "box_coding": 0, "isNormalized": 1, "clipBoxes": 1}


def settings(attrs: Attrs) -> dict[str, Any]:
    """Some exporters write a number as a list of one."""
    single = {key: value[0] for key, value in attrs.items() if isinstance(value, tuple) and len(value) == 1}
    return {**_DEFAULTS, **attrs, **single}


def as_batched(attrs: Attrs) -> dict[str, Any]:
    """MMDeploy's attributes as NVIDIA's. Its plugin never adds 1 to a side, whatever `is_normalized` says."""
    names = {
        "backgroundLabelId": "background_label_id",
        "topK": "topk",
        "keepTopK": "keep_topk",
        "scoreThreshold": "score_threshold",
        "iouThreshold": "iou_threshold",
        "clipBoxes": "clip_boxes",
    }
    return {key: attrs[name] for key, name in names.items()} | {"isNormalized": 1}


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
    attrs = settings(attrs)
    extra = 0 if attrs["isNormalized"] else 1
    images = []
    for boxes, scores in zip(
        _corners(inputs, centred=False), inputs[1].astype(FLOAT).reshape(inputs[1].shape[:3]), strict=True
    ):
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
    attrs, raw = settings(attrs), inputs[1].astype(FLOAT).reshape(inputs[1].shape[:3])
    activated = 1 / (1 + np.exp(-raw)) if attrs["score_activation"] else raw
    iou = float(np.nextafter(np.float32(attrs["iou_threshold"]), np.float32(-1)))  # it suppresses at the threshold too
    rows = attrs["max_output_boxes"]
    images = []
    for boxes, scores in zip(_corners(inputs, bool(attrs["box_coding"])), activated, strict=True):
        passed = (scores >= attrs["score_threshold"]) & (np.arange(scores.shape[1]) != attrs["background_class"])
        index, labels = np.divmod(ranked(scores, passed)[:EFFICIENT_CANDIDATES], scores.shape[1])
        kept = greedy(boxes[index, labels % boxes.shape[1]], rows, iou, None if attrs.get("class_agnostic") else labels)
        images.append(_fields(boxes, scores, index[kept], labels[kept], rows, 0))
    return [np.stack(field) for field in zip(*images, strict=True)]


def _joined_types(inputs: Sequence[Value], attrs: Attrs) -> list[TensorType]:
    if attrs.get("return_index"):
        raise Decline("it also gives the index of each box; export the model for ONNX Runtime instead")
    batch, rows = inputs[1].dims[0], attrs["keep_topk"]
    return [(inputs[1].dtype, (batch, rows, 5)), (INT32, (batch, rows))]


def _joined(inputs: Sequence[Array], attrs: Attrs) -> list[Array]:
    _, boxes, scores, labels = _batched(inputs, as_batched(attrs))
    return [np.concatenate([boxes, scores[..., None]], -1), labels.astype(INT32)]


BATCHED = CustomOp(
    "BatchedNMS_TRT",
    lambda inputs, attrs: _types(inputs[1], settings(attrs)["keepTopK"], inputs[1].dtype),
    _batched,
    domain=_DOMAIN,
)
BATCHED_DYNAMIC = replace(BATCHED, name="BatchedNMSDynamic_TRT")
EFFICIENT = CustomOp(
    "EfficientNMS_TRT",
    lambda inputs, attrs: _types(inputs[1], settings(attrs)["max_output_boxes"], INT32),
    _efficient,
    domain=_DOMAIN,
)
JOINED = CustomOp("TRTBatchedNMS", _joined_types, _joined, domain="mmdeploy")

BUILT_IN = {each.name: each for each in (BATCHED, BATCHED_DYNAMIC, EFFICIENT, JOINED)}
