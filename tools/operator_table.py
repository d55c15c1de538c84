"""Writes the table of docs/operators.md, by lowering the ONNX standard's own examples for each target.

python -m tools.operator_table docs/operators.md
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from edgedeploy.graph import Graph
from edgedeploy.graph.core import Array
from edgedeploy.graph.infer import SHAPE_OPERANDS
from edgedeploy.graph.load import load
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.lower import Dialect, place, rewrite_for
from edgedeploy.pipeline.targets import registry
from edgedeploy.recipe.nms import Nms
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal
from tools.operator_cases import standard_examples

MARKER = "<!-- The rest is generated: python -m tools.operator_table docs/operators.md -->"
# A heading -> a backend and its options.
COLUMNS: dict[str, tuple[str, dict[str, str]]] = {
    "Myriad X": ("myriad", {}),
    "RTX": ("trt", {"tensorrt": "rtx"}),
    **{v: ("trt", {"tensorrt": v}) for v in ("7.1", "8.0", "8.2", "8.5", "8.6", "10.3", "10.13", "10.16", "11.1")},
}
_TYPES = {"float32", "float64", "int32", "int64", "int8", "uint8", "bool"}
# The examples of Cast are all between float types, which are all read as FP32.
_LEFT_OUT = ("training", "_expanded", "optional_", "test_cast", "image_decoder")
_SIZES = {
    **SHAPE_OPERANDS,
    **dict.fromkeys(("CumProd", "CumSum", "Upsample"), (1,)),
    "Loop": (0, 1),
    "MelWeightMatrix": range(5),
}


def _variants(model: onnx.ModelProto, arrays: Sequence[Array]) -> Iterator[onnx.ModelProto]:
    """The data, and inputs like it, arrive at run time. The rest are weights, sizes and settings.

    In a second variant only the sizes are constants, and a third has only the first output.
    """
    node = model.graph.node[0]
    sizes = {name for index, name in enumerate(node.input) if index in _SIZES.get(node.op_type, ())}
    given = {port.name: array for port, array in zip(model.graph.input, arrays, strict=True)}
    kinds = {name: (array.shape, array.dtype) for name, array in given.items() if name not in sizes}
    data = {name for name, kind in kinds.items() if kind == next(iter(kinds.values()))}
    count = len(model.graph.output)
    for fed, outputs in {(frozenset(data), count), (frozenset(kinds), count), (frozenset(data), 1)}:
        variant = onnx.ModelProto.FromString(model.SerializeToString())
        variant.graph.initializer.extend(numpy_helper.from_array(given[name], name) for name in given.keys() - fed)
        del variant.graph.output[outputs:]
        yield variant


def _traits(node: onnx.NodeProto, inputs: Sequence[Array], outputs: Sequence[Array]) -> set[Hashable]:
    """What sets an example apart. Of numbers, only signs and their order count."""
    attrs = {
        (each.name, each.s, min(max(each.i, 0), 1), list(each.ints) == sorted(each.ints)) for each in node.attribute
    }
    modes = tuple(each.s for each in node.attribute if each.s), outputs[0].size > inputs[0].size
    signs = {(index, each.dtype.name, each.dtype.kind == "i" and each.min() < 0) for index, each in enumerate(inputs)}
    return {*attrs, *signs, modes, (len(inputs), len(outputs)), inputs[0].ndim}


def _is_plain(tensor: object) -> bool:
    return isinstance(tensor, np.ndarray | np.generic) and tensor.dtype.name in _TYPES and tensor.size > 0


def examples() -> dict[str, list[onnx.ModelProto]]:
    """For each operator, the examples of one node with ordinary tensors that each show something new."""
    found: dict[str, list[onnx.ModelProto]] = defaultdict(list)
    seen: dict[str, set[Hashable]] = defaultdict(set)
    for case in standard_examples():
        (node, *others), inputs, outputs = case.model.graph.node, case.inputs, case.outputs
        if others or node.domain or any(word in f"test_{case.name}" for word in _LEFT_OUT):
            continue
        if not inputs or not all(map(_is_plain, [*inputs, *outputs])):
            continue
        if new := _traits(node, inputs, outputs) - seen[node.op_type]:
            seen[node.op_type] |= new
            found[node.op_type] += _variants(case.model, [np.asarray(each) for each in inputs])
    return dict(sorted(found.items()))


def _verdict(op: str, graph: Graph | None, capabilities: Capabilities) -> str:
    if graph is None:
        return "refused"
    if not graph.nodes:
        return "folded"
    dialect, journal = Dialect(capabilities, capabilities.opset), Journal()
    try:
        lowered = place(dialect, rewrite_for(dialect, graph, Nms(), journal, may_split=True), journal, may_split=True)
    except ModelError:
        return "refused"
    if lowered.obstacles or lowered.host:
        return "refused"
    kept = len(graph.nodes) == 1 and op not in ("If", "Loop", "Scan")
    return "native" if kept and all(each.op != graph.nodes[0].op for each in journal.rewrites) else "repaired"


def _cell(verdicts: set[str]) -> str:
    working = verdicts - {"refused", "folded"} or verdicts - {"refused"}
    if not working:
        return "**refused**"
    return ("limits" if len(working) > 1 else working.pop()) + (" †" if "refused" in verdicts else "")


def _loaded(model: onnx.ModelProto) -> Graph | None:
    try:
        return load(model)
    except ModelError:
        return None


def _rows(models: Mapping[str, Sequence[onnx.ModelProto]]) -> Iterator[Sequence[str]]:
    backends = [(registry.backend(name), options) for name, options in COLUMNS.values()]
    targets = [backend.capabilities(backend.options(**options)) for backend, options in backends]
    yield ["Operator", *COLUMNS]
    yield ["---"] * (1 + len(COLUMNS))
    for op, some in models.items():
        graphs = [_loaded(model) for model in some]
        yield [op, *(_cell({_verdict(op, graph, target) for graph in graphs}) for target in targets)]


def page(current: str) -> str:
    """The page, with everything after its marker made anew."""
    models = examples()
    standard = {each.name for each in onnx.defs.get_all_schemas() if not each.domain}
    table = "\n".join(f"| {' | '.join(row)} |" for row in _rows(models))
    rest = f"The standard has no such example for {', '.join(sorted(standard - models.keys()))}."
    return f"{current.partition(MARKER)[0]}{MARKER}\n\n{table}\n\n{rest}\n"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(page(path.read_text(encoding="utf-8")), encoding="utf-8")
