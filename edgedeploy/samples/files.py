"""Finds and reads sample files. Nothing is ever unpickled."""

from __future__ import annotations

import os
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgedeploy.errors import UsageError

if TYPE_CHECKING:
    from edgedeploy.graph import Tensors

TENSOR_SUFFIXES = (".npz", ".npy")
UNNAMED = "arr_0"  # what NumPy calls an array that was saved without a name


def read_npz(path: Path | str) -> Tensors:
    """The arrays of an .npz file, or the single one of an .npy file."""
    hint = "save it with numpy.savez(path, NAME=array), with a numeric array for each input"
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"PK", b"\x93NUMPY")):
                raise ValueError("it is not an .npz file" if file.tell() else "it is empty")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            arrays = {UNNAMED: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError("it is a zip archive of something other than arrays")
    except OSError as error:
        raise UsageError(
            "bad-tensor-file", f"cannot read {path}: {error.strerror or error}", "check the path"
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, tokenize.TokenError, SyntaxError, RuntimeError, MemoryError):
        raise UsageError("bad-tensor-file", f"cannot read {path}: it is truncated or damaged", hint) from None
    except ValueError as error:
        cause = "it holds Python objects, which are never unpickled" if "pickle" in str(error) else error
        raise UsageError("bad-tensor-file", f"cannot read {path}: {cause}", hint) from None
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}


def list_files(paths: Sequence[Path]) -> list[Path]:
    """The named files, and every file in the named folders that is not hidden, in a stable order."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            found += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
    return list(dict.fromkeys(found))
