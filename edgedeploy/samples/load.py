"""Turns the recipe's `samples` into feeds for the source and for the build."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL.Image import Image as Picture

from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.graph.core import Array, Axis, Graph, Tensors, Value
from edgedeploy.recipe.schema import Range, Settings, example_image
from edgedeploy.samples import frames
from edgedeploy.samples.files import list_files
from edgedeploy.samples.matching import Matcher, Slot, spellings
from edgedeploy.samples.npz import TENSOR_SUFFIXES, read_npz
from edgedeploy.samples.sizes import Draft, Sizes, describe, regroup, shape_at, trial_sizes
from edgedeploy.samples.synthetic import SCENES, domain_of, draw
from edgedeploy.samples.wanted import wanted_by
from edgedeploy.standalone.transform import arrange, fitted
from edgedeploy.support.errors import UsageError
from edgedeploy.support.journal import Journal
from edgedeploy.support.spool import Lazy, spool

MAX_FILES = 100  # each is run on the CPU at every level of verification
RANDOM_SAMPLES = 2
T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    name: str
    source: Tensors  # what the model takes before an image's preprocessing is baked in
    feed: Tensors  # what `run` takes
    pictures: dict[str, Array]  # RGB U8 HWC: the first row of each image input
    trial: str = ""  # for a sample of a larger scale than the others, what it holds
    repeats: bool = False  # as a `Draft` does


@dataclass(frozen=True)
class Samples:
    real: bool
    description: str
    items: Sequence[Sample]


def load_samples(
    settings: Settings,
    inputs: Mapping[str, Value],
    ranges: Mapping[str, Range],
    contracts: Mapping[str, ImageContract],
    journal: Journal,
    graph: Graph | None = None,
) -> Samples:
    """`graph`, which has these `inputs`, lets random indices use the whole of what they index."""
    slots = [_slot(name, value, settings, ranges) for name, value in inputs.items()]
    trials = trial_sizes(slots, ranges, journal)
    tensor_files, image_files = _choose_files(settings.samples, slots, journal)
    frozen = [name for name, each in settings.inputs.items() if each.value is not None]
    matcher = Matcher(slots, ranges, [alias for name in frozen for alias in _aliases(name, settings)], journal)
    drafts = spool(Draft(path.name, matcher.match(path, read_npz(path))) for path in tensor_files)
    photos = spool(_photos(image_files, settings.samples, slots, contracts, journal))
    counts = {"tensor file": len(drafts), "image": len(photos)}
    description = " and ".join(f"{count} {what}{'s' * (count > 1)}" for what, count in counts.items() if count)
    real = bool(settings.samples)
    if not real:
        drafts, description = _generated(slots, trials, graph)
    else:
        others = [slot for slot in slots if not slot.image]
        if photos and others:
            real = False
            description += f", with random data for {', '.join(repr(slot.name) for slot in others)}"
        from_photos = _fill(regroup(photos, _image_slots(slots), trials), slots, trials, graph)
        drafts = spool(itertools.chain(regroup(drafts, slots, trials), from_photos))
        if not drafts:
            raise UsageError("no-samples", "none of the sample images can be read", "use JPEG or PNG files")
    return Samples(real, description, Lazy(lambda draft: _finish(draft, slots, contracts), drafts))


def samples_of(
    pictures: Iterable[Picture],
    settings: Settings,
    inputs: Mapping[str, Value],
    ranges: Mapping[str, Range],
    contracts: Mapping[str, ImageContract],
) -> Samples:
    """One for each picture, which fills the smallest batch of the model's only input."""
    (slot,) = (_slot(name, value, settings, ranges) for name, value in inputs.items())
    assert slot.image
    batch = slot.image.batch
    rows = ranges[batch.name].min if isinstance(batch, Axis) else batch if isinstance(batch, int) else 1
    batches = (np.repeat(fitted(picture, contracts[slot.name])[None], rows, 0) for picture in pictures)
    items = [_finish(Draft("", {slot.name: slot.image.pixels(each)}), [slot], contracts) for each in batches]
    return Samples(True, f"{len(items)} images", items)


def _aliases(name: str, settings: Settings) -> tuple[str, ...]:
    names = [name, *(old for old, new in settings.rename.items() if new == name)]
    return tuple(alias for each in names for alias in spellings(each))


def _slot(name: str, value: Value, settings: Settings, ranges: Mapping[str, Range]) -> Slot:
    image = settings.inputs[name].image if name in settings.inputs else None
    sizes = [ranges.get(dim.name) if isinstance(dim, Axis) else dim for dim in value.known_dims or ()]
    row_axis = sizes.index(settings.batch) if settings.batch is not None and settings.batch in sizes else None
    return Slot(name, value, _aliases(name, settings), row_axis, wanted_by(name, value, image) if image else None)


def _image_slots(slots: Sequence[Slot]) -> list[Slot]:
    """Photos are single rows, so they are pooled even where the batch is the model's own."""
    return [
        Slot(slot.name, slot.value, slot.aliases, None if 0 in slot.image.missing else 0, slot.image)
        for slot in slots
        if slot.image
    ]


def _choose_files(paths: Sequence[Path], slots: Sequence[Slot], journal: Journal) -> tuple[list[Path], list[Path]]:
    found, takes_images = list_files(paths), any(slot.image for slot in slots)
    images = [path for path in found if path.suffix.lower() in frames.SUFFIXES]
    # A file that the recipe names is never a stray one, whatever its extension.
    named = set(paths).difference(images)
    tensors = [path for path in found if path.suffix.lower() in TENSOR_SUFFIXES or path in named]
    if images and not takes_images and (not tensors or set(images) & set(paths)):
        likeliest = max(slots, key=lambda slot: len(slot.value.known_dims or ()))
        dims = likeliest.value.known_dims or ()
        example = example_image(likeliest.value.dtype.name, "gray" if 1 in dims[1:] and 3 not in dims else "rgb")
        raise UsageError(
            "samples-need-image",
            f"the samples are images, such as {images[0]}, but the recipe does not say how the model wants them",
            f"add inputs.{likeliest.name}.image, as in {example}, or use .npz files",
        )
    images = images if takes_images else []
    if paths and not tensors and not images:
        message = f"there are no images or .npz files in {', '.join(map(str, paths))}"
        raise UsageError("no-samples", message, "add some, or remove samples from the recipe to use random data")
    if strays := sorted(set(found).difference(tensors, images)):
        more = f" and {len(strays) - 3} more" if len(strays) > 3 else ""
        journal.note(f"not used as samples: {', '.join(path.name for path in strays[:3])}{more}")
    return _spread(tensors, journal), _spread(images, journal)


def _spread(files: list[Path], journal: Journal) -> list[Path]:
    if len(files) <= MAX_FILES:
        return files
    journal.note(f"{MAX_FILES} of the {len(files)} sample files were used, evenly spread")
    return evenly_spread(files)


def evenly_spread(items: Sequence[T], most: int = MAX_FILES) -> list[T]:
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def _photos(
    files: Sequence[Path],
    named: Sequence[Path],
    slots: Sequence[Slot],
    contracts: Mapping[str, ImageContract],
    journal: Journal,
) -> Iterator[Draft]:
    for path in files:
        try:
            tensors = {
                slot.name: slot.image.pixels(frames.read_picture(path, contracts[slot.name])[None])
                for slot in slots
                if slot.image
            }
        except UsageError as error:
            if path in named:
                raise
            journal.warn(f"a sample was left out: {error.message}")
        else:
            yield Draft(path.name, tensors)


def _generated(slots: Sequence[Slot], trials: Sequence[Sizes], graph: Graph | None) -> tuple[list[Draft], str]:
    domains = {slot.name: domain_of(graph, slot.name) for slot in slots}
    has_pictures = any(slot.image or domains[slot.name].picture_axes for slot in slots)
    drafts = []
    for index in range(max(len(trials), SCENES if has_pictures else RANDOM_SAMPLES)):
        sizes = trials[index % len(trials)]
        tensors = {slot.name: draw(slot, shape_at(slot, sizes), domains[slot.name], index) for slot in slots}
        drafts.append(Draft(f"random {index + 1}" + (f" at {describe(sizes)}" if sizes else ""), tensors))
    return drafts, "generated pictures" if has_pictures else "seeded random data"


def _fill(
    photos: Iterable[Draft], slots: Sequence[Slot], trials: Sequence[Sizes], graph: Graph | None
) -> Iterator[Draft]:
    """Adds random data for the inputs that are not images, at the sizes that each batch of photos has."""
    domains = {slot.name: domain_of(graph, slot.name) for slot in slots if not slot.image}
    for index, draft in enumerate(photos):
        sizes = dict(trials[index % len(trials)])
        for slot in slots:
            if slot.image and isinstance(slot.image.batch, Axis):
                sizes[slot.image.batch.name] = len(draft.tensors[slot.name])
        others = {s.name: draw(s, shape_at(s, sizes), domains[s.name], index) for s in slots if not s.image}
        yield Draft(draft.name, draft.tensors | others, draft.repeats)


def _finish(draft: Draft, slots: Sequence[Slot], contracts: Mapping[str, ImageContract]) -> Sample:
    source = {slot.name: draft.tensors[slot.name] for slot in slots}
    feed, pictures = dict(source), {}
    for slot in slots:
        if slot.image:
            contract = contracts[slot.name]
            rgb = slot.image.pictures(source[slot.name])
            feed[slot.name] = arrange(rgb, contract.color, contract.layout)
            # Only a grey frame loses anything, and the source has to see the same loss.
            rgb = frames.as_pictures(feed[slot.name], contract.color, contract.layout)
            source[slot.name] = slot.image.normalise(slot.image.pixels(rgb))
            pictures[slot.name] = np.ascontiguousarray(rgb[0])
    return Sample(draft.name, source, feed, pictures, repeats=draft.repeats)
