"""Walks protobuf's wire format in place, to recognise a file or lift its weights out without parsing all of it."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

Bytes = bytes | mmap.mmap

VARINT, SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not a protobuf message."""


class Truncated(Malformed):
    """The bytes end inside a field."""


class Field(NamedTuple):
    number: int
    kind: int
    start: int  # of its tag
    content: int
    end: int


@contextlib.contextmanager
def mapped(path: Path) -> Iterator[Bytes]:
    if path.stat().st_size == 0:
        yield b""
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def varint(data: Bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            raise Truncated
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise Malformed


def fields(data: Bytes, within: Field | None = None) -> Iterator[Field]:
    """The fields of the whole message, or of the message that is one field's content."""
    position, stop = (within.content, within.end) if within else (0, len(data))
    while position < stop:
        tag, content = varint(data, position)
        kind = tag & 7
        if kind == SIZED:
            size, content = varint(data, content)
            end = content + size
        elif kind == VARINT:
            end = varint(data, content)[1]
        elif kind in _FIXED_SIZES:
            end = content + _FIXED_SIZES[kind]
        else:
            raise Malformed
        if tag < 8:
            raise Malformed
        if end > stop:
            raise Truncated
        yield Field(tag >> 3, kind, position, content, end)
        position = end
