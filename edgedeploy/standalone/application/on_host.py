"""Results for a device that takes one frame at a time, which the host has fitted as `predict` does."""

from typing import Any, Callable, Iterable, Iterator, Optional, Sequence

from PIL import Image

from ..boxes import Array
from ..cascade import add_later_results
from ..results import Entry
from ..transform import Size, frames_of
from .batches import Batches
from .following import Follower
from .models import Model, Models
from .sources import Names, sources_of

Find = Callable[[Model, Array, Size], Entry]  # runs a model on the frame of a picture of that size


def only_device(devices: Sequence[str]) -> Optional[str]:
    if devices[1:]:
        raise ValueError("files and the computer's own cameras run on one device, so name only one")
    return devices[0] if devices else None


def results_on_host(
    models: Models, find: Find, files: Sequence[Any], camera: Names, with_pictures: bool
) -> Iterator[Entry]:
    follower = Follower(models, with_pictures)

    def run(name: str, pictures: Iterable[Image.Image]) -> Iterator[Entry]:
        about = models[name].about
        return (find(models[name], frames_of(each, about.frame, about.rows), each.size) for each in pictures)

    with Batches(sources_of(files, camera), 1) as batches:
        for (frame,) in iter(lambda: batches.take(wait=True), []):
            picture = frame.picture()
            entry = next(run(next(iter(models)), [picture]))
            add_later_results(follower.crops, [picture], [entry], run)
            yield follower.completed(frame, entry)
