"""Detection operators with no equal in ONNX: TensorFlow's, TFLite's, and the NMS that ends a decode graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import Builder
from edgedeploy.graph.core import FLOAT, INT32, Array, CustomOp, Decline, Dim, DType, TensorType, Value
from edgedeploy.standalone.boxes import by_class, filled, greedy, ranked

Attrs = Mapping[str, Any]


def _types(batch: Dim, rows: int, count: DType) -> list[TensorType]:
    return [(FLOAT, (batch, rows, 4)), (FLOAT, (batch, rows)), (FLOAT, (batch, rows)), (count, (batch,))]


def combined_rows(each: int, total: int, classes: int, attrs: Attrs) -> int:
    return min(total, each * classes) if attrs.get("pad_per_class") else total


def _combined_types(inputs: Sequence[Value], attrs: Attrs) -> list[TensorType]:
    _, scores, each, total = inputs[:4]
    return _types(scores.dims[0], combined_rows(each.ints()[0], total.ints()[0], scores.dim(2), attrs), INT32)


def _combined(inputs: Sequence[Array], attrs: Attrs) -> list[Array]:
    each, total, iou, threshold = (array.item() for array in inputs[2:])
    rows = combined_rows(each, total, inputs[1].shape[2], attrs)
    images = []
    for boxes, scores in zip(inputs[0], inputs[1], strict=True):
        index, labels = by_class(boxes, scores, scores > threshold, each, iou)
        found = boxes[index, labels % boxes.shape[1]]
        fields = (found.clip(0, 1) if attrs.get("clip_boxes", 1) else found, scores[index, labels], labels)
        images.append([*(filled(field, rows) for field in fields), np.int32(min(len(index), rows))])
    return [np.stack(field) for field in zip(*images, strict=True)]


def box_scales(attrs: Attrs) -> Array:
    return np.array([attrs[f"{name}_scale"] for name in "yxhw"], FLOAT)


def centre_size_boxes(op: Builder, offsets: Value, centres: Value, sizes: Value, variances: Value) -> Value:
    """SSD's decoding, along the last axis: the corners of each box, from its offsets against a prior box."""
    centres = op.slice(offsets, -1, 0, 2) * (sizes * op.slice(variances, -1, 0, 2)) + centres
    halves = op.Exp(op.slice(offsets, -1, 2, 4) * op.slice(variances, -1, 2, 4)) * (sizes * 0.5)
    return op.Concat(centres - halves, centres + halves, axis=offsets.rank - 1)


def post_process_rows(attrs: Attrs) -> int:
    return int(attrs["max_detections"] * attrs["max_classes_per_detection"])


def _post_process_types(inputs: Sequence[Value], attrs: Attrs) -> list[TensorType]:
    if not all(value.is_float for value in inputs):
        raise Decline("its inputs are integers with no quantisation scale")
    return _types(inputs[0].dims[0], post_process_rows(attrs), FLOAT)


def _post_process(inputs: Sequence[Array], attrs: Attrs) -> list[Array]:
    anchors = inputs[2].reshape(-1, 4)
    deltas = inputs[0][..., :4] / box_scales(attrs)
    centres, halves = deltas[..., :2] * anchors[:, 2:] + anchors[:, :2], np.exp(deltas[..., 2:]) * anchors[:, 2:] / 2
    decoded = np.concatenate([centres - halves, centres + halves], axis=-1)
    most, iou, threshold = attrs["max_detections"], attrs["nms_iou_threshold"], attrs["nms_score_threshold"]
    images = []
    for boxes, scores in zip(decoded, inputs[1][..., -attrs["num_classes"] :], strict=True):
        if attrs.get("use_regular_nms"):
            each = attrs.get("detections_per_class", 100)
            index, labels = (found[:most] for found in by_class(boxes[:, None], scores, scores >= threshold, each, iou))
            count = len(index)
        else:
            best = scores.max(axis=1)
            order = ranked(best, best >= threshold)
            kept = order[greedy(boxes[order], most, iou)]
            top = np.argsort(-scores[kept], axis=1, kind="stable")[:, : attrs["max_classes_per_detection"]]
            index, labels, count = np.repeat(kept, top.shape[1]), top.reshape(-1), len(kept)
        fields = (boxes[index], labels, scores[index, labels])
        images.append([*(filled(field, post_process_rows(attrs)) for field in fields), np.float32(count)])
    return [np.stack(field) for field in zip(*images, strict=True)]


def _select_types(inputs: Sequence[Value], attrs: Attrs) -> list[TensorType]:
    return [(dtype, (inputs[1].dims[0], attrs["limit"])) for dtype in (INT32, FLOAT)]


def _select(inputs: Sequence[Array], attrs: Attrs) -> list[Array]:
    """NMS within each class, of boxes that have one class each. Gives the survivors' indices, and 1 for each."""
    images = []
    for boxes, scores, classes in zip(*inputs, strict=True):
        order = ranked(scores, scores > attrs["threshold"])
        labels = None if attrs.get("classes") == 1 else classes[order]
        kept = order[greedy(boxes[order], attrs["limit"], attrs["iou"], labels)]
        images.append([filled(kept, attrs["limit"]).astype(INT32), filled(np.ones(len(kept)), attrs["limit"])])
    return [np.stack(field) for field in zip(*images, strict=True)]


SELECT = CustomOp("SelectDetections", _select_types, _select)
COMBINED = CustomOp("CombinedNonMaxSuppression", _combined_types, _combined, domain="ai.onnx.converters.tensorflow")
POST_PROCESS = CustomOp("TFLite_Detection_PostProcess", _post_process_types, _post_process, domain="tflite")

BUILT_IN: dict[str, CustomOp] = {each.name: each for each in (COMBINED, POST_PROCESS)}
FUSED_OPS = frozenset(f"custom::{name}" for name in (*BUILT_IN, SELECT.name))
NMS_OPS = FUSED_OPS | {"NonMaxSuppression"}
