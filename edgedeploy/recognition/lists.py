"""Outputs with a row for each detection. Which columns hold whole numbers tells one layout from another."""

from __future__ import annotations

import numpy as np

from edgedeploy.custom.detection import COMBINED, NMS_OPS, POST_PROCESS
from edgedeploy.graph import Value, traits
from edgedeploy.graph.core import with_subgraphs
from edgedeploy.recognition import yolo_head
from edgedeploy.recognition.metadata import Keys, ModelMetadata, ProbeOutputs, RecognisedTask
from edgedeploy.tasks.task import LARGEST_NORMALISED

# A letter for each column: b of the box, s the score, c the class, and i the image's number. Narrower outputs follow.
_LAYOUTS = ("bbbbsc", "csbbbb", "ibbbbcs", "ibbbbsc", "icsbbbb")
_KEYS = {"b": "boxes", "s": "scores", "c": "classes", "i": "image"}
_COUNTING = {COMBINED: (2, 3), POST_PROCESS: (1, 3)}  # the results that hold the classes and their count
_KEEPING = traits.COPYING | {"Cast", "Concat", "Pad", "Where", "ScatterND", "ReduceSum", "Clip", "Relu", "Abs", "Neg"}
_KEEPING |= {"Add", "Sub", "Mul", "Max", "Min", "Mod"}
_ENOUGH_ROWS = 8  # that all look like corners, or like whole numbers, for the samples alone to settle it
YOLO_SCORE, YOLO_IOU, ANCHORED_IOU = 0.25, 0.7, 0.45  # what Ultralytics' predictors use


def _width(value: Value) -> object:
    return (value.known_dims or [None])[-1]


def is_whole(value: Value, column: int | None = None) -> bool:
    """Whether the graph shows that a column of the last axis, or all of a tensor, counts something."""
    node = value.node
    if value.const is not None:
        return not (value.array % 1).any()
    if not value.is_float or node is None:
        return not value.is_float and value.dtype.itemsize != 1  # bytes are quantised magnitudes
    if node.custom in _COUNTING or node.op not in _KEEPING:
        return value.index in _COUNTING.get(node.custom, ()) if node.custom else node.op in ("Round", "Floor")
    operands = (
        node.inputs[:1] if node.op in traits.COPYING | {"Cast"} else [each for each in node.inputs if each.is_float]
    )
    if column is not None and node.op == "Concat" and node.attrs["axis"] % value.rank == value.rank - 1:
        columns = [(each, own) for each in operands if isinstance(_width(each), int) for own in range(each.dim(-1))]
        return len(columns) == _width(value) and is_whole(*columns[column])
    keeps_columns = node.op != "Transpose" and not (node.op == "Gather" and node.attrs["axis"] in (-1, value.rank - 1))
    return all(is_whole(each, column if keeps_columns and _width(each) == _width(value) else None) for each in operands)


def _box_format(model: ModelMetadata, boxes: np.ndarray, layout: str, ops: set[str], is_yolo: bool) -> str | None:
    """None where two readings remain. `boxes` are those of the samples."""
    if len(boxes) and (boxes[:, 2:] < boxes[:, :2]).any(1).mean() > 0.1:
        return "cxcywh" if is_yolo or "GridSample" in ops else None
    is_shown = len(boxes) >= _ENOUGH_ROWS or ops & NMS_OPS
    # TensorFlow's detectors put y first, and nothing in the numbers shows that.
    is_planar = (model.inputs[model.picture or ""].known_dims or (0, 3))[1] == 3
    return "xyxy" if is_shown and (is_yolo or is_planar or "i" in layout) else None


def detections(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    """With no labels."""
    graph, fullest = probe.graph, max(probe.outputs, key=lambda outputs: sum(each.size for each in outputs.values()))
    tables = [name for name, array in fullest.items() if array.ndim > 1 and 4 <= array.shape[-1] <= 7]
    ops = {node.op for node in with_subgraphs(graph.nodes)}
    if not tables or not ops & (NMS_OPS | {"TopK", "ArgMax"}):
        return None
    main = max(tables, key=lambda name: fullest[name].ndim)
    rows, width = fullest[main].shape[:-1], fullest[main].shape[-1]
    narrow = [name for name, array in fullest.items() if array.shape in (rows, (*rows, 1))]
    counts = [
        name
        for name, array in fullest.items()
        if name not in (main, *narrow) and array.size == (1, rows[0])[len(rows) > 1]
    ]

    def column(name: str, index: int) -> np.ndarray:
        return np.concatenate(
            [each[name].reshape(-1, width if name == main else 1)[:, index] for each in probe.outputs]
        )

    def counts_something(name: str, index: int) -> bool:
        is_evidence = int(np.count_nonzero(column(main, width - 3))) >= _ENOUGH_ROWS
        by_graph = is_whole(graph.outputs[name], index if name == main else None)
        return not (column(name, index) % 1).any() and (by_graph or is_evidence)

    narrow.sort(key=lambda name: counts_something(name, 0))
    places = [*((main, index) for index in range(width)), *((name, 0) for name in narrow if width < 6)]
    pattern = [counts_something(*place) for place in places]
    layout = next((each for each in _LAYOUTS if [letter in "ic" for letter in each] == pattern), None)
    if layout is None:
        return None
    task: Keys = {"kind": "detection"}
    for letter in dict.fromkeys(layout):
        name, first = places[layout.index(letter)]
        task[_KEYS[letter]] = {"output": name, "first": first, "count": layout.count(letter)} if name == main else name
    task |= {"count": counts[0]} if len(counts) == 1 and is_whole(graph.outputs[counts[0]]) else {}
    boxes = np.stack([column(*places[layout.index("b") + index]) for index in range(4)], 1)
    boxes = boxes[column(*places[layout.index("s")]) > 0]
    classes = yolo_head.classes(graph, probe.size)
    is_yolo = classes is not None
    task["box_format"] = form = _box_format(model, boxes, layout, ops, is_yolo)
    if len(boxes) or is_yolo:
        task["box_units"] = "shares" if len(boxes) and np.median(abs(boxes).max(1)) <= LARGEST_NORMALISED else "pixels"
    is_final = ops & (NMS_OPS | {"TopK"})
    task["nms_iou"] = 1 if is_final else YOLO_IOU if yolo_head.anchor_free(graph) else ANCHORED_IOU
    task |= {"min_score": max(YOLO_SCORE, own_threshold(probe))} if is_yolo else {}
    doubt = (
        None
        if form
        else ("box_format", f"the order of a box's numbers in '{main}': xyxy, yxyx, xywh or cxcywh", "xyxy")
    )
    found = {key: value for key, value in task.items() if value is not None}
    return RecognisedTask("from the columns that the graph and the samples show", found, classes, doubt)


def own_threshold(probe: ProbeOutputs) -> float:
    """The score under which a model with NMS drops a box by itself."""
    nodes = list(with_subgraphs(probe.graph.nodes))
    limits = [node.inputs[1] for node in nodes if node.op == "Greater" and node.inputs[0].is_float]
    found = [float(each.array.item()) for each in limits if each.const is not None and each.size == 1]
    return round(min((each for each in found if 0 < each < 1), default=0), 6)
