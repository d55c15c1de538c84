"""Builds the ONNX standard's own operator tests for a target, runs each build, and holds it against the standard.

    python -m tools.operator_cases --target myriad [--only 'conv*']

A case counts if a device could meet it: plain tensors, a float32 first input, values that FP16 holds, and nothing
random or for training. Inputs like the first arrive at run time, and the others become constants, as weights would.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import edgedeploy
from edgedeploy.graph import Tensors

TOLERANCE = 0.02
SMALLEST_RMS = 0.05  # an output below this is judged as if it were this large
LARGEST_VALUE = 60_000
_TYPES = ("float32", "int32", "int64", "uint8", "int8", "bool")
_OUT_OF_SCOPE = re.compile(
    "Random|Bernoulli|Multinomial|Dropout|Loss|Adagrad|Adam|Momentum|Gradient|Sequence|Optional|String|ImageDecoder"
)


@dataclass(frozen=True)
class Example:
    """One of the standard's tests. A sequence or an optional is left as the standard has it."""

    name: str
    model: onnx.ModelProto
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


def standard_examples() -> Iterator[Example]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests = sorted(collect_testcases(None), key=lambda test: test.name)
    for test in tests:
        inputs, outputs = (
            [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in side]
            for side in test.data_sets[0]
        )
        yield Example(test.name.removeprefix("test_"), test.model, inputs, outputs)


def is_in_scope(example: Example) -> bool:
    tensors, model = [*example.inputs, *example.outputs], example.model
    if not example.inputs or not all(
        isinstance(t, np.ndarray | np.generic) and t.dtype.name in _TYPES for t in tensors
    ):
        return False
    if re.search("_expanded|training", example.name) or any(_OUT_OF_SCOPE.search(n.op_type) for n in model.graph.node):
        return False
    if any(opset.domain not in ("", "ai.onnx") for opset in model.opset_import):
        return False
    data = example.inputs[0]
    fits = (t.size and (t.dtype.kind != "f" or np.abs(t).max() < LARGEST_VALUE) for t in (data, *example.outputs))
    return data.dtype == np.float32 and data.ndim > 0 and all(fits)


def as_deployed(example: Example) -> tuple[onnx.ModelProto, Tensors]:
    """The model with its constants, and its run-time inputs."""
    model, data = onnx.ModelProto.FromString(example.model.SerializeToString()), example.inputs[0]
    given = {port.name: np.asarray(array) for port, array in zip(model.graph.input, example.inputs, strict=True)}
    feed = {name: array for name, array in given.items() if (array.shape, array.dtype) == (data.shape, data.dtype)}
    model.graph.initializer.extend(numpy_helper.from_array(given[name], name) for name in given if name not in feed)
    return model, feed


def is_right(expected: np.ndarray, got: np.ndarray) -> bool:
    """Written apart from the product's own judge, which it is a check on."""
    if expected.shape != got.shape:
        return False
    if expected.dtype.name in ("bool", "int32", "int64"):
        return bool((expected == got).all())
    want, have = expected.astype(float), got.astype(float)
    return bool(np.mean((have - want) ** 2) <= TOLERANCE**2 * max(np.mean(want**2), SMALLEST_RMS**2))


def verdict(example: Example, target: str, folder: Path) -> tuple[str, str]:
    """`device`, `split` (right, with a tail on the host), `refused` or `wrong`, and the reason."""
    model, feed = as_deployed(example)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "sample.npz", **feed)
    try:
        settings = {"samples": str(folder / "sample.npz")}
        build = edgedeploy.build(folder / "model.onnx", target, folder / "build", settings=settings, cache=False)
    except edgedeploy.EdgeDeployError as error:
        if error.exit_code != 1:
            raise
        return "refused", " ".join(error.message.split())
    got = edgedeploy.Build.open(build.folder).run(feed)
    for port, expected in zip(model.graph.output, example.outputs, strict=True):
        if not is_right(np.asarray(expected), got[port.name]):
            return "wrong", f"output '{port.name}' differs"
    return "split" if build.manifest.host_ops else "device", ""


def run_cases(target: str, only: str = "*") -> Iterator[tuple[str, str, str]]:
    """The name, the verdict and the reason of each case."""
    for example in standard_examples():
        if fnmatch(example.name, only) and is_in_scope(example):
            with tempfile.TemporaryDirectory() as folder:
                yield example.name, *verdict(example, target, Path(folder))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", required=True)
    parser.add_argument("--only", default="*", help="a pattern for the names of the cases")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for name, outcome, reason in run_cases(arguments.target, arguments.only):
        counts[outcome] += 1
        if outcome != "device":
            print(f"{outcome:8} {name}: {reason}", flush=True)
    print(f"{counts.total()} cases:", ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return 1 if counts["wrong"] or not counts else 0


if __name__ == "__main__":
    sys.exit(main())
