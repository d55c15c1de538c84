"""What a model found in a picture, with labels, in that picture's own pixels."""

from typing import TYPE_CHECKING, Any, Dict, Iterator

import numpy as np

from . import decoding
from .boxes import Array
from .framing import Pair, bilinear, placement

if TYPE_CHECKING:
    from edgedeploy.contracts.manifest import ImageContract
    from edgedeploy.graph.core import Tensors
    from edgedeploy.recipe.task import Task

Result = Dict[str, Any]
MIN_SCORE = 0.25
SHOWN_CLASSES = 5


def label_of(task: "Task", index: int) -> str:
    return (task.labels[index] if 0 <= index < len(task.labels) else "") or str(index)


def _entry(task: "Task", index: int, score: float) -> Result:
    return {"label": label_of(task, index), "score": round(float(score), 5), "class": int(index)}


def _outline(box: Array, angle: float) -> Array:
    """[4, 2]: the corners of a box, turned about its centre."""
    centre, half, cos, sin = (box[0] + box[1]) / 2, (box[1] - box[0]) / 2, np.cos(angle), np.sin(angle)
    return centre + (half * [[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ np.array([[cos, sin], [-sin, cos]])


def _detected(
    task: "Task", contract: "ImageContract", outputs: "Tensors", size: Pair, found: decoding.Boxes, row: int
) -> Result:
    frame, (scale, offset) = (contract.width, contract.height), placement(size, contract)
    unit = 1 if decoding.in_pixels(task, found.corners) else np.array(frame)

    def in_picture(points: Array, clipped: bool = True) -> Array:
        points = np.nan_to_num((points - offset) / scale)
        return (np.clip(points, 0, size) if clipped else points).round(2)

    entries = []
    for index in range(len(found.scores)):
        entry, points = (
            _entry(task, found.classes[index], found.scores[index]),
            found.corners[index].reshape(2, 2) * unit,
        )
        if found.angles is not None:
            points = _outline(points, found.angles[index, 0])
            entry["outline"] = in_picture(points, clipped=False).tolist()
        box = in_picture(np.array([points.min(0), points.max(0)]))
        entry["box"] = box.ravel().tolist()
        if found.keypoints is not None:
            keypoints = found.keypoints[index].reshape(-1, task.keypoint_size)
            entry["keypoints"] = in_picture(keypoints[:, :2] * unit).tolist()
            if task.keypoint_size > 2:
                entry["keypoint_scores"] = keypoints[:, 2].round(4).tolist()
        if found.mask_weights is not None:
            weights, pixels = found.mask_weights[index], np.rint(box).astype(int)
            logits = decoding.prototypes(task, outputs, len(weights))[row] @ weights[:, None].astype("float32")
            source = (pixels * scale + offset) / frame * logits.shape[1::-1]
            entry["mask"] = bilinear(logits, source.ravel().tolist(), tuple(pixels[1] - pixels[0]))[..., 0] > 0
            entry["mask_area"] = int(entry["mask"].sum())
        entries.append(entry)
    return {"detections": entries}


def _segmented(task: "Task", contract: "ImageContract", mask: Array, size: Pair) -> Result:
    scale, offset = placement(size, contract)
    for axis, pair, length in ((0, 1, contract.height), (1, 0, contract.width)):
        shares = ((np.arange(size[pair]) + 0.5) * scale[pair] + offset[pair]) / length
        mask = mask.take((shares * mask.shape[axis]).astype(int), axis, mode="clip")
        np.moveaxis(mask, axis, 0)[(shares < 0) | (shares >= 1)] = -1  # a crop left it out
    classes, areas = np.unique(mask[mask >= 0], return_counts=True)
    segments = [
        {"label": label_of(task, each), "class": each, "mask_area": area}
        for area, each in sorted(zip(areas.tolist(), classes.tolist()), reverse=True)
    ]
    return {"segments": segments, "mask": mask}


def _classified(task: "Task", scores: Array) -> Result:
    best = np.argsort(-scores, kind="stable")[: max(task.top_k, SHOWN_CLASSES)]
    return {"classes": [_entry(task, index, scores[index]) for index in best]}


def results_of(
    task: "Task", contract: "ImageContract", outputs: "Tensors", size: Pair, min_score: float = MIN_SCORE
) -> Iterator[Result]:
    """One for each frame of the batch. `outputs` are the model's, for frames made from pictures of this size."""
    if task.kind == "detection":
        for row, found in enumerate(decoding.detections(task, outputs, (contract.width, contract.height), min_score)):
            yield _detected(task, contract, outputs, size, found, row)
    elif task.kind == "segmentation":
        yield from (_segmented(task, contract, mask, size) for mask in decoding.masks(task, outputs))
    else:
        yield from (_classified(task, scores) for scores in np.nan_to_num(decoding.class_scores(task, outputs)))


def result_of(
    task: "Task", contract: "ImageContract", outputs: "Tensors", size: Pair, min_score: float = MIN_SCORE
) -> Result:
    with np.errstate(all="ignore"):
        return next(results_of(task, contract, outputs, size, min_score))


def without_masks(result: Any) -> Any:
    """What is left is plain JSON."""
    if isinstance(result, dict):
        return {key: without_masks(value) for key, value in result.items() if key != "mask"}
    return [without_masks(each) for each in result] if isinstance(result, list) else result
