"""Chooses the split of a data set that is scored. Training pictures are scored only if the user names them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PureWindowsPath

from edgedeploy.samples.labelled.data import bad_data, read_text
from edgedeploy.samples.labelled.paths import (
    PICTURE_FOLDERS,
    absolute,
    files_in,
    find,
    folded,
    images_around,
    label_folders,
    twin,
)
from edgedeploy.standalone.pictures import SUFFIXES, UNREAD_SUFFIXES

SPLITS = ("val", "valid", "validation", "test")  # those that are meant for scoring, the likeliest first
_WORDS = {
    "val": "(mini)?val|valid|validation|validate|eval|evaluation",
    "test": "test|testing",
    "train": "train(ing|val)?",
}
_LIST_FOLDERS = ("ImageSets/Main", "ImageSets", ".")


def role_of(name: str) -> str | None:
    """`val2017`, `Validation set` and `instances_val` are all "val". A name for training and more is "train"."""
    words = re.findall("[a-z]+", name.lower())
    roles = [
        role for role, forms in _WORDS.items() for word in words if re.fullmatch(f"({forms})(set|data|images)?", word)
    ]
    return roles[-1] if roles else None


def _name(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def choose(paths: Sequence[Path], place: Path) -> Path:
    """Of folders or files: that for validation, else that for testing, else one that is not for training."""
    roles = {path: role_of(_name(path)) for path in paths}
    best = next(filter(None, ([path for path in paths if roles[path] == role] for role in ("val", "test", None))), None)
    if best is None:
        hint = f"give --data the pictures for validation; or, to score these all the same, --data {paths[0]}"
        raise bad_data(place, f"it has a split for training, {paths[0].name}, and none named val or test", hint)
    best = next(filter(None, ([path for path in best if _name(path).lower() == name] for name in SPLITS)), best)
    if best[1:]:
        raise bad_data(place, f"it holds both {best[0]} and {best[1]}", "give --data the one that is meant")
    return best[0]


def split_folder(folder: Path, pictures: Sequence[Path]) -> Path | None:
    """None if the pictures are not in a folder for each split."""
    parents = dict.fromkeys(path.parent for path in pictures)
    above = [[each for each in (*path.parents[::-1], path) if folder in each.parents] for path in parents]
    tops = [next((each for each in path if role_of(each.name)), None) for path in above]
    parts = list(dict.fromkeys(filter(None, tops)))
    # Classes may be called `train` or `valid` too. Those hold bare pictures, beside classes of other names.
    are_splits = all(tops) or any(
        each not in parents or each.parent.name.lower() in PICTURE_FOLDERS or _has_labels(each, pictures)
        for each in parts
    )
    return choose(parts, folder) if are_splits else None


def _has_labels(folder: Path, pictures: Sequence[Path]) -> bool:
    places, own = label_folders(folder, ("labels", "annotations")), (path for path in pictures if path.parent == folder)
    return bool(files_in(folder, ".json")) or any(twin(path, places, ".txt", ".xml") for path in own)


def root_of(file: Path) -> Path:
    """The data set that a list of pictures belongs to."""
    parents = absolute(file).parents
    return next((each.parent for each in parents[:2] if each.name.lower() == "imagesets"), parents[0])


def _key(path: Path | PureWindowsPath) -> list[str]:
    """From the file's stem upwards."""
    stem = path.stem if path.suffix.lower() in SUFFIXES | UNREAD_SUFFIXES else path.name
    return [folded(part) for part in (stem, *path.parts[-2::-1])]


def _keys(line: str) -> list[list[str]]:
    """The number of a class may follow the picture's name."""
    return [_key(PureWindowsPath(each)) for each in (line, re.sub(r"\s+-?\d+$", "", line))]


def _in_other_splits(*keys: list[str]) -> bool:
    """As val/images/1.jpg and train/images/1.jpg are."""
    return len({role_of(" ".join(key[1:3])) for key in keys} - {None}) > 1


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines()]


def listed_in(file: Path, pictures: Iterable[Path]) -> list[Path]:
    """A line has a picture's stem, as in VOC, or its path on whichever machine wrote the list, as in Darknet."""
    by_stem = defaultdict(list)
    for path in pictures:
        by_stem[_key(path)[0]].append(path)
    found = []
    for number, line in enumerate(_lines(file), 1):
        if not line:
            continue
        key = next((each for each in _keys(line) if each[0] in by_stem), [""])
        alike = [path for path in by_stem[key[0]] if not _in_other_splits(key, _key(absolute(path)))]
        if not alike:
            raise bad_data(f"{file}:{number}", f"there is no picture {line[:80]!r}", "add it, or remove the line")
        for depth in range(2, len(key) + 1):
            alike = [path for path in alike if _key(absolute(path))[:depth] == key[:depth]] or alike
        if alike[1:]:
            raise bad_data(f"{file}:{number}", f"it could be {alike[0]} or {alike[1]}", "rename one of them")
        found.append(alike[0])
    return list(dict.fromkeys(found))


def _list_in(root: Path, stems: Collection[str]) -> Path | None:
    """Outside ImageSets, a text file may also hold a picture's labels, or a log."""
    for folder in filter(None, (find(root, name) for name in _LIST_FOLDERS)):
        lists = [path for path in files_in(folder, ".txt") if role_of(path.stem)]
        if folder == root:
            lists = [path for path in lists if any(key[0] in stems for line in _lines(path) for key in _keys(line))]
        if lists:
            return choose([path for path in lists if any(_lines(path))] or lists, root)
    return None


def by_lists(folder: Path, pictures: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The pictures that are scored where text files list the splits, and the lists that name them."""
    groups, top = defaultdict(list), absolute(folder)
    for path in pictures:
        images = images_around(path.parent)
        groups[images.parent if images and images.is_relative_to(top) else top].append(path)
    scored, lists = [], []
    for root, own in groups.items():
        stems = {folded(path.stem) for path in own}
        file = _list_in(root, stems) or (_list_in(top, stems) if top in root.parents else None)
        scored += listed_in(file, own) if file else own
        lists += [file] if file else []
    return scored, lists
