"""The files that make up a source, and a hash of their content."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from edgedeploy.errors import UsageError
from edgedeploy.sources import wire
from edgedeploy.sources.values import Located

_CHUNK = 1 << 22
_LOCATION = b"\x0a\x08location\x12"  # how an external_data entry is encoded, up to the length of its value
_LONGEST_ENTRY = 4200


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def scan_onnx(path: Path) -> tuple[str, list[str]]:
    """An ONNX file's hash, and the external data locations in it, found in one pass with no ONNX library."""
    digest, locations, tail = hashlib.sha256(), set(), b""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
            window = tail + chunk
            for match in re.finditer(re.escape(_LOCATION), window):
                try:
                    size, start = wire.varint(window, match.end())
                except wire.Malformed:
                    continue
                if size < _LONGEST_ENTRY and start + size <= len(window):
                    locations.add(window[start : start + size].decode(errors="replace"))
            tail = window[-_LONGEST_ENTRY - 32 :]
    return digest.hexdigest(), sorted(locations)


def external_file(model: Path, location: str) -> Path:
    """The file that a model's external data names. It must lie in the model's folder."""
    parts = location.replace("\\", "/").split("/")
    if "\0" not in location and parts[0] and ":" not in parts[0]:
        file = model.parent.joinpath(*parts).resolve()
        # A download cache links both the model and its data into one other folder.
        linked = ".." not in parts and file.parent == model.resolve().parent
        if linked or file.is_relative_to(model.parent.resolve()):
            return file
    raise UsageError(
        "unsafe-external-data",
        f"{model.name} keeps weights in {location!r}, which is outside the model's folder",
        "if you trust the model, save it again with its data beside it: "
        'onnx.save(model, "model.onnx", save_as_external_data=True)',
    )


def _model_digests(located: Located) -> dict[str, str]:
    path = located.path
    if path.is_dir():
        # Only what TensorFlow reads: recipes and builds may share the folder.
        patterns = ("saved_model.pb*", "variables/**/*", "assets/**/*", "config.json", "model.weights.*")
        files = sorted(file for pattern in patterns for file in path.glob(pattern) if file.is_file())
        return {file.relative_to(path).as_posix(): file_digest(file) for file in files}
    if located.kind != "onnx":
        return {"": file_digest(path)}
    digest, locations = scan_onnx(path)
    digests = {"": digest}
    for location in locations:
        try:
            digests[f"data {location}"] = file_digest(external_file(path, location))
        except (UsageError, OSError):  # reading the model tells a fault from metadata that has the same key
            continue
    return digests


def fingerprint(located: Located) -> str:
    """A hash of the content of the model, its external data and its op libraries, and of how it is to be read."""
    source = located.source
    libraries = [file_digest(library) for library in source.op_libraries]
    content = (located.kind, _model_digests(located), libraries, source.signature, source.allow_code)
    return hashlib.sha256(repr(content).encode()).hexdigest()
