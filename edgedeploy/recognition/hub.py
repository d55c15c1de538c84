"""The configuration that Hugging Face's and timm's models have beside them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from edgedeploy.graph import Graph
from edgedeploy.recognition import processors
from edgedeploy.recognition.labels import by_index, labels_for, with_other_class
from edgedeploy.recognition.metadata import (
    Keys,
    ModelMetadata,
    Preprocessing,
    ProbeOutputs,
    RecognisedTask,
    score_columns,
    unreadable,
)
from edgedeploy.standalone.transform import Size

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
_NOT_OF_PICTURES = "sampling_rate"


def _timm(model: ModelMetadata) -> Keys:
    config = model.json(CONFIG)
    found = config.get("pretrained_cfg", config)
    return found if isinstance(found, dict) and found.keys() >= {"input_size", "mean", "std"} else {}


def _processor(model: ModelMetadata) -> Keys:
    config = model.json(PREPROCESSOR)
    return {} if _NOT_OF_PICTURES in config else config


def maker(model: ModelMetadata) -> str | None:
    return "timm" if _timm(model) else "Hugging Face" if _processor(model) else None


def preprocessing(model: ModelMetadata) -> Preprocessing | None:
    timm, transformers = _timm(model), _processor(model)
    if not timm and not transformers:
        return None
    try:
        if timm:
            return processors.of_timm(timm)
        found = processors.of_transformers(transformers, str(model.json(CONFIG).get("model_type")))
    except processors.Unknown as unknown:
        size = timm["input_size"][:0:-1] if timm else processors.stated_sides(transformers)
        found = Preprocessing(
            "from its configuration", None, size and tuple(size), unknown=f"auto does not know {unknown}"
        )
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise unreadable(CONFIG if timm else PREPROCESSOR, f"a key is missing or has an odd value ({error})") from None
    # A detector's mask of the pixels that are not padding.
    masks = {
        name: value for name, value in model.inputs.items() if len(value.known_dims or ()) == 3 and not value.is_float
    }
    filled = {name: [size if isinstance(size, int) else None for size in value.dims] for name, value in masks.items()}
    return dataclasses.replace(found, filled=filled)


def stated_size(files: Mapping[str, bytes]) -> Size | None:
    """For a model that has yet to be exported."""
    stated = preprocessing(ModelMetadata(False, {}, {}, (), {}, files, lambda name, shape: Graph({}, {})))
    return stated.size if stated else None


def _labels(config: Keys) -> list[str]:
    names = (
        config.get("id2label") or config.get("label_names") or config.get("pretrained_cfg", {}).get("label_names") or []
    )
    try:
        return by_index(
            {int(key): name for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}, CONFIG
        )
    except (TypeError, ValueError):
        raise unreadable(CONFIG, "its labels are not numbered") from None


def _detector(probe: ProbeOutputs, labels: list[str]) -> Keys | None:
    """Of DETR's kind: a box and logits for each query. One column more than there are labels stands for no object."""
    tables = {name: shape for name, shape in probe.shapes.items() if len(shape) == 3}
    boxes = [
        name
        for name in tables
        if tables[name][2] == 4 and all(0 <= each[name].min() <= each[name].max() <= 1 for each in probe.outputs)
    ]
    logits = [name for name in tables if name not in boxes and tables[name][2] - len(labels) in (0, 1)]
    if len(boxes) != 1 or len(logits) != 1:
        return None
    has_background = tables[logits[0]][2] > len(labels)
    scores = {"output": logits[0]} | (
        {"activation": "softmax", "background_last": True} if has_background else {"activation": "sigmoid"}
    )
    return {
        "kind": "detection",
        "boxes": boxes[0],
        "scores": scores,
        "box_format": "cxcywh",
        "box_units": "shares",
        "nms_iou": 1,
    }


def recognised_task(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    if model.is_a_part:
        return None
    config, (name, shape) = model.json(CONFIG), next(iter(probe.shapes.items()))
    kind, labels, task = " ".join(map(str, config.get("architectures") or ())), _labels(config), None
    classes = shape[1] if len(shape) == 2 else None
    if "ForObjectDetection" in kind:
        task = _detector(probe, labels)
    elif "ForSemanticSegmentation" in kind and shape[1:-2] == (len(labels),):
        task = {"kind": "segmentation", "mask": name, "axis": 1}
        if len(labels) == 1:
            task["mask"], labels = (
                score_columns(name, probe.graph.outputs[name]),
                with_other_class(labels, "background"),
            )
    elif ("ForImageClassification" in kind and shape[1:] == (len(labels),)) or (
        _timm(model) and shape[1:] == (config.get("num_classes"),)
    ):
        scores, labels = score_columns(name, probe.graph.outputs[name]), labels or labels_for(model, shape[1])
        if "activation" in scores and config.get("problem_type") == "multi_label_classification":
            scores["activation"] = "sigmoid"
        task, labels = {"kind": "classification", "scores": scores}, with_other_class(labels, "other")
    elif "ForDepthEstimation" in kind:
        task, labels = {"kind": "depth", "map": name}, []
    return (
        RecognisedTask(f"from {CONFIG} and the outputs' shapes", task | {"labels": labels}, classes) if task else None
    )
