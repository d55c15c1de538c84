"""The files that make up a source, and a hash of their content."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from edgedeploy.sources.values import Located
from edgedeploy.support import wire
from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import file_hash
from edgedeploy.support.model_files import external_file

_CHUNK = 1 << 22
_LOCATION = b"\x0a\x08location\x12"  # how an external_data entry is encoded, up to the length of its value
_LONGEST_ENTRY = 4200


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


def _model_digests(located: Located) -> dict[str, str]:
    path = located.path
    if path.is_dir():
        # Only what the framework reads: recipes and builds may share the folder.
        patterns: tuple[str, ...] = (
            "saved_model.pb*",
            "variables/**/*",
            "assets/**/*",
            "config.json",
            "model.weights.*",
        )
        if located.kind == "pytorch":
            patterns = ("*config.json", "*.safetensors", "*.index.json", "pytorch_model.bin", "*.py")
        files = sorted(file for pattern in patterns for file in path.glob(pattern) if file.is_file())
        return {file.relative_to(path).as_posix(): file_hash(file) for file in files}
    if located.kind != "onnx":
        return {"": file_hash(path)} | ({"weights": file_hash(located.weights)} if located.weights else {})
    digest, locations = scan_onnx(path)
    digests = {"": digest}
    for location in locations:
        try:
            digests[f"data {location}"] = file_hash(external_file(path, location))
        except (UsageError, OSError):  # reading the model tells a fault from metadata that has the same key
            continue
    return digests


def fingerprint(located: Located) -> str:
    """A hash of the content of the model, its external data and its op libraries, and of how it is to be read."""
    source = located.source
    libraries = [file_hash(library) for library in (*source.op_libraries, *source.modules)]
    content = (located.kind, _model_digests(located), libraries, source.signature, source.part, source.allow_code)
    return hashlib.sha256(repr(content).encode()).hexdigest()
