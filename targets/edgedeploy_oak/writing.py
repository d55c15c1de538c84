"""Writes a package whole or not at all."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from edgedeploy.support.errors import UsageError


@contextlib.contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `out` once the block has ended well."""
    if out.is_dir():
        raise UsageError("bad-out", f"{out} is a folder, and this package is one file", "give --out a file's name")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edgedeploy-", dir=out.parent) as folder:
        draft = Path(folder, "package").absolute()
        yield draft
        draft.replace(out)
