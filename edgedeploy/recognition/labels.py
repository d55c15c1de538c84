"""Reads the label files that come with a model."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from edgedeploy.recognition.metadata import ModelMetadata, unreadable

MOST_CLASSES = 100_000
_ITEM = re.compile(r"""item\s*:?\s*\{((?:"[^"]*"|'[^']*'|\{[^{}]*\}|[^{}"'])*)\}""")
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*:\s*|\s+)(.+)")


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
    if all(numbered) and numbered and numbered[0] and numbered[0][1] == "0":
        return by_index({int(each[1]): each[2] for each in numbered if each}, name)
    return lines


def is_label_file(name: str) -> bool:
    return name.lower().endswith((".txt", ".pbtxt", ".names")) and name != "temp_meta.txt"


def label_files(model: ModelMetadata) -> list[str]:
    return list(filter(is_label_file, model.files))


def labels_for(model: ModelMetadata, counts: Collection[int] | None) -> list[str]:
    """Those of the one file that has such a count. Where files disagree, none is believed."""
    found = {tuple(read_labels(model.text(name), name)) for name in label_files(model)}
    fitting = [each for each in found if counts is None or len(each) in counts]
    return list(fitting[0]) if len(fitting) == 1 else []
