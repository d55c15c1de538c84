"""The ONNX operator schemas, and conversion between their protobuf forms and plain values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, cast

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgedeploy.graph import traits
from edgedeploy.graph.core import Array, Dims, DType

NEWEST = onnx.defs.onnx_opset_version()


# op -> (the opset that made the change, {attribute: (its position as an input, its type there)}).
# A type of None means the type of the first input.
ATTRIBUTES_THAT_BECAME_INPUTS: dict[str, tuple[int, dict[str, tuple[int, str | None]]]] = {
    "Clip": (11, {"min": (1, None), "max": (2, None)}),
    "DFT": (20, {"axis": (2, "int64")}),
    "Dropout": (12, {"ratio": (1, "float32")}),
    "Pad": (11, {"pads": (1, "int64"), "value": (2, None)}),
    "Slice": (10, {"starts": (1, "int64"), "ends": (2, "int64"), "axes": (3, "int64")}),
    "Split": (13, {"split": (1, "int64")}),
    "Squeeze": (13, {"axes": (1, "int64")}),
    "TopK": (10, {"k": (1, "int64")}),
    "Unsqueeze": (13, {"axes": (1, "int64")}),
    "Upsample": (9, {"scales": (1, "float32")}),
    **{op: (13 if op == "ReduceSum" else 18, {"axes": (1, "int64")}) for op in traits.REDUCTIONS},
}


class Schema:
    """An operator's schema at one opset, read once: the bindings rebuild each property on every access."""

    def __init__(self, native: onnx.defs.OpSchema) -> None:
        self.native = native
        self.since: int = native.since_version
        self.kinds = {name: int(cast("int", attribute.type)) for name, attribute in native.attributes.items()}
        self.required = {name for name, attribute in native.attributes.items() if attribute.required}
        self.defaults = {
            name: read_attribute(attribute.default_value)
            for name, attribute in native.attributes.items()
            if attribute.default_value.type
        }
        self.input_names = [formal.name for formal in native.inputs]
        self._groups = [formal.type_str for formal in native.inputs]
        self._types = [frozenset(formal.types) for formal in native.inputs]
        self.output_types = [frozenset(formal.types) for formal in native.outputs]
        self.min_inputs: int = native.min_input
        self.max_inputs: int = native.max_input
        self.min_outputs: int = native.min_output
        self.max_outputs: int = native.max_output

    def group(self, index: int) -> str:
        """Inputs of one group have one type."""
        return self._groups[min(index, len(self._groups) - 1)]

    def takes(self, index: int, dtype: DType) -> bool:
        return type_string(dtype) in self._types[min(index, len(self._types) - 1)]

    def only_float(self, index: int) -> bool:
        return self.takes(index, np.dtype("float32")) and not self.takes(index, np.dtype("int64"))


@cache
def schema(op: str, opset: int = NEWEST) -> Schema | None:
    try:
        return Schema(onnx.defs.get_schema(op, opset, ""))
    except onnx.defs.SchemaError:
        return None


@cache
def type_code(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@cache
def numpy_type(code: int) -> DType:
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


@cache
def type_string(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(type_code(dtype)).lower()})"


def type_proto(dtype: DType, dims: Dims | None) -> onnx.TypeProto:
    shape = None if dims is None else [dim if isinstance(dim, int) else symbol(dim.name, dim.factor) for dim in dims]
    return helper.make_tensor_type_proto(type_code(dtype), shape)


def symbol(name: str, factor: int) -> str:
    return name if factor == 1 else f"{name}_times_{factor}"


def read_sparse(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense


def read_attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, onnx.SparseTensorProto):
        return read_sparse(value)
    if isinstance(value, list):
        return tuple(item.decode(errors="surrogateescape") if isinstance(item, bytes) else item for item in value)
    return value


def plain(value: Any) -> Any:
    """An attribute as nodes hold it: hashable, unless it is a tensor."""
    if isinstance(value, (list, tuple, range)):
        return tuple(plain(item) for item in value)
    if isinstance(value, np.generic):
        value = value.item()
    return type_code(value) if isinstance(value, np.dtype) else int(value) if isinstance(value, bool) else value


def node_proto(
    op: str, inputs: Iterable[str], outputs: Iterable[str], attrs: Mapping[str, Any], known: Schema | None
) -> onnx.NodeProto:
    domain, _, name = op.rpartition("::")
    proto = onnx.NodeProto(op_type=name, input=inputs, output=outputs, domain=domain or None)
    for key, value in attrs.items():
        kind = known.kinds.get(key) if known else None
        if kind == onnx.AttributeProto.FLOAT:
            value = float(value)
        elif kind == onnx.AttributeProto.FLOATS:
            value = [float(item) for item in value]
        elif isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        elif isinstance(value, str):
            value = value.encode(errors="surrogateescape")
        elif kind is None and isinstance(value, tuple) and not value:
            kind = onnx.AttributeProto.INTS
        proto.attribute.append(helper.make_attribute(key, value, attr_type=kind))
    return proto
