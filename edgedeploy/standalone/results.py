"""What a model found in a picture: the tensors that its task decodes, with the transform that made its frame.

`entry` gives a result as plain data in the picture's own pixels, as `predict --json` prints it.
"""

from typing import Any, Callable, Dict, List, Optional, Sequence

import numpy as np

from .boxes import Array, Tensors, greedy, ranked
from .transform import Transform, crop, stretch

Entry = Dict[str, Any]
MIN_SCORE = 0.25
SHOWN_CLASSES = 5
DECODED = "decoded: "  # the prefix of a decoded tensor's name, among a model's own outputs


def label_of(labels: Sequence[str], index: int) -> str:
    return (labels[index] if 0 <= index < len(labels) else "") or str(index)


class Result:
    """Of one frame. `task` is any object with the task's keys, and `tensors` have no batch axis."""

    def __init__(self, task: Any, tensors: Tensors, fit: Transform, min_score: float) -> None:
        self.task, self.fit = task, fit

    def entry(self) -> Entry:
        raise NotImplementedError

    def _named(self, index: int, score: Optional[float] = None) -> Entry:
        scored = {} if score is None else {"score": round(float(score), 5)}
        return {"label": label_of(self.task.labels, index), **scored, "class": int(index)}


class Classes(Result):
    def __init__(self, task: Any, tensors: Tensors, fit: Transform, min_score: float) -> None:
        super().__init__(task, tensors, fit, min_score)
        self.scores = tensors["scores"]  # one for each class

    def entry(self) -> Entry:
        scores = np.nan_to_num(self.scores)
        best = np.argsort(-scores, kind="mergesort")[: max(self.task.top_k, SHOWN_CLASSES)]
        return {"classes": [self._named(index, scores[index]) for index in best]}


class Segmentation(Result):
    def __init__(self, task: Any, tensors: Tensors, fit: Transform, min_score: float) -> None:
        super().__init__(task, tensors, fit, min_score)
        self.classes = tensors["mask"]  # of each cell of the model's own grid

    def entry(self) -> Entry:
        mask = self.classes.astype("int64")
        to_grid = self.fit.then(stretch(self.fit.size, mask.shape[::-1]))
        for axis, pair in ((0, 1), (1, 0)):
            cells = (np.arange(to_grid.source[pair]) + 0.5) * to_grid.scale[pair] + to_grid.offset[pair]
            mask = mask.take(cells.astype(int), axis, mode="clip")
            np.moveaxis(mask, axis, 0)[(cells < 0) | (cells >= to_grid.size[pair])] = -1  # a crop left it out
        classes, areas = np.unique(mask[mask >= 0], return_counts=True)
        largest = sorted(zip(areas.tolist(), classes.tolist()), reverse=True)
        return {"segments": [dict(self._named(each), mask_area=area) for area, each in largest], "mask": mask}


class Detections(Result):
    """Those that score at least `min_score` and survive NMS, the best first, in normalised coordinates."""

    def __init__(self, task: Any, tensors: Tensors, fit: Transform, min_score: float) -> None:
        super().__init__(task, tensors, fit, min_score)
        order = ranked(tensors["scores"], tensors["scores"] >= min_score)
        if task.nms_iou < 1:
            shapes = tensors["boxes"][order] * np.tile(fit.size, 2)
            shapes = np.column_stack([shapes, tensors["angles"][order]]) if "angles" in tensors else shapes
            order = order[greedy(shapes, len(order), task.nms_iou, tensors["classes"][order])]
        self.boxes, self.scores = tensors["boxes"][order], tensors["scores"][order]
        self.classes = np.nan_to_num(tensors["classes"][order]).astype("int64")
        self.extras = {
            name: tensors[name][order] for name in ("angles", "keypoints", "mask_weights") if name in tensors
        }
        self.prototypes = tensors.get("prototypes")

    def entry(self) -> Entry:
        return {"detections": [self._detection(index) for index in range(len(self.scores))]}

    def _detection(self, index: int) -> Entry:
        back, entry = self.fit.inverse(), self._named(self.classes[index], self.scores[index])

        def in_picture(points: Array, clipped: bool = True) -> Array:
            points = np.nan_to_num(back.forward(points))
            return (points.clip(0, back.size) if clipped else points).round(2)

        points = self.boxes[index].reshape(2, 2).astype(float) * self.fit.size
        if "angles" in self.extras:
            points = _outline(points, self.extras["angles"][index])
            entry["outline"] = in_picture(points, clipped=False).tolist()
        box = in_picture(np.array([points.min(0), points.max(0)]))
        entry["box"] = box.ravel().tolist()
        if "keypoints" in self.extras:
            keypoints = self.extras["keypoints"][index].reshape(-1, self.task.keypoint_size).astype(float)
            entry["keypoints"] = in_picture(keypoints[:, :2] * self.fit.size).tolist()
            if self.task.keypoint_size > 2:
                entry["keypoint_scores"] = keypoints[:, 2].round(4).tolist()
        if self.prototypes is not None:
            from PIL import Image

            logits = Image.fromarray(np.tensordot(self.extras["mask_weights"][index], self.prototypes, 1).astype("f4"))
            to_box = stretch(logits.size, self.fit.size).then(back).then(crop(back.size, np.rint(box).ravel()))
            entry["mask"] = to_box.warp(logits) > 0
            entry["mask_area"] = int(entry["mask"].sum())
        return entry


def _outline(box: Array, angle: float) -> Array:
    """[4, 2]: the corners of a box, turned about its centre."""
    centre, half, cos, sin = (box[0] + box[1]) / 2, (box[1] - box[0]) / 2, np.cos(angle), np.sin(angle)
    return centre + (half * [[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ np.array([[cos, sin], [-sin, cos]])


def results_of(task: Any, tensors: Tensors, fit: Transform, min_score: float = MIN_SCORE) -> List[Any]:
    """One for each frame of the batch, of the type that the task names."""
    (kind,) = (each for each in Result.__subclasses__() if each.__name__ == task.result)
    rows = ({name: array[row] for name, array in tensors.items()} for row in range(len(next(iter(tensors.values())))))
    with np.errstate(all="ignore"):
        return [kind(task, row, fit, min_score) for row in rows]


def named_tensors(tensors: Tensors) -> Tensors:
    """Those that a decode graph has made, by their own names."""
    return {name[len(DECODED) :]: array for name, array in tensors.items() if name.startswith(DECODED)}


def decoded(tensors: Tensors, on_host: Callable[[Tensors], Tensors], min_score: float) -> Tensors:
    """What the device has decoded, if that holds all from `min_score` up. Otherwise the host decodes."""
    own = named_tensors(tensors)
    is_short = np.any(own.pop("complete_above", -np.inf) >= min_score) or np.any(own.pop("capped", 0))
    return own if own and not is_short else on_host(tensors)


def without_masks(entry: Any) -> Any:
    """What is left is plain JSON."""
    if isinstance(entry, dict):
        return {key: without_masks(value) for key, value in entry.items() if key != "mask"}
    return [without_masks(each) for each in entry] if isinstance(entry, list) else entry
