"""Turns the NMS plugins that a source holds into the fused detection operators, which every target can lower."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.custom import nms_plugins
from edgedeploy.custom.detection import COMBINED, POST_PROCESS
from edgedeploy.custom.nms_plugins import EFFICIENT, JOINED, as_batched, settings
from edgedeploy.graph import FLOAT, INT32, Builder, Graph, Node, Value, rewrite
from edgedeploy.support.journal import Journal, Rewrite


def _just_below(number: float) -> float:
    """The fused operators test with >, where this plugin tests with >=."""
    return float(np.nextafter(np.float32(number), np.float32(-np.inf))) if number else 0.0


def _operands(op: Builder, node: Node) -> tuple[Value, Value]:
    """Boxes of [B, N, 1 or C, 4], and scores of [B, N, C]."""
    boxes, scores = node.inputs[:2]
    return (op.Unsqueeze(boxes, [2]) if boxes.rank == 3 else boxes), op.reshape(scores, scores.dims[:3])


def _without(op: Builder, scores: Value, background: int, threshold: float) -> Value:
    is_object = np.arange(scores.dim(2)) != background
    return scores if is_object.all() else op.Where(is_object, scores, threshold - 1)


def _combined(op: Builder, boxes: Value, scores: Value, rows: int, iou: float, least: float) -> Sequence[Value]:
    limits = np.int32(rows), np.int32(rows), np.float32(iou), np.float32(least)
    return op.node(COMBINED, [boxes, scores, *limits], {"clip_boxes": 0}, 4)


def _across_classes(op: Builder, corners: Value, scores: Value, attrs: Mapping[str, Any]) -> Sequence[Value]:
    """TFLite's operator lets each box compete with its best class. Its anchors are the boxes, with no offset."""
    low, high = (op.reshape(op.slice(corners, 3, start, start + 2), (*scores.dims[:2], 2)) for start in (0, 2))
    anchors = op.Concat((low + high) * 0.5, high - low, axis=2)
    options = {f"{name}_scale": 1.0 for name in "yxhw"} | {
        "max_detections": attrs["max_output_boxes"],
        "max_classes_per_detection": 1,
        "num_classes": scores.dim(2),
        "nms_score_threshold": attrs["score_threshold"],
        "nms_iou_threshold": _just_below(attrs["iou_threshold"]),
    }
    offsets, images = np.zeros((1, scores.dim(1), 4), FLOAT), []
    for image in range(scores.dim(0)):
        own = (op.slice(each, 0, image, image + 1) for each in (scores, anchors))
        images.append(op.node(POST_PROCESS, [offsets, *own], options, 4))
    boxes, labels, best, count = (op.Concat(*each, axis=0) for each in zip(*images, strict=True))
    return boxes, best, labels, op.cast(count, INT32)


def _efficient(op: Builder, node: Node) -> list[Value]:
    attrs, (boxes, scores) = settings(node.attrs), _operands(op, node)
    anchors = op.Unsqueeze(node.inputs[2], [2]) if node.inputs[2:] else None
    if attrs["box_coding"]:
        centres, sizes = op.slice(boxes, 3, 0, 2), op.slice(boxes, 3, 2)
        if anchors:
            unit = op.slice(anchors, 3, 2)
            centres, sizes = centres * unit + op.slice(anchors, 3, 0, 2), op.Exp(sizes) * unit
        boxes = op.Concat(centres - sizes * 0.5, centres + sizes * 0.5, axis=3)
    elif anchors:
        boxes = boxes + anchors
    least = attrs["score_threshold"]
    scores = _without(op, op.Sigmoid(scores) if attrs["score_activation"] else scores, attrs["background_class"], least)
    if attrs.get("class_agnostic"):
        found, best, labels, count = _across_classes(op, boxes, scores, attrs)
    else:
        limits = attrs["max_output_boxes"], _just_below(attrs["iou_threshold"]), _just_below(least)
        found, best, labels, count = _combined(op, boxes, scores, *limits)
    return [op.Unsqueeze(count, [1]), found, best, op.cast(labels, INT32)]


def _batched(op: Builder, node: Node, attrs: Mapping[str, Any]) -> list[Value]:
    """Only the best `topK` of a class compete. A row that holds no detection has the class -1."""
    (boxes, scores), least, rows = _operands(op, node), attrs["scoreThreshold"], attrs["keepTopK"]
    scores = _without(op, scores, attrs["backgroundLabelId"], least)
    if 0 < attrs["topK"] < scores.dim(1):
        ranked = op.node("TopK", [scores, [attrs["topK"]]], {"axis": 1}, 2)[0]
        scores = op.Where(op.Less(scores, op.slice(ranked, 1, -1)), least - 1, scores)
    growth = np.array([0, 0, 1, 1], FLOAT) * (not attrs["isNormalized"])  # a side counts both of its end pixels
    found, best, labels, count = _combined(op, boxes + growth, scores, rows, attrs["iouThreshold"], least)
    count = op.Unsqueeze(count, [1])
    is_empty = op.Clip(np.arange(1, rows + 1, dtype=FLOAT) - op.cast(count, FLOAT), 0.0, 1.0)
    if growth.any():
        found = found - op.Unsqueeze(1.0 - is_empty, [2]) * growth
    return [count, op.Clip(found, 0.0, 1.0) if attrs["clipBoxes"] else found, best, labels - is_empty]


def _portable(op: Builder, node: Node) -> list[Value]:
    if node.custom is EFFICIENT:
        return _efficient(op, node)
    if node.custom is not JOINED:
        return _batched(op, node, settings(node.attrs))
    _, boxes, scores, labels = _batched(op, node, as_batched(node.attrs))
    return [op.Concat(boxes, op.Unsqueeze(scores, [2]), axis=2), op.cast(labels, INT32)]


def is_plugin(node: Node) -> bool:
    return node.custom is not None and node.custom is nms_plugins.BUILT_IN.get(node.custom.name)


def without_plugins(graph: Graph, op: Builder, journal: Journal) -> Graph:
    plugins = list(filter(is_plugin, graph.nodes))
    for node in plugins:
        reason = "it is one vendor's plugin, and its portable form serves every target"
        journal.rewrites.append(Rewrite("normalise", node.origin, node.op.rpartition("::")[2], "make_portable", reason))
    return (
        rewrite(graph, lambda op, node: _portable(op, node) if is_plugin(node) else None, builder=op)
        if plugins
        else graph
    )
