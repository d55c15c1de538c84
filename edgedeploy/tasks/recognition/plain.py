"""TFLite's metadata, and models with one output that a label file explains."""

from __future__ import annotations

import json

from edgedeploy.tasks.recognition.clues import Clues, Keys, Meaning, Seen, Wish, score_columns
from edgedeploy.tasks.recognition.labels import label_files, labels_for

STATED_IMAGE = "edgedeploy.image"  # the key under which a source's format passes on what it states of its picture


def stated_image(clues: Clues) -> Keys | None:
    """A quantised input's own scale already stands for the mean and the deviation, so it takes plain pixels."""
    if STATED_IMAGE not in clues.metadata:
        return None
    image, dtype = json.loads(clues.metadata[STATED_IMAGE]), clues.inputs[clues.picture or ""].dtype
    if dtype.kind == "f":
        return image if "scale" in image else None
    return {"color": image["color"]} | ({"mean": 128} if dtype.name == "int8" else {})


def maker(clues: Clues) -> str | None:
    return "TFLite's metadata" if stated_image(clues) else None


def wish(clues: Clues) -> Wish | None:
    if image := stated_image(clues):
        return Wish("from TFLite's metadata", image)
    value = clues.inputs[clues.picture or ""]
    if not clues.is_planar and value.dtype.name == "uint8" and (value.known_dims or ())[-1:] == (3,):
        return Wish("as TensorFlow's models take U8 pictures", {"color": "rgb"})
    return None


def meaning(clues: Clues, seen: Seen) -> Meaning | None:
    if len(seen.shapes) != 1:
        return None
    ((name, shape),) = seen.shapes.items()
    scores, sizes = score_columns(name, seen.graph.outputs[name]), [size for size in shape[1:] if size > 1]
    why = f"from the output's shape and {'the label file' if label_files(clues) else 'its last node'}"
    if len(sizes) == 1 and ((labels := labels_for(clues, sizes)) or "activation" not in scores):
        return Meaning(why, {"kind": "classification", "scores": scores, "labels": labels}, sizes[0])
    for axis in (3, 1) if len(shape) == 4 and len(sizes) > 1 else ():
        if labels := labels_for(clues, [shape[axis]]):
            if shape[axis] == 1:
                scores, labels = (
                    scores | ({"activation": "sigmoid"} if "activation" in scores else {}),
                    ["background", *labels],
                )
            return Meaning(why, {"kind": "segmentation", "mask": scores, "axis": axis, "labels": labels})
    return None
