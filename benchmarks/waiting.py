"""How long the README's commands take on a YOLOv5: `build` beside the stock route, `predict` beside ONNX Runtime."""

import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.measure import EDGEDEPLOY, measure, table
from benchmarks.speed import stock_route

PICTURES = 60
TARGETS = ("oak-d", "jetson-orin")


def _row(title: str, ours: float, theirs: float) -> list[str]:
    return [title, f"{theirs:.2f} s", f"{ours:.2f} s ({ours / theirs:.2f}x)"]


def report(model: Path, pictures: Path, scratch: Path, runs: int) -> None:
    files, folder = sorted(pictures.iterdir()), scratch / "pictures"
    folder.mkdir()
    for index in range(PICTURES):
        shutil.copyfile(file := files[index % len(files)], folder / f"{index}{file.suffix}")
    build = {
        each: [EDGEDEPLOY, "build", model, "--target", each, "--auto", "--out", scratch / each] for each in TARGETS
    }
    measure(build["jetson-orin"])
    commands = [
        [*build["oak-d"], "--no-cache"],
        [sys.executable, Path(__file__).with_name("onnxruntime_worker.py"), model, folder],
        *([EDGEDEPLOY, "predict", scratch / each, folder] for each in TARGETS),
    ]
    rounds = [(stock_route(model, scratch), *(measure(each).seconds for each in commands)) for _ in range(runs + 1)]
    stock, built, plain, *predicted = map(median, zip(*rounds[1:], strict=True))
    table(
        ["Command", "Stock route, or ONNX Runtime", "edgedeploy"],
        _row("build --target oak-d --auto", built, stock),
        *(_row(f"predict, {name}", each, plain) for name, each in zip(TARGETS, predicted, strict=True)),
    )
