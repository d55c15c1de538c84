"""Writes a loaded PyTorch model as ONNX, in the worker. Each of PyTorch's two exporters lacks what the other has."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import onnx
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ..refusal import Refusal, cause
from .torch_models import Loaded

OPSET = 18
OpenAxes = Mapping[str, Sequence[int]]
_OPTIONS = inspect.signature(torch.onnx.export).parameters


def _names(model: Loaded) -> dict[str, Any]:
    return {"input_names": list(model.inputs), "output_names": model.outputs, "opset_version": OPSET}


def _by_tracing(model: Loaded, open_axes: OpenAxes, path: str) -> None:
    """It keeps a scripted model's branches and loops, and needs no model that torch.export can follow."""
    axes = {name: {axis: f"{name}_{axis}" for axis in own} for name, own in open_axes.items() if own}
    older = {"dynamo": False} if "dynamo" in _OPTIONS else {}
    torch.onnx.export(model.module, tuple(model.inputs.values()), path, dynamic_axes=axes, **older, **_names(model))


def _recorded(model: Loaded) -> Any:
    """torch.export does not read TorchScript, so the operators of one run are recorded for it.

    That fixes each number which the script reads from a tensor: right for a size, and wrong for one from the data.
    """
    aten, from_data = torch.ops.aten, set[Any]()
    plain = {aten._convolution.default: lambda *given: aten.convolution(*given[:9])}
    record = make_fx(lambda *given: tuple(model.run(given)), plain, _error_on_data_dependent_ops=False)
    with torch.jit.optimized_execution(False):
        recorded = record(*model.inputs.values())
    for node in recorded.graph.nodes:
        if node.op == "placeholder" or from_data.intersection(node.all_input_nodes):
            from_data.add(node)
            if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*getattr(node.target, "tags", ())}:
                raise ValueError(f"what it does after {node.target} depends on the data")
    return recorded


def _program(model: Loaded, open_axes: OpenAxes) -> Any:
    examples = tuple(model.inputs.values())
    if isinstance(model.module, torch.jit.ScriptModule):
        return torch.export.export(_recorded(model), examples)
    dims = tuple(dict.fromkeys(open_axes.get(name, ()), torch.export.Dim.AUTO) for name in model.inputs)
    return torch.export.export(model.module, examples, dynamic_shapes=(dims,))


def _by_program(model: Loaded, open_axes: OpenAxes, path: str) -> None:
    # Its optimiser would delete the epsilons of normalisations.
    program = model.program or _program(model, open_axes)
    torch.onnx.export(program, (), path, dynamo=True, optimize=False, verbose=False, **_names(model))


def _restore_inputs(graph: onnx.GraphProto, model: Loaded) -> None:
    """One exporter drops an input that nothing reads. The other names one that is also an output after that output."""
    given = {port.name: port for port in graph.input}
    renamed = [name for name in given if name not in model.inputs]
    ports = []
    for name, example in model.inputs.items():
        if name not in given and len(given) == len(model.inputs):
            port = given[renamed.pop(0)]
            graph.node.insert(0, onnx.helper.make_node("Identity", [name], [port.name]))
        elif name not in given:
            kind = onnx.helper.np_dtype_to_tensor_dtype(example.numpy().dtype)
            port = onnx.helper.make_tensor_value_info(name, kind, list(example.shape))
        else:
            port = given[name]
        ports.append(onnx.helper.make_value_info(name, port.type))
    del graph.input[:]
    graph.input.extend(ports)


def _exporters(model: Loaded) -> list[Callable[[Loaded, OpenAxes, str], None]]:
    if model.program is not None:
        return [_by_program, _by_tracing]
    return [_by_tracing, _by_program] if "optimize" in _OPTIONS and find_spec("onnxscript") else [_by_tracing]


def export(model: Loaded, open_axes: OpenAxes, path: str) -> None:
    errors: list[Exception] = []
    for exporter in _exporters(model):
        try:
            with torch.no_grad():
                exporter(model, open_axes, path)
            break
        except Exception as error:
            errors.append(error)
    else:
        hint = "change the model there; or export it to ONNX with settings of your own, and build that file"
        if len(errors) == 1:
            hint = f"with onnxscript and a recent PyTorch, a second exporter is tried. Otherwise {hint}"
        message = f"PyTorch cannot export the model: {cause(errors[0].__cause__ or errors[0])}"
        raise Refusal("unsupported-op", message, hint) from errors[0]
    proto = onnx.load(path, load_external_data=False)
    if model.metadata or [port.name for port in proto.graph.input] != list(model.inputs):
        _restore_inputs(proto.graph, model)
        onnx.helper.set_model_props(proto, model.metadata)
        onnx.save(proto, path)
