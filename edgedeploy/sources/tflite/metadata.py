"""What a TFLite file states beside its graph: how it wants its picture, and the files that are packed into it."""

from __future__ import annotations

import struct
import zipfile
from pathlib import Path
from typing import Any

from edgedeploy.sources.locating.companions import LARGEST
from edgedeploy.sources.tflite.file import schema
from edgedeploy.support.errors import UsageError

# Fields, by their places in the tables of metadata_schema.fbs.
_SUBGRAPHS, _INPUTS, _OUTPUTS, _CONTENT, _PROCESS_UNITS, _FILES = 3, 2, 3, 3, 4, 6
_NORMALISATION, _IMAGE, _GREY, _LABEL_KINDS = 1, 2, 2, (2, 3)
_ULTRALYTICS = ("metadata.json", "temp_meta.txt")


class _Table:
    """No package has this schema's generated reader without a whole framework, and few of its fields are needed."""

    def __init__(self, data: bytes, place: int) -> None:
        from flatbuffers.table import Table

        self._data, self._table = data, Table(data, place + int.from_bytes(data[place : place + 4], "little"))

    def _vector(self, field: int) -> tuple[int, int]:
        offset = self._table.Offset(4 + 2 * field)
        return (self._table.Vector(offset), min(self._table.VectorLen(offset), len(self._data))) if offset else (0, 0)

    def byte(self, field: int) -> int:
        offset = self._table.Offset(4 + 2 * field)
        return self._data[self._table.Pos + offset] if offset else 0

    def table(self, field: int) -> _Table | None:
        offset = self._table.Offset(4 + 2 * field)
        return _Table(self._data, self._table.Pos + offset) if offset else None

    def tables(self, field: int) -> list[_Table]:
        start, count = self._vector(field)
        return [_Table(self._data, start + 4 * index) for index in range(count)]

    def floats(self, field: int) -> list[float]:
        start, count = self._vector(field)
        return [round(each, 5) for each in struct.unpack_from(f"<{count}f", self._data, start)]

    def text(self, field: int) -> str:
        start, count = self._vector(field)
        return self._data[start : start + count].decode()


def _image(tensor: _Table) -> dict[str, Any]:
    content, image = tensor.table(_CONTENT), dict[str, Any]()
    if content and content.byte(0) == _IMAGE and (properties := content.table(1)):
        image["color"] = "gray" if properties.byte(0) == _GREY else "rgb"
    for unit in tensor.tables(_PROCESS_UNITS):
        if unit.byte(0) == _NORMALISATION and (options := unit.table(1)):
            numbers = {"mean": options.floats(0), "scale": options.floats(1)}
            image = {"color": "rgb", **image} | {
                key: each[0] if len(set(each)) == 1 else each for key, each in numbers.items()
            }
    return image


def _stated(data: bytes) -> tuple[dict[str, Any], list[str]]:
    model = schema().Model.GetRootAs(data)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == b"TFLITE_METADATA":
            for graph in _Table(model.Buffers(entry.Buffer()).DataAsNumpy().tobytes(), 0).tables(_SUBGRAPHS)[:1]:
                files = [file for tensor in graph.tables(_OUTPUTS) for file in tensor.tables(_FILES)]
                labels = [file.text(0) for file in files if file.byte(2) in _LABEL_KINDS]
                return next(filter(None, map(_image, graph.tables(_INPUTS))), {}), labels[:1]  # others are translations
    return {}, []


def read_metadata(path: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The keys of the recipe's `image` that it states, and its packed files. Its labels become labels.txt."""
    try:
        image, labels = _stated(path.read_bytes())
        if not zipfile.is_zipfile(path):
            return image, {}
        with zipfile.ZipFile(path) as packed:
            names = {name: name for name in _ULTRALYTICS} | {
                name: "labels.txt" for name in labels if name not in _ULTRALYTICS
            }
            small = (entry.filename for entry in packed.infolist() if entry.file_size <= LARGEST)
            return image, {names[name]: packed.read(name) for name in small if name in names}
    except (struct.error, IndexError, TypeError, ValueError, AttributeError, zipfile.BadZipFile) as error:
        message = f"the metadata of {path.name} is damaged ({error})"
        raise UsageError("bad-companion", message, "write the recipe without auto") from None
