"""Finds a data set's files as Windows and macOS do: whatever the case and the Unicode form of their names."""

from __future__ import annotations

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PureWindowsPath

from edgedeploy.samples.files import list_files
from edgedeploy.samples.labelled.data import bad_data
from edgedeploy.standalone.pictures import SUFFIXES, UNREAD_SUFFIXES, without_originals

PICTURE_FOLDERS = ("images", "jpegimages")


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@cache
def _listing(folder: Path) -> dict[str, list[Path]]:
    """What is not hidden in the folder, by its folded name."""
    found = defaultdict(list)
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
        if not name.startswith("."):
            found[folded(name)].append(folder / name)
    return dict(found)


def _entry(folder: Path, name: str) -> Path | None:
    alike = _listing(folder).get(folded(name), [])
    alike = [path for path in alike if path.name == name] or alike
    if alike[1:]:
        raise bad_data(folder, f"'{name}' could be {alike[0].name} or {alike[1].name}", "rename one of them")
    return alike[0] if alike else None


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    named = (path for name, paths in _listing(folder).items() if name.endswith(suffixes) for path in paths)
    return list(filter(Path.is_file, named))


def find(folder: Path, name: str) -> Path | None:
    """`name` is a path from the folder, with either kind of slash."""
    if os.path.lexists(folder / name):
        return folder / name
    for part in Path(PureWindowsPath(name).as_posix()).parts:
        if (found := folder / part if os.path.lexists(folder / part) else _entry(folder, part)) is None:
            return None
        folder = found
    return folder


def pictures_under(folder: Path) -> list[Path]:
    """With those in a format that is not read, so that they are refused if they are to be scored."""
    known = SUFFIXES | UNREAD_SUFFIXES
    return without_originals([path for path in list_files([folder]) if path.suffix.lower() in known])


def absolute(path: Path) -> Path:
    """Links after the last `..` stay: labels lie beside a linked folder of pictures, and not beside its target."""
    up = next((each for each in (path, *path.parents) if each.name == ".."), None)
    return up.resolve() / path.relative_to(up) if up else path.absolute()


@cache
def images_around(folder: Path) -> Path | None:
    """The nearest `images` that it is, or lies in."""
    folder = absolute(folder)
    return next((each for each in (folder, *folder.parents) if each.name.lower() in PICTURE_FOLDERS), None)


@cache
def mirrors(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """For images/val, those of NAME/val that exist."""
    if (images := images_around(folder)) is None:
        return []
    return list(filter(None, (find(images.parent, f"{name}/{absolute(folder).relative_to(images)}") for name in names)))


@cache
def label_folders(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """Where the labels of a folder's pictures may lie: in its mirrors, in a folder inside it, or beside them."""
    return [*mirrors(folder, names), *filter(None, (find(folder, name) for name in names)), folder]


def twin(picture: Path, folders: Iterable[Path], *endings: str) -> Path | None:
    """The first file with the picture's stem and one of the endings."""
    return next(filter(None, (_entry(folder, picture.stem + end) for folder in folders for end in endings)), None)


def forget() -> None:
    """Folders may change before the next data set is opened."""
    for each in (_listing, images_around, mirrors, label_folders):
        each.cache_clear()
