"""The head for each kind of task but detection. depthai runs these parsers on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from edgedeploy.graph import Builder, Decline, Value
from edgedeploy.standalone.results import label_of
from edgedeploy.tasks.kinds.classification import Classification
from edgedeploy.tasks.kinds.depth import Depth
from edgedeploy.tasks.kinds.embedding import Embedding
from edgedeploy.tasks.kinds.keypoints import Keypoints
from edgedeploy.tasks.kinds.segmentation import Segmentation
from edgedeploy.tasks.kinds.text import Text
from edgedeploy.tasks.kinds.text_regions import TextRegions
from edgedeploy.tasks.outputs import Outputs
from edgedeploy.tasks.task import Task
from edgedeploy_oak.heads.ending import Ending

MOST_SEGMENTS = 255  # a mask's pixel is a byte, in which 255 means none


def _classes(task: Task, count: int) -> dict[str, Any]:
    return {"classes": [label_of(task.labels, index) for index in range(count)], "n_classes": count}


def _before_softmax(scores: Value) -> tuple[Value, dict[str, bool]]:
    """A softmax that only the task applies is left to the parser. `is_softmax` says that none is due."""
    node = scores.made_by("Softmax")
    return (node.inputs[0] if node else scores), {"is_softmax": not node}


def _classification(op: Builder, task: Classification, outputs: Outputs) -> Ending:
    scores, metadata = _before_softmax(task.decode(op, outputs)["scores"])
    if scores.dim(0) > 1:
        raise Decline("it has several rows of scores")
    return Ending("ClassificationParser", _classes(task, scores.dim(1)) | metadata, {"scores": scores})


def _segmentation(op: Builder, task: Segmentation, outputs: Outputs) -> Ending:
    found = task.decode(op, outputs)
    if "mask" in found:
        mask, metadata = op.Unsqueeze(op.cast(found["mask"], "float32"), [1]), {"classes_in_one_layer": True}
        return Ending(
            "SegmentationParser", metadata | (_classes(task, len(task.labels)) if task.labels else {}), {"mask": mask}
        )
    if (scores := found["scores"]).dim(1) > MOST_SEGMENTS:
        raise Decline(f"depthai's masks hold at most {MOST_SEGMENTS} classes")
    if scores.dim(1) == 1:  # the first class wins where the score is under the threshold
        scores = op.Concat(2 * task.min_score - scores, scores, axis=1)
    return Ending("SegmentationParser", _classes(task, scores.dim(1)) | {"background_class": False}, {"mask": scores})


def _keypoints(op: Builder, task: Keypoints, outputs: Outputs) -> Ending:
    found = task.decode(op, outputs)
    table = found.pop("keypoints")
    scores = {"keypoint_scores": op.Gather(table, 2, axis=2)} if table.dim(2) > 2 else {}
    metadata = {"n_keypoints": table.dim(1), "scale_factor": 1}
    return Ending("KeypointParser", metadata, {"keypoints": op.slice(table, 2, 0, 2)}, found | scores)


def _text(op: Builder, task: Text, outputs: Outputs) -> Ending:
    steps, metadata = _before_softmax(task.steps(op, outputs))
    classes = ["", *task.labels] if task.blank == "first" else [*task.labels, ""]
    ctc = {"ignored_indexes": [classes.index("")], "remove_duplicates": True, "concatenate_classes": False}
    return Ending(
        "ClassificationSequenceParser",
        {"classes": classes, "n_classes": len(classes), **metadata, **ctc},
        {"steps": steps},
    )


def _text_regions(op: Builder, task: TextRegions, outputs: Outputs) -> Ending:
    metadata = {"mask_threshold": task.threshold, "conf_threshold": task.min_score, "max_det": 1000}
    return Ending("PPTextDetectionParser", metadata, {"map": op.Unsqueeze(task.decode(op, outputs)["map"], [1])})


def _embedding(op: Builder, task: Embedding, outputs: Outputs) -> Ending:
    return Ending("EmbeddingsParser", {}, task.decode(op, outputs))


def _depth(op: Builder, task: Depth, outputs: Outputs) -> Ending:
    return Ending("MapOutputParser", {"min_max_scaling": False}, task.decode(op, outputs))


ENDINGS: dict[str, Callable[[Builder, Any, Outputs], Ending]] = {
    "classification": _classification,
    "segmentation": _segmentation,
    "keypoints": _keypoints,
    "text": _text,
    "text_regions": _text_regions,
    "embedding": _embedding,
    "depth": _depth,
}
