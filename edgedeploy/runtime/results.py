"""From pictures to what one build, or several in turn, find in them."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from PIL.Image import Image as Picture

from edgedeploy.contracts.manifest import ImageContract, Manifest, Port
from edgedeploy.graph import Tensors
from edgedeploy.runtime import on_device
from edgedeploy.samples.frames import frames_for, least_rows
from edgedeploy.standalone.cascade import add_later_results
from edgedeploy.standalone.results import MIN_SCORE, Entry, Result, decoded, results_in_batch, without_masks
from edgedeploy.standalone.transform import fit, frames_of
from edgedeploy.support.errors import UsageError
from edgedeploy.support.threads import in_parallel
from edgedeploy.tasks.task import Task

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build, Predictor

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


def _run_all(build: Build, feeds: Iterable[Tensors], device: str | None, allow_code: bool) -> Iterator[Tensors]:
    """In one visit to the device."""
    if device is None:
        return (build.run_and_decode(feed, None, allow_code=allow_code) for feed in feeds)
    prepared = list(map(build.prepare, feeds))
    return map(partial(build.finish, decoded=True), on_device.run_on_device(build, device, prepared), prepared)


def outputs_for(
    build: Build, pictures: Iterable[tuple[Tag, Picture]], device: str | None, allow_code: bool
) -> Iterator[tuple[Tag, Picture, Tensors]]:
    """Neighbours with one tag are a stream, along which a model's state is carried."""
    (port,) = (port for port in build.manifest.inputs if port.image)

    def run(each: tuple[Tag, Picture]) -> tuple[Tag, Picture, Tensors]:
        return *each, build.run_and_decode({port.name: frames_for(each[1], port)}, device, allow_code=allow_code)

    if build.manifest.state or (device is None and build.manifest.needs_code):  # that may not suit threads
        build = copy.copy(build)  # the caller's own stream goes on untouched
        for _, stream in itertools.groupby(pictures, lambda each: each[0]):
            build.reset()
            yield from map(run, stream)
        return
    if device is None:
        yield from in_parallel(run, pictures)
        return
    build, rest = on_device.for_device(build, device, allow_code=allow_code), iter(pictures)
    while group := list(_next_group(rest)):
        outputs = _run_all(build, ({port.name: frames_for(picture, port)} for _, picture in group), device, allow_code)
        yield from ((*each, tensors) for each, tensors in zip(group, outputs, strict=True))


def most_rows(port: Port) -> int:
    batch = port.shape[0]
    return batch if isinstance(batch, int) else batch.max if batch else 1


def frames_in_a_run(build: Build) -> int:
    """How many different ones. Where the model gives one list for its whole batch, that is 1."""
    assert build.decoder
    (port,), (given, expected) = build.manifest.inputs, build.sample()
    lists = len(next(iter(build.decoder(expected).values())))
    return 1 if getattr(build.decoder.task, "image", None) or lists < len(given[port.name]) else most_rows(port)


def _in_batches(
    build: Build, pictures: Iterable[Picture], min_score: float, device: str | None, allow_code: bool, rows: int
) -> Iterator[tuple[Picture, Result]]:
    """With up to `rows` pictures in each run."""
    (port,), rest = build.manifest.inputs, enumerate(pictures)
    assert build.decoder
    task, contract = build.decoder.task, port.image
    while group := [picture for _, picture in _next_group(rest)]:
        batches = [group[start : start + rows] for start in range(0, len(group), rows)]
        filled = [each + each[-1:] * (least_rows(port) - len(each)) for each in batches]
        feeds = ({port.name: np.concatenate([frames_of(picture, contract) for picture in each])} for each in filled)
        for batch, full, outputs in zip(batches, filled, _run_all(build, feeds, device, allow_code), strict=True):
            tensors = decoded(outputs, build.decoder, min_score)
            if (
                len(next(iter(tensors.values()))) < len(full) and batch[1:]
            ):  # the model gives one list for its whole batch
                yield from _in_batches(build, batch, min_score, device, allow_code, 1)
                continue
            fits = [fit(picture.size, contract) for picture in batch]
            yield from zip(batch, results_in_batch(task, tensors, fits, len(full), min_score), strict=True)


def entries_for(
    whole: Predictor,
    pictures: Iterable[tuple[Tag, Picture]],
    min_score: float,
    device: str | None,
    allow_code: bool,
    describe: Callable[[Picture, Result], Entry] = lambda picture, result: result.entry(),
) -> Iterator[tuple[Tag, Picture, Entry]]:
    """The first model's entry for each picture, which holds those of the later ones."""
    (first, *_), later = whole.models.values(), dict(list(whole.models.items())[1:])
    if device:
        later = {name: on_device.for_device(each, device, allow_code=allow_code) for name, each in later.items()}
    rows = {name: most_rows(reading_of(each.manifest, "predict")[0]) for name, each in later.items()}

    def run(name: str, crops: Iterable[Picture]) -> Iterator[Entry]:
        return itertools.starmap(describe, _in_batches(later[name], crops, min_score, device, allow_code, rows[name]))

    def firsts() -> Iterator[tuple[tuple[Tag, Entry], Picture]]:
        _, contract, _ = reading_of(first.manifest, "predict", carries_state=True)
        assert first.decoder
        for tag, picture, tensors in outputs_for(first, pictures, device, allow_code):
            result = first.decoder.results(tensors, min_score, fit(picture.size, contract))[0]
            yield (tag, describe(picture, result)), picture

    rest = firsts()
    while group := list(_next_group(rest) if device and later else itertools.islice(rest, 1)):
        add_later_results(whole.crops, [picture for _, picture in group], [entry for (_, entry), _ in group], run)
        yield from ((tag, picture, entry) for (tag, entry), picture in group)


def decoded_frame(build: Build, outputs: Tensors) -> Entry:
    """For a frame that stayed on the device, so in the frame's own pixels. Empty for a build with no task."""
    if build.decoder is None or not any(port.image for port in build.manifest.inputs):
        return {}
    return without_masks(build.decoder.results(outputs, MIN_SCORE)[0].entry())
