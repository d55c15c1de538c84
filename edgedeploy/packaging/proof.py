"""Simulates a new application on the build's samples, and refuses one whose results are not those of `predict`."""

from __future__ import annotations

import dataclasses
import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.packaging.simulation import ApplicationCrashed, simulate
from edgedeploy.packaging.trials import stored_frames
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.results import entries_for, reading_of
from edgedeploy.standalone.results import MIN_SCORE, Entry
from edgedeploy.support.errors import ModelError
from edgedeploy.support.paths import save_log
from edgedeploy.support.progress import logger, progress
from edgedeploy.tasks.task import SCORE_SLACK, Task
from edgedeploy.verify.entries import Comparison, telling_score

PIXELS = 1280 * 720  # of a picture, as a camera gives it
NOISE = 3  # grey levels: a sensor's, which a resizer that does not filter as the recipe says lets through
FAINTEST = 0.005  # the score below which a detector's candidates are too many to list
SLACK, SAME_BOX = 0.15, 0.5  # the two sides fit the picture with different resizers


def _as_seen(frame: Image.Image, contract: ImageContract, seed: int) -> Image.Image:
    """A stored frame without its padding, at a camera's size."""
    fill = contract.fill if isinstance(contract.fill, tuple) else (contract.fill,) * 3
    content = ImageChops.difference(frame, Image.new("RGB", frame.size, fill)).getbbox()
    frame = frame.crop(content) if content and contract.resize != "stretch" else frame
    zoom = max(math.sqrt(PIXELS / math.prod(frame.size)), 1)
    pixels = np.asarray(frame.resize((round(frame.width * zoom), round(frame.height * zoom))))
    noise = np.random.default_rng(seed).normal(0, NOISE, (*pixels.shape[:2], 1))
    return Image.fromarray(np.rint(pixels + noise).clip(0, 255).astype(np.uint8))


def _predicted(whole: Build | Cascade, pictures: Sequence[Image.Image], min_score: float) -> list[Entry]:
    return [entry for _, _, entry in entries_for(whole, enumerate(pictures), min_score, None, False)]


def _fault(cause: str, said: str) -> ModelError:
    hint = "this is a fault in edgedeploy; please report it with the log"
    return ModelError(
        "mismatch", f"the application fails when it is simulated: {cause}", hint, log=save_log("app", said)
    )


def _simulated(app: Path, pictures: Sequence[Image.Image], min_score: float) -> list[Entry]:
    """Each picture is what one camera sees."""
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as name:
        paths, out, log = (
            [Path(name, f"{index}.bmp") for index in range(len(pictures))],
            Path(name, "out"),
            Path(name, "log"),
        )
        for picture, path in zip(pictures, paths, strict=True):
            picture.save(path)
        try:
            with out.open("wb") as stdout, log.open("wb") as stderr:
                status, _ = simulate(app, paths, arguments=[f"--min-score={min_score}"], stdout=stdout, stderr=stderr)
        except ApplicationCrashed as crash:
            raise _fault(crash.message, log.read_text(errors="replace")) from None
        lines, said = out.read_bytes().splitlines(), log.read_text(errors="replace")
    if status:
        raise _fault(said.strip().rpartition("\n")[2], said)
    if len(entries := list(map(json.loads, lines))) != len(pictures):
        raise _fault(f"it gives {len(entries)} of {len(pictures)} results", said)
    return sorted(entries, key=lambda each: each.get("camera", 0))


def _comparison(tasks: dict[str, Task], want: Entry, sure: float, least: float) -> Comparison:
    """Both sides list the detections from `least` up."""
    later: dict[str, Comparison] = {}
    for name, task in tasks.items():
        own, agnostic = max(task.confident_from, least / (1 - SCORE_SLACK)), getattr(task, "nms_agnostic", False)
        later[name] = Comparison(SLACK, SAME_BOX, own, agnostic=agnostic, later=later)
    first, task = next(iter(tasks.items()))
    last = min((each["score"] for each in want.get("detections", ())), default=task.confident_from)
    return dataclasses.replace(later[first], sure=sure, listed_from=last if getattr(task, "classes", None) else 0)


def _verdicts(whole: Build | Cascade, app: Path, tasks: dict[str, Task]) -> Iterator[str | None]:
    (build, *later), task = whole.models.values(), next(iter(tasks.values()))
    contract = reading_of(build.manifest, "")[1]
    pictures = [_as_seen(frame, contract, seed) for seed, frame in enumerate(stored_frames(build))]
    sure = task.confident_from or MIN_SCORE
    # Each weak detection would be one more crop for the later models, so only a model alone is asked for those.
    wanted = _predicted(whole, pictures, least := sure * (1 - SCORE_SLACK) if later else FAINTEST)
    if not later and (found := [each for entry in wanted for each in entry.get("detections", ())]):
        sure = telling_score(max(each["score"] for each in found), sure, FAINTEST / (1 - SCORE_SLACK))
    least = max(least, sure * (1 - SCORE_SLACK))
    for want, have in zip(wanted, _simulated(app, pictures, least), strict=True):
        yield from _comparison(tasks, want, sure, least).verdicts(want, have)


def prove_application(whole: Build | Cascade, app: Path) -> None:
    """The build has shown that `predict` gives the source's results, so it stands for the source."""
    progress("Simulating the application on the build's samples")
    tasks = {name: reading_of(each.manifest, "")[2] for name, each in whole.models.items()}
    verdicts, least = list(_verdicts(whole, app, tasks)), min(task.agreement for task in tasks.values())
    faults = list(filter(None, verdicts))
    if len(faults) > (1 - least) * len(verdicts) + 1e-9:
        message = (
            f"the application's results are not the source's: {faults[0]}, and {len(faults)} of {len(verdicts)} differ"
        )
        hint = (
            "the camera resizes bilinearly, so build with that and with no antialiasing, under inputs.NAME.image; or "
            "accept the difference with a lower task.agreement"
        )
        raise ModelError("application-differs", message, hint)
    if verdicts:
        progress(f"The application gives the source's results: {len(verdicts) - len(faults)} of {len(verdicts)}")
    else:
        logger.warning(
            "warning: the application is unproven, since the source finds nothing; add `samples:` that show objects"
        )
