"""The boxes that score at least `min_score` and survive NMS."""

from typing import TYPE_CHECKING, Any, List

import numpy as np

from ..boxes import Array, Tensors, greedy, overlaps, ranked
from ..crops import Crop, corners_of
from ..transform import Transform, crop
from . import Entry, Result, Rows, draw_later, keypoints, label_and_score, later_rows

if TYPE_CHECKING:
    from ..drawing import Canvas


def _corners(box: Array, angle: float) -> Array:
    """[4, 2]: of a box that is two opposite corners, turned about its centre."""
    centre, half, cos, sin = (box[0] + box[1]) / 2, (box[1] - box[0]) / 2, np.cos(angle), np.sin(angle)
    return centre + (half * [[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ np.array([[cos, sin], [-sin, cos]])


def _words(found: Entry) -> List[str]:
    identity = [f"#{found['track_id']}"] if "track_id" in found else []
    return label_and_score(found) + identity + ([f"{found['position'][2]:.2f} m"] if "position" in found else [])


def _in_picture(found: Entry, cut: Crop) -> Entry:
    corners = cut.in_picture(corners_of(found))
    moved = dict(found, box=np.array([corners.min(0), corners.max(0)]).clip(0, cut.source).ravel().tolist())
    if cut.is_turned or "outline" in found:
        moved["outline"] = corners.tolist()
    if "keypoints" in found:
        moved["keypoints"] = cut.in_picture(found["keypoints"]).tolist()
    if "mask" in found:
        box = np.rint(moved["box"]).astype(int).tolist()
        moved["mask"] = np.nan_to_num(cut.plane_in_picture(found["mask"], np.rint(found["box"][:2]), box)) > 0
        moved["mask_area"] = int(moved["mask"].sum())
    return moved


class Detections(Result):
    """The best come first. `boxes` are normalised corners in the frame."""

    key = "detections"
    has_places = True

    def __init__(self, task: Any, tensors: Tensors, fit: Transform, min_score: float) -> None:
        super().__init__(task, tensors, fit, min_score)
        order = ranked(tensors["scores"], tensors["scores"] >= min_score)
        if task.nms_iou < 1:
            shapes = tensors["boxes"][order] * np.tile(fit.size, 2)
            shapes = np.column_stack([shapes, tensors["angles"][order]]) if "angles" in tensors else shapes
            labels = None if task.nms_agnostic else tensors["classes"][order]
            order = order[greedy(shapes, len(order), task.nms_iou, labels)]
        self.kept = {name: array[order] for name, array in tensors.items() if name != "prototypes"}
        if task.nms_merge:
            self._merge()
        self.boxes, self.scores = self.kept["boxes"], self.kept["scores"]
        self.classes = np.nan_to_num(self.kept["classes"]).astype("int64")

    def _merge(self) -> None:
        """Each survivor becomes the mean, by score, of the confident boxes that it suppressed, itself among them."""
        every, kept = self.tensors, self.kept
        free = np.flatnonzero(every["scores"] >= self.task.min_score)
        for row in np.flatnonzero(kept["scores"] >= self.task.min_score):
            is_near = overlaps(kept["boxes"][row], every["boxes"][free]) > np.float32(self.task.nms_iou)
            is_near &= self.task.nms_agnostic | (every["classes"][free] == kept["classes"][row])
            near, free = free[is_near], free[~is_near]
            for name in {"boxes", "keypoints"}.intersection(kept) if len(near) else ():
                kept[name][row] = np.average(every[name][near], 0, every["scores"][near])

    def entry(self) -> Entry:
        return {"detections": [self._detection(index) for index in range(len(self.scores))]}

    def _detection(self, index: int) -> Entry:
        entry, points = self._named(self.classes[index], self.scores[index]), self.boxes[index].reshape(2, 2)
        if "angles" in self.kept:
            points = _corners(points * self.fit.size, self.kept["angles"][index]) / self.fit.size
            entry["outline"] = self._in_picture(points, clipped=False).tolist()
        box = self._in_picture(np.array([points.min(0), points.max(0)]))
        entry["box"] = box.ravel().tolist()
        if "keypoints" in self.kept:
            table = self.kept["keypoints"][index].reshape(-1, self.task.keypoint_size)
            entry.update(keypoints.described(self._in_picture(table[:, :2]), table[:, 2:]))
        if "prototypes" in self.tensors:
            logits = np.tensordot(self.kept["mask_weights"][index], self.tensors["prototypes"], 1)
            to_box = self._to_picture(logits).then(crop(self.fit.source, np.rint(box).ravel()))
            entry["mask"] = to_box.warp_map(logits) > 0
            entry["mask_area"] = int(entry["mask"].sum())
        return entry

    @staticmethod
    def in_picture(entry: Entry, crop: Crop) -> Entry:
        return {"detections": [_in_picture(each, crop) for each in entry["detections"]]}

    @staticmethod
    def rows(entry: Entry) -> Rows:
        rows = []
        for each in entry["detections"]:
            rows.append(
                [*_words(each), "({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*each["box"])]
                + ([f"{len(each['keypoints'])} keypoints"] if "keypoints" in each else [])
                + ([f"a mask of {each['mask_area']:,} pixels"] if "mask_area" in each else [])
            )
            rows += later_rows(each)
        return rows

    @classmethod
    def draw(cls, canvas: "Canvas", entry: Entry) -> None:
        captions = []
        for each in entry["detections"][::-1]:  # so that the best end on top
            color = each.get("track_id", each["class"])
            if "mask" in each:
                canvas.tint(each["mask"], color, each["box"][:2])
            canvas.outline(corners_of(each).tolist(), color)
            if "keypoints" in each:
                keypoints.Keypoints.draw(canvas, each)
            captions.append((" ".join(_words(each) + draw_later(canvas, each)), color, each["box"]))
        for caption in captions:
            canvas.caption(*caption)
