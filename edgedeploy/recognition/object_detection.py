"""Exports of TensorFlow's Object Detection API: SavedModels, frozen graphs, and TFLite's detection operator."""

from __future__ import annotations

import re

from edgedeploy.custom.detection import COMBINED, POST_PROCESS
from edgedeploy.graph import Graph, Value, traits
from edgedeploy.graph.core import ancestors
from edgedeploy.recognition import plain
from edgedeploy.recognition.labels import BACKGROUND, labels_for
from edgedeploy.recognition.metadata import Keys, ModelMetadata, Preprocessing, ProbeOutputs, RecognisedTask
from edgedeploy.standalone.transform import Size

# The ports that the API's exporters promise.
_SIGNATURE = {
    "boxes": "detection_boxes",
    "classes": "detection_classes",
    "scores": "detection_scores",
    "count": "num_detections",
}
_RESULTS = {POST_PROCESS: ("boxes", "classes", "scores", "count"), COMBINED: ("boxes", "scores", "classes", "count")}
_TRIAL = (404, 302)  # a size that no model has, to see what it makes of it
_FROM_MINUS_ONE = re.compile(r"""type\s*:\s*["']ssd_(mobile|inception)""")  # these feature extractors scale to -1..1


def _ports(model: ModelMetadata) -> dict[str, str]:
    names = {name.removesuffix(":0"): ours for name, ours in model.outputs.items()}
    return {key: names[port] for key, port in _SIGNATURE.items()} if names.keys() >= {*_SIGNATURE.values()} else {}


def maker(model: ModelMetadata) -> str | None:
    return "the Object Detection API" if _ports(model) or POST_PROCESS.name in model.operators else None


def _own_size(graph: Graph) -> tuple[Size | None, bool]:
    """The size to which the model brings any picture, and whether it keeps the picture's proportions as it does."""
    first = next((node for node in graph.nodes if node.op == "Conv"), None)
    before = ancestors(first.inputs[:1]) if first else []
    resize = next((node for node in before if node.op == "Resize" and node.output.is_static), None)
    if resize is None:
        return None, False

    def size(value: Value) -> Size:
        down, across = (each for each in value.shape if each > 4)
        return across, down

    across, down = size(resize.output)
    if abs(across / down - _TRIAL[0] / _TRIAL[1]) > 0.02:
        return (across, down), False
    padded = [size(node.output) for node in before if node.op == "Pad" and node.output.is_static]
    if any(each[0] == each[1] for each in padded):
        return (max(across, down),) * 2, True
    return None, True


def preprocessing(model: ModelMetadata) -> Preprocessing | None:
    if not maker(model):
        return None
    name, ports, config = model.picture or "", _ports(model), model.text("pipeline.config")
    value, image = model.inputs[name], plain.stated_image(model)
    if not image and value.dtype.name == "uint8":
        image = {"color": "rgb"}
    elif not image and not ports and value.is_float and _FROM_MINUS_ONE.search(config):
        image = {"color": "rgb", "mean": 127.5, "scale": 127.5}
    size, keeps_proportions = None, False
    fixed = re.search(r"fixed_shape_resizer\s*\{([^{}]*)\}", config)
    if not all(isinstance(each, int) for each in (value.known_dims or "?" * 4)[1:]):
        size, keeps_proportions = _own_size(model.graph_for(name, (1, *_TRIAL[::-1], 3)))
        if not size and fixed and len(sides := dict(re.findall(r"(width|height)\s*:\s*(\d+)", fixed[1]))) == 2:
            size, keeps_proportions = (int(sides["width"]), int(sides["height"])), False
    is_padded = keeps_proportions or re.search(r"pad_to_max_dimension\s*:\s*true", config)
    fitting = {"resize": "letterbox", "anchor": "top_left"} if is_padded else {"resize": "stretch"}
    image = image and image | fitting | {"antialias": False}
    return Preprocessing("as the Object Detection API's exports want it", image, size, tuple(ports.values()) or None)


def _fused_outputs(graph: Graph) -> tuple[Keys, int | None]:
    """The outputs that a detection operator makes, and its number of classes."""
    keys, classes = {}, None
    for name, value in graph.outputs.items():
        while node := value.made_by("Cast", *traits.RESHAPING):
            value = node.inputs[0]
        if value.node and value.node.custom in _RESULTS:
            keys[_RESULTS[value.node.custom][value.index]] = name
            classes = value.node.attribute("num_classes")
    return keys, classes


def recognised_task(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    (keys, classes), ports = _fused_outputs(probe.graph), _ports(model)
    task = {"kind": "detection", "box_format": "yxyx", "box_units": "shares", "nms_iou": 1}
    if classes and len(keys) == len(_SIGNATURE) and (ports or {POST_PROCESS.name, COMBINED.name} & {*model.operators}):
        labels = (
            labels_for(model, classes) or labels_for(model, classes + 1)[1:]
        )  # they count from after the background
        return RecognisedTask("from TFLite's detection operator", task | keys | {"labels": labels}, classes)
    if ports and probe.shapes.keys() >= {*ports.values()}:
        labels = labels_for(model, None)
        # The API counts from 1, as its label maps do, and as a plain list does not.
        if labels and len(keys) < len(_SIGNATURE) and not BACKGROUND.fullmatch(labels[0]):
            labels = ["", *labels]
        return RecognisedTask("from the Object Detection API's outputs", task | ports | {"labels": labels})
    return None
