"""Holds the entries that a package gives for a picture against those of `predict`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher

import numpy as np

from edgedeploy.standalone.boxes import overlaps
from edgedeploy.standalone.results import Entry

MOST_JUDGED = 100  # detections of each side, the best first
FAINTEST = 1e-4  # the lowest score that FP16 still holds well
SURE = 0.5  # the score from which a keypoint's place, or a text, means something
_POINTS, _MASKS = 0.05, 0.25  # of an object's size, by which its keypoints may lie off; and of its mask's area
_RIVAL = 0.3  # the IoU from which NMS may have kept another box of the same object

Verdicts = Iterator[str | None]  # for each result that can be compared: what is wrong with it, if anything


def telling_score(best: float, confident: float, lowest: float) -> float:
    """From which detections are judged. On a picture with nothing in it, the best of the weak ones serve as well."""
    return max(min(confident, best / 1.5), lowest)


def _points_apart(want: Entry, have: Entry) -> float:
    """The median distance, in the object's size. A few keypoints may jump between two likely places."""
    points = np.array(want["keypoints"])
    if np.shape(have.get("keypoints", ())) != points.shape:
        return math.inf
    size = np.ptp(np.reshape(want["box"], (2, 2)) if "box" in want else points, axis=0).max()
    sure = np.greater_equal(want.get("keypoint_scores", np.ones(len(points))), SURE)
    return float(np.median(np.hypot(*(points - have["keypoints"])[sure].T)) / max(size, 1)) if sure.any() else 0


@dataclass(frozen=True)
class Comparison:
    slack: float  # the share by which a score, an area or a depth may differ
    iou: float  # from which two boxes are the same
    sure: float = 0.0  # the score from which a detection must be on both sides. They list weaker ones too
    listed_from: float = 0.0  # below which `predict` may lack detections, since the model's own list ends there
    agnostic: bool = False  # NMS ignores classes
    later: Mapping[str, Comparison] = field(default_factory=dict)  # for the models under `results`

    def verdicts(self, want: Entry, have: Entry) -> Verdicts:
        for key, compare in _KINDS.items():
            if key in want:
                yield from compare(self, want, have) if key in have else [f"it gives no {key}"]
        yield from self._of_later(want, have)

    def _of_later(self, want: Entry, have: Entry) -> Verdicts:
        for name, entry in want.get("results", {}).items():
            if name in have.get("results", ()):
                found = self.later[name].verdicts(entry, have["results"][name])
                yield from (each and f"for '{name}', {each}" for each in found)
            else:
                yield f"it gives no result of '{name}'"

    def _detections(self, want: Entry, have: Entry) -> Verdicts:
        """Between boxes of close scores NMS decides by chance, so a rival may stand in, though not for most of them."""
        theirs, ours = (sorted(side["detections"], key=lambda each: -each["score"]) for side in (want, have))
        judged = [each for each in theirs[:MOST_JUDGED] if self._is_judged(each, self.sure)]
        replaced = [each for each in judged if self._twin(each, ours)[1] < self.iou and self._has_rival(each, ours)]
        for each in judged:
            if 2 * len(replaced) > len(judged) + 1 or not any(each is other for other in replaced):
                yield from self._detection(each, ours)
        judged = [each for each in ours[:MOST_JUDGED] if self._is_judged(each, max(self.sure, self.listed_from))]
        for each in judged:
            if not self._has_rival(each, theirs):
                yield f"it gives class {each['class']} at {each['score']:.2g}, where the source has no such box"
        for _ in range(len(judged) - math.ceil(len(theirs) * (1 + self.slack))):
            yield f"it gives {len(judged)} boxes, where the source has {len(theirs)}"

    def _has_rival(self, detection: Entry, others: list[Entry]) -> bool:
        least = detection["score"] / (1 + 2 * self.slack)
        rivals = [
            each for each in others if each["score"] >= least and (self.agnostic or each["class"] == detection["class"])
        ]
        return bool((_overlaps(detection, rivals) >= _RIVAL).any())

    def _is_judged(self, detection: Entry, least: float) -> bool:
        left, top, right, bottom = detection["box"]
        return detection["score"] >= least * (1 + self.slack) and min(right - left, bottom - top) > 1

    def _twin(self, detection: Entry, others: list[Entry]) -> tuple[Entry, float]:
        """The one of its class and of a similar score that it overlaps most, and by how much."""
        score, margin = detection["score"], 1 + 2 * self.slack
        alike = [
            each
            for each in others
            if each["class"] == detection["class"] and score / margin <= each["score"] <= score * margin
        ]
        shares = _overlaps(detection, alike)
        return (alike[shares.argmax()], shares.max()) if alike else ({}, 0)

    def _detection(self, want: Entry, others: list[Entry]) -> Verdicts:
        (have, overlap), name = self._twin(want, others), f"the source's class {want['class']} at {want['score']:.2g}"
        if overlap < self.iou:
            yield f"it misses {name}"
        elif "keypoints" in want and _points_apart(want, have) > _POINTS:
            yield f"it misplaces the keypoints of {name}"
        elif "mask_area" in want and abs(have.get("mask_area", -math.inf) - want["mask_area"]) > _MASKS * _box_area(
            want
        ):
            yield f"it gives another mask for {name}"
        else:
            yield None
            yield from self._of_later(want, have)

    def _classes(self, want: Entry, have: Entry) -> Verdicts:
        best, ours = want["classes"][0], max(have["classes"], key=lambda each: each["score"])
        theirs = max((each["score"] for each in want["classes"] if each["label"] == ours["label"]), default=None)
        theirs = want["classes"][-1]["score"] if theirs is None else theirs  # at most
        is_close = max(best["score"] - theirs, abs(ours["score"] - theirs)) <= self.slack * max(abs(best["score"]), 1)
        yield None if is_close else f"it gives {_scored(ours)}, where the source gives {_scored(best)}"

    def _segments(self, want: Entry, have: Entry) -> Verdicts:
        theirs, ours = ({each["class"]: each["mask_area"] for each in side["segments"]} for side in (want, have))
        apart = sum(abs(ours.get(each, 0) - area) for each, area in theirs.items()) / max(sum(theirs.values()), 1)
        yield None if apart <= self.slack else f"the areas of its segments differ by {apart:.0%}"

    def _keypoints(self, want: Entry, have: Entry) -> Verdicts:
        if want.get("score", 1) >= SURE:
            apart = _points_apart(want, have)
            yield None if apart <= _POINTS else f"its keypoints lie off by {apart:.0%} of the object's size"

    def _depth(self, want: Entry, have: Entry) -> Verdicts:
        (low, high), ours = (np.array([side["depth"]["min"], side["depth"]["max"]]) for side in (want, have))
        is_close = abs(ours - (low, high)).max() <= self.slack * (high - low) + 1e-3 * abs(high)
        yield None if is_close else f"its depth runs from {ours[0]:.4g} to {ours[1]:.4g}, not {low:.4g} to {high:.4g}"

    def _embedding(self, want: Entry, have: Entry) -> Verdicts:
        theirs, ours = np.array(want["embedding"]), np.array(have["embedding"])
        apart = math.dist(ours, theirs) / (math.hypot(*theirs) or 1) if ours.shape == theirs.shape else 1
        yield None if apart <= self.slack else f"its embedding is off by {apart:.0%} of its length"

    def _text(self, want: Entry, have: Entry) -> Verdicts:
        if want["score"] >= SURE:
            is_close = SequenceMatcher(None, want["text"], have["text"], False).ratio() >= 1 - self.slack
            yield None if is_close else f"it reads {have['text']!r} for {want['text']!r}"


def _overlaps(detection: Entry, others: list[Entry]) -> np.ndarray:
    return overlaps(np.array(detection["box"]), np.reshape([each["box"] for each in others], (-1, 4)))


def _box_area(detection: Entry) -> float:
    return math.prod(np.ptp(np.reshape(detection["box"], (2, 2)), axis=0))


def _scored(found: Entry) -> str:
    return f"{found['label']!r} at {found['score']:.2g}"


_KINDS = {
    key: getattr(Comparison, f"_{key}")
    for key in ("detections", "classes", "segments", "keypoints", "depth", "embedding", "text")
}
