"""Exports of Ultralytics' YOLOs, from v5 on."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from edgedeploy.graph.core import with_subgraphs
from edgedeploy.recipe.document import parse
from edgedeploy.recipe.shorthand import untyped
from edgedeploy.recognition import lists, yolo_head
from edgedeploy.recognition.labels import by_index, labels_for
from edgedeploy.recognition.metadata import (
    Keys,
    ModelMetadata,
    Preprocessing,
    ProbeOutputs,
    RecognisedTask,
    score_columns,
)
from edgedeploy.standalone.transform import Size
from edgedeploy.tasks.task import LARGEST_NORMALISED

LETTERBOX = {"resize": "letterbox", "fill": 114, "antialias": False}
YAML = "metadata.yaml"
_IMAGENET = {"mean": [123.675, 116.28, 103.53], "scale": [58.395, 57.12, 57.375]}
_BY_METADATA, _BY_STRUCTURE = "from Ultralytics' metadata and the outputs' shapes", "from the YOLO head in the graph"


def _literal(text: Any) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _stated(keys: Mapping[str, Any]) -> Keys:
    """Empty unless the metadata is theirs. YOLOv5 writes only `stride` and `names`."""
    facts = {key: _literal(value) for key, value in keys.items()}
    return facts if "stride" in facts and isinstance(facts.get("names"), dict | list) else {}


def _facts(model: ModelMetadata) -> Keys:
    """From the ONNX file, from what a TFLite file packs, or from the metadata.yaml beside an IR or a SavedModel."""
    packed = model.json("metadata.json") or _literal(model.text("temp_meta.txt"))
    own = _stated(model.metadata) or _stated(packed if isinstance(packed, dict) else {})
    beside = untyped(parse(model.files[YAML], YAML)) if YAML in model.files and not own else None
    return own or _stated(beside if isinstance(beside, dict) else {})


def _is_transformer(facts: Keys, model: ModelMetadata) -> bool:
    """Older exports do not name their head. Only RT-DETR picks queries, samples its features, and has no grid."""
    if "head" in facts or not {"GridSample", "TopK"} <= {*model.operators}:
        return str(facts.get("head")).startswith("RTDETR")
    value, size = model.inputs[model.picture or ""], _size(facts) or (640, 640)
    shape = [own if isinstance(own, int) else other for own, other in zip(value.dims, (1, 3, *size[::-1]), strict=True)]
    return not yolo_head.has_grids(model.graph_for(model.picture or "", shape), (shape[3], shape[2]))


def _size(facts: Keys) -> Size | None:
    size = facts.get("imgsz")
    size = [size, size] if isinstance(size, int) else size
    return (size[-1], size[0]) if isinstance(size, list | tuple) and size else None


def is_a_yolo(metadata: Mapping[str, str], operators: Collection[str]) -> bool:
    """A detector with grids, by an ONNX file's metadata."""
    facts = _stated(metadata)
    is_classifier = facts.get("task") == "classify" or ("task" not in facts and "Gemm" in operators)
    return bool(facts) and not is_classifier and "GridSample" not in operators


def maker(model: ModelMetadata) -> str | None:
    return "Ultralytics" if _facts(model) else None


def preprocessing(model: ModelMetadata) -> Preprocessing | None:
    facts, value = _facts(model), model.inputs[model.picture or ""]
    if not facts:
        return None
    image: Keys = {"color": "gray" if 1 in (value.known_dims or ())[1::2] else "rgb", "scale": 255}
    if facts.get("task") == "classify":
        sides = {each for each in value.known_dims or () if isinstance(each, int) and each > 4} or {
            *(_size(facts) or ())
        }
        image["resize"] = "stretch" if len(sides) > 1 else "crop"
    elif "task" not in facts and "GlobalAveragePool" in model.operators and "Gemm" in model.operators:
        image |= {"resize": "crop", "antialias": False, **_IMAGENET}  # YOLOv5's classifiers
    else:
        image |= {"resize": "stretch", "antialias": False} if _is_transformer(facts, model) else LETTERBOX
    return Preprocessing("as Ultralytics' exports want it", image if value.is_float else None, _size(facts))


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


def _detection(model: ModelMetadata, probe: ProbeOutputs, name: str, classes: int) -> Keys | None:
    """The layouts: a row for each query, for each detection, for each cell, or for each anchor, with objectness."""

    def columns(first: int, count: int) -> Keys:
        return {"output": name, "first": first, "count": count}

    facts, free, (_, down, across) = _facts(model), yolo_head.anchor_free(probe.graph), probe.shapes[name]
    ops, is_transformer = {node.op for node in with_subgraphs(probe.graph.nodes)}, _is_transformer(facts, model)
    task: Keys = {
        "kind": "detection",
        "boxes": columns(0, 4),
        "box_format": "xyxy" if free and free.gives_corners else "cxcywh",
    }
    task |= {"min_score": lists.YOLO_SCORE, "nms_iou": lists.YOLO_IOU}
    has_classes = across > 5 and not any((each[name][..., 5] % 1).any() for each in probe.outputs)
    if has_classes and ops & {"TopK", "NonMaxSuppression"}:
        task |= {"scores": columns(4, 1), "classes": columns(5, 1), "nms_iou": 1}
        task |= {"box_format": "cxcywh" if is_transformer else "xyxy"}
        task, used, width = task | {"min_score": max(lists.YOLO_SCORE, lists.own_threshold(probe))}, 6, across
    elif is_transformer:
        task, used, width = task | {"scores": columns(4, classes), "nms_iou": 1}, 4 + classes, across
    elif "task" in facts or free:
        cells = free.scores.shape[2] if free else across
        if cells not in (down, across):
            return None
        task |= {"scores": columns(4, classes)} | ({"axis": 1} if cells == across else {})
        used, width = 4 + classes, down if cells == across else across
    else:
        task |= {"objectness": columns(4, 1), "scores": columns(5, classes), "nms_iou": lists.ANCHORED_IOU}
        used, width = 5 + classes, across
    largest = max(np.abs(np.moveaxis(each[name], task.get("axis", 2), 0)[:4]).max(initial=0) for each in probe.outputs)
    task["box_units"] = "shares" if 0 < largest <= LARGEST_NORMALISED else "pixels"
    extras = _extras(facts, probe, name, used, width - used)
    return None if extras is None else task | extras


def labels_of(model: ModelMetadata) -> list[str]:
    names = _facts(model).get("names", [])
    return by_index(
        {int(key): name for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}, "metadata"
    )


def recognised_task(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    facts, (name, shape) = _facts(model), min(probe.shapes.items(), key=lambda output: len(output[1]))
    classes = len(labels_of(model)) or yolo_head.classes(probe.graph, probe.size)
    if not classes or ("task" not in facts and lists.detections(model, probe)):
        return None
    task: Keys | None = None
    if shape[1:] == (classes,) and len(probe.shapes) == 1 and facts.get("task", "classify") == "classify" and facts:
        task = {"kind": "classification", "scores": score_columns(name, probe.graph.outputs[name])}
    elif len(shape) == 3:
        task = _detection(model, probe, name, classes)
    labels = labels_of(model) or labels_for(model, classes)
    return (
        RecognisedTask(_BY_METADATA if facts else _BY_STRUCTURE, task | {"labels": labels}, classes) if task else None
    )
