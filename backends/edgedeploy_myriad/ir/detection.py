"""The detection layers of the Open Model Zoo's SSDs and YOLOs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from edgedeploy.custom.detection import centre_size_boxes
from edgedeploy.custom.nms_plugins import BATCHED
from edgedeploy.graph import FLOAT, Builder, Decline, Result, Value, constant
from edgedeploy_myriad.ir.formulas import fixed, formula, vector
from edgedeploy_myriad.ir.network import Layer, working_type


def _priors(
    layer: Layer, cells: Value, picture: Value, sides: Sequence[Sequence[float]], steps: Sequence[float], offset: float
) -> Value:
    """[2, 4 * priors]: for each cell, the corners of a box of each of these sides, normalised; then their variances."""
    counts, size = np.array(fixed(cells, "grid")[::-1]), np.array(fixed(picture, "picture's size")[::-1])
    step = np.array(steps) if any(steps) else size / counts
    centres = (np.indices(counts[::-1].tolist())[::-1].reshape(2, -1).T + offset) * step
    halves = np.array(sides) / 2
    corners = np.concatenate([centres[:, None] - halves, centres[:, None] + halves], -1) / np.tile(size, 2)
    corners = corners.clip(0, 1) if layer.flag("clip") else corners
    variances = np.broadcast_to(layer.floats("variance") or [0.1], corners.shape)
    return constant(np.stack([corners.ravel(), variances.ravel()]), FLOAT)


@formula("PriorBox")
def prior_box(op: Builder, layer: Layer, cells: Value, picture: Value) -> Value:
    """For each least size: its square, one between it and the largest size, and a box for each other ratio."""
    if layer.floats("fixed_size") or not layer.flag("scale_all_sizes", True):
        raise Decline("only Caffe's plain form of it is converted")
    ratios = [1.0]
    for ratio in layer.floats("aspect_ratio"):
        if not np.isclose(ratios, ratio, atol=1e-6).any():
            ratios += [ratio, 1 / ratio] if layer.flag("flip") else [ratio]
    sides = []
    for index, least in enumerate(layer.floats("min_size")):
        between = [(math.sqrt(least * most),) * 2 for most in layer.floats("max_size")[index : index + 1]]
        square, *others = ((least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios)
        sides += [square, *(between + others if layer.flag("min_max_aspect_ratios_order", True) else others + between)]
    step = layer.real("step", 0)
    return _priors(layer, cells, picture, sides, [step, step], layer.real("offset") if step else 0.5)


@formula("PriorBoxClustered")
def clustered_prior_box(op: Builder, layer: Layer, cells: Value, picture: Value) -> Value:
    sides = list(zip(layer.floats("width"), layer.floats("height"), strict=True))
    steps = [layer.real(key, 0) or layer.real("step", 0) for key in ("step_w", "step_h")]
    return _priors(layer, cells, picture, sides, steps, layer.real("offset"))


def _decoded(op: Builder, layer: Layer, locations: Value, priors: Value) -> Value:
    """[images, priors, 1 or classes, 4]"""
    count = priors.dim(2) // 4
    offsets = op.reshape(locations, [locations.dims[0], count, locations.dim(1) // (4 * count), 4])
    table = op.reshape(priors, [priors.dims[0], priors.dim(1), count, 1, 4])
    variances = constant([1] * 4, FLOAT) if layer.flag("variance_encoded_in_target") else op.Gather(table, 1, axis=1)
    corners = op.Gather(table, 0, axis=1)
    if layer.text("code_type", "corner").endswith("center_size"):
        low, high = op.slice(corners, 3, 0, 2), op.slice(corners, 3, 2)
        boxes = centre_size_boxes(op, offsets, (low + high) * 0.5, high - low, variances)
    else:
        boxes = corners + offsets * variances
    return op.Clip(boxes, 0.0, 1.0) if layer.flag("clip_before_nms") else boxes


@formula("DetectionOutput")
def detection_output(
    op: Builder, layer: Layer, locations: Value, confidences: Value, priors: Value, *more: Value
) -> Value:
    """[1, 1, rows, 7] of image, class, score and corners, by image and class. An image of -1 ends them.

    NVIDIA's BatchedNMS plugin descends from the same Caffe layer, and selects in the same way.
    """
    if more or layer.flag("decrease_label_id") or not layer.flag("normalized"):
        raise Decline("only its form with three inputs and normalised priors is converted")
    boxes, images = _decoded(op, layer, locations, priors), locations.dim(0)
    scores = op.reshape(confidences, [images, boxes.dim(1), -1])
    classes, each = scores.dim(2), layer.whole("top_k", -1)
    each = each if each > 0 else boxes.dim(1)
    rows = max(layer.ints("keep_top_k")[0], 0) or each * classes
    options = {
        "backgroundLabelId": layer.whole("background_label_id", 0),
        "topK": each,
        "keepTopK": rows,
        "scoreThreshold": layer.real("confidence_threshold", 0),
        "iouThreshold": layer.real("nms_threshold"),
        "clipBoxes": int(layer.flag("clip_after_nms")),
    }
    count, found, best, labels = op.node(BATCHED, [boxes, scores], options, 4)
    is_real = op.Clip(labels + 1.0, 0.0, 1.0)
    numbers = is_real * np.arange(images, dtype=FLOAT)[:, None]
    columns = [op.Unsqueeze(column, [2]) for column in (numbers, op.Relu(labels), best)]
    keys = op.reshape(numbers * float(classes) + labels + (1.0 - is_real) * (images * classes + 1.0), [-1])
    order = op.node("TopK", [keys, [images * rows]], {"axis": 0, "largest": 0}, 2)[1]
    table = op.Gather(op.reshape(op.Concat(*columns, found, axis=2), [-1, 7]), order, axis=0)
    is_end = op.Relu(1.0 - op.Abs(np.arange(images * rows, dtype=FLOAT)[:, None] - op.ReduceSum(op.cast(count, FLOAT))))
    return op.reshape(op.Concat(op.slice(table, 1, 0, 1) - is_end, op.slice(table, 1, 1), axis=1), [1, 1, -1, 7])


@formula("RegionYolo")
def region(op: Builder, layer: Layer, x: Value) -> Value:
    """Activates each anchor's centre, objectness and classes. YOLOv2's form has a softmax, and is flattened."""
    is_flat, coordinates = layer.flag("do_softmax", True), layer.whole("coords")
    anchors = layer.whole("num") if is_flat else len(layer.ints("mask"))
    table = op.reshape(x, [x.dims[0], anchors, coordinates + 1 + layer.whole("classes"), x.dim(2) * x.dim(3)])
    centre, size = op.Sigmoid(op.slice(table, 2, 0, 2)), op.slice(table, 2, 2, coordinates)
    objectness, classes = op.slice(table, 2, coordinates, coordinates + 1), op.slice(table, 2, coordinates + 1)
    classes = op.Softmax(classes, axis=2) if is_flat else op.Sigmoid(classes)
    first, last = (layer.whole(key) % x.rank for key in ("axis", "end_axis"))
    dims = [*x.dims[:first], math.prod(map(x.dim, range(first, last + 1))), *x.dims[last + 1 :]] if is_flat else x.dims
    return op.reshape(op.Concat(centre, size, op.Sigmoid(objectness), classes, axis=2), dims)


@formula("ReorgYolo")
def reorganise(op: Builder, layer: Layer, x: Value) -> Value:
    """Darknet's, which reads its input as if it had the shape that SpaceToDepth would undo."""
    stride, (channels, down, across) = layer.ints("stride")[0], map(x.dim, (1, 2, 3))
    spread = op.reshape(x, [x.dims[0], channels // stride**2, down * stride, across * stride])
    return op.reshape(
        op.SpaceToDepth(spread, blocksize=stride), [x.dims[0], channels * stride**2, down // stride, across // stride]
    )


@formula("NonMaxSuppression")
def suppression(op: Builder, layer: Layer, boxes: Value, scores: Value, *limits: Value) -> Result:
    """The rows that stay, then the same with each box's score in its place, then their number."""
    if layer.opset < 5 or (limits[3:] and (limits[3].const is None or limits[3].array.any())):
        raise Decline("it is a soft NMS, or the older form that pads its list")
    bounds = [op.Reshape(each, [1]) if index else vector(op, each) for index, each in enumerate(limits[:3])]
    rows = op.NonMaxSuppression(
        boxes, scores, *bounds, center_point_box=int(layer.text("box_encoding", "") == "center")
    )
    count = op.Shape(rows, end=1)
    if layer.flag("sort_result_descending", True) and scores.dims[:2] != (1, 1):
        rows = op.Gather(rows, op.node("TopK", [op.GatherND(scores, rows), count], {"axis": 0}, 2)[1], axis=0)
    scored = op.Concat(op.cast(op.slice(rows, 1, 0, 2), FLOAT), op.Unsqueeze(op.GatherND(scores, rows), [1]), axis=1)
    kind = working_type(layer.text("output_type", "i64"))
    return op.cast(rows, kind), scored, op.cast(count, kind)
