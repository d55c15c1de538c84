"""YOLO's folders: a text file for each picture, and a data.yaml or a list of the classes."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from edgedeploy.recipe.document import Item, read_document
from edgedeploy.recognition.labels import MOST_CLASSES
from edgedeploy.samples.labelled.classes import class_list, folders_around
from edgedeploy.samples.labelled.data import Data, Example, Thing, bad_data, read_text, require_label_files
from edgedeploy.samples.labelled.paths import absolute, files_in, find, label_folders, pictures_under, twin
from edgedeploy.samples.labelled.splits import SPLITS
from edgedeploy.support.errors import UsageError

YAML_SUFFIXES = (".yaml", ".yml")
_OVERHANG = 0.5  # by which a share may pass the picture's edge
_LINE = "write each line as: class x y width height, with the centre and the size normalised to 0..1"


def _settings(path: Path) -> dict[str, Item]:
    """Read as a recipe is: within its limits, and every value as text, so that a class may be called `no` or `007`."""
    try:
        found = read_document(path).value
    except UsageError as error:
        message, hint = (
            re.sub(r"\b(a|the) recipe\b(?![./\\])", r"\1 YAML file", each) for each in (error.message, error.hint or "")
        )
        raise UsageError("bad-data", message, hint) from None
    return {key.lower(): each for key, each in found.items() if each.value} if isinstance(found, dict) else {}


def settings_in(folder: Path) -> list[Path]:
    files = files_in(folder, *YAML_SUFFIXES)
    named = [path for path in files if path.stem.lower() == "data"]
    return named or [path for path in files if b"names" in path.read_bytes() and "names" in _settings(path)]


def _texts(item: Item, cause: str) -> list[str]:
    texts = [each.value for each in item.value] if isinstance(item.value, list) else [item.value]
    if not all(isinstance(each, str) for each in texts):
        raise bad_data(str(item.place), cause)
    return [each.strip() for each in texts]


def _names(settings: dict[str, Item]) -> list[str]:
    if (item := settings.get("names")) is None:
        return []
    names, cause = item.value, "`names` is neither a list of the classes nor a mapping from their numbers"
    if isinstance(names, dict) and all(key.isdecimal() and len(key) < len(str(MOST_CLASSES)) for key in names):
        numbered = {int(key): name for key, name in names.items()}
        names = [numbered.get(index, Item("", item.place)) for index in range(max(numbered) + 1)]
    if not isinstance(names, list):
        raise bad_data(str(item.place), cause)
    return _texts(Item(names, item.place), cause)


def label_file(picture: Path) -> Path | None:
    return twin(picture, label_folders(picture.parent, ("labels",)), ".txt")


def _box(numbers: Sequence[float], has_keypoints: bool) -> tuple[float, float, float, float] | None:
    """A box, perhaps with keypoints after it; or the upright box around a polygon or an oriented box."""
    count, flags = len(numbers), numbers[6::3]
    if count == 4 or (count > 5 and (has_keypoints or (count % 3 == 1 and 2 in flags and {*flags} <= {0, 1, 2}))):
        x, y, width, height = numbers[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if count > 5 and count % 2 == 0:
        return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
    return None


def _things(path: Path, names: Sequence[str], has_keypoints: bool) -> list[Thing]:
    things, classes = [], len(names)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            label, *numbers = map(float, words)
        except ValueError:
            raise bad_data(
                f"{path}:{number}", f"{line.strip()[:60]!r} is not numbers with spaces between", _LINE
            ) from None
        box = _box(numbers, has_keypoints)
        if box is None:
            cause = f"it has {len(words)} columns" + ", as a prediction with its score has" * (len(words) == 6)
        elif not label.is_integer() or not 0 <= label < (classes or MOST_CLASSES):
            cause = f"there is no class {words[0]}" + (f": they go from 0 to {classes - 1}" if classes else "")
        elif names and not names[int(label)]:
            cause = f"the class {words[0]} has no name in `names`"
        elif not all(math.isfinite(each) and -_OVERHANG <= each <= 1 + _OVERHANG for each in box):
            cause = "its box lies outside the picture, as one in pixels would"
        elif box[2] < box[0] or box[3] < box[1]:
            cause = "its width or height is negative"
        else:
            left, top, right, bottom = (min(max(each, 0), 1) for each in box)
            things.append(Thing(int(label), (left, top, right, bottom)))
            continue
        raise bad_data(f"{path}:{number}", cause, _LINE)
    return list(dict.fromkeys(things))  # a line that is there twice is one object


def _name_folders(pictures: Iterable[Path], around: Sequence[Path]) -> list[Path]:
    """Where the classes may be named, the nearest to the labels first."""
    beside = (file.parent for file in itertools.islice(filter(None, map(label_file, pictures)), 1))
    return [*beside, *filter(None, (each for folder in around for each in (folder, find(folder, "labels"))))]


def _data(place: Path, pictures: Sequence[Path], settings: dict[str, Item], name_folders: Sequence[Path]) -> Data:
    files = list(map(label_file, pictures))
    require_label_files(place, pictures, files)
    if not (names := _names(settings)) and "" in (names := class_list(name_folders, pictures)):
        cause = f"its list of classes has no name for number {names.index('')}, so those after it may be shifted"
        raise bad_data(place, cause, "write a name on each line, from class 0 on")
    examples = [
        Example(picture, _things(file, names, "kpt_shape" in settings) if file else ())
        for picture, file in zip(pictures, files, strict=True)
    ]
    return Data("detection", f"YOLO's boxes in {place}", examples, names)


def _existing(folder: Path, name: str, named_in: object) -> Path:
    if (path := find(folder, name)) is None:
        raise bad_data(str(named_in), f"'{name}' does not exist", f"give it relative to {folder}")
    return path


def _pictures(root: Path, name: str, named_in: object) -> list[Path]:
    """As Ultralytics reads it: Roboflow writes `../valid/images` for a folder beside data.yaml."""
    part = find(root, name) or _existing(root, name.removeprefix("../"), named_in)
    if part.is_dir():
        return pictures_under(part)
    return [  # a list's own ./ starts in its folder
        _existing(part.parent if line.startswith("./") else root, line, f"{part}:{number}")
        for number, line in enumerate(map(str.strip, read_text(part).splitlines()), 1)
        if line
    ]


def read_yaml(path: Path) -> Data:
    settings, here = _settings(path), absolute(path).parent
    if (split := next((key for key in SPLITS if key in settings), None)) is None:
        hint = "add a line such as val: images/val. To score the training pictures, name them there"
        raise bad_data(path, "it does not say where the pictures for validation are", hint)
    (given, *others) = _texts(settings["path"], "`path` is not a folder's name") if "path" in settings else ["."]
    if others or (root := find(here, given)) is None or not root.is_dir():
        hint = f"remove that line if the data is in {here}"
        raise bad_data(path, f"its `path` is {here / given}, which is no folder", hint)
    parts = dict.fromkeys(_texts(settings[split], f"`{split}` is neither a path nor a list of paths"))
    pictures = dict.fromkeys(picture for each in parts for picture in _pictures(root, each, settings[split].place))
    return replace(_data(path, list(pictures), settings, _name_folders(pictures, [here, root])), split=split)


def read_folder(folder: Path, pictures: Sequence[Path]) -> Data:
    """Darknet names the classes beside the folder of pictures, whatever that is called."""
    folders = _name_folders(pictures, [*folders_around(folder), absolute(folder).parent])
    nearest = next((each for each in folders if settings_in(each) or class_list([each], pictures)), folder)
    return _data(folder, pictures, next(map(_settings, settings_in(nearest)), {}), folders)
