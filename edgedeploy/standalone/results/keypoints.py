"""The keypoints of one object."""

from typing import TYPE_CHECKING

from ..boxes import Array
from . import Entry, Result, Rows

if TYPE_CHECKING:
    from ..crops import Crop
    from ..drawing import Canvas

SEEN = 0.3  # the score from which a keypoint is drawn


def described(points: Array, scores: Array) -> Entry:
    """`scores` may be empty."""
    scored = {"keypoint_scores": scores.ravel().astype(float).round(4).tolist()} if scores.size else {}
    return {"keypoints": points.tolist(), **scored}


class Keypoints(Result):
    key = "keypoints"
    has_places = True

    def entry(self) -> Entry:
        table = self.tensors["keypoints"]
        scored = {"score": round(self.tensors["score"].item(), 5)} if "score" in self.tensors else {}
        return {**described(self._in_picture(table[:, :2], clipped=False), table[:, 2:]), **scored}

    @staticmethod
    def in_picture(entry: Entry, crop: "Crop") -> Entry:
        return {"keypoints": crop.in_picture(entry["keypoints"]).tolist()}

    @staticmethod
    def rows(entry: Entry) -> Rows:
        seen = sum(score >= SEEN for score in entry.get("keypoint_scores", ()))
        count = f"{len(entry['keypoints'])} keypoints" + f", {seen} of them seen" * ("keypoint_scores" in entry)
        return [[count] + ([f"{entry['score']:.2f}"] if "score" in entry else [])]

    @classmethod
    def draw(cls, canvas: "Canvas", entry: Entry) -> None:
        points = entry["keypoints"]
        scores = entry.get("keypoint_scores") or [entry.get("score", 1) if "box" not in entry else 1] * len(points)
        canvas.points([point for point, score in zip(points, scores) if score >= SEEN])
