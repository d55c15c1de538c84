"""Luxonis's superblob: the 8-shave blob, and a patch that makes each other shave count from it."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.support import extras
from edgedeploy.support.errors import ModelError
from edgedeploy.support.progress import progress
from edgedeploy.support.writing import new_file
from edgedeploy_myriad import recompile
from edgedeploy_oak.archive import SUFFIX, archive_config, pack
from edgedeploy_oak.proof import prove
from edgedeploy_oak.unpacking import SUPERBLOB_HEADER

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

BASE_SHAVES = 8
SHAVES = range(1, 17)


def write_superblob(build: Build, out: Path) -> None:
    """A name that ends in .tar.xz gets an NN Archive around it."""
    extras.require("bsdiff4", "oak", "a superblob")
    config = archive_config(build.manifest, "model.superblob") if out.name.endswith(SUFFIX) else None
    with new_file(out) as draft:
        if config:
            pack(draft, config, _superblob(build))
            for head in config["model"]["heads"] or ():
                prove(build, head, draft)
        else:
            draft.write_bytes(_superblob(build))


def _superblob(build: Build) -> bytes:
    import bsdiff4

    base = _compile(build, BASE_SHAVES)

    def patch(shaves: int) -> bytes:
        return b"" if shaves == BASE_SHAVES else bsdiff4.diff(base, _compile(build, shaves))

    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    try:
        parts = [base, *pool.map(patch, SHAVES)]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return SUPERBLOB_HEADER.pack(*map(len, parts)) + b"".join(parts)


def _compile(build: Build, shaves: int) -> bytes:
    progress(f"Compiling with shaves={shaves}")
    try:
        return recompile(build, shaves)
    except ModelError as error:  # the format cannot leave a count out: an empty patch stands for the base blob
        message = f"a superblob needs every shave count, and {shaves} fails: {error.message}"
        raise ModelError("superblob", message, "use --format nn-archive, which holds one blob", log=error.log) from None
