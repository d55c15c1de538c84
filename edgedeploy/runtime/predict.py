"""From pictures to what a build finds in them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PIL.Image import Image as Picture

from edgedeploy.contracts.manifest import ImageContract, Manifest, Port
from edgedeploy.graph import Tensors
from edgedeploy.recipe.task import Task
from edgedeploy.runtime import media, on_device
from edgedeploy.samples.frames import frames_for
from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.drawing import annotated
from edgedeploy.tasks.results import MIN_SCORE, Result, result_of, without_masks

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

AT_ONCE = 32  # pictures for each visit to a device, which takes seconds to open
Tag = TypeVar("Tag")


def reading_of(manifest: Manifest, purpose: str) -> tuple[Port, ImageContract, Task]:
    """The input that takes the picture, and what the outputs mean."""
    ports, task = [port for port in manifest.inputs if port.image], manifest.task
    if not ports or not ports[0].image:
        message = f"{purpose} needs to know how the model wants a picture, and this build takes tensors"
        raise UsageError("not-an-image-input", message, "build with --auto, or set inputs.NAME.image in the recipe")
    if others := [port.name for port in manifest.inputs if port is not ports[0]]:
        message = f"{purpose} has only a picture to give, and this build also takes '{others[0]}'"
        raise UsageError("other-inputs", message, f"freeze it with inputs.{others[0]}.value, and build again")
    if task is None:
        message = f"{purpose} needs to know what the outputs mean, and this build has no task"
        raise UsageError("no-task", message, "build with --auto, or add `task:` to the recipe")
    return ports[0], ports[0].image, task


def _outputs(build: Build, frames: Sequence[Tensors], device: str | None, allow_code: bool) -> list[Tensors]:
    if device is None:
        return [build.run(feed, allow_code=allow_code) for feed in frames]
    prepared = list(map(build.prepare, frames))
    return list(map(build.finish, on_device.run_on_device(build, device, prepared), prepared))


def outputs_for(
    build: Build, pictures: Iterable[tuple[Tag, Picture]], device: str | None, allow_code: bool
) -> Iterator[tuple[Tag, Picture, Tensors]]:
    (port,) = build.manifest.inputs
    build, rest = on_device.for_device(build, device, allow_code=allow_code) if device else build, iter(pictures)
    while group := list(itertools.islice(rest, AT_ONCE if device else 1)):
        frames = [{port.name: frames_for(picture, port)} for _, picture in group]
        for (tag, picture), outputs in zip(group, _outputs(build, frames, device, allow_code), strict=True):
            yield tag, picture, outputs


def predict(
    build: Build, paths: Sequence[Path], out: Path | None, min_score: float, device: str | None, allow_code: bool
) -> Iterator[Result]:
    """Refuses what it can before the first picture is read."""
    _, contract, task = reading_of(build.manifest, "predict")
    if not 0 <= min_score <= 1:
        raise UsageError("bad-flag", f"the least score is {min_score:g}", "give --min-score a number from 0 to 1")
    found = media.find_media(paths, out)
    places = media.destinations(found, out) if out else {}
    pictures = ((each, picture) for each in found for picture in media.pictures_in(each))

    def entries() -> Iterator[Result]:
        medium, outputs = None, outputs_for(build, pictures, device, allow_code)
        for medium, own in itertools.groupby(outputs, lambda each: each[0]):
            with media.writer(medium, places[medium]) if out else contextlib.nullcontext() as write:
                for index, (_, picture, tensors) in enumerate(own):
                    result = result_of(task, contract, tensors, picture.size, min_score)
                    if write:
                        write(annotated(picture, result))
                    yield {"file": medium.name, **({"frame": index} if medium.is_video else {}), **result}
        if medium is None:
            raise UsageError("no-pictures", "none of the files can be read", "use JPEG, PNG or MP4 files")

    return entries()


def decoded_frame(manifest: Manifest, outputs: Tensors) -> Result:
    """For a frame that stayed on the device, so in the frame's own pixels. Empty for a build with no task."""
    task, contract = manifest.task, next((port.image for port in manifest.inputs if port.image), None)
    if task is None or contract is None:
        return {}
    whole = contract.model_copy(update={"resize": "stretch"})
    return without_masks(result_of(task, whole, outputs, (contract.width, contract.height), MIN_SCORE))


def is_read_by_task(manifest: Manifest) -> bool:
    """Whether a stream leaves out the raw tensors, which may be megabytes a frame. Without auto, programs read them."""
    return bool(manifest.task and manifest.settings.get("auto"))
