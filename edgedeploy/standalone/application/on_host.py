"""Results for files and for the computer's own cameras, whose pictures the host fits and sends to the device."""

import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Iterator, Optional, Sequence, Tuple

from PIL import Image

from .. import videos
from ..boxes import Array
from ..cascade import add_later_results, detections_of
from ..pictures import SUFFIXES, UNREAD_SUFFIXES, as_shown, without_originals
from ..results import Entry
from ..tracking import Tracker
from ..transform import Size, frames_of
from .models import Model, Models

_MEDIA = SUFFIXES | UNREAD_SUFFIXES | videos.SUFFIXES
Pictures = Iterator[Tuple[Entry, Image.Image]]  # where each comes from, and the picture
Find = Callable[[Model, Array, Size], Entry]  # runs a model on the frame of a picture of that size


def _captured(source: str) -> Pictures:
    import cv2

    capture, number = cv2.VideoCapture(int(source) if source.isdigit() else source), 0
    has_frame, frame = capture.read()
    if not has_frame:
        raise OSError(f"cannot read a frame from {source!r}")
    while has_frame:
        yield {"frame": number}, Image.fromarray(frame[..., ::-1])
        (has_frame, frame), number = capture.read(), number + 1


def _from_video(path: Path) -> Pictures:
    try:
        for picture in videos.frames_in(path, lambda text: print("warning:", text, file=sys.stderr)):
            yield {"file": path.name, "frame": picture.info["frame"]}, picture
    except ValueError as error:
        raise OSError(f"cannot read {path}: {error}") from None


def _from_files(paths: Iterable[Path]) -> Pictures:
    for path in paths:
        if path.is_dir():
            files = [each for each in sorted(path.iterdir()) if each.suffix.lower() in _MEDIA]
            yield from _from_files(without_originals([each for each in files if not each.name.startswith(".")]))
        elif path.suffix.lower() in videos.SUFFIXES:
            yield from _from_video(path)
        else:
            yield {"file": path.name}, as_shown(path)


def only_device(devices: Sequence[str]) -> Optional[str]:
    if devices[1:]:
        raise ValueError("files and the computer's own cameras run on one device, so name only one")
    return devices[0] if devices else None


def results_on_host(
    models: Models, find: Find, files: Sequence[Any], camera: Optional[str], with_pictures: bool
) -> Iterator[Entry]:
    """With no files, it reads `camera`, or else the computer's first."""
    crops = {name: each.crops for name, each in models.items()}
    trackers: Dict[str, Tracker] = {}

    def run(name: str, pictures: Iterable[Image.Image]) -> Iterator[Entry]:
        about = models[name].about
        return (find(models[name], frames_of(each, about.frame, about.rows), each.size) for each in pictures)

    pictures = _from_files(map(Path, files)) if files else _captured(camera or "0")
    for sequence, (origin, picture) in enumerate(pictures):
        origin.update(sequence=sequence, timestamp=round(time.time(), 6))
        entry, frame = next(run(next(iter(models)), [picture])), origin.get("frame", 0)
        add_later_results(crops, [picture], [entry], run)
        for name, model in models.items():
            if model.about.track_from is not None:
                if name not in trackers or frame <= trackers[name].frame:  # another file begins
                    trackers[name] = Tracker(model.about.track_from)
                trackers[name].update(detections_of(name, crops, entry), frame)
        yield {**origin, **entry, **({"picture": picture} if with_pictures else {})}
