"""What the sources find in the samples, each in the crops that the one before it gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from edgedeploy.contracts.manifest import frame_size
from edgedeploy.pipeline.plan import Plan
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.steps.ports import source_inputs
from edgedeploy.pipeline.steps.recognise import completed
from edgedeploy.pipeline.steps.reference import outputs_on_pictures
from edgedeploy.pipeline.steps.values import Model
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.recipe.crops import Crops
from edgedeploy.recipe.schema import Settings
from edgedeploy.samples.files import list_files
from edgedeploy.samples.frames import SUFFIXES, open_picture
from edgedeploy.samples.load import evenly_spread
from edgedeploy.standalone.results import MIN_SCORE, Entry, Result, without_masks
from edgedeploy.standalone.transform import fit
from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.verify.crops import Window, wanted


@dataclass(frozen=True)
class View:
    """What a model is shown: a sample, or the crop of a detection in it."""

    sample: Path
    file: Path
    detection: Entry | None = None  # in the sample's pixels
    window: Window | None = None


@dataclass(frozen=True)
class Seen:
    view: View
    result: Result
    entry: Entry  # in the sample's pixels


@dataclass(frozen=True)
class Source:
    model: Model
    settings: Settings
    decoder: Decoder | None

    @staticmethod
    def of(plan: Plan, workspace: Workspace) -> Source:
        done = run(plan, workspace, "decode")
        model, decoded = done["normalise"], done["decode"]
        decoder = decoded.task and Decoder.of(decoded.task, decoded.example, frame_size(source_inputs(model)))
        return Source(model, completed(plan, done["recognise"]).settings, decoder)

    def look(self, views: Sequence[View]) -> Iterator[Seen]:
        assert self.decoder
        (contract,), sizes = self.model.images.values(), {}

        def opened(path: Path) -> Image.Image:
            sizes[path] = (picture := open_picture(path)).size
            return picture

        outputs = outputs_on_pictures(self.model, self.settings, (opened(view.file) for view in views))
        for view, tensors in zip(views, outputs, strict=True):
            result = self.decoder.results(tensors, MIN_SCORE, fit(sizes[view.file], contract))[0]
            entry = without_masks(result.entry()) if self.decoder.task.has_boxes else {}
            if view.window and entry:
                whole = sizes.get(view.sample) or opened(view.sample).size
                entry = view.window.in_picture(entry, sizes[view.file], whole)
            yield Seen(view, result, entry)


def sample_views(samples: Sequence[Path]) -> list[View]:
    """The pictures among a recipe's samples. The first model's build names those that cannot be read."""
    views = []
    for path in evenly_spread([each for each in list_files(samples) if each.suffix.lower() in SUFFIXES]):
        try:
            open_picture(path)
        except UsageError:
            continue
        views.append(View(path, path))
    return views


def crop_views(earlier: Sequence[Seen], crops: Crops, folder: Path) -> list[View]:
    """Cuts them into the folder. Of many, an evenly spread choice."""
    by_sample: Mapping[Path, list[Entry]] = {each.view.sample: [] for each in earlier}
    for each in earlier:
        by_sample[each.view.sample].extend(each.entry["detections"])
    chosen = evenly_spread([(path, each) for path, found in by_sample.items() for each in wanted(found, crops)])
    pixels, views = lru_cache(1)(lambda path: np.asarray(open_picture(path))), []
    for number, (path, detection) in enumerate(chosen, 1):
        window, file = Window.around(detection, crops), folder / f"crop {number:03} of {path.stem[:50]}.png"
        Image.fromarray(window.pixels(pixels(path), window.size)).save(file, compress_level=1)
        views.append(View(path, file, detection, window))
    return views
