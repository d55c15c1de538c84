"""The estimated time of our blobs on a camera, beside that of the stock route's."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import edgedeploy
from benchmarks.measure import table
from benchmarks.speed import stock_route
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.speed.estimate import estimate


def _yardstick(script: Path | None) -> Callable[[Path], float]:
    if script is None:
        return lambda blob: estimate(read_blob(blob)).ms
    sys.path.insert(0, str(script.parent))
    return runpy.run_path(str(script))["milliseconds"]


def report(recipes: list[Path], scratch: Path, script: Path | None, *, stock: bool) -> None:
    """`script` defines another estimate, as `milliseconds(path)`. The stock route cannot build every model."""
    milliseconds, rows, ratios = _yardstick(script), [], []
    for path in recipes:
        build = edgedeploy.build(path, "myriad", scratch / "out")
        ours = milliseconds(build.folder / "model.blob")
        rows.append([build.manifest.name, build.manifest.details["stages"], f"{ours:.1f} ms"])
        if stock:
            stock_route(path, scratch)
            ratios.append(ours / (theirs := milliseconds(scratch / "model.blob")))
            rows[-1] += [f"{theirs:.1f} ms", f"{ratios[-1]:.2f}"]
    mean = [["Geometric mean", "", "", "", f"{geometric_mean(ratios):.2f}"]] if ratios else []
    table(["Model", "Stages", "Ours, estimated", *(["Stock", "Ratio"] if stock else [])], *rows, *mean)
