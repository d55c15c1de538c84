"""Luxonis's superblob: the 8-shave blob, and a patch that makes each other shave count from it."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.graph import Decline
from edgedeploy.support import extras
from edgedeploy.support.errors import ModelError
from edgedeploy.support.progress import progress
from edgedeploy.support.threads import THREADS, executor
from edgedeploy.support.writing import new_file
from edgedeploy_oak.archive import SUFFIX, pack, proven_archive
from edgedeploy_oak.heads.parsed import ParsedBlob, own_blob
from edgedeploy_oak.unpacking import SUPERBLOB_HEADER

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

BASE_SHAVES = 8
SHAVES = range(1, 17)


def write_superblob(build: Build, out: Path) -> None:
    """A name that ends in .tar.xz gets an NN Archive around it."""
    extras.require("bsdiff4", "oak", "a superblob")
    with new_file(out) as draft:
        if not out.name.endswith(SUFFIX):
            draft.write_bytes(_superblob(own_blob(build)))
            return
        blob, files = proven_archive(build, draft)
        pack(draft, build.manifest.name, dataclasses.replace(blob, data=_superblob(blob)), files, "model.superblob")


def _superblob(blob: ParsedBlob) -> bytes:
    import bsdiff4

    base = _compile(blob, BASE_SHAVES)

    def patch(shaves: int) -> bytes:
        return b"" if shaves == BASE_SHAVES else bsdiff4.diff(base, _compile(blob, shaves))

    with executor(THREADS) as pool:
        parts = [base, *pool.map(patch, SHAVES)]
    return SUPERBLOB_HEADER.pack(*map(len, parts)) + b"".join(parts)


def _compile(blob: ParsedBlob, shaves: int) -> bytes:
    progress(f"Compiling with shaves={shaves}")
    try:
        return blob.for_shaves(shaves)
    except (
        ModelError,
        Decline,
    ) as error:  # the format cannot leave a count out: an empty patch stands for the base blob
        message = f"a superblob needs every shave count, and {shaves} fails: {getattr(error, 'message', error)}"
        raise ModelError(
            "superblob", message, "use --format nn-archive, which holds one blob", log=getattr(error, "log", None)
        ) from None
