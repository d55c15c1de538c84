"""Reads and writes files of tensors. Nothing is ever unpickled."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from edgedeploy.graph.core import Tensors
from edgedeploy.support.errors import UsageError

TENSOR_SUFFIXES = (".npz", ".npy")
UNNAMED = "arr_0"  # what NumPy calls an array that was saved without a name


def write_npz(path: Path, tensors: Tensors) -> None:
    """Unlike numpy.savez, it takes any tensor name and adds no suffix to the path."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in tensors.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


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
