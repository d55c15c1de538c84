"""Fits the cost coefficients of the Myriad X estimate to published frame rates, and prints their error.

    python -m tools.fit_speed FOLDER

The folder has published.csv, with the columns model, fps and family, and MODEL.blob.xz for each row.
"""

from __future__ import annotations

import csv
import lzma
import math
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.speed import estimate, workload

# What the hardware suggests, in ms. So few figures cannot settle five coefficients, so the fit leans on these.
PRIORS = {
    workload.ENGINE_CYCLES: 1 / (2 * 7e5),  # two engines at 700 MHz
    workload.MOVED_BYTES: 1 / 12.8e6,  # the peak of 32-bit LPDDR4 at 1600 MHz
    workload.SHAVE_BYTES: 4 / 12.8e6,  # a kernel loads, computes and stores in turn
    workload.ENGINE_STAGES: 0.02,
    workload.SHAVE_STAGES: 0.02,
}
LEANING = 0.05  # a coefficient that is e times its prior costs as much as a figure that is off by 22%
OUTLIER = 0.25  # from this log ratio on, a figure weighs less: some were taken with settings that nobody states
HELD = 20 / 23  # the share of the figures that the range must hold


@dataclass(frozen=True)
class Data:
    work: Array  # [models, fitted kinds]
    assumed_ms: Array
    ms: Array
    families: Array

    def predicted(self, coefficients: Array) -> Array:
        return self.work @ coefficients + self.assumed_ms


def read(folder: Path) -> Data:
    with (folder / "published.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    blobs = (read_blob(lzma.decompress((folder / f"{row['model']}.blob.xz").read_bytes())) for row in rows)
    totals = [sum(workload.work_of_stages(blob), Counter()) for blob in blobs]
    return Data(
        np.array([[total[kind] for kind in PRIORS] for total in totals], float),
        np.array([estimate.milliseconds({kind: total[kind] for kind in estimate.ASSUMED}) for total in totals]),
        np.array([1000 / float(row["fps"]) for row in rows]),
        np.array([row["family"] for row in rows]),
    )


def fit(data: Data, used: Array) -> Array:
    """Gauss-Newton on the logarithms of the coefficients and the times, so those stay positive and errors relative."""
    priors, shifts = np.array(list(PRIORS.values())), np.zeros(len(PRIORS))
    for _ in range(200):
        coefficients = priors * np.exp(shifts)
        predicted = data.predicted(coefficients)[used]
        misses, slopes = np.log(data.ms[used] / predicted), data.work[used] * coefficients / predicted[:, None]
        weighed = slopes.T / (1 + (misses / OUTLIER) ** 2)
        step = np.linalg.solve(weighed @ slopes + LEANING * np.eye(len(priors)), weighed @ misses - LEANING * shifts)
        shifts += step / 2
    return priors * np.exp(shifts)


def left_out_ratios(data: Data) -> Array:
    """Each estimate over its published time, from a fit that saw none of its family."""
    ratios = np.zeros(len(data.ms))
    for family in set(data.families):
        own = data.families == family
        ratios[own] = (data.predicted(fit(data, ~own)) / data.ms)[own]
    return ratios


def spread(ratios: Array) -> float:
    """The smallest factor, in steps of 0.05, within which enough of them lie."""
    return math.ceil(20 * np.sort(np.maximum(ratios, 1 / ratios))[math.ceil(HELD * len(ratios)) - 1]) / 20


def main() -> None:
    data = read(Path(sys.argv[1]))
    coefficients, ratios = fit(data, data.ms > 0), left_out_ratios(data)
    for kind, coefficient in zip(PRIORS, coefficients, strict=True):
        print(f"{kind}: {coefficient:.3g} ms")
    print(f"spread: {spread(ratios)}\n\n| Left out | Models | Median error | Worst ratio |\n|---|---|---|---|")
    groups = {family: ratios[data.families == family] for family in sorted(set(data.families))}
    for name, each in (groups | {"each in turn": ratios, "none": data.predicted(coefficients) / data.ms}).items():
        print(f"| {name} | {len(each)} | {np.median(abs(each - 1)):.0%} | {np.maximum(each, 1 / each).max():.1f} |")


if __name__ == "__main__":
    main()
