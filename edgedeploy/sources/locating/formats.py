"""Tells a model's format from its content, and says what is wrong with a file that is not a usable model."""

from __future__ import annotations

import re
from importlib import metadata
from pathlib import Path

from edgedeploy.sources.values import Kind
from edgedeploy.support import wire
from edgedeploy.support.errors import UsageError
from edgedeploy.support.model_files import AGAIN, STAND_INS, damaged, refuse_stand_in

_SOURCES = "give an ONNX, PyTorch, Keras, TFLite or Caffe file, a SavedModel, a frozen .pb, or an OpenVINO IR"
_WEIGHTS = (
    "weights-only",
    "a file of weights without an architecture",
    'build the model in Python, load these weights into it, and save all of it: model.save("model.keras")',
)
CAFFE_SUFFIXES = (".prototxt", ".caffemodel")
_SAFETENSORS = rb'.{4}\0{4}\{\s*"'
_COMPILED = ("not-a-model", "already compiled for a device", "give the trained model that it was compiled from")
_DARKNET_ROUTE = (
    "convert a YOLO to ONNX, and build that file: with NAME.cfg beside NAME.weights, run "
    "`pip install 'darknet2any[cpu]'` in an environment of its own, then `darknet2onnx -i NAME.weights`"
)

# The start of a file -> the error's code, what the file is, and the next step.
_FOREIGN: dict[bytes, tuple[str, str, str]] = {
    **STAND_INS,
    _SAFETENSORS: (*_WEIGHTS[:2], "put its config.json beside these safetensors, or export the model"),
    rb"GGUF": (*_WEIGHTS[:2], "export the original model to ONNX"),
    rb".{4}ORTM": ("not-a-model", "in ONNX Runtime's own .ort format", "give the .onnx file that it was made from"),
    rb".trt|.{52}\xed\x25\0\0": _COMPILED,
    rb"\s*(#[^\n]*\n\s*)*node\s*\{": (
        "not-a-model",
        "a TensorFlow graph as text",
        "give the frozen binary .pb, which holds the weights too",
    ),
    rb"(\xef\xbb\xbf)?(\s|[#;][^\n]*\n)*\[net(work)?\]": ("darknet-model", "a Darknet configuration", _DARKNET_ROUTE),
    # Its major and minor version and its revision, as int32. Files are in use from 0.1.0 to 0.2.5.
    rb"\0{4}[\x01\x02]\0{3}[\0-\x09]\0{3}": ("darknet-model", "a file of Darknet weights", _DARKNET_ROUTE),
    rb'\s*\{\s*"(class_name|module)"': (
        "architecture-only",
        "a Keras architecture without weights",
        'load it and its weights in Python, and save all of it: model.save("model.keras")',
    ),
}
_CHECKPOINT = re.compile(r".*\.(ckpt(-\d+)?|index|meta|data-\d+-of-\d+)|checkpoint")


def _refusal(name: str, code: str, what: str, hint: str) -> UsageError:
    return UsageError(code, f"{name} is {what}", hint)


def weights_only(name: str) -> UsageError:
    return _refusal(name, *_WEIGHTS)


def not_a_model(name: str, what: str = "not a model in a format that edgedeploy reads") -> UsageError:
    return _refusal(name, "not-a-model", what, _SOURCES)


def is_checkpoint(path: Path) -> bool:
    """Whether the name is that of a part of a TensorFlow checkpoint."""
    return _CHECKPOINT.fullmatch(path.name) is not None


def file_format(path: Path, name: str) -> Kind:
    """It may also be zip or tar. `name` stands for the file in messages."""
    with wire.mapped(path) as data:
        start = data[:1024]
        if not start:
            raise UsageError("empty-model", f"{name} is empty", AGAIN)
        if start[4:8] == b"TFL3":
            return "tflite"
        if start.startswith(b"PK\x03\x04"):
            return "zip"
        if start.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"BZh")) or start[257:262] == b"ustar":
            return "tar"
        if start.startswith(b"\x89HDF\r\n\x1a\n"):
            _check_hdf5(data, name)
            return "keras"
        if re.match(rb"\x80[\x02-\x05]", start) and not re.match(_SAFETENSORS, start, re.DOTALL):
            return "pytorch"
        if re.match(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<net\s", start, re.DOTALL):
            return "openvino_ir"
        if path.suffix.lower() in CAFFE_SUFFIXES:  # its two protobufs have no mark of their own
            refuse_stand_in(name, start)
            return "caffe"
        if not is_checkpoint(path) and (kind := _protobuf_kind(data, name)):
            return kind
    for entry in metadata.entry_points(group="edgedeploy.sources"):
        if (claims := getattr(entry.load(), "claims", None)) and claims(path):
            return entry.name
    for pattern, refusal in _FOREIGN.items():
        if re.match(pattern, start, re.DOTALL):
            raise _refusal(name, *refusal)
    if is_checkpoint(path):
        raise weights_only(name)
    raise not_a_model(name)


def _check_hdf5(data: wire.Bytes, name: str) -> None:
    # The superblock holds the file's length, at a place that depends on its version.
    place = {b"\0": 40, b"\1": 44}.get(data[8:9], 28)
    if len(data) < max(place + 8, int.from_bytes(data[place : place + 8], "little")):
        raise damaged(name, f"it ends after {len(data):,} bytes")
    if data.find(b"model_config") < 0:
        raise weights_only(name)


def _protobuf_kind(data: wire.Bytes, name: str) -> Kind | None:
    # ONNX and SavedModel start with a small version number, and a GraphDef with a node, which starts with its name.
    versioned = re.match(rb"\x08[\x01-\x20]([\x12\x1a\x22\x28\x32\x3a\x42]|\Z)", data[:3], re.DOTALL)
    nodes = re.match(rb"\x0a[\x80-\xff]{0,4}[\x01-\x7f]\x0a[\x80-\xff]?[\x01-\x7f][\w.^]", data[:12], re.DOTALL)
    try:
        sized = {field.number: field for field in wire.fields(data) if field.kind == wire.SIZED}
    except wire.Malformed as fault:
        if not versioned and not nodes:
            return None
        cut = isinstance(fault, wire.Truncated)
        raise damaged(name, f"it ends early, after {len(data):,} bytes" if cut else "it does not parse") from None
    if 7 in sized and 1 not in sized:
        return "onnx"
    if nodes:
        return "frozen"
    if sized.keys() == {2} and data[sized[2].content : sized[2].content + 1] in (b"\x0a", b"\x12"):
        return "saved_model"
    if versioned:
        raise damaged(name, "it holds no graph")
    return None
