"""Writes tensors to a file."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from edgedeploy.graph.core import Tensors
from edgedeploy.scratch import scratch


def write_npz(path: Path, tensors: Tensors) -> None:
    """Whole or not at all. Unlike numpy.savez, it takes any tensor name and adds no suffix to the path."""
    with scratch(path.parent) as folder:
        with zipfile.ZipFile(folder / "new.npz", "w") as archive:
            for name, array in tensors.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)
        (folder / "new.npz").replace(path)
