"""`predict`: reads pictures and videos, tracks and locates what the models find in them, and draws it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.pipeline.targets import registry
from edgedeploy.runtime import media
from edgedeploy.runtime.depth_maps import DepthMaps
from edgedeploy.runtime.results import entries_for, reading_of
from edgedeploy.standalone.cascade import detections_of
from edgedeploy.standalone.locating import locate
from edgedeploy.standalone.results import Entry, annotated
from edgedeploy.standalone.tracking import Tracker
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import counted, logger

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Predictor


def _lens(whole: Predictor, is_located: bool, depth: Path | None, fov: float | None) -> float | None:
    """The horizontal field of view in degrees, where it is known."""
    if not is_located and (depth or fov is not None):
        message = f"--{'depth' if depth else 'fov'} is for `locate`, which this build does not have"
        raise UsageError("bad-flag", message, "add `locate: true` to the detector in the recipe, and build again")
    if not is_located:
        return None
    if fov is not None and not 0 < fov < 180:
        raise UsageError("bad-flag", f"the field of view is {fov:g}", "give --fov in degrees, between 0 and 180")
    profile = registry.profiles().get(next(iter(whole.models.values())).manifest.target)
    fov = fov or (profile.facts.get("fov") if profile else None)
    if not depth:
        logger.warning("warning: with no --depth, no detection has a position")
    elif not fov:
        logger.warning("warning: with no --fov, a position has only its z")
    return fov


def predict(
    whole: Predictor,
    paths: Sequence[Path],
    out: Path | None,
    min_score: float,
    device: str | None,
    allow_code: bool,
    depth: Path | None = None,
    fov: float | None = None,
) -> Iterator[Entry]:
    """Refuses what it can before the first picture is read."""
    manifests = {name: build.manifest for name, build in whole.models.items()}
    tasks = {name: reading_of(each, "predict", carries_state=True)[2] for name, each in manifests.items()}
    if not 0 <= min_score <= 1:
        raise UsageError("bad-flag", f"the least score is {min_score:g}", "give --min-score a number from 0 to 1")
    tracked, located = ([n for n, each in manifests.items() if each.settings.get(key)] for key in ("track", "locate"))
    fov, found = _lens(whole, bool(located), depth, fov), media.find_media(paths, out)
    maps, places = DepthMaps(depth, found) if depth else None, media.destinations(found, out) if out else {}
    pictures = ((each, picture) for each in found for picture in media.pictures_in(each))

    def entries() -> Iterator[Entry]:
        medium, unit = None, "frames" if any(each.is_video for each in found) else "pictures"
        results = counted(entries_for(whole, pictures, min_score, device, allow_code), unit, media.count_of(found))
        for medium, own in itertools.groupby(results, lambda each: each[0]):
            trackers = {name: Tracker(tasks[name].confident_from) for name in tracked}
            with media.writer(medium, places[medium]) if out else contextlib.nullcontext() as write:
                for _, picture, entry in own:
                    frame = picture.info["frame"] if medium.is_video else 0
                    for name, tracker in trackers.items():
                        tracker.update(detections_of(name, whole.crops, entry), frame)
                    if maps:
                        objects = [each for name in located for each in detections_of(name, whole.crops, entry)]
                        locate(objects, maps.millimetres(medium, frame, picture.size), picture.size, fov)
                    if write:
                        write(annotated(picture, entry))
                    yield {"file": medium.name, **({"frame": frame} if medium.is_video else {}), **entry}
        if medium is None:
            raise UsageError("no-pictures", "none of the files can be read", "use JPEG, PNG or MP4 files")
        if maps:
            maps.warn_of_unused()

    return entries()
