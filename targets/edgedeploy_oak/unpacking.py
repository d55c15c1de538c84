"""Takes the blob out of anybody's superblob or NN Archive."""

from __future__ import annotations

import itertools
import json
import lzma
import posixpath
import struct
import tarfile
import zlib
from pathlib import Path

from edgedeploy.support.errors import UsageError
from edgedeploy.support.unpacking import open_tar
from edgedeploy_myriad.artifact.blob import is_blob
from edgedeploy_myriad.devices.hardware import STICK_MB

SUPERBLOB_HEADER = struct.Struct(">17Q")  # the lengths of the base blob, and of the patches for 1 to 16 shaves
_CONFIG = "config.json"
_LARGEST_CONFIG = 16 << 20
_LARGEST_MODEL = 2 * STICK_MB * 10**6  # with its patches
_MOST_MEMBERS = 64
_DAMAGE = (
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    KeyError,
    TypeError,
    RecursionError,
)


def unpack(path: Path) -> bytes | None:
    """None if the file is neither."""
    with path.open("rb") as file:
        head = file.read(SUPERBLOB_HEADER.size + 64)
    if path.suffix == ".superblob" or _is_superblob(head):
        return _base_blob(path.read_bytes(), path)
    is_tar = path.name.endswith((".tar.xz", ".tar.gz", ".tar")) or head.startswith(b"\xfd7zXZ")
    model = _archived_model(path) if is_tar else None
    return _base_blob(model, path) if model and _is_superblob(model) else model


def _is_superblob(head: bytes) -> bool:
    return is_blob(head[SUPERBLOB_HEADER.size : SUPERBLOB_HEADER.size + 64])


def _base_blob(data: bytes, path: Path) -> bytes:
    """The one for 8 shaves, which depthai runs unless it is told otherwise."""
    if not _is_superblob(data) or SUPERBLOB_HEADER.size + sum(SUPERBLOB_HEADER.unpack_from(data)) > len(data):
        raise UsageError("bad-blob", f"{path} is not a whole superblob", "download or package it again")
    return data[SUPERBLOB_HEADER.size :][: SUPERBLOB_HEADER.unpack_from(data)[0]]


def _archived_model(path: Path) -> bytes | None:
    """Nothing is written to the disk, and no member is read that is larger than a device could hold."""
    try:
        with open_tar(path, str(path)) as archive:
            members: dict[str, tarfile.TarInfo] = {}
            for member in itertools.islice(archive, _MOST_MEMBERS):
                if member.size > _LARGEST_MODEL:
                    return None
                members[posixpath.normpath(member.name)] = member
            if _CONFIG not in members or members[_CONFIG].size > _LARGEST_CONFIG:
                return None
            config = json.loads(_content(archive, members[_CONFIG]))
            if "config_version" not in config:  # other archives have such a file too
                return None
            name = config["model"]["metadata"]["path"]
            model = _content(archive, members[posixpath.normpath(name)])
    except _DAMAGE as error:
        message = f"{path} cannot be read as an NN Archive: {type(error).__name__}: {error}"
        raise UsageError("bad-archive", message, "download or package it again") from None
    if not is_blob(model) and not _is_superblob(model):
        hint = "get the archive for RVC2; or unpack it with tar, and build its model if that is ONNX"
        raise UsageError("bad-archive", f"{path} holds {name}, which is not a Myriad X blob", hint)
    return model


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    """A link has none: it could lead past the limits, or to itself."""
    file = archive.extractfile(member) if member.isfile() else None
    return file.read() if file else b""
