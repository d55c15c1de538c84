"""Writes ONNX nodes for formulas. It infers no shapes, since a source is imported before its shapes are pinned."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

Array = npt.NDArray[Any]
Shape = tuple[int | None, ...]

MODEL, WEIGHTS = "model.onnx", "weights.bin"
_LARGE = 4096  # bytes
_RESULT_TYPES = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf"), np.dtype(bool)),
    **dict.fromkeys(("Shape", "Size", "ArgMax", "ArgMin", "NonZero", "SequenceLength"), np.dtype("int64")),
}


class Unsupported(Exception):
    """This form of an operator has no formula. The message says what about it."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """`shape` and `const` hold what the source states, and are None for a formula's own results."""

    op: Emitter
    name: str
    dtype: np.dtype[Any]
    shape: Shape | None = None
    const: Array | None = None
    __array_ufunc__ = None

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise Unsupported("the rank of an operand is not known")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def array(self) -> Array:
        if self.const is None:
            raise Unsupported("an operand that must be a constant is computed at run time")
        return self.const

    def ints(self) -> list[int]:
        return [int(item) for item in self.array.reshape(-1)]

    def __add__(self, other: Any) -> Tensor:
        return self.op.Add(self, other)

    def __sub__(self, other: Any) -> Tensor:
        return self.op.Sub(self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return self.op.Sub(other, self)

    def __mul__(self, other: Any) -> Tensor:
        return self.op.Mul(self, other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.op.Div(self, other)


class Emitter:
    """`op.Relu(x)` adds a node. A number takes the type of the tensor beside it, and a list is int64."""

    def __init__(self) -> None:
        self.origin = ""  # the user's name for what is being written, which every node carries
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Array] = {}
        self.declared: list[onnx.ValueInfoProto] = []
        self._count = 0

    def fresh(self, hint: str | None = None) -> str:
        self._count += 1
        return f"{hint or self.origin}~{self._count}"

    def constant(self, data: Any, dtype: npt.DTypeLike | None = None, name: str | None = None) -> Tensor:
        array = np.asarray(data, dtype)
        name = name or self.fresh()
        self.weights[name] = array
        return Tensor(self, name, array.dtype, array.shape, array)

    def __getattr__(self, op_type: str) -> Callable[..., Tensor]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **attrs: self.node(op_type, operands, 1, **attrs)[0]

    def node(self, op_type: str, operands: Sequence[Any], count: int, /, **attrs: Any) -> list[Tensor]:
        """`op_type` may be `domain::name`. Every result is taken to have the type of the first."""
        typed = operands[1:] if op_type == "Where" else operands
        dtype = next((each.dtype for each in typed if isinstance(each, Tensor)), np.dtype("float32"))
        names = [self._name(operand, dtype) for operand in operands]
        if "to" in attrs and "::" not in op_type:
            dtype = np.dtype(attrs["to"])
            attrs["to"] = helper.np_dtype_to_tensor_dtype(dtype)
        results = [Tensor(self, self.fresh(), _RESULT_TYPES.get(op_type, dtype)) for _ in range(count)]
        domain, _, name = op_type.rpartition("::")
        node = helper.make_node(name, names, [each.name for each in results], self.origin, domain=domain)
        for key, value in attrs.items():
            kind = onnx.AttributeProto.INTS if isinstance(value, list | tuple) and not value else None
            node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        self.nodes.append(node)
        return results

    def _name(self, operand: Any, dtype: np.dtype[Any]) -> str:
        if operand is None or isinstance(operand, Tensor):
            return operand.name if operand else ""
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand).name
        return self.constant(operand, "int64" if isinstance(operand, list | tuple) else dtype).name

    def cast(self, x: Tensor, dtype: npt.DTypeLike) -> Tensor:
        if x.dtype == dtype:
            return x
        if x.const is not None:
            return self.constant(x.const.astype(dtype))
        return Tensor(self, self.Cast(x, to=dtype).name, np.dtype(dtype), x.shape)

    def vector(self, *parts: Tensor | Sequence[int]) -> Tensor:
        """Integers of any rank, joined into one int64 vector."""
        flat = [
            self.constant(part, "int64")
            if not isinstance(part, Tensor)
            else self.Reshape(self.cast(part, "int64"), [-1])
            if part.const is None
            else self.constant(part.ints(), "int64")
            for part in parts
        ]
        return flat[0] if len(flat) == 1 else self.Concat(*flat, axis=0)

    def bind(self, name: str, value: Tensor) -> None:
        if name != value.name:
            self.nodes.append(helper.make_node("Identity", [value.name], [name], self.origin))

    def subgraph(self, like: Sequence[Tensor], build: Callable[[list[Tensor]], Sequence[Tensor]]) -> onnx.GraphProto:
        """The nodes that `build` writes, given arguments with the types and shapes of `like`."""
        outer, origin, self.nodes = self.nodes, self.origin, []
        arguments = [Tensor(self, self.fresh(), each.dtype, each.shape) for each in like]
        results = build(arguments)
        inner, self.nodes, self.origin = self.nodes, outer, origin
        inputs, outputs = ([onnx.ValueInfoProto(name=each.name) for each in side] for side in (arguments, results))
        return helper.make_graph(inner, self.fresh(), inputs, outputs)

    def save(self, folder: Path, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], opset: int) -> None:
        """Large weights go to a file of their own, so that none is copied and the model may pass 2 GB."""
        given, results = ([info(name, value) for name, value in side.items()] for side in (inputs, outputs))
        graph = helper.make_graph(self.nodes, "source", given, results, value_info=self.declared)
        read, domains = set(outputs), {""}
        for node in all_nodes(self.nodes):
            read.update(node.input)
            read.update(port.name for attribute in node.attribute for port in attribute.g.output)
            domains.add(node.domain)
        with (folder / WEIGHTS).open("wb") as file:
            for name, array in self.weights.items():
                if name not in read:
                    continue
                if array.nbytes < _LARGE or array.dtype.kind not in "biuf":
                    graph.initializer.append(numpy_helper.from_array(array, name))
                    continue
                code = helper.np_dtype_to_tensor_dtype(array.dtype)
                tensor = graph.initializer.add(name=name, dims=array.shape, data_type=code, data_location="EXTERNAL")
                for key, value in (("location", WEIGHTS), ("offset", file.tell()), ("length", array.nbytes)):
                    tensor.external_data.add(key=key, value=str(value))
                file.write(np.ascontiguousarray(array).data)
        imports = [helper.make_opsetid(domain, 1 if domain else opset) for domain in sorted(domains)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10, producer_name="edgedeploy")
        (folder / MODEL).write_bytes(model.SerializeToString())


def fitted(value: Any, dtype: np.dtype[Any], shape: Shape | None) -> Array:
    """A recipe's value for an input of this type and shape. One number fills the whole input."""
    try:
        array = np.asarray(value, dtype)
        if dtype.kind in "biu" and not np.array_equal(array, value):
            raise ValueError
        if shape is None:
            return array
        given = (1,) * (len(shape) - array.ndim) + array.shape
        return np.broadcast_to(array, [size or other for size, other in zip(shape, given, strict=True)])
    except (ValueError, TypeError, OverflowError):
        stated = "" if shape is None else f" {list(shape)}".replace("None", "?")
        raise Unsupported(f"is {dtype.name}{stated}, which cannot hold the value {value!r}") from None


def info(name: str, value: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """These nodes and those of their subgraphs."""
    found = list(nodes)
    for node in found:
        found += [inner for attribute in node.attribute if attribute.HasField("g") for inner in attribute.g.node]
    return found


def operands(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and the names that its subgraphs read, which may be tensors from outside."""
    return [name for each in all_nodes([node]) for name in each.input]
