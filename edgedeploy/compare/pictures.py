"""The samples as pictures, and what each build finds in them."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.samples.frames import as_pictures
from edgedeploy.standalone.drawing import COLORS
from edgedeploy.standalone.results import Classes, Detections, Segmentation
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.tasks.task import Task

LONGEST_SIDE = 480  # pixels, as stored in the page
MOST_BOXES = 30
_SHOWN_CLASSES = 3


@dataclass(frozen=True)
class Picture:
    uri: str
    width: int  # as the model sees it
    height: int


@dataclass(frozen=True)
class Box:
    """In percent of the picture."""

    x: float
    y: float
    width: float
    height: float
    text: str


@dataclass(frozen=True)
class Findings:
    summary: str
    boxes: Sequence[Box] = ()
    mask: str | None = None  # a data URI


def data_uri(pixels: Array, form: str, resample: Image.Resampling) -> str:
    image, file = Image.fromarray(np.ascontiguousarray(pixels, "uint8")), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), resample)
    image.save(file, form, quality=82)
    return f"data:image/{form};base64,{base64.b64encode(file.getvalue()).decode()}"


def _guessed_pixels(array: Array) -> Array | None:
    """A preprocessed tensor, stretched to the range of a byte. Its channel order is anyone's guess."""
    if array.ndim != 4 or not array.size or not np.isfinite(array).all():
        return None
    planes = np.moveaxis(array[0], 0, -1) if array.shape[1] in (1, 3) else array[0]
    if planes.shape[-1] not in (1, 3):
        return None
    shifted = planes.astype("float64") - planes.min()
    return np.broadcast_to(shifted * 255 / (shifted.max() or 1), (*planes.shape[:2], 3))


def picture_of(feed: Tensors, inputs: Sequence[Port]) -> Picture | None:
    """The first row of the first input that is an image, or looks like one."""
    for port in sorted(inputs, key=lambda port: port.image is None):
        array, image = feed[port.name], port.image
        pixels = as_pictures(array[:1], image.color, image.layout)[0] if image else _guessed_pixels(array)
        if pixels is not None:
            return Picture(data_uri(pixels, "jpeg", Image.Resampling.BILINEAR), pixels.shape[1], pixels.shape[0])
    return None


def _class_name(task: Task, index: int) -> str:
    return task.labels[index] if 0 <= index < len(task.labels) else f"#{index}"


def _detected(found: Detections) -> Findings:
    task, corners = found.task, np.nan_to_num(found.boxes[:MOST_BOXES].astype(float), posinf=0, neginf=0)
    percent = np.clip(corners * 100, 0, 100).round(2).tolist()
    boxes = [
        Box(left, top, max(right - left, 0), max(bottom - top, 0), f"{_class_name(task, kind)} {score:.2f}")
        for (left, top, right, bottom), score, kind in zip(percent, found.scores, found.classes, strict=False)
    ]
    return Findings(f"{len(found.scores)} detection{'s' * (len(found.scores) != 1)}", boxes)


def _segmented(found: Segmentation) -> Findings:
    labels = found.classes
    overlay = np.dstack([np.array(COLORS)[(labels - 1) % len(COLORS)], np.where(labels != 0, 150, 0)])
    return Findings(f"{np.mean(labels != 0):.1%} masked", mask=data_uri(overlay, "png", Image.Resampling.NEAREST))


def _classified(found: Classes) -> Findings:
    best = np.argsort(-found.scores, kind="stable")[: max(found.task.top_k, _SHOWN_CLASSES)]
    return Findings(", ".join(f"{_class_name(found.task, index)} {found.scores[index]:.3g}" for index in best))


_SHOWN: dict[type, Callable[[Any], Findings]] = {Detections: _detected, Segmentation: _segmented, Classes: _classified}


def findings(decoder: Decoder, outputs: Tensors) -> Findings:
    found = decoder.results(outputs, getattr(decoder.task, "min_score", 0))[0]
    return _SHOWN[type(found)](found)
