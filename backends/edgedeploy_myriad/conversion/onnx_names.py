"""Edits an ONNX file as Model Optimizer would: it cuts at nodes and tensors, and gives a fixed input another size."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import onnx

from edgedeploy.graph import FLOAT, Builder, Value, placeholder, schemas
from edgedeploy.graph.load import declared_inputs
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.graph.trace import Tracer, needed_nodes, reads
from edgedeploy.passes.normalise.names import match
from edgedeploy.support.errors import ModelError
from edgedeploy_myriad.conversion.flags import Flags
from edgedeploy_myriad.conversion.ports import port_named, shapes_of

Operand = tuple[onnx.NodeProto, int]


def _numbered_operands(graph: onnx.GraphProto) -> dict[str, Operand]:
    """By PORT:NODE."""
    named = [node for node in graph.node if node.name]
    return {f"{port}:{node.name}": (node, port) for node in named for port, name in enumerate(node.input) if name}


def _first_operands(graph: onnx.GraphProto) -> dict[str, Operand]:
    """By NODE, the first that is no weight."""
    fixed = {"", *(each.name for each in graph.initializer)}
    fixed |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    operands = [(node, port) for node in graph.node for port, name in enumerate(node.input) if name not in fixed]
    return {node.name: (node, port) for node, port in reversed(operands) if node.name}


def _tensors(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """By their own names, and by NODE, NODE:PORT and PORT:NODE."""
    known = {name: [node.input[port]] for name, (node, port) in _numbered_operands(graph).items()}
    named = [node for node in graph.node if node.name]
    known |= {node.name: [*filter(None, node.output)] for node in named}
    known |= {f"{node.name}:{index}": [name] for node in named for index, name in enumerate(node.output) if name}
    return known | {name: [name] for node in graph.node for name in node.output if name}


def _input_for(model: onnx.ModelProto, tensor: str, name: str, shape: Sequence[int] | None) -> onnx.ValueInfoProto:
    """Of the type and the shape of `tensor`. What is cut away need not be readable, and is then taken for FP32."""
    found = None
    with contextlib.suppress(ModelError):
        (found,) = Tracer(Builder(), model.functions, widen=False).model(model, declared_inputs(model), [tensor])
    value = found if isinstance(found, Value) else placeholder(name, FLOAT, None)
    return onnx.ValueInfoProto(name=name, type=schemas.type_proto(value.dtype, tuple(shape or ()) or value.known_dims))


def _cut(model: onnx.ModelProto, flags: Flags, names: Collection[str], is_legacy: bool) -> dict[str, str]:
    """Makes an input of each of these places, and gives its name.

    The legacy front end cuts one operand of a node. That of 2022.1 cuts a tensor: for a node, its output.
    """
    graph, shapes = model.graph, shapes_of(flags, flags.inputs)
    tensors, operands = _tensors(graph), _first_operands(graph) | _numbered_operands(graph) if is_legacy else {}
    ports = {}
    for name in names:
        if name in operands:
            node, port = operands[name]
            tensor, own = node.input[port], f"{node.name}/placeholder_port_{port}"
        else:
            tensor = own = tensors[port_named("--input", name, tensors)][0]
        ports[name] = _input_for(model, tensor, own, shapes.get(name))
    for name in ports.keys() & operands.keys():
        node, port = operands[name]
        node.input[port] = ports[name].name
    new = {port.name: port for port in ports.values()}
    for node in graph.node:
        node.output[:] = [f"{name}/replaced" if name in new else name for name in node.output]
    _keep(graph.initializer, lambda each: each.name not in new)
    _keep(graph.input, lambda each: each.name not in new)
    graph.input.extend(new.values())
    return {name: port.name for name, port in ports.items()}


def _keep(items: Any, is_kept: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(items))):
        if not is_kept(items[index]):
            del items[index]


def as_optimizer_reads(source: Path, flags: Flags, is_legacy: bool, scratch: Path) -> tuple[Path, Flags]:
    """A file with the inputs and the shapes that the flags give, and those flags in its names."""
    model, weights = read_model(source)
    graph, declared = model.graph, declared_inputs(model)
    for tensor in graph.initializer:
        if tensor.name in weights:
            tensor.raw_data = weights.pop(tensor.name).tobytes()
    tensors = _tensors(graph)
    flags = dataclasses.replace(flags, outputs=[each for name in flags.outputs for each in tensors.get(name, [name])])
    if inner := [name for name in flags.inputs if not match(name, declared)]:
        flags = flags.renamed(_cut(model, flags, inner, is_legacy))

    resized, named = set(), {match(name, declared) for name in (*flags.inputs, *flags.frozen)}
    for (name, shape), in_turn in zip(flags.shapes.entries, [*flags.inputs, *declared], strict=False):
        if port := declared.get(name or in_turn):
            named.add(port.name)
            pairs = list(zip(port.known_dims or (), shape, strict=False))[1:]  # any build can change the batch
            resized |= {port.name for has, wants in pairs if isinstance(has, int) and has != wants}
    outputs = flags.outputs or [port.name for port in graph.output]
    read = {name for node in needed_nodes(graph.node, outputs, {}) for name in reads(node)} | set(outputs)
    unread = declared.keys() - read - named
    if not (inner or resized or unread):
        return source, flags
    _keep(graph.input, lambda port: port.name not in unread)
    for each in (*graph.output, *(each for each in graph.input if each.name in resized)):
        for axis in each.type.tensor_type.shape.dim:
            axis.Clear()
    graph.ClearField("value_info")
    onnx.save(model, path := scratch / f"{source.stem}.onnx")
    return path, flags
