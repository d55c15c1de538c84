"""Looks into zip and tar files, and unpacks the model that one holds into the cache."""

from __future__ import annotations

import contextlib
import errno
import gzip
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from edgedeploy.sources.locating import formats
from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import file_hash
from edgedeploy.support.model_files import damaged
from edgedeploy.support.paths import cache_root
from edgedeploy.support.unpacking import open_tar, require_modest

KEPT_ARCHIVES = 8
_MODEL_SUFFIXES = (".onnx", ".tflite", ".pb", ".h5", ".keras")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


class _Member(NamedTuple):
    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes] | None]


@contextlib.contextmanager
def _members(path: Path, name: str, *, is_zip: bool) -> Iterator[list[_Member]]:
    """The plain files. Links and devices are never unpacked."""
    try:
        if is_zip:
            with zipfile.ZipFile(path) as zipped:
                yield [
                    _Member(PurePosixPath(each.filename.replace("\\", "/")), each.file_size, partial(zipped.open, each))
                    for each in zipped.infolist()
                    if not each.is_dir() and not each.filename.startswith("__MACOSX/")
                ]
        else:
            with open_tar(path, name) as tar:
                yield [
                    _Member(PurePosixPath(each.name), each.size, partial(tar.extractfile, each))
                    for each in tar
                    if each.isfile()
                ]
    except _DAMAGE as error:
        raise damaged(name, f"the archive cannot be read ({(str(error) or 'it ends early').splitlines()[0]})") from None


def is_keras(path: Path, name: str) -> bool:
    with _members(path, name, is_zip=True) as members:
        found = {"config.json", "metadata.json"} <= {str(member.path) for member in members}
    if found:
        require_modest(path, name, len(members), sum(member.size for member in members))
    return found


def pytorch_form(path: Path, name: str) -> str | None:
    """What a zip file of PyTorch's holds."""
    with _members(path, name, is_zip=True) as members:
        names = {member.path.name for member in members if len(member.path.parts) <= 2}
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "exported"
    return "script" if "constants.pkl" in names else "pickle" if "data.pkl" in names else None


def unpack(path: Path, name: str, *, is_zip: bool) -> Path:
    """The one model in an archive, as a file or folder in the cache."""
    root = cache_root() / "unpacked"
    folder = root / file_hash(path)[:32]
    with _members(path, name, is_zip=is_zip) as members:
        require_modest(path, name, len(members), sum(member.size for member in members))
        model = _only_model([member.path for member in members], name)
        for member in members:
            if member.path.is_absolute() or ".." in member.path.parts or ":" in (member.path.parts or ":")[0]:
                message = f"{name} holds '{member.path}', which points outside the archive"
                raise UsageError("unsafe-archive", message, "get the model from a source that you trust")
        if not all(_size(folder / member.path) == member.size for member in members):
            _extract(members, folder)
    folder.touch()
    for old in sorted(root.glob("[!.]*"), key=lambda each: each.stat().st_mtime)[:-KEPT_ARCHIVES]:
        shutil.rmtree(old, ignore_errors=True)
    return folder / model


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _only_model(paths: list[PurePosixPath], name: str) -> PurePosixPath:
    models = [path.parent for path in paths if path.name in ("saved_model.pb", "saved_model.pbtxt")]
    models = models or [path for path in paths if path.suffix in _MODEL_SUFFIXES]
    if len(models) > 1:
        listed = ", ".join(map(str, sorted(models)[:8]))
        raise UsageError("several-models", f"{name} holds several models: {listed}", "unpack it, and give one of them")
    if not models:
        if any(path.suffix in (".npy", ".index") for path in paths):
            raise formats.weights_only(name)
        raise formats.not_a_model(name, "an archive with no model in it")
    return models[0]


def _extract(members: list[_Member], folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        staged = Path(scratch, "files")
        for member in members:
            (staged / member.path).parent.mkdir(parents=True, exist_ok=True)
            content = member.open()
            assert content is not None
            with content, (staged / member.path).open("wb") as file:
                shutil.copyfileobj(content, file)
        if all(_size(folder / member.path) == member.size for member in members):
            return  # another build was quicker, and may be reading it
        shutil.rmtree(folder, ignore_errors=True)
        try:
            staged.rename(folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
