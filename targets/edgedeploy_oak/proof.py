"""Shows that depthai's own parser decodes an archive's blob to the source's detections, or refuses the archive."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from edgedeploy.contracts.manifest import frame_size
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.samples.frames import frames_for
from edgedeploy.samples.synthetic import SCENES, scene
from edgedeploy.standalone.boxes import overlaps, partners, ranked
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import logger, progress
from edgedeploy.support.workers import WorkerFailure
from edgedeploy.tasks.decoder import Decoder, misfits_refused
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy_oak import sdk
from edgedeploy_oak.heads import BOX_AND_SCORE, USE_AUTO
from edgedeploy_oak.recipe_keys import Head

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

SAME_BOX = 0.85  # the IoU
SAME_SCORE = 0.1  # the relative difference
LEAST_SHARE = 0.95  # of the detections that must agree; the rest may lie at a threshold
FAINTEST = 1e-4  # the lowest score that FP16 still holds well
_SECONDS = 300


@dataclass(frozen=True)
class Trial:
    outputs: Tensors  # of the simulated blob
    expected: Array | None  # the candidates before NMS, the best first: class, score and normalised corners
    is_a_list: bool = False  # the model has chosen them itself, and may have had room for only so many

    def threshold(self, confidence: float) -> float:
        """On a picture with nothing in it, the best of the weak detections serve as well."""
        best = self.expected[0, 1] if self.expected is not None and len(self.expected) else 1
        return float(max(min(confidence, best / 2), FAINTEST))


def _trials(build: Build) -> Iterator[Trial]:
    """The build has shown that the blob gives the source's outputs. So the task, read from these, stands for it."""
    manifest, (feed, example) = build.manifest, build.sample()
    task, size, feeds = manifest.task, frame_size(manifest.inputs), [feed]
    if task is None and (keys := Head.model_validate(manifest.settings["head"]).as_task()):  # a folder of format 1
        task = Detection.model_validate(keys)
    assert build.emulator
    for port in manifest.inputs:
        if size and port.image:
            feeds += [
                feed | {port.name: frames_for(Image.fromarray(scene(size, index)), port)} for index in range(SCENES)
            ]
    for prepared in map(build.prepare, feeds):
        outputs = build.emulator.run(prepared)
        if not isinstance(task, Detection):
            yield Trial(outputs, None)
            continue
        with misfits_refused():
            found = Decoder.of(task, example, size)(build.finish(outputs, prepared))
        rows = np.column_stack([found[key][0] for key in ("classes", "scores", "boxes")])
        if task.class_ids:  # the parser numbers the columns
            rows[:, 0] = list(map(task.class_ids.index, rows[:, 0]))
        yield Trial(outputs, rows[ranked(rows[:, 1], rows[:, 1] > 0)], is_a_list=bool(task.classes))


class _WrongHead(Exception):
    """With the cause."""


def _require_probabilities(head: Mapping[str, Any], outputs: Tensors) -> None:
    metadata = head["metadata"]
    for name in head["outputs"] if metadata.get("subtype") not in ("yolov3", "yolov3-tiny") else ():
        array = outputs[name]
        if head["parser"] == "SSD":
            scores = array.reshape(-1, 7)[np.cumprod(array.reshape(-1, 7)[:, 0] != -1) > 0, 2]
        else:
            scores = array.reshape(-1, BOX_AND_SCORE + metadata["n_classes"], *array.shape[-2:])[:, BOX_AND_SCORE - 1 :]
        if not ((scores >= 0) & (scores <= 1.001)).all():
            raise _WrongHead(
                f"it applies no sigmoid, and the scores in '{name}' range from {scores.min():.3g} to {scores.max():.3g}"
            )


def _disagreements(got: Array, trial: Trial, least: float, confidence: float, iou: float) -> Iterator[str | None]:
    """For each detection that can be compared: what is wrong with it, if anything."""
    if (expected := trial.expected) is None:
        return
    wanted, boxes = expected[:, 2:].clip(0, 1), got[:, 2:].clip(0, 1)
    listed = expected[:, 1].min(initial=1)  # below it, the model may have dropped boxes that the parser keeps
    if len(expected) < 1000 and not (trial.is_a_list and len(expected)):
        listed = min(listed, confidence)
    alike = (got[:, :1] == expected[:, 0]) & (abs(expected[:, 1] - got[:, 1:2]) <= SAME_SCORE * got[:, 1:2])
    for (label, score), box, partner in zip(got[:, :2], boxes, partners(boxes, wanted, SAME_BOX, alike), strict=True):
        if score >= max(least, listed) * (1 + SAME_SCORE) and (box[2:] > box[:2]).all():
            yield (
                None if partner >= 0 else f"it gives class {label:.0f} at {score:.2g} where the source has no such box"
            )
    for (label, score), box in zip(expected[:, :2], wanted, strict=True):
        if score < least * (1 + SAME_SCORE) or (box[2:] - box[:2]).min() <= 0.002:
            continue
        rivals = boxes[got[:, 1] >= score * (1 - SAME_SCORE)]  # its NMS lets a box of any class take this one's place
        if overlaps(box, rivals).max(initial=0) < min(iou, SAME_BOX) - 0.02:
            yield f"it misses the source's class {label:.0f} at {score:.2g}"


def _parsed(archive: Path, head: Mapping[str, Any], trials: list[Trial], thresholds: list[float]) -> list[Array]:
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        frames: list[dict[str, str]] = []
        for number, trial in enumerate(trials):
            frames.append({name: f"{folder}/{number}-{index}.npy" for index, name in enumerate(head["outputs"])})
            for name, path in frames[-1].items():  # it takes a grid without its batch axis
                np.save(path, trial.outputs[name].astype("float32")[0 if head["parser"] == "YOLO" else ...])
        link = Path(folder, "model.tar.xz")  # depthai tells an archive by its name
        link.write_bytes(archive.read_bytes())
        try:
            found = sdk.parser().call("decode", deadline=_SECONDS, archive=link, frames=frames, confidences=thresholds)
        except WorkerFailure as failure:
            raise _WrongHead(f"it fails ({failure})") from None
    return [np.array(rows).reshape(-1, 6) for rows in found]


def _prove(build: Build, head: Mapping[str, Any], archive: Path) -> None:
    progress("Holding depthai's parser against the source's detections")
    trials, metadata = list(_trials(build)), head["metadata"]
    for trial in trials:
        _require_probabilities(head, trial.outputs)
    confidence = metadata["conf_threshold"]
    thresholds = [trial.threshold(confidence) for trial in trials]
    verdicts = [
        verdict
        for trial, got, least in zip(trials, _parsed(archive, head, trials, thresholds), thresholds, strict=True)
        for verdict in _disagreements(got, trial, least, confidence, metadata.get("iou_threshold", 1))
    ]
    faults = list(filter(None, verdicts))
    if len(faults) > (1 - LEAST_SHARE) * len(verdicts):
        raise _WrongHead(f"{faults[0]}, and {len(faults)} of {len(verdicts)} detections differ")
    if verdicts:
        count = f"{len(verdicts) - len(faults)} of {len(verdicts)}"
        progress(f"depthai's parser, run on the simulated blob, gives the source's detections: {count}")
    elif trials[0].expected is None:
        logger.warning(
            "warning: the head is unproven, since nothing says what the source detects; add `task:` to the recipe"
        )
    else:
        logger.warning(
            "warning: the head is unproven, since the source detects nothing; build with `samples:` that show objects"
        )


def prove(build: Build, head: Mapping[str, Any], archive: Path) -> None:
    try:
        _prove(build, head, archive)
    except _WrongHead as cause:
        hint = f"{USE_AUTO}, and build again"
        if build.manifest.settings.get("auto"):
            hint = "remove head from the recipe, if it has one; or use --format app, which decodes on the host"
        raise UsageError("bad-head", f"depthai's parser would decode this build wrongly: {cause}", hint) from None
