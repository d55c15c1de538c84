"""Holds a recognised task against what the model gives for the samples."""

from __future__ import annotations

import numpy as np

from edgedeploy.recipe.task import Task
from edgedeploy.tasks import decoding
from edgedeploy.tasks.recognition.clues import Seen
from edgedeploy.tasks.tables import Misfit

_ROUNDING = 0.01  # by which a probability may pass its bounds


def _of_detections(task: Task, seen: Seen, classes: int | None) -> str | None:
    for outputs in seen.outputs:
        found = decoding.candidates(task, outputs, seen.size)[0]
        listed = found.scores > -np.inf
        if not ((found.scores[listed] >= 0) & (found.scores[listed] <= 1 + _ROUNDING)).all():
            return f"its scores would range from {found.scores[listed].min():.3g} to {found.scores.max():.3g}"
        if classes and not ((found.classes >= 0) & (found.classes < classes))[listed].all():
            return f"it would give the class {found.classes[listed].max()}, and has {classes}"
        corners = found.corners[found.scores > 0] / (
            np.tile(seen.size, 2) if decoding.in_pixels(task, found.corners) else 1
        )
        if len(corners) and (abs((corners[:, :2] + corners[:, 2:]) / 2 - 0.5) > 1).any(1).mean() > 0.5:
            return "most of its boxes would lie outside the picture"
    return None


def contradiction(task: Task, seen: Seen, classes: int | None) -> str | None:
    try:
        with np.errstate(all="ignore"):
            if task.kind == "detection":
                return _of_detections(task, seen, classes)
            if task.kind == "segmentation":
                decoding.masks(task, seen.outputs[0])
                return None
            scores = np.vstack([decoding.class_scores(task, outputs) for outputs in seen.outputs])
    except Misfit as problem:
        return str(problem)
    are_shares = -_ROUNDING <= scores.min() <= scores.max() <= 1 + _ROUNDING
    return None if are_shares else f"its scores would range from {scores.min():.3g} to {scores.max():.3g}"


def detects_nothing(task: Task, seen: Seen) -> bool:
    found = (decoding.detections(task, outputs, seen.size, task.min_score)[0] for outputs in seen.outputs)
    return task.kind == "detection" and not any(len(each.scores) for each in found)
