"""The configuration that Hugging Face's and timm's models have beside them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edgedeploy.graph import Graph
from edgedeploy.recognition.labels import by_index, labels_for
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
# These processors reorder the channels in their code, and their file does not say so.
_UNSAID_ORDER = ("Inkling", "PPLCNet", "PPOCR", "UVDoc")
_NOT_OF_PICTURES = "sampling_rate"
_LARGEST_CROPPED = 384  # ConvNeXt's preprocessing stretches from this size on


def _timm(model: ModelMetadata) -> Keys:
    config = model.json(CONFIG)
    found = config.get("pretrained_cfg", config)
    return found if isinstance(found, dict) and found.keys() >= {"input_size", "mean", "std"} else {}


def _processor(model: ModelMetadata) -> Keys:
    config = model.json(PREPROCESSOR)
    return {} if _NOT_OF_PICTURES in config else config


def maker(model: ModelMetadata) -> str | None:
    return "timm" if _timm(model) else "Hugging Face" if _processor(model) else None


def _in_pixels(numbers: object, factor: float) -> float | list[float]:
    scaled = (np.ravel(np.array(numbers, float)) / factor).round(5).tolist()
    return scaled[0] if len(set(scaled)) == 1 else scaled


def _size(given: Keys | int | list[int] | None) -> Size | None:
    if isinstance(given, dict):
        side = None if "longest_edge" in given else given.get("shortest_edge")
        return (given["width"], given["height"]) if "width" in given else _size(side)
    return (given, given) if isinstance(given, int) else (given[-1], given[-2]) if given else None


def _of_timm(config: Keys) -> Preprocessing:
    image: Keys = {"color": "gray" if config["input_size"][0] == 1 else "rgb"}
    image |= {"mean": _in_pixels(config["mean"], 1 / 255), "scale": _in_pixels(config["std"], 1 / 255)}
    if config.get("crop_mode", "center") == "center":
        image |= {"resize": "crop", "crop_share": min(config.get("crop_pct") or 0.875, 1)}
    return Preprocessing(f"from timm's {CONFIG}", image, _size(config["input_size"]))


def _normalisation(config: Keys) -> Keys:
    """A file that has `do_rescale` lists each step that is on. Older ones leave out what was the default."""
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    normalises = config.get("do_normalize", "image_mean" in config and "do_rescale" not in config)
    mean, deviation = np.array(config["image_mean"] if normalises else 0), config["image_std"] if normalises else 1
    if config.get("rescale_offset") and config.get("do_rescale", True):
        mean = mean + 1
    if config.get("include_top"):  # EfficientNet divides a second time
        deviation = np.multiply(deviation, config["image_std"])
    return {"mean": _in_pixels(mean, factor), "scale": _in_pixels(deviation, factor)}


def _of_transformers(model: ModelMetadata, config: Keys) -> Preprocessing:
    image: Keys = {"color": "bgr" if config.get("do_flip_channel_order") else "rgb"} | _normalisation(config)
    size = None if "max_size" in config else _size(config.get("size"))
    if size and config.get("do_center_crop") and (crop := _size(config.get("crop_size"))):
        image, size = image | {"resize": "crop", "crop_share": round(min(min(crop) / min(size), 1), 4)}, crop
    elif size and config.get("crop_pct") and size[0] < _LARGEST_CROPPED:
        image |= {"resize": "crop", "crop_share": config["crop_pct"]}
    # A detector's mask of the pixels that are not padding.
    masks = {
        name: value.dims
        for name, value in model.inputs.items()
        if len(value.known_dims or ()) == 3 and not value.is_float
    }
    filled = {name: [size if isinstance(size, int) else None for size in dims] for name, dims in masks.items()}
    is_known = not str(config.get("image_processor_type")).startswith(_UNSAID_ORDER)
    return Preprocessing(f"from {PREPROCESSOR}", image if is_known else None, size, filled=filled)


def preprocessing(model: ModelMetadata) -> Preprocessing | None:
    timm, transformers = _timm(model), _processor(model)
    try:
        return _of_timm(timm) if timm else _of_transformers(model, transformers) if transformers else None
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise unreadable(CONFIG if timm else PREPROCESSOR, f"a key is missing or has an odd value ({error})") from None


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
    config, (name, shape) = model.json(CONFIG), next(iter(probe.shapes.items()))
    kind, labels, task = " ".join(map(str, config.get("architectures") or ())), _labels(config), None
    if "ForObjectDetection" in kind:
        task = _detector(probe, labels)
    elif "ForSemanticSegmentation" in kind and shape[1:-2] == (len(labels),):
        task = {"kind": "segmentation", "mask": name, "axis": 1}
    elif ("ForImageClassification" in kind and shape[1:] == (len(labels),)) or (
        _timm(model) and shape[1:] == (config.get("num_classes"),)
    ):
        scores, labels = score_columns(name, probe.graph.outputs[name]), labels or labels_for(model, shape[1:])
        if "activation" in scores and config.get("problem_type") == "multi_label_classification":
            scores["activation"] = "sigmoid"
        task = {"kind": "classification", "scores": scores}
    return RecognisedTask(f"from {CONFIG} and the outputs' shapes", task | {"labels": labels}) if task else None
