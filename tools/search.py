"""Builds random networks, and holds each build against ONNX Runtime on an input that it never saw.

    python -m tools.search --target myriad --count 2000

For Myriad X that executes the blob. For TensorRT the build itself executes the network that the parser made.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import edgedeploy
from tools.operator_cases import is_right
from tools.random_models import random_model, run_in_onnxruntime

COMPILE_SECONDS = 60


def verdict(seed: int, target: str, folder: Path) -> tuple[str, str]:
    """`right`, `repaired` (right, in a form that the build found by itself), `refused` or `wrong`, and why."""
    model, numbers = random_model(seed), np.random.default_rng([seed, 1])
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    seen, unseen = ({"x": numbers.standard_normal(shape, "float32")} for _ in range(2))
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "sample.npz", **seen)
    settings = {"samples": str(folder / "sample.npz"), "compile_timeout": COMPILE_SECONDS}
    try:
        build = edgedeploy.build(folder / "model.onnx", target, folder / "build", settings=settings, cache=False)
    except edgedeploy.EdgeDeployError as error:
        if error.exit_code != 1:
            raise
        return "refused", " ".join(error.message.split())
    got = build.run(unseen)
    for port, expected in zip(model.graph.output, run_in_onnxruntime(model, unseen) or [], strict=True):
        if not is_right(expected, got[port.name]):
            return "wrong", f"output '{port.name}' differs"
    if doubt := next((text for text in build.manifest.warnings if "computes something else" in text), None):
        return "wrong", doubt
    repairs = [
        f"{each.rule} at '{each.node}': {each.reason}" for each in build.manifest.rewrites if each.step == "compile"
    ]
    return "repaired" if repairs else "right", "; ".join(repairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", required=True)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        with tempfile.TemporaryDirectory() as folder:
            outcome, reason = verdict(seed, arguments.target, Path(folder))
        counts[outcome] += 1
        if outcome != "right":
            print(f"{outcome:9}seed {seed}: {reason}", flush=True)
    print(f"{counts.total()} networks:", ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
