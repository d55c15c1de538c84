"""Runs the later models of a recipe on what the earlier ones find."""

from typing import Any, Callable, Dict, Iterable, List, Optional, Sequence

from .crops import Crop, crop_of
from .results import Entry, in_picture

Models = Dict[str, Optional[Any]]  # each model's `crops`, or None for the whole picture; the first model comes first


def entries_of(name: str, models: Models, top: Entry) -> List[Entry]:
    """All that one model gave for a picture. `top` is the picture's entry."""
    if name == next(iter(models)):
        return [top]
    crops = models[name]
    holders = detections_of(crops.of, models, top) if crops else [top]
    return [each["results"][name] for each in holders if name in each.get("results", ())]


def detections_of(name: str, models: Models, top: Entry) -> List[Entry]:
    return [each for entry in entries_of(name, models, top) for each in entry["detections"]]


def _chosen(crops: Any, models: Models, top: Entry) -> List[Entry]:
    found = detections_of(crops.of, models, top)
    wanted = [each for each in found if not crops.labels or {each["label"], str(each["class"])} & set(crops.labels)]
    return sorted(wanted, key=lambda each: -each["score"])[: crops.max]


def add_later_results(
    models: Models,
    pictures: Sequence[Any],
    tops: Sequence[Entry],
    run: Callable[[str, Iterable[Any]], Iterable[Entry]],
    cut: Callable[[Crop, Any], Any] = Crop.cut,
) -> None:
    """`tops` are the first model's entries for the pictures. `run` gives a later model's for any pictures.

    Where the pixels stay on a camera, a picture is anything with a `size`, and `cut` gives such a thing.
    """
    for name, crops in list(models.items())[1:]:
        if crops is None:
            for top, entry in zip(tops, run(name, pictures)):
                top.setdefault("results", {})[name] = entry
            continue
        work = [
            (picture, each, crop_of(picture.size, each, crops))
            for picture, top in zip(pictures, tops)
            for each in _chosen(crops, models, top)
        ]
        for (_, each, crop), entry in zip(work, run(name, (cut(crop, picture) for picture, _, crop in work))):
            each.setdefault("results", {})[name] = in_picture(entry, crop)
