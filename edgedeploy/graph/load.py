"""Reads ONNX files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx

from edgedeploy.graph import schemas
from edgedeploy.graph.builder import Builder
from edgedeploy.graph.control import tensor
from edgedeploy.graph.core import Axis, CustomOp, Dim, Graph, Value, placeholder
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.graph.trace import Tracer
from edgedeploy.support.errors import ModelError


def declared_inputs(model: onnx.ModelProto, loaded: Iterable[str] = ()) -> dict[str, Value]:
    """The model's inputs as it states them. Old exporters list the weights among them."""
    weights = {tensor.name for tensor in model.graph.initializer} | set(loaded)
    inputs = {}
    for port in model.graph.input:
        if port.name in weights:
            continue
        declared = port.type.tensor_type
        if not declared.elem_type:
            raise ModelError(
                "unsupported-structure",
                f"input '{port.name}' is not a tensor, and devices take only tensors",
                "export the model with a tensor for each input",
            )
        dims: list[Dim] = [
            dim.dim_value
            if dim.dim_value > 0 or (dim.HasField("dim_value") and dim.dim_value == 0 and axis > 0)
            else Axis(dim.dim_param or f"?{port.name}.{axis}", cause=f"input '{port.name}'")
            for axis, dim in enumerate(declared.shape.dim)
        ]
        dtype = schemas.numpy_type(declared.elem_type)
        inputs[port.name] = placeholder(port.name, dtype, dims if declared.HasField("shape") else None)
    return inputs


def load(
    model: onnx.ModelProto | Path, custom: Mapping[str, CustomOp] | None = None, *, verbatim: bool = False
) -> Graph:
    """A model with the shapes that it declares. `verbatim` keeps each node and its types, and names it as stored."""
    proto, weights = read_model(model) if isinstance(model, Path) else (model, {})
    tracer = Tracer(Builder(simplify=not verbatim), proto.functions, custom, widen=not verbatim)
    inputs = {
        name: placeholder(name, tracer.working_type(value.dtype), value.known_dims)
        for name, value in declared_inputs(proto, weights).items()
    }
    names = [port.name for port in proto.graph.output]
    return Graph(inputs, dict(zip(names, map(tensor, tracer.model(proto, inputs, names, weights)), strict=True)))
