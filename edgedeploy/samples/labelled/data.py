"""Labelled pictures, whatever layout they came in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from edgedeploy.samples.files import list_files
from edgedeploy.standalone.pictures import SUFFIXES
from edgedeploy.support.errors import UsageError

SPLITS = ("val", "valid", "validation", "test")  # the parts that are meant for scoring, the likeliest first
_SAME_SHAPE = 0.02  # by which the sides of a resized picture may stray from their ratio


class Thing(NamedTuple):
    label: int  # among the data's own classes
    box: tuple[float, float, float, float]  # left, top, right, bottom, normalised
    is_crowd: bool = False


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


def bad_data(place: Path | str, cause: str, hint: str = "correct it, and run the command again") -> UsageError:
    return UsageError("bad-data", f"{place}: {cause}", hint)


def pictures_under(folder: Path) -> list[Path]:
    return [path for path in list_files([folder]) if path.suffix.lower() in SUFFIXES]


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise bad_data(f"{path}:{line}", "it is not UTF-8 text", "save it as UTF-8") from None
    except OSError as error:
        raise bad_data(path, f"it cannot be read: {error.strerror}", "check the path") from None
