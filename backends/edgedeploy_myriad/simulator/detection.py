"""The stages that suppress overlapping boxes."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy.standalone.boxes import by_class, greedy, ranked
from edgedeploy_myriad.simulator.faults import UnknownStage
from edgedeploy_myriad.simulator.memory import Tensor
from edgedeploy_myriad.simulator.registry import stage


def _corners(centres: Array, sides: Array) -> Array:
    return np.concatenate([centres - sides / 2, centres + sides / 2], -1)


@stage("NMS", "2i")
def suppress(by_centre: int, has_scratch: int, *tensors: Tensor) -> None:
    """ONNX's NonMaxSuppression. It writes rows of (image, class, box), and then their shape."""
    boxes, scores, limit, iou, floor = (each.read() for each in tensors[:5])
    y, shape = tensors[5:7]
    if by_centre:
        boxes = _corners(boxes[..., :2], boxes[..., 2:])
    rows = []
    for image, label in np.ndindex(scores.shape[:2]):
        order = ranked(scores[image, label], scores[image, label] > floor.item())
        rows += [(image, label, box) for box in order[greedy(boxes[image, order], limit.item(), iou.item())]]
    if rows:
        y.sized((len(rows), 3)).write(np.array(rows))
    shape.write(np.array([len(rows), 3]))


class _Ssd(NamedTuple):
    """The parameters of DetectionOutput."""

    classes: int
    shares_boxes: int
    background: int
    iou: float
    candidates: int  # of each class
    coding: int  # 1 corners, 2 centre and size, 3 corners relative to the size
    results: int
    least_score: float
    has_variance: int  # the offsets are scaled already
    priors: int
    clips_before: int
    clips_after: int
    best_class_only: int
    width: int
    height: int
    normalised: int
    images: int
    least_objectness: float
    refines: int


def _decode(ssd: _Ssd, offsets: Array, priors: Array) -> Array:
    """[priors, 1 or classes, 4]. `priors` holds their corners, and then their variances."""
    boxes = priors[0][:, None]
    offsets = offsets if ssd.has_variance else offsets * priors[1][:, None]
    sides = boxes[..., 2:] - boxes[..., :2]
    if ssd.coding == 2:
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2 + offsets[..., :2] * sides
        return _corners(centres, np.exp(offsets[..., 2:]) * sides)
    return boxes + offsets * (np.tile(sides, 2) if ssd.coding == 3 else 1)


@stage("DetectionOutput", None)
def detection_output(parameters: bytes, locations: Tensor, confidences: Tensor, priors: Tensor, *rest: Tensor) -> None:
    """Caffe's SSD layer: rows of (image, class, score, left, top, right, bottom), ended by an image of -1."""
    ssd, y = _Ssd(*struct.unpack("<3if3if9ifi", parameters)), rest[0]
    if ssd.refines or ssd.best_class_only or not ssd.normalised:
        raise UnknownStage("has options that the simulator lacks")
    offsets = locations.read().reshape(ssd.images, ssd.priors, -1, 4)
    rows = []
    for image, scores in enumerate(confidences.read().reshape(ssd.images, ssd.priors, ssd.classes)):
        boxes = _decode(ssd, offsets[image], priors.read().reshape(-1, ssd.priors, 4))
        boxes = boxes.clip(0, 1) if ssd.clips_before else boxes
        passed = (scores > ssd.least_score) & (np.arange(ssd.classes) != ssd.background)
        considered = ssd.candidates if ssd.candidates > 0 else None
        index, labels = (
            each[: ssd.results] for each in by_class(boxes, scores, passed, ssd.priors, ssd.iou, considered)
        )
        found = boxes[index, labels % boxes.shape[1]]
        table = np.column_stack(
            [np.full(len(index), image), labels, scores[index, labels], found.clip(0, 1) if ssd.clips_after else found]
        )
        rows.append(table[np.argsort(labels, kind="stable")])
    listed = np.concatenate([*rows, [[-1, 0, 0, 0, 0, 0, 0]]])[: y.shape[-2]]
    y.write(np.pad(listed, [(0, y.shape[-2] - len(listed)), (0, 0)]))
