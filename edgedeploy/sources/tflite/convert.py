"""Writes a TFLite model as ONNX.

A quantised operator becomes its float form between DequantizeLinear and QuantizeLinear, which keeps every clamp.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgedeploy.graph.core import FLOAT, Array
from edgedeploy.graph.trace import too_deep
from edgedeploy.sources.emit import Emitter, Tensor, Unsupported, fitted, info
from edgedeploy.sources.tflite import layers, ops
from edgedeploy.sources.tflite.call import Call, activation
from edgedeploy.sources.tflite.file import (
    File,
    Table,
    listed,
    numpy_type,
    operators_for,
    readable,
    tensor_name,
    tensor_shape,
)
from edgedeploy.sources.tflite.state import LSTM, LSTM_STATE
from edgedeploy.sources.values import Located, Request
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError, UsageError, did_you_mean

OPSET = 21
DOMAIN = "tflite"  # of the custom operators, which stay as they are
_FORMULAS = ops.FORMULAS | layers.FORMULAS
_STATE = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def _levels(tensor: Table) -> tuple[Array, Array] | None:
    """The scale and zero point, shaped to broadcast, if the tensor's integers stand for real numbers."""
    parameters = tensor.quantization
    scale = np.array(listed(parameters and parameters.scale), FLOAT)
    if not scale.any() or numpy_type(tensor.type).kind not in "iu":
        return None
    shape = [-1] + [1] * max(len(listed(tensor.shape)) - 1 - parameters.quantizedDimension, 0) if scale.size > 1 else []
    zero = np.resize(listed(parameters.zeroPoint) or [0], scale.size)
    return scale.reshape(shape), zero.astype(numpy_type(tensor.type)).reshape(shape)


class _Converter:
    def __init__(self, file: File) -> None:
        self.op = Emitter()
        self.file = file
        self.foreign: dict[str, str] = {}
        self.quantised = False
        self.depth = 0

    def subgraph(self, index: int, operands: Sequence[Tensor]) -> list[Tensor]:
        graph, origin = self.file.model.subgraphs[index], self.op.origin
        if self.depth >= limits.NESTING:
            raise too_deep(origin)
        self.depth += 1
        results = _Subgraph(self, graph, dict(zip(listed(graph.inputs), operands, strict=True))).run(
            listed(graph.outputs)
        )
        self.depth, self.op.origin = self.depth - 1, origin
        return results


class _Subgraph:
    """A quantised tensor has two forms, stored and real. Each is made from the other when it is first read."""

    def __init__(self, converter: _Converter, graph: Table, inputs: Mapping[int, Tensor]) -> None:
        self._converter = converter
        self._op = converter.op
        self._graph = graph
        self._stored = {index: self._stated(index, value) for index, value in inputs.items()}
        self._real: dict[int, Tensor] = {}

    def _stated(self, index: int, value: Tensor) -> Tensor:
        return value if value.const is not None else replace(value, shape=tensor_shape(self._graph.tensors[index]))

    def stored(self, index: int) -> Tensor:
        if index not in self._stored:
            tensor = self._graph.tensors[index]
            if index in self._real:
                self._stored[index] = self._quantise(index, self._real[index])
            elif (content := self._converter.file.content(tensor)) is not None:
                self._stored[index] = self._op.constant(content, name=self._op.fresh(tensor_name(tensor)))
            elif tensor.isVariable:
                raise Unsupported(f"it keeps state in '{tensor_name(tensor)}', which cannot be given a port")
            else:
                raise Unsupported(f"it reads '{tensor_name(tensor)}', which nothing writes")
        return self._stored[index]

    def real(self, index: int) -> Tensor:
        if index not in self._real:
            stored, levels = self.stored(index), _levels(self._graph.tensors[index])
            if levels is None:
                return stored
            scale, zero = levels
            if stored.const is not None:
                self._real[index] = self._op.constant(
                    np.subtract(stored.const, zero, dtype="int64").astype(FLOAT) * scale
                )
            else:
                self._real[index] = replace(
                    self._op.DequantizeLinear(stored, scale, zero), dtype=FLOAT, shape=stored.shape
                )
        self._converter.quantised = True
        return self._real[index]

    def _quantise(self, index: int, value: Tensor) -> Tensor:
        levels = _levels(self._graph.tensors[index])
        assert levels is not None
        scale, zero = levels
        if zero.dtype.itemsize > 2 or scale.ndim:
            return self._stated(index, self._op.Cast(self._op.Round(value / scale) + zero.astype(FLOAT), to=zero.dtype))
        return self._stated(index, replace(self._op.QuantizeLinear(value, scale, zero), dtype=zero.dtype))

    def run(self, outputs: Sequence[int]) -> list[Tensor]:
        operators = [self._graph.operators[index] for index in operators_for(self._graph, outputs)]
        name = "an output"
        try:
            for operator in operators:
                name = self._converter.file.operator_name(operator)
                first = self._graph.tensors[operator.outputs[0]]
                # The converter joins the names of all that it fused, and the first is the last of them.
                self._op.origin = tensor_name(first).partition(";")[0] or f"{name}_{operator.outputs[0]}"
                self._write(name, operator)
            return [self.stored(index) for index in outputs]
        except Unsupported as reason:
            raise ModelError(
                "unsupported-op",
                f"node '{self._op.origin}' ({name}) cannot be converted: {reason}",
                "cut the graph before it with `outputs:`, or convert from the TensorFlow model",
            ) from None

    def _write(self, name: str, operator: Table) -> None:
        op, tensors = self._op, self._graph.tensors
        if name in _STATE:
            raise Unsupported("its variable has no initial value, or is used in a branch or a loop")
        inputs, outputs = listed(operator.inputs), listed(operator.outputs)
        read = self.stored if name in ops.ON_STORED else self.real
        operands = [None if index < 0 else read(index) for index in inputs]
        while operands and operands[-1] is None:
            operands.pop()
        call = Call(
            name,
            operator.builtinOptions or operator.builtinOptions2,
            bytes(listed(operator.customOptions)),
            [tensor_shape(tensors[index]) for index in outputs],
            numpy_type(tensors[outputs[0]].type),
            self._converter.subgraph,
        )
        if name not in _FORMULAS:
            results = self._leave(call, operands, outputs)
        elif operands and operands[0] and operands[0].dtype.kind == "c":
            results = [self._on_complex(call, operands[0], operands[1:])]
        else:
            made = _FORMULAS[name](op, call, *operands)
            results = [made] if isinstance(made, Tensor) else list(made)
            if name == LSTM:  # its option names the cell's own activation
                outputs += inputs[LSTM_STATE]
                self._real = {index: value for index, value in self._real.items() if index not in outputs}
            else:
                results[0] = activation(op, results[0], call.option("fusedActivationFunction"))
        for index, result in zip(outputs, results, strict=True):
            levels = None if name in ops.ON_STORED else _levels(tensors[index])
            if levels is None:
                dtype = numpy_type(tensors[index].type)
                self._stored[index] = self._stated(index, replace(result, dtype=dtype))
            elif result.const is not None and name == "DENSIFY":
                self._real[index] = result
            elif name in ops.MOVES and repr(levels) == repr(_levels(tensors[inputs[name == "SPLIT"]])):
                self._real[index] = self._stated(index, result)
            else:
                self._stored[index] = self._quantise(index, result)

    def _on_complex(self, call: Call, z: Tensor, rest: Sequence[Tensor | None]) -> Tensor:
        """A complex tensor has one more axis, of its two parts."""
        op = self._op
        if call.name not in ops.ON_COMPLEX:
            raise Unsupported("of complex numbers, only the parts and the magnitude of a real FFT are converted")
        if call.name not in ("RESHAPE", "SQUEEZE"):
            return _FORMULAS[call.name](op, call, z)  # type: ignore[return-value]
        like = _FORMULAS[call.name](op, call, op.Gather(z, np.int64(0), axis=-1), *rest)
        return op.Reshape(z, op.vector(op.Shape(like), [2]))

    def _leave(self, call: Call, operands: Sequence[Tensor | None], outputs: Sequence[int]) -> list[Tensor]:
        """An operator with no formula here may still have a definition, built in or the user's."""
        from flatbuffers import flexbuffers

        self._converter.foreign.setdefault(call.name, self._op.origin)
        try:
            options = dict(flexbuffers.Loads(call.custom))
        except Exception:  # the options are whatever bytes the operator's author chose
            options = {}
        plain = {key: value for key, value in options.items() if isinstance(value, int | float | str)}
        results = self._op.node(f"{DOMAIN}::{call.name}", operands, len(outputs), **plain)
        for result, index in zip(results, outputs, strict=True):
            tensor = self._graph.tensors[index]
            dtype = FLOAT if _levels(tensor) else numpy_type(tensor.type)
            self._op.declared.append(
                info(result.name, replace(result, dtype=dtype, shape=tensor_shape(tensor) or None))
            )
        return results


def _inputs(file: File, op: Emitter, frozen: Mapping[str, Any]) -> dict[str, Tensor]:
    for name in frozen.keys() - file.inputs.keys():
        raise UsageError("unknown-input", f"the model has no input '{name}'", did_you_mean(name, list(file.inputs)))
    ports = {}
    for name, index in file.inputs.items():
        tensor = file.graph.tensors[index]
        try:
            ports[name] = port = Tensor(op, name, numpy_type(tensor.type), tensor_shape(tensor))
        except Unsupported as reason:
            message = f"input '{name}' cannot be converted: {reason}, and devices take only numbers"
            raise ModelError("unsupported-structure", message, "export a model that takes plain tensors") from None
        if name in frozen:
            try:
                ports[name] = op.constant(fitted(frozen[name], port.dtype, port.shape))
            except Unsupported as reason:
                raise UsageError("bad-value", f"input '{name}' {reason}", f"correct inputs.{name}.value") from None
    return ports


def convert(located: Located, request: Request, folder: Path) -> dict[str, Any]:
    file = File(located)
    converter, wanted = _Converter(file), file.results(request.outputs)
    op = converter.op
    with readable(file.path):
        ports = _inputs(file, op, request.frozen)
        subgraph = _Subgraph(converter, file.graph, {file.inputs[name]: port for name, port in ports.items()})
        outputs = dict(zip(wanted, subgraph.run(list(wanted.values())), strict=True))
    for name, value in outputs.items():
        op.origin = name
        op.bind(name, value)
    # A frozen input stays declared, though nothing reads it.
    inputs = {name: replace(port, name=name, const=None) for name, port in ports.items()}
    op.save(folder, inputs, {name: replace(value, shape=None) for name, value in outputs.items()}, OPSET)
    return {
        "outputs": list(outputs),
        "notes": [],
        "quantised": converter.quantised,
        "state": file.state,
        "foreign": [
            {"op": name, "node": node, "from_library": False, "before": file.computed_inputs(name)}
            for name, node in converter.foreign.items()
        ],
    }
