"""Writes a package whole or not at all."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from edgedeploy.support.errors import UsageError
from edgedeploy_oak.unpacking import unpack

_APPLICATION_MAGIC = b"BR"  # of the boot record that a .dap starts with


def _is_package(path: Path) -> bool:
    """Or an empty file, with which nothing is lost either."""
    if not path.is_file():
        return False
    if path.suffix in (".dap", ".superblob"):
        return True
    with path.open("rb") as file:
        if file.read(len(_APPLICATION_MAGIC)) in (b"", _APPLICATION_MAGIC):
            return True
    try:
        return unpack(path) is not None
    except UsageError:  # such as an NN Archive that holds somebody's ONNX model
        return False


@contextlib.contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `out` once the block has ended well."""
    if out.is_dir():
        raise UsageError("bad-out", f"{out} is a folder, and this package is one file", "give --out a file's name")
    if out.exists() and not _is_package(out):
        raise UsageError("out-exists", f"{out} exists, and is not an earlier package", "choose another --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edgedeploy-", dir=out.parent) as folder:
        draft = Path(folder, "package").absolute()
        yield draft
        draft.replace(out)
