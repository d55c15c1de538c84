"""Verifies a cascade from picture to result: its builds, run as `predict` runs them, against its sources."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image as Picture

from edgedeploy.cascade.sources import Seen
from edgedeploy.contracts.manifest import DISAGREEMENT, Check
from edgedeploy.recipe.crops import Crops
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.results import entries_for
from edgedeploy.samples.frames import open_picture
from edgedeploy.samples.load import evenly_spread
from edgedeploy.standalone.boxes import partners
from edgedeploy.standalone.results import MIN_SCORE, Entry, Result
from edgedeploy.support.errors import ModelError
from edgedeploy.tasks.kinds.detection import MATCH_IOU
from edgedeploy.tasks.task import Task
from edgedeploy.verify.blame import REPORT
from edgedeploy.verify.crops import SAME_PIXELS, SAME_PLACE, Window, crop_errors, wanted

MOST_PICTURES = 16  # each is emulated with all of its crops
_CROPS = (("grey levels that a crop is off", SAME_PIXELS), ("pixels that a result is misplaced", SAME_PLACE))


class _Trace(NamedTuple):
    """What a model was shown, and what it gave there."""

    picture: Picture
    result: Result
    entry: Entry


class _Pair(NamedTuple):
    source: Result
    build: Result
    score: float  # of the source's detection that was cropped


def _traced(picture: Picture, result: Result) -> Entry:
    entry = result.entry()
    return entry | {"trace": _Trace(picture, result, entry)}


def pictures_for(seen: Mapping[str, Sequence[Seen]]) -> list[Path]:
    """A share for each later model, of the samples that give it something to see."""
    later = [list(dict.fromkeys(each.view.sample for each in own)) for own in list(seen.values())[1:]]
    return list(dict.fromkeys(path for own in later for path in evenly_spread(own, -(-MOST_PICTURES // len(later)))))


def _paired(name: str, sources: Sequence[Seen], detections: Sequence[Entry]) -> Iterator[_Pair]:
    """A detection that only one side has counts against the model that finds it."""
    theirs = [each.view.detection or {} for each in sources]
    boxes = (np.reshape([each["box"] for each in side], (-1, 4)) for side in (theirs, detections))
    is_alike = np.equal.outer([each["class"] for each in theirs], [each["class"] for each in detections])
    for source, own, index in zip(
        sources, theirs, partners(next(boxes), next(boxes), MATCH_IOU, is_alike), strict=True
    ):
        if index >= 0:
            yield _Pair(source.result, detections[index]["results"][name]["trace"].result, own["score"])


def _crop_errors(name: str, crops: Crops, picture: Picture, detection: Entry) -> tuple[float, float]:
    if (entry := detection.get("results", {}).get(name)) is None:
        raise ModelError("mismatch", f"verification failed: model '{name}' did not run on one of its crops", REPORT)
    window, trace = Window.around(detection, crops), entry["trace"]
    return crop_errors(window, np.asarray(picture), np.asarray(trace.picture), trace.entry, entry)


def _crop_checks(name: str, errors: Sequence[tuple[float, float]]) -> Iterator[Check]:
    for (metric, bound), error in zip(_CROPS, np.max(errors, 0).tolist(), strict=True):
        if not error <= bound:
            message = f"verification failed for model '{name}': the {metric} are {error:.3g}, and may be {bound:g}"
            raise ModelError("mismatch", message, REPORT)
        yield Check(
            level=name,
            label="emulated",
            output="crops",
            metric=metric,
            error=round(error, 3),
            tolerance=bound,
            passed=True,
        )


def _agreement(name: str, tasks: Mapping[str, Task], crops: Crops | None, pairs: Sequence[_Pair]) -> Iterator[Check]:
    """A crop moves with its box, so a later model need agree no better than the one that finds the box."""
    task, earlier = tasks[name], tasks[crops.of if crops else name]
    confident = [each for each in pairs if each.score >= earlier.confident_from] or pairs
    found = task.agree((each.source, each.build) for each in confident)
    least = min(task.agreement, earlier.agreement)
    if found.value < least:
        message = (
            f"from picture to result, the {found.metric} of model '{name}' is {found.value:.1%}, under {least:.0%}. It "
            "holds on the source's own crops, so the earlier model's rounding moves the crops too much for it"
        )
        hint = f"give the earlier model a higher precision, or accept that with --set models.{name}.task.agreement="
        raise ModelError("precision-loss", message, f"{hint}{max(np.floor(found.value * 100) / 100, 0.01):g}")
    if found.cases:
        metric, error, bound = DISAGREEMENT + found.metric, 1 - found.value, 1 - least
        yield Check(
            level=name, label="emulated", output=task.kind, metric=metric, error=error, tolerance=bound, passed=True
        )


def verify_whole(cascade: Cascade, seen: Mapping[str, Sequence[Seen]], paths: Sequence[Path]) -> list[Check]:
    """Raises ModelError. A model with no check was given no crop that its source was given too."""
    (first, *later), pairs = cascade.crops, defaultdict[str, list[_Pair]](list)
    errors = defaultdict[str, list[tuple[float, float]]](list)
    pictures = ((path, open_picture(path)) for path in paths)
    for path, picture, top in entries_for(cascade, pictures, MIN_SCORE, None, True, _traced):
        entries = {first: [top]}
        for name in later:
            sources = [each for each in seen[name] if each.view.sample == path]
            if (crops := cascade.crops[name]) is None:
                entries[name] = [top["results"][name]]
                pairs[name] += [_Pair(each.result, entries[name][0]["trace"].result, 1) for each in sources]
                continue
            detections = wanted([each for entry in entries[crops.of] for each in entry["detections"]], crops)
            errors[name] += [_crop_errors(name, crops, picture, each) for each in detections]
            entries[name] = [each["results"][name] for each in detections]
            pairs[name] += _paired(name, sources, detections)
    tasks = {name: task for name, build in cascade.models.items() if (task := build.manifest.task)}
    checks = [check for name in later if errors[name] and pairs[name] for check in _crop_checks(name, errors[name])]
    return checks + [check for name in later for check in _agreement(name, tasks, cascade.crops[name], pairs[name])]
