"""TFLite's metadata, and models with one output that a label file explains."""

from __future__ import annotations

import json

from edgedeploy.recognition.labels import label_files, labels_for
from edgedeploy.recognition.metadata import (
    Keys,
    ModelMetadata,
    Preprocessing,
    ProbeOutputs,
    RecognisedTask,
    score_columns,
)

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
    scores, sizes = score_columns(name, probe.graph.outputs[name]), [size for size in shape[1:] if size > 1]
    why = f"from the output's shape and {'the label file' if label_files(model) else 'its last node'}"
    if len(sizes) == 1 and ((labels := labels_for(model, sizes)) or "activation" not in scores):
        return RecognisedTask(why, {"kind": "classification", "scores": scores, "labels": labels}, sizes[0])
    for axis in (3, 1) if len(shape) == 4 and len(sizes) > 1 else ():
        if labels := labels_for(model, [shape[axis]]):
            if shape[axis] == 1:
                scores, labels = (
                    scores | ({"activation": "sigmoid"} if "activation" in scores else {}),
                    ["background", *labels],
                )
            return RecognisedTask(why, {"kind": "segmentation", "mask": scores, "axis": axis, "labels": labels})
    return None
