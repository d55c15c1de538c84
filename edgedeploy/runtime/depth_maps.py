"""The depth maps that `predict --depth` reads, each paired with its picture or frame."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy.runtime.media import Medium
from edgedeploy.samples.files import list_files
from edgedeploy.samples.frames import open_picture
from edgedeploy.standalone.pictures import opened
from edgedeploy.standalone.transform import Size
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import logger

SAME_SHAPE = 0.02  # by which the aspect ratios of a map and its picture may differ
_FORMAT = "give --depth a 16-bit grey PNG in millimetres, or a folder with one for each frame"


def _by_number(path: Path) -> list[str | int]:
    """So that 2.png comes before 10.png."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.as_posix()))]


class DepthMaps:
    """One file serves every picture. In a folder, a picture's map has its name, and a video's are in order."""

    def __init__(self, path: Path, media: Sequence[Medium]) -> None:
        if not path.exists():
            raise UsageError("missing-file", f"{path} does not exist", _FORMAT)
        self._path, self._last = path, -1
        self._files = sorted((each for each in list_files([path]) if each.suffix.lower() == ".png"), key=_by_number)
        self._open = lru_cache(1)(lambda file: open_picture(file, opened))  # one map may serve a whole video
        self._of_pictures: dict[Medium, Path] = {}
        if not self._files:
            raise UsageError("bad-depth", f"there is no PNG file in {path}", _FORMAT)
        if path.is_dir() and not any(each.is_video for each in media):
            self._of_pictures = self._paired(media)
        elif path.is_dir() and media[1:]:
            message = f"{path} can hold the depth of one video, and there are {len(media)} files to read"
            raise UsageError("bad-depth", message, "run predict once for each video")

    def _paired(self, pictures: Sequence[Medium]) -> dict[Medium, Path]:
        named = {each.relative_to(self._path).with_suffix(""): each for each in self._files}
        found = {each: named[stem] for each in pictures if (stem := Path(each.name).with_suffix("")) in named}
        if not found and len(pictures) == len(self._files):
            return dict(zip(sorted(pictures, key=lambda each: _by_number(each.path)), self._files, strict=True))
        if lacking := next((each for each in pictures if each not in found), None):
            hint = f"add {self._path / Path(lacking.name).with_suffix('.png')}"
            raise UsageError("bad-depth", f"{self._path} has no depth map for {lacking.name}", hint)
        return found

    def millimetres(self, medium: Medium, frame: int, size: Size) -> Array:
        is_in_order = medium.is_video and self._path.is_dir()
        if is_in_order and frame >= len(self._files):
            message = f"{self._path} has {len(self._files)} depth maps, and {medium.name} has more frames"
            raise UsageError("bad-depth", message, _FORMAT)
        self._last = frame if is_in_order else -1
        path = self._of_pictures.get(medium, self._files[frame * is_in_order])
        depth = self._open(path)
        if not depth.mode.startswith("I"):
            raise UsageError("bad-depth", f"{path} has 8 bits a channel, so it is no depth in millimetres", _FORMAT)
        if abs(depth.width * size[1] / (depth.height * size[0]) - 1) > SAME_SHAPE:
            message = f"{path} is {depth.width}x{depth.height}, and {medium.name} is {size[0]}x{size[1]}"
            raise UsageError("bad-depth", message, "align the depth with the picture, so that both show the same view")
        return np.asarray(depth)

    def warn_of_unused(self) -> None:
        if 0 <= self._last < len(self._files) - 1:
            counts = self._path, len(self._files), self._last + 1
            logger.warning("warning: %s has %d depth maps for %d frames, so the last ones were not used", *counts)
