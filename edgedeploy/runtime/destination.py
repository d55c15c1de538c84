"""Where a command may write its result: never over something that cannot be made again."""

from __future__ import annotations

import mimetypes
from collections.abc import Iterable
from pathlib import Path

from edgedeploy.pipeline.destination import files_of
from edgedeploy.samples.frames import SUFFIXES
from edgedeploy.support.errors import UsageError
from edgedeploy.support.writing import require_replaceable

_ANY_BYTES = (None, "application/zip", "application/octet-stream")


def require_no_builds_file(out: Path) -> None:
    path = out.resolve()
    for folder in path.parents:
        if path.relative_to(folder).as_posix() in files_of(folder):
            raise UsageError("bad-out", f"{out} is a file of the build in {folder}", "choose another --out")


def require_place_for_tensors(out: Path, read: Iterable[Path]) -> None:
    """`read` are the files that this run reads."""
    hint = "choose another --out, such as outputs.npz"
    if out.is_dir() or not out.parent.is_dir():
        raise UsageError("bad-out", f"cannot write {out}", "give a file in a folder that exists, such as --out out.npz")
    require_no_builds_file(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in read):
        raise UsageError("bad-out", f"this run reads {out}, and would replace it", hint)
    if out.suffix.lower() in SUFFIXES or mimetypes.MimeTypes().guess_type(out.name)[0] not in _ANY_BYTES:
        raise UsageError("bad-out", f"`run` writes tensors as .npz, and not as {out.suffix}", hint)
    require_replaceable(out)
