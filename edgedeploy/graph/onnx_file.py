"""Reads an ONNX file, with each large weight going straight from the disk into its array."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from edgedeploy.graph.core import Array, Tensors
from edgedeploy.support import wire
from edgedeploy.support.errors import UsageError
from edgedeploy.support.model_files import damaged, external_file, refuse_stand_in_file

LARGE = 4096  # bytes
# The fields whose bytes are the array's own, and the element type for which that holds.
_PLAIN_FIELDS = {TensorProto.RAW_DATA_FIELD_NUMBER: None, TensorProto.FLOAT_DATA_FIELD_NUMBER: TensorProto.FLOAT}

Span = tuple[Path, int, int | None]  # a file, an offset and a length


def read_model(path: Path) -> tuple[onnx.ModelProto, Tensors]:
    """A checked ONNX file: the model without the content of its large initializers, and those as arrays."""
    model, spans = read_skeleton(path)
    weights = {}
    for tensor in model.graph.initializer:
        span = _external_span(path, tensor) or spans.get(tensor.name)
        if span and _is_plain(tensor):
            weights[tensor.name] = _read_array(path, tensor, span)
        elif span:
            tensor.raw_data = _read_bytes(tensor, span)
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for tensor in _inner_tensors(nodes):
        if span := _external_span(path, tensor):
            tensor.raw_data = _read_bytes(tensor, span)
    for tensor in model.graph.initializer:
        if tensor.name not in weights:
            try:
                onnx.numpy_helper.to_array(tensor)
            except (ValueError, TypeError, KeyError):
                raise _misfit(path, tensor) from None
    return model, weights


def read_skeleton(path: Path) -> tuple[onnx.ModelProto, dict[str, Span]]:
    """The model without the content of its large initializers, and where that content lies."""
    model, spans = onnx.ModelProto(), dict[str, Span]()
    try:
        with wire.mapped(path) as data:
            for field in wire.fields(data):
                if (field.number, field.kind) != (onnx.ModelProto.GRAPH_FIELD_NUMBER, wire.SIZED):
                    model.MergeFromString(data[field.start : field.end])
                    continue
                done = field.content
                for part in wire.fields(data, field):
                    if part.number == onnx.GraphProto.INITIALIZER_FIELD_NUMBER and (lifted := _lift(data, part)):
                        tensor, content = lifted
                        model.graph.MergeFromString(data[done : part.start])
                        model.graph.initializer.append(tensor)
                        spans[tensor.name] = (path, content.content, content.end - content.content)
                        done = part.end
                model.graph.MergeFromString(data[done : field.end])
    except (wire.Malformed, DecodeError) as error:
        deep = "depth" in str(error).lower() or "nest" in str(error).lower()
        raise damaged(path.name, "its subgraphs nest too deeply" if deep else "it does not parse") from None
    if not model.HasField("graph"):
        raise damaged(path.name, "it holds no graph")
    if not model.opset_import and model.ir_version >= 3:  # the opsets follow the graph in the file
        raise damaged(path.name, "it names no opset")
    return model, spans


def _lift(data: wire.Bytes, initializer: wire.Field) -> tuple[TensorProto, wire.Field] | None:
    if initializer.kind != wire.SIZED or initializer.end - initializer.content < LARGE:
        return None
    plain = (each for each in wire.fields(data, initializer) if each.number in _PLAIN_FIELDS)
    content = next(plain, None)
    if content is None or content.kind != wire.SIZED or next(plain, None):
        return None
    tensor = TensorProto.FromString(data[initializer.content : content.start] + data[content.end : initializer.end])
    return (tensor, content) if _PLAIN_FIELDS[content.number] in (None, tensor.data_type) else None


def _is_plain(tensor: TensorProto) -> bool:
    """Whether NumPy has the type itself. The others are packed, or need another library's types."""
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        return False
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return dtype.isbuiltin == 1 and dtype.kind != "O"


def _inner_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[TensorProto]:
    pending = list(nodes)
    while pending:
        for attribute in pending.pop().attribute:
            if attribute.type == onnx.AttributeProto.TENSOR:
                yield attribute.t
            elif attribute.type == onnx.AttributeProto.GRAPH:
                yield from attribute.g.initializer
                pending += attribute.g.node


def _external_span(model: Path, tensor: TensorProto) -> Span | None:
    """Where an external tensor's content lies. The tensor then no longer points to any file."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    location = entries.get("location", "")
    file = external_file(model, location)
    if not file.is_file():
        raise UsageError(
            "missing-external-data",
            f"{model.name} keeps its weights in '{location}', which is not in {model.parent}",
            "copy that file next to the model; it was written together with it",
        )
    offset, length = entries.get("offset") or "0", entries.get("length")
    if not offset.isdecimal() or not (length or "0").isdecimal():
        raise _misfit(model, tensor)
    refuse_stand_in_file(location, file)
    return file, int(offset), int(length) if length else None


def _misfit(model: Path, tensor: TensorProto) -> UsageError:
    return damaged(model.name, f"the content of '{tensor.name}' does not fit its type and shape")


def _check_extent(file: Path, tensor: TensorProto, end: int) -> None:
    if end > (size := file.stat().st_size):
        raise damaged(file.name, f"it has {size:,} bytes, and '{tensor.name}' needs {end:,}")


def _read_array(model: Path, tensor: TensorProto, span: Span) -> Array:
    file, offset, length = span
    dtype, count = helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
    if min(tensor.dims, default=0) < 0 or length not in (None, count * dtype.itemsize):
        raise _misfit(model, tensor)
    _check_extent(file, tensor, offset + count * dtype.itemsize)
    return np.fromfile(file, dtype, count, offset=offset).reshape(tensor.dims)


def _read_bytes(tensor: TensorProto, span: Span) -> bytes:
    file, offset, length = span
    _check_extent(file, tensor, offset + (length or 0))
    with file.open("rb") as content:
        content.seek(offset)
        return content.read(length)
