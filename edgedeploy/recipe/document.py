"""Reads YAML into a tree that remembers its lines.

Scalars stay text until the schema says what they are, so a tensor may be called `010`, `1.10` or `no`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgedeploy.support import limits
from edgedeploy.support.errors import UsageError

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
_NO_BREAK = "\xa0"
_RETYPE = "type ordinary spaces: text from a web page often has no-break spaces, which YAML takes for letters"
_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map"))}


@dataclass(frozen=True)
class Place:
    """Where a value was written: a file and its line, or a flag."""

    origin: str
    line: int | None = None

    def __str__(self) -> str:
        return self.origin if self.line is None else f"{self.origin}, line {self.line}"

    def error(self, code: str, message: str, hint: str | None = None) -> UsageError:
        return UsageError(code, f"{self}: {message}", hint)


@dataclass(frozen=True)
class Item:
    value: Any  # a dict or a list of items, None, text, or a Python caller's own scalar
    place: Place
    plain: bool = False  # unquoted text, which may stand for a number
    blank: bool = False  # a key with nothing after it
    size: int = 1  # the values in it, with aliases expanded
    depth: int = 0


def wrap(value: Any, place: Place) -> Item:
    """Python data as a tree."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_unset=True)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return Item({str(key): wrap(each, place) for key, each in value.items()}, place)
    if isinstance(value, list | tuple):
        return Item([wrap(each, place) for each in value], place)
    return Item(value, place)


def read_document(path: Path) -> Item:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError("recipe-file", f"cannot read the recipe {path}: {error.strerror}", "check the path") from None
    if len(data) > MAX_BYTES:
        message = f"a recipe may be at most {MAX_BYTES >> 20} MiB"
        raise Place(str(path)).error("recipe-limit", message, "check that this is the recipe, and not the model")
    return parse(data, str(path))


def parse(text: str | bytes, origin: str, *, numbered: bool = True) -> Item:
    """YAML itself says how bytes are text: UTF-8, or UTF-16 after its byte order mark."""
    import yaml

    def at(line: int) -> Place:
        return Place(origin, line + 1 if numbered else None)

    data = text if isinstance(text, bytes) else text.encode(errors="surrogatepass")
    try:
        return _Composer(yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), at).document()
    except yaml.MarkedYAMLError as error:
        lines = data.splitlines() or [b""]
        line = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        start = error.context_mark.line if error.context_mark else line
        message = f"this is not valid YAML: {error.problem}"
        if numbered and start != line:
            message += f", {error.context} from line {start + 1}"
        raise at(line).error(
            "recipe-syntax", message, _syntax_hint(b"".join(lines[min(start, line) : line + 1]))
        ) from None
    except yaml.reader.ReaderError as error:
        place = at(data[: error.position].count(b"\n"))
        raise place.error("recipe-syntax", f"this is not UTF-8 text: {error.reason}", "save it as UTF-8") from None


def _syntax_hint(line: bytes) -> str:
    if _NO_BREAK.encode() in line:
        return _RETYPE
    if b"\t" in line:
        return "indent with spaces: YAML does not allow tabs"
    if b"\\" in line:
        return "write paths with /, or put them in single quotes"
    return "check the indentation and the brackets, and put a space after each colon"


class _Composer:
    """Builds the tree from the parser's events, so that the limits apply before anything is expanded."""

    def __init__(self, events: Iterator[Any], at: Callable[[int], Place]) -> None:
        self._events = events
        self._at = at
        self._anchors: dict[str, Item] = {}
        self._aliases = 0

    def document(self) -> Item:
        root = Item(None, self._at(0))
        for event in self._events:
            if type(event).__name__ == "DocumentStartEvent":
                item = self._item(next(self._events), 0)
                if root.value is not None and item.value is not None:
                    raise item.place.error("recipe-syntax", "a second document starts here", "remove the --- line")
                root = root if item.value is None else item
        return root

    def _until(self, end: str) -> Iterator[Any]:
        while type(event := next(self._events)).__name__ != end:
            yield event

    def _item(self, event: Any, depth: int) -> Item:
        kind, place = type(event).__name__, self._at(event.start_mark.line)
        if kind == "AliasEvent":
            return self._alias(event.anchor, place)
        _limit(place, depth, MAX_DEPTH, "levels of nesting")
        if event.tag not in _TAGS:
            raise place.error("recipe-syntax", f"the tag {event.tag} is not allowed", "write a plain value")
        if kind == "ScalarEvent":
            plain = not event.style and not str(event.tag).endswith("str")
            if plain and re.search(rf"(^|[\s:,-]){_NO_BREAK}|{_NO_BREAK}$", event.value):
                raise place.error("recipe-syntax", f"{event.value!r} has a no-break space", _RETYPE)
            item = Item(
                None if plain and event.value in _NULLS else event.value, place, plain, plain and not event.value
            )
        else:
            value: Any
            if kind == "SequenceStartEvent":
                children = value = [self._item(each, depth + 1) for each in self._until("SequenceEndEvent")]
            else:
                value = self._mapping(depth + 1)
                children = list(value.values())
            size, deepest = 1 + sum(each.size for each in children), max((each.depth for each in children), default=0)
            _limit(place, size, limits.YAML_VALUES, "values, with its aliases expanded")
            _limit(place, deepest + 1, MAX_DEPTH, "levels of nesting")
            item = Item(value, place, size=size, depth=deepest + 1)
        if event.anchor:
            self._anchors[event.anchor] = item
        return item

    def _alias(self, anchor: str, place: Place) -> Item:
        self._aliases += 1
        _limit(place, self._aliases, limits.YAML_ALIASES, "aliases")
        if anchor not in self._anchors:
            hint = f"define &{anchor} earlier, outside this value; or quote the text if it is not an alias"
            raise place.error("recipe-syntax", f"*{anchor} refers to nothing", hint)
        return self._anchors[anchor]

    def _mapping(self, depth: int) -> dict[str, Item]:
        own: dict[str, Item] = {}
        for event in self._until("MappingEndEvent"):
            key = self._item(event, depth)
            name = getattr(event, "value", key.value)
            if not isinstance(name, str):
                raise key.place.error("recipe-syntax", "a key must be a name", "quote it if it holds brackets")
            if name in own:
                first = own[name].place.line
                message = f"the key '{name}' is given twice" + (f", first on line {first}" if first else "")
                raise key.place.error("duplicate-key", message, "keep one of them")
            item = self._item(next(self._events), depth)
            own[name] = replace(item, place=key.place)
        merged = own.pop("<<", None)
        for base in [] if merged is None else merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(base.value, dict):
                raise base.place.error(
                    "recipe-syntax", "<< takes a mapping", "give it an alias of one, as in <<: *name"
                )
            own = base.value | own
        return own


def _limit(place: Place, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise place.error("recipe-limit", f"a recipe may have at most {limit:,} {what}", "simplify the recipe")


def _text(text: str) -> str:
    """One line of YAML that reads back as this text, in an editor too."""
    words = ("null", "true", "false", "yes", "no", "on", "off")
    if re.fullmatch(r"(\.\./|/)*[A-Za-z_][\w./-]*", text, re.ASCII) and text.lower() not in words:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in quoted)


def one_line(value: Any) -> str:
    """Plain data as YAML."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_text(key)}: {one_line(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(one_line, value))}]"
    return _text(value) if isinstance(value, str) else json.dumps(value)
