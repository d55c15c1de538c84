"""Myriad X builds beside the stock route: tf2onnx where needed, `mo`, then the compiler."""

import json
import sys
from pathlib import Path
from statistics import median

import yaml

from benchmarks import stock
from benchmarks.measure import EDGEDEPLOY, measure, table
from edgedeploy.pipeline.recipes import load_recipe
from edgedeploy_myriad.blob import read_blob


def stock_route(path: Path, scratch: Path) -> tuple[float, int]:
    """Its seconds, and the stages of its blob."""
    recipe = yaml.safe_load(path.read_text())
    ((name, entry),) = recipe["inputs"].items()
    model, seconds = path.parent / recipe["source"], 0.0
    if model.suffix != ".onnx":
        flags = ["--tflite", model]
        if model.suffix == ".pb":
            outputs = ",".join(f"{output}:0" for output in recipe["outputs"])
            flags = ["--graphdef", model, "--inputs", f"{name}:0", "--outputs", outputs]
        model = scratch / "converted.onnx"
        seconds += measure([sys.executable, "-m", "tf2onnx.convert", *flags, "--output", model]).seconds
    mo, compiler = stock.stock_commands(model, scratch)
    steps = [
        measure(command, stock.stock_variables()) for command in ([*mo, "--input_shape", entry["shape"]], compiler)
    ]
    return seconds + sum(step.seconds for step in steps), read_blob(scratch / "model.blob").stage_count


def report(recipes: list[Path], scratch: Path, runs: int) -> None:
    times, stages = [], []
    for path in recipes:
        name = load_recipe(path).name
        out = scratch / name
        build = [EDGEDEPLOY, "build", path, "--target", "myriad", "--out", out]
        rounds = []
        for _ in range(runs + 1):  # the routes take turns, and the first round only warms the file cache
            seconds, stock_stages = stock_route(path, scratch)
            rounds.append((seconds, measure([*build, "--no-cache"]).seconds, measure(build).seconds))
        base, uncached, unchanged = map(median, zip(*rounds[1:], strict=True))
        times.append([name, f"{base:.2f} s", *(f"{each:.2f} s ({each / base:.2f}x)" for each in (uncached, unchanged))])
        stages.append([name, stock_stages, json.loads((out / "manifest.json").read_text())["details"]["stages"]])
    table(["Model", "Stock route", "Uncached, verified", "Unchanged rebuild"], *times)
    theirs, ours = (sum(row[column] for row in stages) for column in (1, 2))
    table(["Model", "Stock stages", "Our stages"], *stages, ["Sum", theirs, f"{ours} ({1 - ours / theirs:.0%} fewer)"])
