"""Reads the label files that come with a model."""

from __future__ import annotations

import re
from collections.abc import Mapping

from edgedeploy.recognition.metadata import ModelMetadata, unreadable
from edgedeploy.tasks.kinds.text import characters_in

MOST_CLASSES = 100_000
_ITEM = re.compile(r"""item\s*:?\s*\{((?:"[^"]*"|'[^']*'|\{[^{}]*\}|[^{}"'])*)\}""")
_NUMBERED = re.compile(r"""\{?(\d{1,9})(?:\s*[:,;=|]\s*|[.)]?\s+(?:-\s+)?)(["']?)(.+?)\2[,}]?""")
BACKGROUND = re.compile(r"\W*_*(background|bg|n/a|none)?_*", re.IGNORECASE)


def by_index(names: Mapping[int, str], origin: str) -> list[str]:
    """An index that has no name gets an empty one."""
    if not 0 <= min(names, default=0) <= max(names, default=0) < MOST_CLASSES:
        raise unreadable(origin, f"its classes are not numbered from 0 to {MOST_CLASSES:,}")
    return [str(names.get(index, "")) for index in range(max(names, default=-1) + 1)]


def _label_map(text: str, name: str) -> list[str]:
    names = {}
    for item in _ITEM.findall(re.sub(r"(?m)^\s*#.*", "", text)):
        own = re.sub(r"\{[^{}]*\}", "", item)  # keypoints have ids too
        number = re.search(r"\bid\s*:\s*(\d{1,9})", own)
        words = {key: word for key, _, word in re.findall(r"""\b(display_name|name)\s*:\s*(["'])(.*?)\2""", own)}
        if not number or not words:
            raise unreadable(name, "an item lacks its id or its name")
        names[int(number[1])] = words.get("display_name") or words["name"]
    return by_index(names, name)


def read_labels(text: str, name: str) -> list[str]:
    """A name on each line, perhaps after its number; or the Object Detection API's label map."""
    if _ITEM.search(text):
        return _label_map(text, name)
    lines = [line.strip() for line in text.rstrip().splitlines()]
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line]
    names = {int(each[1]): each[3] for each in numbered if each}
    # Names such as "1 euro" and "20 km/h" start with a number too.
    is_numbered = len(names) == len(numbered) and min(names, default=2) <= 1 and 2 * len({*names.values()}) > len(names)
    return by_index(names, name) if is_numbered and (0 in names or max(names) < 2 * len(names)) else lines


def is_label_file(name: str) -> bool:
    return name.lower().endswith((".txt", ".pbtxt", ".names", ".labels")) and name != "temp_meta.txt"


def label_files(model: ModelMetadata) -> list[str]:
    return list(filter(is_label_file, model.files))


def lists_of_labels(model: ModelMetadata) -> dict[str, list[str]]:
    return {name: read_labels(model.text(name), name) for name in label_files(model)}


def labels_for(model: ModelMetadata, count: int | None) -> list[str]:
    """Those of the one file with so many, beside any background at its start. If files disagree, none is believed."""
    found = {tuple(each) for each in lists_of_labels(model).values() if each}
    found = {each[1:] if len(each) - 1 == count and BACKGROUND.fullmatch(each[0]) else each for each in found}
    fitting = [each for each in found if count in (None, len(each))]
    return list(fitting[0]) if len(fitting) == 1 else []


def with_other_class(labels: list[str], other: str) -> list[str]:
    """A single score stands for two classes, and its label names the second."""
    return [other, *labels] if len(labels) == 1 else labels


def characters_for(model: ModelMetadata, columns: int) -> list[str]:
    """A dictionary lacks the blank, and perhaps a last space. Some ONNX exports of PaddleOCR hold theirs."""
    texts = [model.metadata.get("character", ""), *map(model.text, label_files(model))]
    fitting = {each for each in map(characters_in, texts) if each and columns - len(each) in (1, 2)}
    return list(fitting.pop()) if len(fitting) == 1 else []
