"""Labelled pictures, whatever layout they came in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import logger

_SAME_SHAPE = 0.02  # by which the sides of a resized picture may stray from their ratio


class Thing(NamedTuple):
    label: int  # among the data's own classes
    box: tuple[float, float, float, float]  # left, top, right, bottom, normalised
    is_crowd: bool = False
    is_difficult: bool = False

    @property
    def is_ignored(self) -> bool:
        """To find it is no hit, and to miss it is no fault."""
        return self.is_crowd or self.is_difficult


@dataclass(frozen=True)
class Example:
    path: Path
    things: Sequence[Thing] = ()
    label: int = 0
    mask: Path | None = None
    size: tuple[float, float] | None = None  # as the labels state it

    def require_size(self, size: tuple[int, int]) -> None:
        if self.size and abs(self.size[0] * size[1] / (self.size[1] * size[0]) - 1) > _SAME_SHAPE:
            cause = f"it is {size[0]}x{size[1]} when upright, and its labels are for {self.size[0]:g}x{self.size[1]:g}"
            raise bad_data(self.path, cause, "label it as a viewer shows it, or remove its EXIF orientation")


@dataclass(frozen=True)
class Data:
    kind: Literal["classification", "detection", "segmentation"]
    description: str
    examples: Sequence[Example]
    names: Sequence[str] = ()  # none where the classes are just the model's numbers
    split: str = ""  # none where all the pictures are scored
    are_numbered: bool = True  # or the order of `names` means nothing

    @property
    def summary(self) -> str:
        """What is scored."""
        things = [each for example in self.examples for each in example.things]
        boxes = [each.label for each in things if not each.is_ignored]
        counts = [
            _counted(len(self.examples), "picture", "pictures") + (f" of the split {self.split}" * bool(self.split))
        ]
        if self.kind == "detection":
            counts.append(f"{_counted(len(boxes), 'box', 'boxes')} in {_counted(len({*boxes}), 'class', 'classes')}")
        if self.kind == "classification":
            counts.append(_counted(len(self.names), "class", "classes"))
        if ignored := len(things) - len(boxes):
            counts.append(f"{ignored:,} more ignored as crowds or as difficult")
        return f"{', '.join(counts)}, from {self.description}"


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def bad_data(place: Path | str, cause: str, hint: str = "correct it, and run the command again") -> UsageError:
    return UsageError("bad-data", f"{place}: {cause}", hint)


def require_label_files(place: Path, pictures: Sequence[Path], files: Sequence[Path | None]) -> None:
    """A picture with no file has nothing in it."""
    if pictures and not any(files):
        hint = "put each picture's NAME.txt beside it, or in a folder labels/ that matches images/"
        raise bad_data(place, f"no picture has a label file, such as that of {pictures[0]}", hint)
    if missing := files.count(None):
        logger.warning("warning: %d of %d pictures have no label file, and count as empty", missing, len(files))


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise bad_data(f"{path}:{line}", "it is not UTF-8 text", "save it as UTF-8") from None
    except OSError as error:
        raise bad_data(path, f"it cannot be read: {error.strerror}", "check the path") from None
