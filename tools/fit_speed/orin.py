"""The folder has published.csv (graph, board, precision, ms, family, source) and GRAPH.onnx.xz for each row.

A graph's first input is its image, and the others stand for its weights. Rows of boards with no estimate are left out.
"""

from __future__ import annotations

import lzma
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from edgedeploy.graph import Graph, traits
from edgedeploy.graph.core import Array
from edgedeploy.graph.load import load
from edgedeploy_nvidia.profiles import PROFILES
from edgedeploy_trt.speed.estimate import BYTES, LAUNCH, Gpu
from edgedeploy_trt.speed.kernels import DENSE, DEPTHWISE, Kernel, kernels_of
from tools.fit_speed.regression import Data, rows_in

PRIORS = {DENSE: 1.5, DEPTHWISE: 4, BYTES: 1.5, LAUNCH: 5000}  # a launch takes a few microseconds
GPUS = {each.name.removeprefix("jetson-"): Gpu(**each.facts["gpu"]) for each in PROFILES if "gpu" in each.facts}


@cache
def _kernels(path: Path, precision: str) -> list[Kernel]:
    graph = load(onnx.load_from_string(lzma.decompress(path.read_bytes())))
    of_the_image = Graph(dict([next(iter(graph.inputs.items()))]), graph.outputs)
    return kernels_of(of_the_image, lambda node: precision if node.op in traits.HEAVY else "fp16")


def published(folder: Path) -> list[dict[str, str]]:
    return [row for row in rows_in(folder / "published.csv") if row["board"] in GPUS]


def read(folder: Path) -> Data:
    rows = published(folder)
    kernels = [_kernels(folder / f"{row['graph']}.onnx.xz", row["precision"]) for row in rows]
    owners = np.repeat(range(len(rows)), list(map(len, kernels)))
    each_at_peak = (GPUS[row["board"]].at_peak(each) for row, own in zip(rows, kernels, strict=True) for each in own)
    at_peak = np.array([[each[kind] for kind in PRIORS] for each in each_at_peak]).T.copy()

    def predicted(coefficients: Array) -> Array:
        times = at_peak * coefficients[:, None]
        return np.bincount(owners, times[:-1].max(0) + times[-1])

    return Data(
        PRIORS,
        predicted,
        np.array([float(row["ms"]) for row in rows]),
        np.array([row["family"] for row in rows]),
        np.array([row["source"].split()[0] for row in rows]),
    )
