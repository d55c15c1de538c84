"""How time and memory grow with a model's nodes and weights."""

import multiprocessing
from pathlib import Path
from statistics import median

from benchmarks.measure import EDGEDEPLOY, measure, table

MB = 10**6
# name: (blocks of four nodes, width)
MODELS = {"2,000 nodes": (500, 16), "20,000 nodes": (5000, 16), "100 MB": (6, 2040), "1 GB": (60, 2040)}


def write_model(path: Path, blocks: int, width: int) -> None:
    """A residual network of dense layers, each with its own weights."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    random = np.random.default_rng(0)
    nodes, weights = [], []
    for index in range(blocks):
        for name, shape in ((f"w{index}", (width, width)), (f"b{index}", (width,))):
            values = random.standard_normal(shape, dtype="float32") / np.float32((width * blocks) ** 0.5)
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("MatMul", [f"x{index}", f"w{index}"], [f"m{index}"]),
            helper.make_node("Add", [f"m{index}", f"b{index}"], [f"a{index}"]),
            helper.make_node("Tanh", [f"a{index}"], [f"t{index}"]),
            helper.make_node("Add", [f"x{index}", f"t{index}"], [f"x{index + 1}"]),
        ]
    first, last = (helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, width]) for n in (0, blocks))
    graph = helper.make_graph(nodes, "residual", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def report(scratch: Path, target: str, runs: int) -> None:
    rows = []
    path = scratch / "scaling.onnx"
    before = 0.0
    for index, (name, size) in enumerate(MODELS.items()):
        # In a process of its own: a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write_model, args=(path, *size))
        writer.start()
        writer.join()
        command = [EDGEDEPLOY, "build", path, "--target", target, "--out", scratch / "scaling", "--no-cache"]
        results = [measure(command) for _ in range(runs)]
        seconds, peak = median(each.seconds for each in results), max(each.peak_bytes for each in results)
        growth = f"{seconds / before:.1f}x" if index % 2 else ""
        allowed = 4 * path.stat().st_size / MB + 500
        rows.append([name, f"{seconds:.1f} s", growth, f"{peak / MB:,.0f} MB", f"{allowed:,.0f} MB"])
        before = seconds
    table(["Model", "Build", "Growth", "Peak memory", "4x the model + 500 MB"], *rows)
