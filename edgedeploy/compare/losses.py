"""For the page: the classes and the pictures on which a build loses most."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgedeploy.compare.pictures import drawn
from edgedeploy.compare.scoring import Scored, source_for
from edgedeploy.standalone.results import label_of

SHOWN_CLASSES, SHOWN_PICTURES = 10, 4
_MEASURES = {"detection": ("AP50-95", "F1"), "classification": ("top-1", "1 / rank"), "segmentation": ("IoU", "mIoU")}


@dataclass(frozen=True)
class Losses:
    name: str
    columns: Sequence[str]  # the source, if there is one, and the build
    class_measure: str
    classes: Sequence[tuple[str, Sequence[float]]]
    pictures: Sequence[tuple[str, Sequence[tuple[str, str]]]]  # each with the caption and the URI of its tiles


def _worst(scores: Sequence[Mapping[int, float]], count: int) -> list[int]:
    """By what the last loses against the first, and where it loses nothing, by how low it is."""
    before, after = scores[0], scores[-1]
    return sorted(after, key=lambda key: (min(round(after[key] - before.get(key, 0), 3), 0), after[key]))[:count]


def _losses(scored: Sequence[Scored]) -> Losses:
    truth = scored[-1][0].truth
    class_measure, picture_measure = _MEASURES[truth.task.kind]
    classes = [
        (label_of(truth.task.labels, label), [each.by_class.get(label, 0) for _, each in scored])
        for label in _worst([each.by_class for _, each in scored], SHOWN_CLASSES)
    ]
    worst = _worst([dict(enumerate(each.by_picture)) for _, each in scored], SHOWN_PICTURES)
    examples = [truth.examples[index] for index in worst]
    tiles: list[list[tuple[str, str]]] = [[] for _ in worst]
    for contestant, accuracy in scored:
        results = contestant.results(examples, truth.task.confident_from)
        for own, index, (picture, labels, result) in zip(tiles, worst, results, strict=True):
            own += [] if own else [("labels", drawn(picture, labels))]
            own.append(
                (f"{contestant.name}: {picture_measure} {accuracy.by_picture[index]:.2f}", drawn(picture, result))
            )
    names = [contestant.name for contestant, _ in scored]
    pictures = [(example.path.name, own) for example, own in zip(examples, tiles, strict=True)]
    return Losses(names[-1], names, class_measure, classes, pictures)


def losses_of(scored: Sequence[Scored]) -> list[Losses]:
    """For each build. It is held against the source where both were scored on the same pictures and classes."""
    return [_losses([*filter(None, [source_for(each[0], scored)]), each]) for each in scored if each[0].label]
