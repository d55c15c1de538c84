"""Runs one node: in NumPy where that is plain, otherwise in ONNX Runtime or ONNX's reference."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgedeploy.graph import ort, schemas
from edgedeploy.graph.core import Array, Decline, Node
from edgedeploy.graph.downgrade import downgrade
from edgedeploy.graph.sizes import slice_range


class CannotRun(Exception):
    """No runtime here can run a node or a graph on these values. The message says why."""


def _slice(node: Node, x: Array, starts: Array, ends: Array, axes: Array, steps: Array) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes.tolist(), starts.tolist(), ends.tolist(), steps.tolist(), strict=True):
        taken = slice_range(x.shape[axis], start, end, step)
        index[axis] = slice(taken.start, taken.stop if taken.stop >= 0 else None, step)
    return x[tuple(index)]


def _divide(node: Node, a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _fill(node: Node, shape: Array) -> Array:
    return np.broadcast_to(node.attribute("value", np.zeros(1, "float32")).reshape(()), tuple(shape))


def _ufunc(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda node, *arrays: function(*arrays)


def _variadic(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda node, *arrays: functools.reduce(function, arrays)


_NUMPY: dict[str, Any] = {
    "Abs": _ufunc(np.abs),
    "Add": _ufunc(np.add),
    "And": _ufunc(np.logical_and),
    "Cast": lambda node, x: x.astype(schemas.numpy_type(node.attrs["to"])),
    "Ceil": _ufunc(np.ceil),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "ConstantOfShape": _fill,
    "Div": _divide,
    "Equal": _ufunc(np.equal),
    "Expand": lambda node, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Floor": _ufunc(np.floor),
    "Gather": lambda node, x, indices: np.take(x, indices, node.attrs["axis"]),
    "Greater": _ufunc(np.greater),
    "Less": _ufunc(np.less),
    "Max": _variadic(np.maximum),
    "Min": _variadic(np.minimum),
    "Mul": _ufunc(np.multiply),
    "Neg": _ufunc(np.negative),
    "Not": _ufunc(np.logical_not),
    "Or": _ufunc(np.logical_or),
    "Reshape": lambda node, x, shape: x.reshape(node.output.shape),
    "Slice": _slice,
    "Sqrt": _ufunc(np.sqrt),
    "Sub": _ufunc(np.subtract),
    "Tile": _ufunc(np.tile),
    "Transpose": lambda node, x: x.transpose(node.attrs["perm"]),
    "Where": _ufunc(np.where),
}


def fold(node: Node) -> list[Array]:
    """The outputs of a node whose inputs are all constants."""
    arrays = [None if value is None else value.array for value in node.operands]
    if node.op in _NUMPY and all(value.dtype.kind in "biuf" for value in (*node.inputs, node.output)):
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(_NUMPY[node.op](node, *arrays))]
        except (ValueError, IndexError) as error:
            raise CannotRun(str(error)) from None
    return run_node(node, arrays, len(node.outputs))


def _model(node: Node, arrays: Sequence[Array | None], count: int, opset: int) -> onnx.ModelProto:
    op, operands, attrs = downgrade(node, opset)
    given = {value: array for value, array in zip(node.operands, arrays, strict=True) if value and array is not None}
    names = ["" if value is None else f"i{index}" for index, value in enumerate(operands)]
    results = [f"o{index}" for index in range(count)]
    weights = [
        onnx.numpy_helper.from_array(np.asarray(given.get(value, value.const)), name)
        for name, value in zip(names, operands, strict=True)
        if value is not None
    ]
    proto = schemas.node_proto(op, names, results, attrs, schemas.schema(op, opset))
    graph = helper.make_graph([proto], "node", [], [onnx.ValueInfoProto(name=name) for name in results], weights)
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(proto.domain, 1)] if proto.domain else [])]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run_reference(node: Node, arrays: Sequence[Array | None], count: int) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(_model(node, arrays, count, schemas.NEWEST)).run(None, {})
    except MemoryError:
        raise
    except Exception as error:  # the reference raises whatever NumPy does
        raise CannotRun(str(error).strip().partition("\n")[0] or type(error).__name__) from None
    types: list[Any] = [value.dtype for value in node.outputs] or [None] * count
    return [np.asarray(result, dtype) for result, dtype in zip(results, types, strict=True)]


def run_node(node: Node, arrays: Sequence[Array | None], count: int) -> list[Array]:
    if node.custom:
        results = node.custom.reference([array for array in arrays if array is not None], node.attrs)
        return [np.asarray(result, value.dtype) for result, value in zip(results, node.outputs, strict=True)]
    if "captures" in node.attrs:
        raise CannotRun("it holds a subgraph")
    if not ort.distrusts(node):
        try:
            return ort.Session(_model(node, arrays, count, ort.OPSET).SerializeToString()).run({})
        except (Decline, ort.OrtError):
            pass
    return run_reference(node, arrays, count)
