"""Turns what people write into what the schema takes: short forms, any case, shapes as text, relative paths."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from edgedeploy.recipe.document import Item, Place, parse, wrap
from edgedeploy.recipe.schema import Image
from edgedeploy.support.errors import did_you_mean
from edgedeploy.support.section import Section

Key = tuple[str | int, ...]


# Other tools' words, which no spelling distance would find.
_SYNONYMS = {
    "model": "source",
    "std": "scale",
    "dims": "shape",
    "size": "shape",
    "dtype": "precision",
    "calibration": "samples",
    "batch_size": "batch",
}
_SHAPE_HINT = (
    "write a shape as 1x3x224x224 or [1, 3, 224, 224], and an open axis as {min: 1, opt: 8, max: 32} or 1:8:32"
)


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


def alternatives(kind: Any) -> list[Any]:
    """The members of a union, without their constraints."""
    if get_origin(kind) is Annotated:
        return alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [each for member in get_args(kind) for each in alternatives(member)]
    return [kind]


def section_of(kind: Any) -> type[Section] | None:
    return next((each for each in alternatives(kind) if isinstance(each, type) and issubclass(each, Section)), None)


def member_of(kind: Any, *origins: Any) -> Any:
    return next((each for each in alternatives(kind) if get_origin(each) in origins), None)


def keys_of(section: type[Section]) -> dict[str, Any]:
    return {name: info.annotation for name, info in section.all_keys().items()}


def suggest(name: str, choices: list[str]) -> str:
    if ":" in name and name.partition(":")[0] in choices:
        return "put a space after the colon"
    word = name.lower().replace("-", "_")
    return did_you_mean(_SYNONYMS[word] if _SYNONYMS.get(word) in choices else word, choices)


@dataclass
class Layer:
    """Keys from one origin, as plain data, with the place of each."""

    base: Path  # what its paths are relative to
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[Key, Place] = field(default_factory=dict)

    def read(self, items: Mapping[str, Item], keys: Mapping[str, Any], key: Key = ()) -> dict[str, Any]:
        for name, item in items.items():
            if name not in keys:
                within = f" in {dotted(key)}" if key else ""
                raise item.place.error("unknown-key", f"there is no key '{name}'{within}", suggest(name, list(keys)))
        return {name: self._value(item, keys[name], (*key, name)) for name, item in items.items()}

    def _value(self, item: Item, kind: Any, key: Key) -> Any:
        self.places[key] = item.place
        value, section = item.value, section_of(kind)
        if value is None and section is Image and item.blank:
            hint = "say what the model wants, as in image: {color: rgb}, with a mean and scale if it takes floats"
            raise item.place.error("bad-value", f"{dotted(key)} is empty", hint)
        if value is None:
            return None
        if kind is Any:
            return untyped(item)
        if section is Image and str(value).lower() in ("true", "false"):
            return {} if str(value).lower() == "true" else None
        if key == ("batch",) and isinstance(value, str) and re.fullmatch(r"\d+:\d+:\d+", value):
            value = _shape(item)[0].value
        if section and section.main_key and not isinstance(value, dict):
            value = {section.main_key: item}
        if isinstance(value, dict):
            return self._mapping(value, kind, key)
        if sequence := member_of(kind, tuple, list):
            if key[0] == "inputs" and key[2:] == ("shape",):
                value = _shape(item)
            elif key == ("outputs",) and item.plain:
                value = [Item(name.strip(), item.place) for name in value.split(",")]
            if isinstance(value, list):
                return self._sequence(value, get_args(sequence), key)
            if all(each is sequence or each is type(None) for each in alternatives(kind)):
                return self._sequence([item], get_args(sequence), key)
        return untyped(item) if isinstance(value, list) else self._scalar(item, kind, key)

    def _mapping(self, items: dict[str, Item], kind: Any, key: Key) -> Any:
        if section := section_of(kind):
            return self.read(items, keys_of(section), key)
        mapping = member_of(kind, dict, Mapping)
        inner = get_args(mapping)[1] if mapping else Any
        return {name: self._value(item, inner, (*key, name)) for name, item in items.items()}

    def _sequence(self, items: list[Item], kinds: tuple[Any, ...], key: Key) -> list[Any]:
        if len(kinds) != len(items) or Ellipsis in kinds:
            kinds = kinds[:1] * len(items)
        values = [self._value(item, kinds[index], (*key, index)) for index, item in enumerate(items)]
        return [match for path in values for match in self._matches(path)] if key == ("samples",) else values

    def _matches(self, path: Any) -> list[Any]:
        if not isinstance(path, Path) or os.path.exists(path):
            return [path]
        pattern = str(path.relative_to(self.base) if path.is_relative_to(self.base) else path)
        with contextlib.suppress(ValueError):
            return [self.base / name for name in sorted(glob.glob(pattern, root_dir=self.base))] or [path]
        return [path]

    def _scalar(self, item: Item, kind: Any, key: Key) -> Any:
        value, kinds = item.value, alternatives(kind)
        text = str(value).strip()
        for choice in (choice for each in kinds if get_origin(each) is Literal for choice in get_args(each)):
            if str(choice).lower() == text.lower():
                return choice
        if key == ("source", "path"):
            return text if "://" in text else str(self._path(item))
        if key == ("preset",) and not text.lower().endswith((".yaml", ".yml")):
            return text.lower()
        if Path in kinds:
            return self._path(item)
        if key[-1] == "color" and text.lower() in ("grey", "greyscale", "grayscale"):
            return "gray"
        if isinstance(value, bool) and bool not in kinds:
            return text.lower()  # pydantic would take True for 1
        if str in kinds and not {int, float, bool} & set(kinds):
            return str(value)
        return untyped(item) if str in kinds else value

    def _path(self, item: Item) -> Path:
        text = str(item.value)
        if not text.strip() or "\0" in text:
            raise item.place.error("bad-value", f"{text!r} is not a path", "name a file or a folder")
        # A recipe moves between systems, so either slash separates in it. A flag's path is this system's own.
        return self.base / os.path.expanduser(text if item.place.line is None else text.replace("\\", "/"))


def untyped(item: Item) -> Any:
    """Data that the schema leaves open, read as YAML 1.2 reads it."""
    value = item.value
    if isinstance(value, dict):
        return {name: untyped(each) for name, each in value.items()}
    if isinstance(value, list):
        return [untyped(each) for each in value]
    if not item.plain or value is None:
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(re.sub(r"\.(?=(?i:inf|nan)$)", "", value))
    return value


def _shape(item: Item) -> list[Item]:
    if isinstance(item.value, str) and item.value.lstrip().startswith("["):
        item = parse(item.value, str(item.place), numbered=False)
    if isinstance(item.value, list):
        if len(item.value) != 1 or not isinstance(item.value[0].value, str):
            return item.value
        item = item.value[0]
    text = str(item.value).strip()
    axes: list[Any] = []
    for part in filter(None, re.split(r"\s*[xX\xd7*,]\s*|\s+", text.strip("()").rstrip(", "))):
        if not re.fullmatch(r"\d{1,12}(:\d{1,12}:\d{1,12})?", part):
            raise item.place.error("bad-shape", f"'{text}' is not a shape: '{part}' is not a size", _SHAPE_HINT)
        axes.append(dict(zip(("min", "opt", "max"), part.split(":"), strict=True)) if ":" in part else part)
    return wrap(axes, item.place).value


def split_key(text: str, keys: Mapping[str, Any]) -> list[str]:
    """The parts of a dotted key. Where the schema expects a tensor's name, that name may hold dots."""
    parts = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^.]+)', text)]
    mapping = member_of(keys.get(parts[0]), dict) if len(parts) > 2 else None
    if mapping is None:
        return parts
    inner = get_args(mapping)[1]
    section = section_of(inner)
    ends = range(2, len(parts))
    # Failing a known key, a near miss ends the name, so that the error is about the misspelt key.
    near = (end for end in ends if section and suggest(parts[end], list(keys_of(section))).startswith("did"))
    end = next((end for end in ends if _is_key(parts[end:], inner)), None) or next(near, len(parts))
    return [parts[0], ".".join(parts[1:end]), *parts[end:]]


def _is_key(parts: list[str], kind: Any) -> bool:
    for part in parts:
        section = section_of(kind)
        if section is None or part not in section.all_keys():
            return False
        kind = keys_of(section)[part]
    return True
