"""Describes the operators outside the standard that an ONNX file uses, as a TensorFlow registration would."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper

from edgedeploy.graph.onnx_file import read_skeleton
from edgedeploy.support.errors import UsageError, did_you_mean

_KINDS = {
    AttributeProto.INT: "int",
    AttributeProto.FLOAT: "float",
    AttributeProto.STRING: "string",
    AttributeProto.INTS: "list(int)",
    AttributeProto.FLOATS: "list(float)",
}


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            yield from _graphs(attribute.g) if attribute.type == AttributeProto.GRAPH else ()


def _ports(tensors: Iterable[str], letter: str, types: Mapping[str, int]) -> list[dict[str, Any]]:
    """A node does not name its ports. One whose type the file does not show is taken for float32."""
    found = [helper.tensor_dtype_to_np_dtype(types.get(name) or TensorProto.FLOAT) for name in tensors if name]
    return [
        {"name": f"{letter}{index if found[1:] else ''}", "dtype": dtype.name, "list": False}
        for index, dtype in enumerate(found)
    ]


def describe_ops(path: Path, names: Sequence[str]) -> list[dict[str, Any]]:
    """Each is taken from its first node. With no names, all of them."""
    model, _ = read_skeleton(path)
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model)
    graphs, functions = list(_graphs(model.graph)), {each.name for each in model.functions}
    ports = (port for graph in graphs for port in (*graph.input, *graph.value_info, *graph.output))
    types = {port.name: port.type.tensor_type.elem_type for port in ports}
    types |= {tensor.name: tensor.data_type for graph in graphs for tensor in graph.initializer}
    nodes = [node for owner in (*graphs, *model.functions) for node in owner.node if node.op_type not in functions]
    foreign = {
        node.op_type: node
        for node in reversed(nodes)
        if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type)
    }
    for name in names:
        if name not in foreign:
            raise UsageError("unknown-op", f"{path.name} has no custom op '{name}'", did_you_mean(name, list(foreign)))
    if not foreign:
        raise UsageError("unknown-op", f"{path.name} has only standard operators", "build it as it is")
    return [
        {
            "name": node.op_type,
            "inputs": _ports(node.input, "x", types),
            "outputs": _ports(node.output, "y", types),
            "attributes": [{"name": each.name, "type": _KINDS.get(each.type)} for each in node.attribute],
        }
        for node in map(foreign.__getitem__, names or sorted(foreign))
    ]
