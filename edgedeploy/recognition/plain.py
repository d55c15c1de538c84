"""TFLite's metadata, and models with one output that a label file explains."""

from __future__ import annotations

import json
import math

from edgedeploy.custom.detection import NMS_OPS
from edgedeploy.graph.core import ancestors
from edgedeploy.recognition.labels import label_files, labels_for, with_other_class
from edgedeploy.recognition.metadata import (
    Keys,
    ModelMetadata,
    Preprocessing,
    ProbeOutputs,
    RecognisedTask,
    score_columns,
)

_PICKING = NMS_OPS | {"TopK", "NonZero"}  # what follows them is no score for each class
STATED_IMAGE = "edgedeploy.image"  # the key under which a source's format passes on what it states of its picture


def stated_image(model: ModelMetadata) -> Keys | None:
    """A quantised input's own scale already stands for the mean and the deviation, so it takes plain pixels."""
    if STATED_IMAGE not in model.metadata:
        return None
    image, dtype = json.loads(model.metadata[STATED_IMAGE]), model.inputs[model.picture or ""].dtype
    if dtype.kind == "f":
        return image if "scale" in image else None
    return {"color": image["color"]} | ({"mean": 128} if dtype.name == "int8" else {})


def maker(model: ModelMetadata) -> str | None:
    return "TFLite's metadata" if stated_image(model) else None


def preprocessing(model: ModelMetadata) -> Preprocessing | None:
    if image := stated_image(model):
        return Preprocessing("from TFLite's metadata", image)
    value = model.inputs[model.picture or ""]
    if not model.is_planar and value.dtype.name == "uint8" and (value.known_dims or ())[-1:] == (3,):
        return Preprocessing("as TensorFlow's models take U8 pictures", {"color": "rgb"})
    return None


def recognised_task(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    if len(probe.shapes) != 1:
        return None
    ((name, shape),) = probe.shapes.items()
    value, sizes = probe.graph.outputs[name], [size for size in shape[1:] if size > 1]
    if not all(isinstance(size, int) for size in (value.known_dims or "??")[1:]):
        return None  # the data decides its size, as it does a list's
    scores = score_columns(name, value)
    why = f"from the output's shape and {'the label file' if label_files(model) else 'its last node'}"
    is_activated, count = "activation" not in scores, math.prod(sizes)
    if len(sizes) <= 1 and len(shape) > 1:
        labels = labels_for(model, count) or (labels_for(model, 2) if count == 1 else [])
        if (labels or is_activated) and not any(node.op in _PICKING for node in ancestors([value])):
            task = {"kind": "classification", "scores": scores, "labels": with_other_class(labels, "other")}
            return RecognisedTask(why, task, count)
    for axis, (down, across) in {3: shape[1:3], 1: shape[2:]}.items() if len(shape) == 4 and len(sizes) > 1 else ():
        covers_the_frame = (
            probe.size and min(down, across) > 1 and abs(across * probe.size[1] / (down * probe.size[0]) - 1) < 0.1
        )
        labels = labels_for(model, shape[axis]) or (labels_for(model, 2) if shape[axis] == 1 else [])
        if covers_the_frame and (labels or (is_activated and shape[axis] == 1)):
            labels = with_other_class(labels or ["foreground"], "background")
            return RecognisedTask(why, {"kind": "segmentation", "mask": scores, "axis": axis, "labels": labels})
    return None
