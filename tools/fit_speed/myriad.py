"""The folder and its `more` have published.csv (model, fps, family, published_in), and each row's MODEL.blob.xz."""

from __future__ import annotations

import lzma
from collections import Counter
from pathlib import Path

import numpy as np

from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.speed import estimate, workload
from tools.fit_speed.regression import Data, rows_in

_BYTE_MS = 1 / 12.8e6  # at the peak of 32-bit LPDDR4 at 1600 MHz
PRIORS = {
    workload.ENGINE_CYCLES: 1 / (2 * 7e5),  # two engines at 700 MHz
    workload.MOVED_BYTES: _BYTE_MS,
    workload.MEMORY_BOUND_BYTES: 2 * _BYTE_MS,  # an NCS2's counters show about 4 GB/s for one inference
    workload.COMPUTE_BOUND_BYTES: 6 * _BYTE_MS,
    workload.ENGINE_STAGES: 0.02,
    workload.SHAVE_STAGES: 0.02,
    workload.SHAVE_CONVOLUTIONS: 0.2,
    workload.INFERENCES: 0.5,
}


def published(folder: Path) -> list[tuple[dict[str, str], Path]]:
    """Each row, and its blob."""
    folders = folder, folder / "more"
    return [(row, each / f"{row['model']}.blob.xz") for each in folders for row in rows_in(each / "published.csv")]


def read(folder: Path) -> Data:
    rows, paths = zip(*published(folder), strict=True)
    blobs = (read_blob(lzma.decompress(path.read_bytes())) for path in paths)
    totals = [sum(workload.work_of_stages(blob), Counter([workload.INFERENCES])) for blob in blobs]
    work = np.array([[total[kind] for kind in PRIORS] for total in totals], float)
    assumed = np.array([estimate.milliseconds({kind: total[kind] for kind in estimate.ASSUMED}) for total in totals])
    return Data(
        PRIORS,
        lambda coefficients: work @ coefficients + assumed,
        np.array([1000 / float(row["fps"]) for row in rows]),
        np.array([row["family"] for row in rows]),
        np.array([row["published_in"].split()[0] for row in rows]),
    )
