"""Reads an ONNX model by running it symbolically through a Builder.

Shapes and constants are known as each node is reached, so one pass inlines functions, resolves If and unrolls loops.
"""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from edgedeploy.graph import control, experimental, schemas, sequences
from edgedeploy.graph.builder import Builder, Visit, as_results
from edgedeploy.graph.core import FLOAT, INT64, Array, CustomOp, Decline, DType, Node, Value, constant
from edgedeploy.graph.shape_rules import Sketch
from edgedeploy.graph.upgrade import upgrade
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError

Item = Value | list[Value] | None  # a tensor, a sequence, or an empty optional
Scope = ChainMap[str, Item]

_OTHER_FLOATS = ("float16", "bfloat16", "float64")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "softmax_precision", "precision")
_STANDARD = ("", "ai.onnx")


@dataclass(frozen=True)
class _Frame:
    """Where a node stands: in the main graph, a subgraph or a function."""

    scope: Scope
    opset: int
    declared: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)  # a function's attributes
    origin: str | None = None  # the caller's name, which a function's nodes carry
    depth: int = 0


class Tracer:
    """With `widen`, FP16, BF16 and FP64 tensors are read as FP32, and `narrow_floats` tells that there were some."""

    def __init__(
        self,
        op: Builder,
        functions: Iterable[onnx.FunctionProto] = (),
        custom: Mapping[str, CustomOp] | None = None,
        *,
        widen: bool = True,
    ) -> None:
        self.op = op
        self.narrow_floats = False
        self.doubts: Mapping[str, tuple[int, str]] = {}  # op -> another opset that it may be from, and the evidence
        self.foreign: Visit | None = None  # may replace a node from outside the standard as it is read
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._custom = custom or {}
        self._widen = widen
        self._weights: dict[int, tuple[Any, dict[str, Item]]] = {}

    def working_type(self, dtype: DType) -> DType:
        if not self._widen or dtype.name not in _OTHER_FLOATS:
            return dtype
        self.narrow_floats |= dtype.itemsize < 4
        return FLOAT

    def _constant(self, array: Array, name: str = "") -> Value:
        with np.errstate(over="ignore"):
            value = constant(array.astype(self.working_type(array.dtype), copy=False))
        value.name = name
        return value

    def model(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, Value],
        outputs: Sequence[str],
        weights: Mapping[str, Array] | None = None,
    ) -> list[Item]:
        """`weights` stand in for initializers whose content was not loaded into `model`."""
        graph = model.graph
        scope: Scope = ChainMap(dict(inputs), self._initializers(graph, weights or {}))
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        return self._run(graph.node, outputs, _Frame(scope, model_opset(model), declared))

    def function(
        self, body: onnx.FunctionProto, operands: Sequence[Item], attrs: Mapping[str, Any], count: int
    ) -> list[Item]:
        return self._call(body, operands, attrs, count, _Frame(ChainMap(), schemas.NEWEST))

    def _initializers(self, graph: onnx.GraphProto, given: Mapping[str, Array]) -> dict[str, Item]:
        """Read once, so that the trips of a loop share their weights."""
        if id(graph) not in self._weights:
            arrays = {t.name: given[t.name] if t.name in given else numpy_helper.to_array(t) for t in graph.initializer}
            arrays |= {sparse.values.name: schemas.read_sparse(sparse) for sparse in graph.sparse_initializer}
            self._weights[id(graph)] = graph, {name: self._constant(array, name) for name, array in arrays.items()}
        return self._weights[id(graph)][1]

    def _run(self, nodes: Sequence[onnx.NodeProto], wanted: Sequence[str], frame: _Frame) -> list[Item]:
        if frame.depth > limits.NESTING:
            raise too_deep(self.op.origin)
        order = needed_nodes(nodes, wanted, frame.scope.maps[0])
        read = {name for proto in order for name in reads(proto)} | set(wanted)
        for proto in order:
            names = list(proto.output)
            if proto.op_type not in _KEEP_OUTPUTS and proto.domain in _STANDARD:
                while len(names) > 1 and names[-1] not in read:
                    names.pop()
            with self.op.at(frame.origin or node_name(proto)), _explained(self.op.origin, proto.op_type):
                results = self._node(proto, len(names), frame)
            if len(results) < len(names):
                raise _broken(f"node '{node_name(proto)}' ({proto.op_type}) has more outputs than it can give")
            for name, result in zip(names, results, strict=False):
                frame.scope[name] = result
                if frame.depth == 0 and isinstance(result, Value) and not result.name:
                    result.name = name
        return [_lookup(frame.scope, name, "an output") for name in wanted]

    def _node(self, proto: onnx.NodeProto, count: int, frame: _Frame) -> Sequence[Item]:
        name = proto.op_type
        operands = [_lookup(frame.scope, each, f"node '{self.op.origin}'") if each else None for each in proto.input]
        while operands and operands[-1] is None and not name.startswith("Optional"):
            operands.pop()
        attrs = self._attributes(proto, frame)
        if body := self._functions.get((proto.domain, name, proto.overload)):
            return self._call(body, operands, attrs, count, frame)
        standard = proto.domain in _STANDARD and schemas.schema(name) is not None
        if standard and name == "Constant":
            return [self._constant(_constant_array(attrs))]
        if standard and name == "Identity":
            return operands
        if standard and name in control.OPERATORS:
            return control.OPERATORS[name](self.op, operands, attrs, frame.opset)
        if standard and name in sequences.OPERATORS:
            return sequences.OPERATORS[name](self.op, operands, attrs)
        tensors = [operand for operand in operands if not isinstance(operand, list)]
        if len(tensors) < len(operands) or any(isinstance(value, control.Body) for value in attrs.values()):
            raise Decline("it takes a sequence or a subgraph")
        is_defined_by_user = not standard and name in self._custom
        early = experimental.formula(name, len(tensors), attrs, frame.opset)
        if early and proto.domain in _STANDARD and not is_defined_by_user:
            return [early(self.op, *tensors, **attrs)]
        declared = [self._sketch(frame.declared.get(output)) for output in proto.output]
        if standard:
            results = upgrade(self.op, name, frame.opset, list(tensors), dict(attrs), count, declared)
            if name in self.doubts and results[0].const is None:
                other, evidence = self.doubts[name]
                if upgrade(self.op, name, other, tensors, attrs, count, declared)[0] is not results[0]:
                    raise ModelError(
                        "mixed-opset",
                        f"node '{self.op.origin}' ({name}) means one thing in opset {frame.opset}, which the model "
                        f"states, and another in opset {other}; the model mixes opsets, since {evidence}",
                        "export it again at one opset, or restore the opset number that it was exported with",
                    )
            return results
        results = self.op.node(self._custom.get(name) or f"{proto.domain}::{name}", tensors, attrs, count, declared)
        made = results[0].node
        replacement = self.foreign(self.op, made) if self.foreign and made and "::" in made.op else None
        return as_results(made, replacement) if made and replacement else results

    def _attributes(self, proto: onnx.NodeProto, frame: _Frame) -> dict[str, Any]:
        attrs = {}
        for attribute in proto.attribute:
            if attribute.ref_attr_name:
                if attribute.ref_attr_name in frame.arguments:
                    attrs[attribute.name] = frame.arguments[attribute.ref_attr_name]
            elif attribute.type == onnx.AttributeProto.GRAPH:
                attrs[attribute.name] = self._body(attribute.g, frame)
            else:
                attrs[attribute.name] = schemas.read_attribute(attribute)
        if proto.domain in _STANDARD and proto.op_type != "BitCast":
            for key in _TYPE_ATTRIBUTES:
                if isinstance(attrs.get(key), int) and attrs[key]:
                    attrs[key] = schemas.type_code(self.working_type(schemas.numpy_type(attrs[key])))
            if proto.op_type == "ConstantOfShape" and "value" in attrs:
                attrs["value"] = self._constant(attrs["value"]).array
        return attrs

    def _sketch(self, declared: onnx.TypeProto | None) -> Sketch | None:
        if declared is None or not declared.tensor_type.elem_type:
            return None
        tensor = declared.tensor_type
        dims = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
        return self.working_type(schemas.numpy_type(tensor.elem_type)), dims if tensor.HasField("shape") else None

    def _body(self, graph: onnx.GraphProto, frame: _Frame) -> control.Body:
        names = [port.name for port in graph.input]
        results = [port.name for port in graph.output]
        inner = replace(frame, declared={info.name: info.type for info in graph.value_info}, depth=frame.depth + 1)

        def run(arguments: Sequence[Item], captured: Mapping[str, Item]) -> list[Item]:
            if len(arguments) != len(names):
                raise Decline(f"its body takes {len(names)} values, and gets {len(arguments)}")
            local = dict(zip(names, arguments, strict=True))
            scope = ChainMap(local, self._initializers(graph, {}), dict(captured), *frame.scope.maps)
            return self._run(graph.node, results, replace(inner, scope=scope))

        free = {name: _lookup(frame.scope, name, f"node '{self.op.origin}'") for name in free_names(graph)}
        return control.Body(run, free)

    def _call(
        self, body: onnx.FunctionProto, operands: Sequence[Item], attrs: Mapping[str, Any], count: int, frame: _Frame
    ) -> list[Item]:
        local: dict[str, Item] = dict.fromkeys(body.input) | dict(zip(body.input, operands, strict=False))
        defaults = {attribute.name: schemas.read_attribute(attribute) for attribute in body.attribute_proto}
        opset = next((each.version for each in body.opset_import if each.domain in _STANDARD), frame.opset)
        inner = _Frame(ChainMap(local), opset, {}, defaults | dict(attrs), self.op.origin, frame.depth + 1)
        return self._run(body.node, body.output[:count], inner)


# Operators whose number of outputs is part of their meaning.
_KEEP_OUTPUTS = frozenset({"Split", "If", "Loop", "Scan", "SequenceMap", "BatchNormalization", "Attention"})


def function_body(op: Builder, node: Node) -> list[Value | None]:
    """The decomposition that the ONNX standard gives for a node."""
    known = schemas.schema(node.op)
    if known is None:
        raise Decline("it is not a standard operator")
    native: Any = known.native
    names = ["" if value is None else f"i{index}" for index, value in enumerate(node.operands)]
    results = [f"o{index}" for index in range(len(node.outputs))]
    if native.has_context_dependent_function:
        proto = schemas.node_proto(node.op, names, results, node.attrs, known).SerializeToString()
        types = [schemas.type_proto(v.dtype, v.known_dims) if v else onnx.TypeProto() for v in node.operands]
        version = max(native.context_dependent_function_opset_versions)
        text = native.get_context_dependent_function_with_opset_version(
            version, proto, [each.SerializeToString() for each in types]
        )
    elif native.has_function:
        text = native.get_function_with_opset_version(max(native.function_opset_versions))
    else:
        raise Decline("the standard gives no decomposition")
    body = onnx.FunctionProto.FromString(text)
    if not body.node:
        raise Decline("the standard gives no decomposition for this form")
    defined = {name for each in body.node for name in each.output}
    count = max(index for index, name in enumerate(body.output[: len(results)]) if name in defined) + 1
    for name in set(body.output[:count]) - defined:  # an optional output that this form does not have
        body.input.append(name)
    try:
        items = Tracer(op).function(body, node.operands, node.attrs, count)
    except ModelError as error:
        if error.code not in ("invalid-node", "invalid-graph", "unsupported-structure"):
            raise
        raise Decline(f"the standard's decomposition fails here: {error.message}") from None
    return [item if isinstance(item, Value) else None for item in items]


def model_opset(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in _STANDARD), schemas.NEWEST)


def node_name(proto: onnx.NodeProto) -> str:
    return proto.name or next((name for name in proto.output if name), proto.op_type)


def too_deep(origin: str) -> ModelError:
    return ModelError(
        "nesting-too-deep",
        f"subgraphs and functions nest more than {limits.NESTING} deep at node '{origin}'",
        "check for a function that calls itself, or flatten the control flow",
    )


def reads(proto: onnx.NodeProto, depth: int = 0) -> list[str]:
    names = [name for name in proto.input if name]
    for attribute in proto.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            if depth >= limits.NESTING:
                raise too_deep(node_name(proto))
            names += free_names(attribute.g, depth + 1)
    return names


def free_names(graph: onnx.GraphProto, depth: int = 0) -> list[str]:
    """The outer tensors that a subgraph reads."""
    local = {each.name for each in (*graph.input, *graph.initializer)} | {n for node in graph.node for n in node.output}
    read = [*(name for node in graph.node for name in reads(node, depth)), *(port.name for port in graph.output)]
    return [name for name in dict.fromkeys(read) if name not in local]


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], wanted: Iterable[str], given: Mapping[str, object]
) -> list[onnx.NodeProto]:
    """The nodes behind `wanted`, each after those that it reads, in whatever order they were stored."""
    stored = list(nodes)
    producers = {name: index for index, node in enumerate(stored) for name in node.output if name and name not in given}
    order: list[onnx.NodeProto] = []
    state: dict[int, bool] = {}
    stack = [(producers[name], False) for name in reversed(list(wanted)) if name in producers]
    while stack:
        index, ready = stack.pop()
        if ready:
            state[index] = True
            order.append(stored[index])
        elif index not in state:
            state[index] = False
            stack.append((index, True))
            stack += [(producers[name], False) for name in reversed(reads(stored[index])) if name in producers]
        elif not state[index]:
            raise _broken(f"node '{node_name(stored[index])}' depends on its own output")
    return order


def _broken(message: str) -> ModelError:
    return ModelError("invalid-graph", message, "export the model again; if it was edited, undo the last edit")


def _lookup(scope: MutableMapping[str, Item], name: str, reader: str) -> Item:
    try:
        return scope[name]
    except KeyError:
        raise _broken(f"{reader} reads '{name}', which nothing in the model produces") from None


@contextlib.contextmanager
def _explained(origin: str, op_type: str) -> Iterator[None]:
    """A node whose operands or attributes make no sense shows up as an indexing error deep in the builder."""
    try:
        yield
    except Decline as reason:
        if type(reason) is not Decline:
            raise
        raise ModelError(
            "unsupported-structure",
            f"node '{origin}' ({op_type}) cannot be converted: {reason}",
            "cut the graph before it with `outputs:`, or fix its shapes in the recipe",
        ) from None
    except (KeyError, IndexError, ValueError, ZeroDivisionError) as error:
        raise _broken(f"node '{origin}' ({op_type}) is malformed ({type(error).__name__}: {error})") from error


def _constant_array(attrs: Mapping[str, Any]) -> Array:
    ((key, value),) = attrs.items()
    dtype = FLOAT if "float" in key else INT64 if "int" in key else object if "string" in key else None
    return np.asarray(value, dtype)
