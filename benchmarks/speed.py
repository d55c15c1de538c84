"""Myriad X builds beside the stock route: tf2onnx where needed, `mo`, then the compiler."""

import sys
from pathlib import Path
from statistics import median

import yaml

from benchmarks import stock
from benchmarks.measure import EDGEDEPLOY, measure, table
from edgedeploy.pipeline.targets.recipes import load_recipe


def stock_route(path: Path, scratch: Path) -> float:
    """Its seconds. It leaves model.blob in `scratch`."""
    recipe = {"source": path.name} if path.suffix == ".onnx" else yaml.safe_load(path.read_text())
    ((name, entry),) = recipe.get("inputs", {"": {}}).items()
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
        measure(command, stock.stock_variables())
        for command in ([*mo, *(["--input_shape", entry["shape"]] if entry else [])], compiler)
    ]
    return seconds + sum(step.seconds for step in steps)


def report(recipes: list[Path], scratch: Path, runs: int) -> None:
    times = []
    for path in recipes:
        name = load_recipe(path).name
        out = scratch / name
        build = [EDGEDEPLOY, "build", path, "--target", "myriad", "--out", out]
        rounds = []
        for _ in range(runs + 1):  # the routes take turns, and the first round only warms the file cache
            seconds = stock_route(path, scratch)
            rounds.append((seconds, measure([*build, "--no-cache"]).seconds, measure(build).seconds))
        base, uncached, unchanged = map(median, zip(*rounds[1:], strict=True))
        times.append([name, f"{base:.2f} s", *(f"{each:.2f} s ({each / base:.2f}x)" for each in (uncached, unchanged))])
    table(["Model", "Stock route", "Uncached, verified", "Unchanged rebuild"], *times)


def report_relative(recipes: list[Path], target: str, scratch: Path, runs: int) -> None:
    """Uncached builds, each against the first recipe's."""
    builds = [
        [EDGEDEPLOY, "build", path, "--target", target, "--out", scratch / "out", "--no-cache"] for path in recipes
    ]
    seconds = list(map(median, zip(*([measure(build).seconds for build in builds] for _ in range(runs)), strict=True)))
    rows = (
        [load_recipe(path).name, f"{each:.1f} s", f"{each / seconds[0]:.1f}x"]
        for path, each in zip(recipes, seconds, strict=True)
    )
    table(["Model", f"Uncached, for {target}", "Against the first"], *rows)
