"""Runs the source and the builds over labelled data, a few pictures at a time."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from PIL.Image import Image as Picture

from edgedeploy.compare import accuracy
from edgedeploy.compare.accuracy import TITLES, Accuracy
from edgedeploy.compare.cases import Finished
from edgedeploy.compare.results import Figure
from edgedeploy.compare.truth import Truth
from edgedeploy.contracts.manifest import ImageContract, Label
from edgedeploy.graph import Tensors
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.steps.recognise import completed
from edgedeploy.pipeline.steps.reference import outputs_on_pictures
from edgedeploy.pipeline.targets.recipes import Recipe
from edgedeploy.runtime.results import outputs_for, reading_of
from edgedeploy.samples.frames import open_picture
from edgedeploy.samples.labelled.data import Data, Example
from edgedeploy.samples.load import evenly_spread
from edgedeploy.standalone.results import Entry
from edgedeploy.standalone.transform import fit
from edgedeploy.support.errors import MissingError, ModelError
from edgedeploy.support.progress import counted, logger, progress
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.tasks.kinds.detection import Detection

SOURCE = "source"
Pictures = Iterable[tuple[Example, Picture]]
Outputs = Iterator[Tensors]


@dataclass(frozen=True)
class Contestant:
    """The source, or a build."""

    name: str
    label: Label | None
    truth: Truth
    frame: ImageContract
    outputs_for: Callable[[Pictures], Outputs]

    @property
    def size(self) -> tuple[int, int]:
        return self.frame.width, self.frame.height

    def _pairs(self, examples: Sequence[Example], min_score: float) -> Iterator[tuple[Entry, Entry]]:
        """Each picture's truth and its result. Only boxes are scored, so an object's mask is not made."""
        task, decoder, sizes = self.truth.task, None, deque[tuple[int, int]]()
        if isinstance(task, Detection):
            task = task.model_copy(update={"mask_weights": None, "prototypes": None, "keypoints": None})

        def pictures() -> Pictures:
            for each in examples:
                sizes.append((picture := open_picture(each.path)).size)
                yield each, picture

        for example, outputs in zip(examples, self.outputs_for(pictures()), strict=True):
            truth = self.truth.result(example, size := sizes.popleft())
            decoder = decoder or Decoder.of(task, outputs, self.size)
            yield truth, decoder.results(outputs, min_score, fit(size, self.frame))[0].entry()

    def results(self, examples: Sequence[Example], min_score: float) -> Iterator[tuple[Picture, Entry, Entry]]:
        """Each picture, its truth and its result."""
        for example, pair in zip(examples, self._pairs(examples, min_score), strict=True):
            yield open_picture(example.path), *pair

    def score(self) -> Accuracy:
        task, examples = self.truth.task, self.truth.examples
        scorer = accuracy.SCORERS[task.kind](task.confident_from)
        progress(f"scoring {self.name} on {len(examples):,} pictures")
        for truth, result in counted(self._pairs(examples, accuracy.FAINTEST), "pictures", len(examples)):
            scorer.add(truth, result)
        return scorer.accuracy()


def _source_outputs(done: Finished, pictures: Pictures) -> Outputs:
    assert done.plan
    results = run(done.plan, done.workspace, "normalise")
    settings = completed(done.plan, results["recognise"]).settings
    return outputs_on_pictures(results["normalise"], settings, (picture for _, picture in pictures))


def _build_outputs(done: Finished, pictures: Pictures) -> Outputs:
    assert done.entry.build
    return (outputs for _, _, outputs in outputs_for(done.entry.build, pictures, done.address, done.plan is not None))


def _contestants(data: Data, finished: Sequence[Finished], warn: Callable[[str], None]) -> list[Contestant]:
    """The source comes before the first build of each size, where a recipe gives one."""
    found: list[Contestant] = []
    for done in finished:
        if (build := done.entry.build) is None:
            continue
        _, frame, task = reading_of(build.manifest, "--data")
        truth = Truth.of(data, task, warn)
        if done.plan and not any(each.size == done.entry.input_size for each in found):
            found.append(Contestant(SOURCE, None, truth, frame, partial(_source_outputs, done)))
        outputs = partial(_build_outputs, done)
        found.append(Contestant(done.entry.name, "device" if done.address else "emulated", truth, frame, outputs))
    return found


Scored = tuple[Contestant, Accuracy]


def source_for(build: Contestant, scored: Sequence[Scored]) -> Scored | None:
    """The source's score at that build's size, on the same classes."""
    sources = (each for each in scored if each[0].label is None and each[0].size == build.size)
    return next((each for each in sources if each[0].truth.numbers == build.truth.numbers), None)


def score_all(data: Data, finished: Sequence[Finished]) -> list[Scored]:
    """Fills in each entry's accuracy. A fault in the data concerns them all, and is raised."""
    warn = cache(lambda text: logger.warning("warning: %s", text))
    by_name, scored = {done.entry.name: done for done in finished}, []
    for contestant in _contestants(data, finished, warn):
        if contestant.label is None:
            scored.append((contestant, contestant.score()))
            continue
        done = by_name[contestant.name]
        try:
            scored.append((contestant, contestant.score()))
        except (ModelError, MissingError) as error:
            done.entry = dataclasses.replace(done.entry, error=error)
        else:
            figures = {
                key: Figure(TITLES[key], contestant.label, value) for key, value in scored[-1][1].figures.items()
            }
            source = source_for(contestant, scored) if done.plan else None
            done.entry = dataclasses.replace(
                done.entry, accuracy=figures, source_accuracy=source[1].figures if source else {}
            )
    return scored


def with_samples(recipe: Recipe, data: Data | None, target: str) -> Recipe:
    """Under auto, the data serves where the recipe names no samples."""
    if data is None or recipe.models or not recipe.resolve(target).settings.auto:
        return recipe
    files = evenly_spread([example.path for example in data.examples])
    return recipe.over({"samples": [str(path.absolute()) for path in files]}, complete=False)
