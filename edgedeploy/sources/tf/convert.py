"""Writes a cut of a TensorFlow model as ONNX."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import numpy_helper
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from ..emit import Array, Emitter, Tensor, Unsupported, fitted, info
from ..refusal import Refusal, cause
from . import graphs, plain_ops, registry
from .control import Control, Function
from .frames import Frames, Regions, Rename, with_ranks
from .graphs import node_of
from .models import Cut, Model
from .ops import COMPLEX, FORMULAS, Node

_RANDOM = ("Random", "Multinomial", "TruncatedNormal", "ParameterizedTruncatedNormal", "SampleDistortedBoundingBox")
_CALLS = re.compile(r"^((Stateful)?PartitionedCall(_\d+)?/)+")  # what inlining puts before the user's names
_LEFT_WHOLE = ("CombinedNonMaxSuppression", "VarHandleOp")


class _Converter:
    def __init__(self, graph: Any, weights: Mapping[str, Array]) -> None:
        self.op = Emitter()
        self.foreign: dict[str, str] = {}  # an op that stays as it is -> a node of it
        self._graph = graph
        self._weights = weights
        self._control = Control(self.op, self._function, self._call)
        self._formulas = {name: partial(formula, self.op) for name, formula in FORMULAS.items()}
        self._formulas |= self._control.formulas()  # type: ignore[arg-type]
        self._converted: dict[Any, tuple[onnx.GraphProto, Frames]] = {}
        self._calls = 0

    def tensor(self, name: str, source: Any) -> Tensor:
        opaque = source.dtype in (tf.resource, tf.variant)
        dtype = np.dtype("float32" if opaque else source.dtype.as_numpy_dtype)
        shape = None if opaque or source.shape.rank is None else tuple(source.shape)
        const = self.op.weights.get(name)
        return Tensor(self.op, name, dtype, shape, None if const is None else np.asarray(const))

    def _function(self, node: Node, attribute: Any, arguments: Sequence[Any]) -> Function:
        definition = self._graph._functions[attribute.name].cached_definition
        with self._graph.as_default():
            stored = definition.attr["_input_shapes"].list.shape if "_input_shapes" in definition.attr else []
            shapes = [
                tf.TensorShape(stored[index]) if each.shape.rank is None and stored else each.shape
                for index, each in enumerate(arguments)
            ]
            try:
                return function_def_to_graph(definition, input_shapes=shapes)
            except ValueError:  # the shapes that it was saved with disagree
                return function_def_to_graph(definition)

    def _call(self, function: Function, operands: Sequence[Tensor]) -> list[Tensor]:
        self._calls += 1
        return self.write(function, function.inputs, function.outputs, operands, f"{self._calls}|")

    def write(
        self, graph: Any, inputs: Sequence[Any], outputs: Sequence[Any], operands: Sequence[Tensor], prefix: str
    ) -> list[Tensor]:
        """Writes a graph's nodes, with `prefix` before the names of its tensors."""
        op, scope = self.op, self.op.origin
        bound = {port.name: operand.name for port, operand in zip(inputs, operands, strict=True)}
        wanted = [name for name in dict.fromkeys(tensor.name for tensor in outputs) if name not in bound]

        def rename(name: str) -> str:
            return name and (bound.get(name) or prefix + name)

        def write_node(node: onnx.NodeProto, rename: Rename) -> None:
            op.origin = f"{scope.rpartition('/')[0]}/{_CALLS.sub('', node.name)}".lstrip("/")
            self._write_node(node, graph, rename)

        if wanted:
            proto, frames = self._converted.get(graph) or self._convert(graph, list(bound), wanted)
            op.weights.update({rename(each.name): _real(numpy_helper.to_array(each)) for each in proto.initializer})
            Regions(proto, graph, frames, self._control, write_node).write(wanted, 0, rename)
        op.origin = scope
        return [self.tensor(rename(tensor.name), tensor) for tensor in outputs]

    def _convert(self, graph: Any, inputs: list[str], outputs: list[str]) -> tuple[onnx.GraphProto, Frames]:
        kept = {*self._formulas, *_LEFT_WHOLE, *registry.library_ops}
        left = {
            node.name for node in graph.get_operations() if node.type in kept or _obstacle(node) or _is_complex(node)
        }
        frames = Frames(graph)
        try:
            rewired = frames.rewired()
        except Unsupported as reason:
            hint = "export the model with TensorFlow 2, or cut the graph before that node with `outputs:`"
            raise Refusal("unsupported-structure", f"the graph's branches are irregular: {reason}", hint) from None
        self._converted[graph] = plain_ops.convert(graph, inputs, outputs, left, rewired), frames
        return self._converted[graph]

    def _write_node(self, node: onnx.NodeProto, graph: Any, rename: Rename) -> None:
        op = self.op
        inputs, outputs = [rename(name) for name in node.input], [rename(name) for name in node.output]
        if node.domain == plain_ops.LEFT:
            self._expand(graph.get_operation_by_name(node.name), inputs, outputs)
            return
        copy = onnx.NodeProto(op_type=node.op_type, domain=node.domain, name=op.origin, input=inputs, output=outputs)
        copy.attribute.extend(node.attribute)
        for body in (attribute.g for attribute in copy.attribute if attribute.HasField("g")):
            _rename_tensors(body, rename)
        if node.op_type == "Identity" and inputs[0] in self._control.dense:
            self._control.dense.add(outputs[0])
        op.nodes.append(copy)

    def _expand(self, node: Node, inputs: list[str], outputs: list[str]) -> None:
        op, origin = self.op, self.op.origin
        if node.type == "VarHandleOp":
            op.weights[outputs[0]] = self._weights[node.name]
            return
        formula = self._formulas.get(node.type)
        if reason := _obstacle(node):
            raise plain_ops.unconvertible(origin, node.type, reason)
        if _is_complex(node):
            if node.type not in COMPLEX:
                fault = "of complex numbers, only a real FFT, slices, products, parts, angles and magnitudes are"
                raise plain_ops.unconvertible(origin, node.type, fault)
            formula = partial(COMPLEX[node.type], op)
        operands = [self.tensor(name, source) for name, source in zip(inputs, node.inputs, strict=True)]
        if formula:
            try:
                made = formula(node, *operands)
            except Unsupported as form:
                raise plain_ops.unconvertible(origin, node.type, str(form)) from None
        else:
            self.foreign.setdefault(node.type, origin)
            made = op.node(f"{plain_ops.LEFT}::{node.type}", operands, len(outputs), **registry.attributes(node))
            op.declared += [info(a.name, self.tensor("", b)) for a, b in zip(made, node.outputs, strict=True)]
        op.origin = origin
        for name, result in zip(outputs, [made] if isinstance(made, Tensor) else made, strict=False):
            self._control.bind(name, result)


def _rename_tensors(body: onnx.GraphProto, rename: Rename) -> None:
    """tf2onnx writes some ops as a loop."""
    for each in (*body.input, *body.output, *body.initializer):
        each.name = rename(each.name)
    for node in body.node:
        node.input[:], node.output[:] = list(map(rename, node.input)), list(map(rename, node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_tensors(attribute.g, rename)


def _obstacle(node: Node) -> str | None:
    """tf2onnx would convert these, to something else."""
    if node.type.startswith(_RANDOM) and node.type not in registry.library_ops:
        return "its results are random, so no build could be verified"
    if node.type == "NonMaxSuppressionV5" and tf.get_static_value(node.inputs[5]) != 0:
        return "it is a soft NMS"
    return None


def _is_complex(node: Node) -> bool:
    tensors = (*node.inputs, *node.outputs)
    return node.type not in ("Const", "Identity") and any(tensor.dtype.is_complex for tensor in tensors)


def _real(array: Array) -> Array:
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def _fix_inputs(cut: Cut, frozen: Mapping[str, Any], ranks: Mapping[str, int]) -> dict[str, Array]:
    """Freezes inputs, and gives a rank to those with none. Returns the frozen values."""
    for name in frozen.keys() - cut.inputs.keys():
        raise Refusal("unknown-input", f"the model has no input '{name}'", usage=True, near=(name, cut.inputs))
    names = {node_of(tensor): name for name, tensor in cut.inputs.items()}
    values = {}
    for node in cut.graph.node:
        if node.name not in names:
            if node.op == "PlaceholderWithDefault":
                dtype = node.attr["dtype"].type
                graphs.become(node, "Identity", node.input)
                node.attr["T"].type = dtype
            continue
        name = names[node.name]
        dtype = tf.as_dtype(node.attr["dtype" if "dtype" in node.attr else "T"].type)
        stated = node.attr["shape"].shape if "shape" in node.attr else None
        if stated is None and "_output_shapes" in node.attr:
            stated = node.attr["_output_shapes"].list.shape[0]
        shape = tf.TensorShape(stated)
        if cut.graph.versions.producer <= 21 and shape.rank == 0:  # these versions wrote [] for "any shape"
            shape = tf.TensorShape(None)
        if name in frozen:
            try:
                dims = None if shape.rank is None else tuple(shape)
                values[name] = fitted(frozen[name], np.dtype(dtype.as_numpy_dtype), dims)
                graphs.become_constant(node, values[name])
            except Unsupported as reason:
                raise Refusal(
                    "bad-value", f"input '{name}' {reason}", f"correct inputs.{name}.value", usage=True
                ) from None
        elif dtype == tf.string:
            raise Refusal(
                "unsupported-structure",
                f"input '{name}' is a string, and devices take only numbers",
                "export a signature that takes the decoded image or the parsed features",
            )
        else:
            graphs.become_placeholder(
                node, dtype, [None] * ranks[name] if shape.rank is None and name in ranks else shape
            )
    return values


def convert(
    model: Model, cut: Cut, frozen: Mapping[str, Any], ranks: Mapping[str, int], folder: Path
) -> dict[str, Any]:
    fixed = _fix_inputs(cut, frozen, ranks)
    inputs = {name: tensor for name, tensor in cut.inputs.items() if name not in fixed}
    ports = [*inputs.values(), *cut.outputs.values()]
    try:
        definition = graphs.pruned(graphs.inlined(cut.graph, ports), ports)
        graphs.refuse_state(definition, cut.outputs.values())
        graphs.dequantise_weights(definition)
        weights = graphs.lift_weights(definition, model.variables)
        definition = graphs.pruned(graphs.folded(definition, ports), ports)
        graphs.rename_functions(definition)
        rankless = graphs.settle_ranks(definition)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(definition, name="")
        graph = with_ranks(graph)
        results = [graph.get_tensor_by_name(tensor) for tensor in cut.outputs.values()]
    except (ValueError, KeyError, tf.errors.OpError) as error:
        hint = "check `outputs:` and the shapes and values of the inputs, or export the model again"
        raise Refusal("invalid-graph", f"TensorFlow rejects the graph: {cause(error)}", hint) from error

    converter = _Converter(graph, weights)
    op = converter.op
    sources = [graph.get_tensor_by_name(tensor) for tensor in inputs.values()]
    given = {name: converter.tensor(name, source) for name, source in zip(inputs, sources, strict=True)}
    operands = list(given.values())
    given |= {name: Tensor(op, name, value.dtype, value.shape) for name, value in fixed.items()}  # declared, and unread
    needed = graphs.ancestors(definition, cut.outputs.values(), control=False)
    for node in graph.get_operations():
        if node.type == "Placeholder" and node.outputs[0].name not in inputs.values():
            if node.name in weights:
                sources.append(node.outputs[0])
                operands.append(op.constant(weights[node.name], name=f"|{node.name}"))
            elif node.name in needed:
                fault = f"the outputs need '{node.name}', which is neither an input of the signature nor a variable"
                raise Refusal("unsupported-structure", fault, "export the model without lookup tables or hidden inputs")
    for name, tensor in zip(cut.outputs, results, strict=True):
        if name in given or tensor.dtype.is_complex or tensor.dtype in (tf.string, tf.variant, tf.resource):
            fault = (
                "has the name of an input" if name in given else f"is of type {tensor.dtype.name}, which no device has"
            )
            raise Refusal("unsupported-structure", f"output '{name}' {fault}", "choose other tensors with `outputs:`")
    # The prefix keeps TensorFlow's names apart from the user's, which may be the same.
    try:
        outputs = dict(zip(cut.outputs, converter.write(graph, sources, results, operands, "|"), strict=True))
    except Refusal:
        for name in (name for name, tensor in inputs.items() if node_of(tensor) in rankless):
            hint = (
                f"pass --input {shlex.quote(f'{name}=SHAPE')} with your sizes, or set inputs.{name}.shape in the recipe"
            )
            raise Refusal("dynamic-shape", f"the model states no shape for input '{name}'", hint) from None
        raise
    for name, value in outputs.items():
        op.origin = name
        op.bind(name, value)
    op.save(folder, given, outputs, plain_ops.OPSET)
    return {
        "outputs": list(outputs),
        "notes": list(model.notes),
        "quantised": any(
            node.op.startswith(("FakeQuant", "QuantizeAndDequantize")) for node in graphs.all_nodes(definition)
        ),
        "foreign": [
            {"op": name, "node": node, "from_library": name in registry.library_ops}
            for name, node in converter.foreign.items()
        ],
    }
