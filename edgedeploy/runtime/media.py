"""The pictures and videos that `predict` reads, and the annotated ones that it writes."""

from __future__ import annotations

import contextlib
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgedeploy.runtime.destination import require_no_builds_file
from edgedeploy.samples import frames
from edgedeploy.samples.files import list_files
from edgedeploy.standalone import videos
from edgedeploy.standalone.pictures import UNREAD_SUFFIXES, without_originals
from edgedeploy.support import extras
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import logger
from edgedeploy.support.writing import new_file, require_replaceable

_ANNOTATED_VIDEO = ".annotated.mp4"
_SUFFIXES = frames.SUFFIXES | UNREAD_SUFFIXES | videos.SUFFIXES


@dataclass(frozen=True)
class Medium:
    path: Path
    name: str  # below the folder that was given
    is_named: bool  # by the user, and not found in a folder

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in videos.SUFFIXES


def find_media(paths: Sequence[Path], out: Path | None) -> list[Medium]:
    found: dict[Path, Medium] = {}
    for path in paths:
        if not path.exists():
            raise UsageError("missing-file", f"{path} does not exist", "check the path")
        if not path.is_dir():
            found[path] = Medium(path, path.name, True)
            continue
        results = (
            out.resolve()
            if out and out.resolve() != path.resolve() and out.resolve().is_relative_to(path.resolve())
            else None
        )
        for file in without_originals(list_files([path])):
            if file.suffix.lower() in _SUFFIXES and results not in file.resolve().parents:
                found.setdefault(file, Medium(file, file.relative_to(path).as_posix(), False))
    if not found:
        message = f"there are no pictures or videos in {', '.join(map(str, paths))}"
        raise UsageError("no-pictures", message, "name JPEG, PNG or MP4 files, or a folder of them")
    frames.require_known_formats(list(found))
    uses = Counter(each.name for each in found.values())
    return [
        each if uses[each.name] == 1 else Medium(each.path, each.path.as_posix(), each.is_named)
        for each in found.values()
    ]


def count_of(media: Sequence[Medium]) -> int | None:
    """About how many pictures and frames they hold. Reading them reports what is wrong with one."""
    with contextlib.suppress(ImportError, ValueError):
        return sum(videos.length_of(each.path) if each.is_video else 1 for each in media)
    return None


def _warn(text: str) -> None:
    logger.warning("warning: %s", text)


def _video_frames(path: Path) -> Iterator[Image.Image]:
    extras.require("cv2", "video", "a video")
    try:
        yield from videos.frames_in(path, _warn)
    except videos.NotAVideo as error:
        raise UsageError("bad-video", f"cannot read {path}: {error}", "use an H.264 video in an MP4 file") from None
    except ValueError as error:
        hint = f"copy it again, or keep the frames that FFmpeg can read: ffmpeg -i {shlex.quote(str(path))} -an new.mp4"
        raise UsageError("lost-frames", f"cannot read {path}: {error}", hint) from None


def pictures_in(medium: Medium) -> Iterator[Image.Image]:
    """A file in a folder that does not open is left out, with a warning. A video's frames have `info["frame"]`."""
    try:
        yield from _video_frames(medium.path) if medium.is_video else [frames.open_picture(medium.path)]
    except UsageError as error:
        if medium.is_named or error.code == "lost-frames":
            raise
        _warn(error.message)


def destinations(media: Sequence[Medium], out: Path) -> dict[Medium, Path]:
    """Where each annotated file goes. Only an earlier one of ours is replaced."""
    if out.exists() and not out.is_dir():
        raise UsageError("bad-out", f"{out} is a file, and the pictures go into a folder", "choose another --out")
    places: dict[Path, Medium] = {}
    read = {each.path.resolve() for each in media}
    for medium in media:
        place = out.joinpath(*(part for part in Path(medium.name).parts if part != ".." and not Path(part).anchor))
        if medium.is_video:
            place = place.with_suffix(_ANNOTATED_VIDEO)
        elif place.suffix.lower() not in (".jpg", ".jpeg", ".png"):
            place = place.with_name(f"{place.name}.png")
        while place in places:
            place = place.with_name(f"_{place.name}")
        if place.resolve() in read:
            raise UsageError("out-exists", f"this run reads {place}, and would replace it", "give --out a new folder")
        require_replaceable(place)
        require_no_builds_file(place)
        places[place] = medium
    return {medium: place for place, medium in places.items()}


@contextlib.contextmanager
def writer(medium: Medium, place: Path) -> Iterator[Callable[[Image.Image], None]]:
    """Takes each annotated picture of the medium."""
    video: Any = None

    def write_picture(picture: Image.Image) -> None:
        picture.save(draft, quality=92, icc_profile=None)

    def write_frame(picture: Image.Image) -> None:
        nonlocal video
        if video is None:
            import cv2

            name, rate = stack.enter_context(videos.name_for_opencv(draft)), videos.rate_of(medium.path)
            video = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"mp4v"), rate, picture.size)
            stack.callback(video.release)
            if not video.isOpened():
                raise UsageError("bad-out", f"cannot write {place}", "choose another --out")
        video.write(np.ascontiguousarray(np.asarray(picture)[..., ::-1]))

    try:
        with new_file(place) as draft, contextlib.ExitStack() as stack:
            yield write_frame if medium.is_video else write_picture
    except OSError as error:
        raise UsageError(
            "bad-out", f"cannot write {place}: {error.strerror or error}", "choose another --out"
        ) from None
