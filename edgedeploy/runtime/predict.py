"""From pictures to what a build finds in them."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PIL.Image import Image as Picture

from edgedeploy.contracts.manifest import ImageContract, Manifest, Port
from edgedeploy.graph import Tensors
from edgedeploy.runtime import media, on_device
from edgedeploy.samples.frames import frames_for
from edgedeploy.standalone.results import MIN_SCORE, Entry, annotated, without_masks
from edgedeploy.standalone.transform import fit
from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.task import Task

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

AT_ONCE = 32  # pictures for each visit to a device, which takes seconds to open
PIXELS_AT_ONCE = AT_ONCE * 1920 * 1080  # so fewer, where they are larger than full HD
Tag = TypeVar("Tag")


def reading_of(manifest: Manifest, purpose: str, *, carries_state: bool = False) -> tuple[Port, ImageContract, Task]:
    """The input that takes the picture, and what the outputs mean."""
    if manifest.state and not carries_state:
        message = f"{purpose} cannot carry the state of a streaming model from frame to frame"
        raise UsageError("keeps-state", message, "use `predict` or `Build.run`, which do")
    ports, task = [port for port in manifest.inputs if port.image], manifest.task
    if not ports or not ports[0].image:
        message = f"{purpose} needs to know how the model wants a picture, and this build takes tensors"
        raise UsageError("not-an-image-input", message, "build with --auto, or set inputs.NAME.image in the recipe")
    if others := [port.name for port in manifest.inputs if port is not ports[0] and port.name not in manifest.state]:
        message = f"{purpose} has only a picture to give, and this build also takes '{others[0]}'"
        raise UsageError("other-inputs", message, f"freeze it with inputs.{others[0]}.value, and build again")
    if task is None:
        message = f"{purpose} needs to know what the outputs mean, and this build has no task"
        raise UsageError("no-task", message, "build with --auto, or add `task:` to the recipe")
    return ports[0], ports[0].image, task


def _next_group(pictures: Iterator[tuple[Tag, Picture]]) -> Iterator[tuple[Tag, Picture]]:
    pixels = 0
    for tag, picture in itertools.islice(pictures, AT_ONCE):
        yield tag, picture
        if (pixels := pixels + picture.width * picture.height) >= PIXELS_AT_ONCE:
            return


def outputs_for(
    build: Build, pictures: Iterable[tuple[Tag, Picture]], device: str | None, allow_code: bool
) -> Iterator[tuple[Tag, Picture, Tensors]]:
    """Neighbours with one tag are a stream, along which a model's state is carried."""
    (port,) = (port for port in build.manifest.inputs if port.image)
    if device is None or build.manifest.state:
        build = copy.copy(build)  # the caller's own stream goes on untouched
        for _, stream in itertools.groupby(pictures, lambda each: each[0]):
            build.reset()
            for tag, picture in stream:
                yield (
                    tag,
                    picture,
                    build.run_and_decode({port.name: frames_for(picture, port)}, device, allow_code=allow_code),
                )
        return
    build, rest = on_device.for_device(build, device, allow_code=allow_code), iter(pictures)
    while group := list(_next_group(rest)):
        prepared = [build.prepare({port.name: frames_for(picture, port)}) for _, picture in group]
        outputs = map(partial(build.finish, decoded=True), on_device.run_on_device(build, device, prepared), prepared)
        yield from ((*each, tensors) for each, tensors in zip(group, outputs, strict=True))


def predict(
    build: Build, paths: Sequence[Path], out: Path | None, min_score: float, device: str | None, allow_code: bool
) -> Iterator[Entry]:
    """Refuses what it can before the first picture is read."""
    _, contract, _ = reading_of(build.manifest, "predict", carries_state=True)
    if not 0 <= min_score <= 1:
        raise UsageError("bad-flag", f"the least score is {min_score:g}", "give --min-score a number from 0 to 1")
    found = media.find_media(paths, out)
    places = media.destinations(found, out) if out else {}
    pictures = ((each, picture) for each in found for picture in media.pictures_in(each))

    def entries() -> Iterator[Entry]:
        assert build.decoder
        medium, outputs = None, outputs_for(build, pictures, device, allow_code)
        for medium, own in itertools.groupby(outputs, lambda each: each[0]):
            with media.writer(medium, places[medium]) if out else contextlib.nullcontext() as write:
                for _, picture, tensors in own:
                    result = build.decoder.results(tensors, min_score, fit(picture.size, contract))[0].entry()
                    if write:
                        write(annotated(picture, result))
                    yield {
                        "file": medium.name,
                        **({"frame": picture.info["frame"]} if medium.is_video else {}),
                        **result,
                    }
        if medium is None:
            raise UsageError("no-pictures", "none of the files can be read", "use JPEG, PNG or MP4 files")

    return entries()


def decoded_frame(build: Build, outputs: Tensors) -> Entry:
    """For a frame that stayed on the device, so in the frame's own pixels. Empty for a build with no task."""
    if build.decoder is None or not any(port.image for port in build.manifest.inputs):
        return {}
    return without_masks(build.decoder.results(outputs, MIN_SCORE)[0].entry())
