"""A TFLite flatbuffer: its tensors, its ports and its operators' options."""

from __future__ import annotations

import contextlib
import importlib.util
import math
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from edgedeploy.graph.core import Array, DType
from edgedeploy.sources.emit import Shape, Unsupported
from edgedeploy.sources.tflite.state import make_stateless
from edgedeploy.sources.values import Located, Request
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.support.model_files import damaged

Table = Any  # an object of the generated schema
_TYPE_NAMES = {"INT4": "int8", "UINT4": "uint8", "BFLOAT16": "float32"}


@cache
def schema() -> Any:
    """Loaded by its path, since importing LiteRT's package would load its native libraries into this process."""
    package = importlib.util.find_spec("ai_edge_litert")
    assert package and package.origin
    spec = importlib.util.spec_from_file_location(
        "tflite_schema", Path(package.origin).with_name("schema_py_generated.py")
    )
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def enum_name(enum: str, value: int) -> str:
    return next(
        (name for name, each in vars(getattr(schema(), enum)).items() if name.isupper() and each == value), str(value)
    )


def numpy_type(code: int) -> DType:
    name = enum_name("TensorType", code)
    if name in ("STRING", "RESOURCE", "VARIANT") or not name.startswith(
        ("FLOAT", "BFLOAT", "INT", "UINT", "BOOL", "COMPLEX")
    ):
        raise Unsupported(f"it uses a {name.lower()} tensor")
    try:
        return np.dtype(_TYPE_NAMES.get(name, name.lower()))
    except TypeError:
        raise Unsupported(f"it uses a tensor of type {name}") from None


def listed(vector: Any) -> list[Any]:
    """A flatbuffer's vector, which is None when it is empty."""
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else list(vector)


def tensor_name(tensor: Table) -> str:
    return (tensor.name or b"").decode(errors="replace")


def tensor_shape(tensor: Table) -> Shape:
    return tuple(None if size < 0 else size for size in listed(tensor.shapeSignature) or listed(tensor.shape))


def operators_for(graph: Table, outputs: Iterable[int]) -> list[int]:
    """The indices of the operators that these tensors need, in their order."""
    needed, found = set(outputs), []
    for index, operator in reversed(list(enumerate(listed(graph.operators)))):
        updated = [each for each in listed(operator.inputs) if each >= 0 and graph.tensors[each].isVariable]
        if needed.intersection([*listed(operator.outputs), *updated]):
            needed.update(listed(operator.inputs))
            found.append(index)
    return found[::-1]


@contextlib.contextmanager
def readable(path: Path) -> Iterator[None]:
    """A flatbuffer has no checksum, so damage shows as an offset or an index that leads nowhere."""
    try:
        yield
    except (struct.error, IndexError, ValueError, TypeError, AttributeError) as error:
        raise damaged(path.name, "it refers to data that it does not hold") from error


class File:
    def __init__(self, located: Located) -> None:
        self.path = located.path
        self._data = self.path.read_bytes()
        with readable(self.path):
            self.model = schema().ModelT.InitFromPackedBuf(self._data, 0)
            self.index, self.inputs, self.outputs = self._ports(located.source.signature)
            self.graph, self.is_edited = self.model.subgraphs[self.index], False
            self.state = make_stateless(self)

    def _ports(self, wanted: str | None) -> tuple[int, dict[str, int], dict[str, int]]:
        """A chosen signature gives its keys as names. Otherwise the tensors' own names serve."""
        if wanted is None:
            graph = self.model.subgraphs[0]
            inputs, outputs = (_named(graph, listed(side)) for side in (graph.inputs, graph.outputs))
            return 0, inputs, outputs
        signatures = {each.signatureKey.decode(): each for each in listed(self.model.signatureDefs)}
        if wanted not in signatures:
            hint = did_you_mean(wanted, list(signatures)) if signatures else "it has none: remove source.signature"
            raise UsageError("unknown-signature", f"{self.path.name} has no signature '{wanted}'", hint)
        chosen = signatures[wanted]
        sides = (chosen.inputs, chosen.outputs)
        inputs, outputs = ({port.name.decode(): port.tensorIndex for port in listed(side)} for side in sides)
        return chosen.subgraphIndex, inputs, outputs

    def results(self, names: tuple[str, ...] | None) -> dict[str, int]:
        if names is None:
            return self.outputs
        known = {tensor_name(tensor): index for index, tensor in enumerate(self.graph.tensors)} | self.outputs
        for name in names:
            if name not in known:
                raise UsageError("unknown-output", f"the model has no tensor '{name}'", did_you_mean(name, list(known)))
        found = {name: known[name] for name in names}
        for _ in self.state:  # the state that they read must be carried, and its next value may read more
            operators = (self.graph.operators[index] for index in operators_for(self.graph, found.values()))
            read = {index for operator in operators for index in listed(operator.inputs)}
            found |= {s["output"]: known[s["output"]] for name, s in self.state.items() if self.inputs[name] in read}
        return found

    def save(self, path: Path) -> None:
        """From now on it stands for that file."""
        import flatbuffers

        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        self.path, self._data = path, bytes(builder.Output())
        path.write_bytes(self._data)

    def slots(self) -> tuple[int, int]:
        """Where in the file the offsets of the subgraph's lists of outputs and of operators are."""
        table = schema().Model.GetRootAs(self._data, 0).Subgraphs(self.index)._tab
        return table.Pos + table.Offset(8), table.Pos + table.Offset(10)

    def computed_inputs(self, operator_name: str) -> list[str]:
        """The tensors at which to cut the graph before these operators."""
        operators = listed(self.graph.operators)
        made = {
            index for each in operators if self.operator_name(each) != operator_name for index in listed(each.outputs)
        }
        read = (
            index for each in operators if self.operator_name(each) == operator_name for index in listed(each.inputs)
        )
        return [tensor_name(self.graph.tensors[index]) for index in dict.fromkeys(read) if index in made]

    def operator_name(self, operator: Table) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        name = enum_name("BuiltinOperator", max(code.builtinCode, code.deprecatedBuiltinCode))
        return code.customCode.decode(errors="replace") if name == "CUSTOM" else name

    def content(self, tensor: Table) -> Array | None:
        """A constant's stored values, dense and in its own type."""
        buffer = self.model.buffers[tensor.buffer]
        data = buffer.data if buffer.offset <= 1 else np.frombuffer(self._data, "uint8", buffer.size, buffer.offset)
        shape, kind = listed(tensor.shape), enum_name("TensorType", tensor.type)
        if data is None or not len(data):
            return np.zeros(shape, numpy_type(tensor.type)) if 0 in shape and tensor.shapeSignature is None else None
        if kind.endswith("INT4"):
            pairs = np.stack([data << 4, data], axis=1).view(numpy_type(tensor.type))
            values = (pairs >> 4).reshape(-1)
        elif kind == "BFLOAT16":
            values = (data.view("uint16").astype("uint32") << 16).view("float32")
        else:
            values = data.view(numpy_type(tensor.type))
        return (
            _densify(values, shape, tensor.sparsity) if tensor.sparsity else values[: math.prod(shape)].reshape(shape)
        )


def _named(graph: Table, indices: list[int]) -> dict[str, int]:
    names = [tensor_name(graph.tensors[index]) for index in indices]
    return {
        name if name and names.count(name) == 1 else f"{name}#{index}": index
        for name, index in zip(names, indices, strict=True)
    }


def _densify(values: Array, shape: list[int], sparsity: Table) -> Array:
    """Each level of the traversal is dense, or compressed as a row of a CSR matrix. The last levels may be blocks."""
    order, blocked, levels = listed(sparsity.traversalOrder), listed(sparsity.blockMap), sparsity.dimMetadata
    positions = np.zeros((1, 0), "int64")  # a row for each entry of the level
    for level in levels:
        if enum_name("DimensionType", level.format) == "DENSE":
            counts, indices = level.denseSize, np.tile(np.arange(level.denseSize), len(positions))
        else:
            counts, indices = np.diff(listed(level.arraySegments.values)), np.array(listed(level.arrayIndices.values))
        positions = np.column_stack([np.repeat(positions, counts, axis=0), np.asarray(indices, "int64")])
    coordinates = [positions[:, order.index(axis)] for axis in range(len(shape))]
    for number, axis in enumerate(blocked):
        depth = order.index(len(shape) + number)
        coordinates[axis] = coordinates[axis] * levels[depth].denseSize + positions[:, depth]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(coordinates)] = values[: len(positions)]
    return dense


def reference_job(located: Located, request: Request, folder: Path) -> dict[str, Any]:
    """What the LiteRT worker needs to run this part of the model."""
    file = File(located)
    outputs = file.results(request.outputs)
    if file.is_edited:
        file.save(folder / "stateless.tflite")
    is_cut = {i for i in outputs.values() if not file.graph.tensors[i].isVariable} != set(listed(file.graph.outputs))
    return {
        "path": file.path,
        "subgraph": file.index,
        "inputs": file.inputs,
        "outputs": outputs,
        "cut": {"slots": file.slots(), "operators": operators_for(file.graph, outputs.values())} if is_cut else None,
    }
