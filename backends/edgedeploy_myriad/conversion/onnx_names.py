"""Model Optimizer takes an ONNX node's name for its output, and gives a fixed input another size."""

from __future__ import annotations

from pathlib import Path

import onnx

from edgedeploy.graph.load import declared_inputs
from edgedeploy.graph.onnx_file import read_model, read_skeleton
from edgedeploy_myriad.conversion.flags import Flags


def _tensors(graph: onnx.GraphProto, names: list[str]) -> list[str]:
    known: dict[str, list[str]] = {node.name: [*filter(None, node.output)] for node in graph.node}
    known |= {f"{node.name}:{index}": [name] for node in graph.node for index, name in enumerate(node.output)}
    known |= {name: [name] for node in graph.node for name in node.output}
    return [tensor for name in names for tensor in known.get(name, [name])]


def _with_open_sizes(source: Path, resized: set[str], path: Path) -> Path:
    model, weights = read_model(source)
    graph = model.graph
    for port in (*graph.output, *(port for port in graph.input if port.name in resized)):
        for axis in port.type.tensor_type.shape.dim:
            axis.Clear()
    graph.ClearField("value_info")
    for tensor in graph.initializer:
        if tensor.name in weights:
            tensor.raw_data = weights[tensor.name].tobytes()
    onnx.save(model, path)
    return path


def as_optimizer_reads(source: Path, flags: Flags, scratch: Path) -> tuple[Path, list[str]]:
    """A file that takes the shapes that the flags give, and the tensors that they want of it."""
    model, _ = read_skeleton(source)
    declared, resized = declared_inputs(model), set()
    for (name, shape), in_turn in zip(flags.shapes.entries, [*flags.inputs, *declared], strict=False):
        if port := declared.get(name or in_turn):
            pairs = list(zip(port.known_dims or (), shape, strict=False))[1:]  # any build can change the batch
            resized |= {port.name for has, wants in pairs if isinstance(has, int) and has != wants}
    file = _with_open_sizes(source, resized, scratch / f"{source.stem}.onnx") if resized else source
    return file, _tensors(model.graph, flags.outputs)
