"""Exports of Ultralytics' YOLOs, from v5 on."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from edgedeploy.graph.core import with_subgraphs
from edgedeploy.recognition import yolo_head
from edgedeploy.recognition.labels import by_index, labels_for
from edgedeploy.recognition.metadata import (
    Keys,
    ModelMetadata,
    Preprocessing,
    ProbeOutputs,
    RecognisedTask,
    score_columns,
)
from edgedeploy.tasks.kinds.detection import LARGEST_NORMALISED

_LETTERBOX = {"resize": "letterbox", "fill": 114, "antialias": False}
_IMAGENET = {"mean": [123.675, 116.28, 103.53], "scale": [58.395, 57.12, 57.375]}
_MIN_SCORE, _IOU, _IOU_OF_V5 = 0.25, 0.7, 0.45  # what their own predictors use
_BY_METADATA, _BY_STRUCTURE = "from Ultralytics' metadata and the outputs' shapes", "from the YOLO head in the graph"


def _literal(text: Any) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _facts(model: ModelMetadata) -> Keys:
    """Empty unless the metadata is theirs. YOLOv5 writes only `stride` and `names`."""
    packed = model.json("metadata.json") or _literal(model.text("temp_meta.txt"))
    facts = {key: _literal(value) for key, value in model.metadata.items()} | (
        packed if isinstance(packed, dict) else {}
    )
    return facts if "stride" in facts and isinstance(facts.get("names"), dict | list) else {}


def _is_transformer(facts: Keys) -> bool:
    return str(facts.get("head")).startswith("RTDETR")


def maker(model: ModelMetadata) -> str | None:
    return "Ultralytics" if _facts(model) else None


def preprocessing(model: ModelMetadata) -> Preprocessing | None:
    facts, value = _facts(model), model.inputs[model.picture or ""]
    if not facts:
        return None
    image: Keys = {"color": "gray" if 1 in (value.known_dims or ())[1::2] else "rgb", "scale": 255}
    if facts.get("task") == "classify":
        image["resize"] = "crop"
    elif "task" not in facts and "GlobalAveragePool" in model.operators and "Gemm" in model.operators:
        image |= {"resize": "crop", "antialias": False, **_IMAGENET}  # YOLOv5's classifiers
    else:
        image |= {"antialias": False} if _is_transformer(facts) else _LETTERBOX
    size = facts.get("imgsz")
    size = [size, size] if isinstance(size, int) else size
    size = (size[-1], size[0]) if isinstance(size, list | tuple) and size else None
    return Preprocessing("as Ultralytics' exports want it", image if value.is_float else None, size)


def _own_threshold(probe: ProbeOutputs) -> float:
    """The score under which a model with NMS drops a box by itself."""
    nodes = list(with_subgraphs(probe.graph.nodes))
    limits = [node.inputs[1] for node in nodes if node.op == "Greater" and node.inputs[0].is_float]
    found = [float(each.array.item()) for each in limits if each.const is not None and each.size == 1]
    return round(min((each for each in found if 0 < each < 1), default=0), 6)


def _extras(facts: Keys, probe: ProbeOutputs, name: str, first: int, count: int) -> Keys | None:
    """The columns after the boxes and the scores. None if they are not what the metadata announces."""
    columns = {"output": name, "first": first, "count": count}
    planes = [other for other, shape in probe.shapes.items() if len(shape) == 4 and count in shape[1::2]]
    if count and planes:
        return {"mask_weights": columns, "prototypes": planes[0]}
    if facts.get("task") == "pose":
        shape = facts.get("kpt_shape")
        return {"keypoints": columns, "keypoint_size": shape[1]} if shape and np.prod(shape) == count else None
    if facts.get("task") == "obb":
        return {"angle": columns, "box_format": "cxcywh"} if count == 1 else None
    return {} if count == 0 or (count > 0 and not facts) else None


def _detection(facts: Keys, probe: ProbeOutputs, name: str, classes: int, is_centred: bool) -> Keys | None:
    """The three layouts: a row for each detection; a column for each cell; a row for each anchor, with objectness."""

    def columns(first: int, count: int) -> Keys:
        return {"output": name, "first": first, "count": count}

    (_, down, across), ops = probe.shapes[name], {node.op for node in with_subgraphs(probe.graph.nodes)}
    task: Keys = {"kind": "detection", "boxes": columns(0, 4), "box_format": "cxcywh" if is_centred else "xyxy"}
    task |= {"min_score": _MIN_SCORE, "nms_iou": _IOU}
    if _is_transformer(facts) and across == 4 + classes != 6:
        task, used, width = task | {"scores": columns(4, classes), "nms_iou": 1}, across, across
    elif (ops & {"TopK", "NonMaxSuppression"} and "task" in facts) or (not facts and down <= 1000 and "TopK" in ops):
        task |= {"scores": columns(4, 1), "classes": columns(5, 1), "nms_iou": 1}
        task |= {"box_format": "cxcywh" if _is_transformer(facts) else "xyxy"}
        task, used, width = task | {"min_score": max(_MIN_SCORE, _own_threshold(probe))}, 6, across
    elif "task" in facts or yolo_head.anchor_free(probe.graph):
        task, used, width = task | {"axis": 1, "scores": columns(4, classes)}, 4 + classes, down
    else:
        task |= {"objectness": columns(4, 1), "scores": columns(5, classes), "nms_iou": _IOU_OF_V5}
        used, width = 5 + classes, across
    largest = max(np.abs(np.moveaxis(each[name], task.get("axis", 2), 0)[:4]).max(initial=0) for each in probe.outputs)
    task["box_units"] = "shares" if 0 < largest <= LARGEST_NORMALISED else "pixels"
    extras = _extras(facts, probe, name, used, width - used)
    return None if extras is None else task | extras


def recognised_task(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    facts, (name, shape) = _facts(model), min(probe.shapes.items(), key=lambda output: len(output[1]))
    free = yolo_head.anchor_free(probe.graph)
    if facts:
        names = facts["names"] if isinstance(facts["names"], dict) else dict(enumerate(facts["names"]))
        labels = by_index({int(index): label for index, label in names.items()}, "metadata")
        classes = len(labels)
    elif free or (grids := yolo_head.anchored(probe.graph, probe.size or (1, 1))):
        classes = free.scores.shape[1] if free else grids[0].activated.shape[-1] - 5
        labels = labels_for(model, [classes])
    else:
        return None
    task: Keys | None = None
    if shape[1:] == (classes,):
        task = {"kind": "classification", "scores": score_columns(name, probe.graph.outputs[name])}
    elif len(shape) == 3:
        task = _detection(facts, probe, name, classes, is_centred=not (free and free.gives_corners))
    return (
        task and RecognisedTask(_BY_METADATA if facts else _BY_STRUCTURE, task | {"labels": labels}, classes)
    ) or None
