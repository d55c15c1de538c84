"""YOLO's folders: a text file for each picture, and a data.yaml or a list of the classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from edgedeploy.recognition.labels import MOST_CLASSES
from edgedeploy.samples.labelled.data import SPLITS, Data, Example, Thing, bad_data, pictures_under, read_text
from edgedeploy.support.progress import logger

YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "labels/classes.txt")
_OVERHANG = 0.5  # by which a share may pass the picture's edge
_LINE = "write each line as: class x y width height, with the centre and the size normalised to 0..1"


def _settings(path: Path) -> dict[str, Any]:
    """Every value is text, so that a class may be called `no` or `007`."""
    try:
        found = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"it is not YAML: {getattr(error, 'problem', 'it has characters or nesting that YAML forbids')}"
        raise bad_data(f"{path}:{mark.line + 1}" if mark else path, cause) from None
    return found if isinstance(found, dict) else {}


def settings_in(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in YAML_SUFFIXES)
    return [path for path in files if path.stem == "data"] or [path for path in files if "names" in _settings(path)]


def _names(path: Path, settings: dict[str, Any]) -> list[str]:
    names = settings.get("names") or []
    if isinstance(names, dict) and all(key.isdecimal() and len(key) < len(str(MOST_CLASSES)) for key in names):
        numbered = {int(key): name for key, name in names.items()}
        names = [numbered.get(index, "") for index in range(max(numbered) + 1)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise bad_data(path, "`names` is neither a list of the classes nor a mapping from their numbers")
    return names


def label_file(picture: Path) -> Path:
    """In the `labels` that matches its `images`, or else beside it."""
    beside = picture.absolute().with_suffix(".txt")
    for folder in beside.parents:
        if folder.name.lower() == "images":
            twin = folder.with_name("labels") / beside.relative_to(folder)
            return twin if twin.exists() else beside
    return beside


def _box(numbers: Sequence[float], has_keypoints: bool) -> tuple[float, float, float, float] | None:
    """A box, perhaps with keypoints after it; or the upright box around a polygon or an oriented box."""
    count, flags = len(numbers), numbers[6::3]
    if count == 4 or (count > 5 and (has_keypoints or (count % 3 == 1 and 2 in flags and {*flags} <= {0, 1, 2}))):
        x, y, width, height = numbers[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if count > 5 and count % 2 == 0:
        return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
    return None


def _things(path: Path, classes: int, has_keypoints: bool) -> list[Thing]:
    things = []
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


def _data(place: Path, pictures: Sequence[Path], names: Sequence[str], has_keypoints: bool) -> Data:
    """A picture with no file has nothing in it."""
    files = [path if path.is_file() else None for path in map(label_file, pictures)]
    if pictures and not any(files):
        hint = "put each picture's NAME.txt beside it, or in a folder labels/ that matches images/"
        raise bad_data(place, f"no picture has a label file, such as that of {pictures[0]}", hint)
    if missing := files.count(None):
        logger.warning("warning: %d of %d pictures have no label file, and count as empty", missing, len(files))
    examples = [
        Example(picture, _things(file, len(names), has_keypoints) if file else ())
        for picture, file in zip(pictures, files, strict=True)
    ]
    return Data("detection", f"YOLO's boxes in {place}", examples, names)


def _existing(folder: Path, name: str, named_in: Path | str) -> Path:
    path = folder / PureWindowsPath(name.strip()).as_posix()
    if not path.exists():
        raise bad_data(named_in, f"'{name.strip()}' does not exist", f"give it relative to {folder}")
    return path


def _split_in(root: Path, name: str, named_in: Path) -> Path:
    """As Ultralytics reads it: Roboflow writes `../valid/images` for a folder beside data.yaml."""
    return _existing(root, name if (root / name).exists() else name.removeprefix("../"), named_in)


def read_yaml(path: Path) -> Data:
    settings, here = _settings(path), path.absolute().parent
    given = next(
        (settings[key] for key in (*SPLITS, "train") if settings.get(key) not in (None, "", "null", "~")), None
    )
    parts = [given] if isinstance(given, str) else given
    if not isinstance(parts, list) or not all(isinstance(each, str) for each in parts):
        raise bad_data(path, "it does not say where the pictures are", "add a line such as val: images/val")
    root, pictures = here / PureWindowsPath(str(settings.get("path", ""))).as_posix(), []
    if not root.is_dir():
        raise bad_data(path, f"its `path` is {root}, which is no folder", f"remove that line if the data is in {here}")
    for part in (_split_in(root, each, path) for each in parts):
        if part.is_dir():
            pictures += pictures_under(part)
            continue
        for number, line in enumerate(read_text(part).splitlines(), 1):
            if line.strip():  # a list's own ./ starts in its folder
                pictures.append(_existing(part.parent if line.startswith("./") else root, line, f"{part}:{number}"))
    return _data(path, list(dict.fromkeys(pictures)), _names(path, settings), "kpt_shape" in settings)


def read_folder(folder: Path, pictures: Sequence[Path]) -> Data:
    """The classes are named in it, or as far above it as images/val is below its data.yaml."""
    for above in (label_file(pictures[0]).parent, folder.absolute(), *folder.absolute().parents[:2]):
        for path in settings_in(above)[:1]:
            settings = _settings(path)
            return _data(folder, pictures, _names(path, settings), "kpt_shape" in settings)
        for path in filter(Path.is_file, (above / name for name in _CLASS_FILES)):
            return _data(folder, pictures, [line.strip() for line in read_text(path).rstrip().splitlines()], False)
    return _data(folder, pictures, (), False)
