"""Shows that depthai's own parser decodes an archive's blob to the source's results."""

from __future__ import annotations

import dataclasses
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgedeploy.contracts.manifest import frame_size
from edgedeploy.graph.core import Tensors
from edgedeploy.packaging.trials import stored_frames
from edgedeploy.samples.frames import frames_for
from edgedeploy.standalone.results import Entry, results_of
from edgedeploy.support.progress import logger, progress
from edgedeploy.support.workers import WorkerFailure
from edgedeploy.tasks.decoder import Decoder, misfits_refused
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.task import Task
from edgedeploy.verify.entries import FAINTEST, Comparison, telling_score
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.simulator import Simulator
from edgedeploy_oak import sdk
from edgedeploy_oak.heads.detectors import LOWEST_SHARE
from edgedeploy_oak.heads.own import BOX_AND_SCORE
from edgedeploy_oak.heads.parsed import ParsedBlob, is_written
from edgedeploy_oak.recipe_keys import Head

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

SAME = Comparison(slack=0.1, iou=0.85)  # both sides see the same frame
SAME_TEXT_REGIONS = Comparison(slack=0.2, iou=0.4)  # depthai grows a region by a rule of its own
LEAST_SHARE = 0.95  # of the results that must agree; the rest may lie at a threshold
_LISTED = 0.8  # of the score from which detections are judged, from which both sides list them
_SECONDS = 300


class WrongHead(Exception):
    """With the cause."""


def _task_of(build: Build, ignores_classes: bool) -> Task | None:
    """A folder of format 1 may have a head and no task."""
    task, written = build.manifest.task, build.manifest.settings.get("head")
    if task is None and (keys := Head.model_validate(written).as_task()):
        task = Detection.model_validate(keys)
    return task.model_copy(update={"nms_agnostic": True}) if isinstance(task, Detection) and ignores_classes else task


def _require_probabilities(head: Mapping[str, Any], outputs: Tensors) -> None:
    metadata = head["metadata"]
    if head["parser"] == "SSD":
        rows = outputs[head["outputs"][0]].reshape(-1, 7)
        tables = {head["outputs"][0]: rows[np.cumprod(rows[:, 0] != -1) > 0, 2]}
    else:
        columns = BOX_AND_SCORE + metadata.get("n_classes", 0)
        names = () if metadata.get("subtype") in ("yolov3", "yolov3-tiny") else metadata.get("yolo_outputs", ())
        tables = {name: outputs[name].reshape(-1, columns, *outputs[name].shape[-2:])[:, 4:] for name in names}
    for name, scores in tables.items():
        if not ((scores >= 0) & (scores <= 1.001)).all():
            raise WrongHead(
                f"it applies no sigmoid, and the scores in '{name}' range from {scores.min():.3g} to {scores.max():.3g}"
            )


def _parsed(archive: Path, outputs: Sequence[Tensors], confidences: Sequence[float | None]) -> list[Entry]:
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        frames = [
            {name: f"{folder}/{number}-{index}.npy" for index, name in enumerate(each)}
            for number, each in enumerate(outputs)
        ]
        for tensors, paths in zip(outputs, frames, strict=True):
            for name, path in paths.items():
                np.save(path, tensors[name].astype("float32"))
        copy = shutil.copyfile(archive, Path(folder, "model.tar.xz"))  # depthai tells an archive by its name
        try:
            return sdk.parser().call("parse", deadline=_SECONDS, archive=copy, frames=frames, confidences=confidences)
        except WorkerFailure as failure:
            said = re.search("Exception message: (.*)", failure.output)
            raise WrongHead(f"depthai's parser fails: {said[1].rstrip('. ') if said else failure.cause}") from None


def _share_pixels_out(detections: Sequence[Entry], size: tuple[int, int]) -> None:
    """The parser has one map of instances, in which the better of two keeps a pixel."""
    is_free = np.ones(size[::-1], bool)
    for each in detections:
        (left, top), mask = np.rint(each["box"][:2]).astype(int), each["mask"]
        region = is_free[top : top + mask.shape[0], left : left + mask.shape[1]]
        each["mask_area"] = int((mask & region).sum())
        region &= ~mask


def _expected(decoder: Decoder, outputs: Tensors, lowest: float, clips: bool) -> tuple[Entry, Comparison]:
    """In the frame's pixels, and with the classes numbered as the parser does. Its NMS `clips` the boxes first."""
    task = decoder.task
    if not isinstance(task, Detection):
        entry = decoder.results(outputs, task.least_score)[0].entry()
        if "keypoints" in entry:  # the parser keeps them inside the frame
            entry["keypoints"] = np.clip(entry["keypoints"], 0, decoder.size).tolist()
        return entry, dataclasses.replace(SAME_TEXT_REGIONS, sure=task.confident_from) if task.has_boxes else SAME
    candidates = decoder(outputs)
    sure = telling_score(float(candidates["scores"].max(initial=0)), task.min_score, lowest)
    if clips:
        candidates["boxes"] = candidates["boxes"].clip(0, 1)
    entry = results_of(task, candidates, decoder.whole_frame, sure * _LISTED)[0].entry()
    for each in entry["detections"] if task.class_ids else ():
        each["class"] = task.class_ids.index(each["class"])
    if task.prototypes and decoder.size:
        _share_pixels_out(entry["detections"], decoder.size)
    last = min((each["score"] for each in entry["detections"]), default=task.min_score)
    return entry, dataclasses.replace(
        SAME, sure=sure, listed_from=last if task.classes else 0, agnostic=task.nms_agnostic
    )


def prove(build: Build, blob: ParsedBlob, archive: Path, *, is_final: bool = True) -> None:
    """Raises WrongHead. The build has shown that its own blob gives the source's outputs, so it stands for that.

    Unless `is_final`, a script takes over the NMS. A head that the recipe describes asks for depthai's own.
    """
    assert blob.head and build.emulator
    progress("Holding depthai's parser against the source's results")
    task, (feed, example), port = (
        _task_of(build, is_written(build) or not is_final),
        build.sample(),
        next(each for each in build.manifest.inputs if each.image),
    )
    prepared = [build.prepare(feed | {port.name: frames_for(frame, port)}) for frame in stored_frames(build)]
    own = list(map(build.emulator.run, prepared))
    outputs = own if blob.is_the_builds else list(map(Simulator(read_blob(blob.data)), prepared))
    for each in outputs:
        _require_probabilities(blob.head, each)
    if task is None:
        _parsed(archive, outputs, [None] * len(outputs))
        logger.warning("warning: the head is unproven, since nothing says what the source detects; add `task:`")
        return
    clips = blob.head["metadata"].get("iou_threshold", 1) < 1
    lowest = FAINTEST if blob.is_the_builds or clips else max(task.confident_from * LOWEST_SHARE / _LISTED, FAINTEST)
    with misfits_refused():
        decoder = Decoder.of(task, example, frame_size(build.manifest.inputs))
        trials = [_expected(decoder, build.finish(*each), lowest, clips) for each in zip(own, prepared, strict=True)]
    parsed = _parsed(archive, outputs, [same.sure * _LISTED if task.has_boxes else None for _, same in trials])
    verdicts = [each for (want, same), have in zip(trials, parsed, strict=True) for each in same.verdicts(want, have)]
    faults = list(filter(None, verdicts))
    if len(faults) > (1 - LEAST_SHARE) * len(verdicts):
        raise WrongHead(f"{faults[0]}, and {len(faults)} of {len(verdicts)} results differ")
    if verdicts:
        what, count = "detections" if task.has_boxes else "results", f"{len(verdicts) - len(faults)} of {len(verdicts)}"
        progress(f"depthai's parser, run on the simulated blob, gives the source's {what}: {count}")
    else:
        logger.warning(
            "warning: the head is unproven, since the source finds nothing; build with `samples:` that show objects"
        )
