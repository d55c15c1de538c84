"""Work on GraphDefs: pruning, inlining, folding, and keeping weights out of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2, meta_graph_pb2
from tensorflow.python.grappler import tf_optimizer

from ..emit import Array
from ..refusal import Refusal

GraphDef = Any
NodeDef = Any

_INLINE_WEIGHTS = 1024  # elements. Larger weights stay out of the graph, which every step would copy.
_HIGHEST_RANK = 6  # that is tried for an input
_imports = itertools.count()
VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_UPDATES = ("Assign", "ResourceScatter", "ResourceApply", "ResourceStridedSliceAssign", "ScatterUpdate", "ScatterAdd")


def node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def ancestors(graph: GraphDef, tensors: Iterable[str], *, control: bool = True) -> set[str]:
    nodes = {node.name: node for node in graph.node}
    seen, pending = set(), [node_of(tensor) for tensor in tensors]
    while pending:
        name = pending.pop()
        if name not in seen and name in nodes:
            seen.add(name)
            pending += [node_of(each) for each in nodes[name].input if control or not each.startswith("^")]
    return seen


def pruned(graph: GraphDef, tensors: Iterable[str]) -> GraphDef:
    """A copy with only the nodes and functions behind these tensors, placed on no device."""
    kept = ancestors(graph, tensors)
    result = tf.compat.v1.GraphDef(versions=graph.versions)
    result.node.extend(node for node in graph.node if node.name in kept)
    functions = {function.signature.name: function for function in graph.library.function}
    pending = list(result.node)
    while pending:
        node = pending.pop()
        node.ClearField("device")
        for key in ("_class", "_gradient_op_type"):
            node.attr.pop(key, None)
        called = [node.op]
        if functions:
            called += [each.name for attr in node.attr.values() for each in (attr.func, *attr.list.func)]
        for name in called:
            if name in functions:
                result.library.function.append(functions.pop(name))
                pending += result.library.function[-1].node_def
    return result


def _grappler(graph: GraphDef, keep: Iterable[str], optimisers: list[str]) -> GraphDef:
    config = config_pb2.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(optimisers)
    options.min_graph_nodes = -1
    options.function_optimization = options.AGGRESSIVE
    options.experimental_disable_folding_quantization_emulation = True
    options.experimental_disable_compressed_tensor_optimization = True
    meta = meta_graph_pb2.MetaGraphDef(graph_def=graph)
    meta.collection_def["train_op"].node_list.value.extend(keep)
    return tf_optimizer.OptimizeGraph(config, meta)


def inlined(graph: GraphDef, keep: Iterable[str]) -> GraphDef:
    """Calls become their bodies. Loops and branches stay whole."""
    if not graph.library.function:
        return graph
    for node in all_nodes(graph):
        for key in ("_lower_using_switch_merge", "_XlaMustCompile"):
            node.attr.pop(key, None)
    for function in graph.library.function:
        for key in ("api_implements", "api_preferred_device", "_noinline", "_XlaMustCompile"):
            function.attr.pop(key, None)
    return _grappler(graph, keep, ["function"])


def folded(graph: GraphDef, keep: Iterable[str]) -> GraphDef:
    """tf2onnx needs axes, paddings and the like to be constants."""
    return _grappler(graph, keep, ["constfold", "dependency"])


def rename_functions(graph: GraphDef) -> None:
    """TensorFlow keeps every function of the process by name, and refuses another of the same name."""
    suffix = f"_import{next(_imports)}"
    own = {function.signature.name for function in graph.library.function}
    for function in graph.library.function:
        function.signature.name += suffix
    for node in all_nodes(graph) if own else ():
        node.op += suffix * (node.op in own)
        for called in (each for attr in node.attr.values() for each in (attr.func, *attr.list.func)):
            if called.name in own:
                called.name += suffix


def become(node: NodeDef, op: str, inputs: Iterable[str] = ()) -> None:
    """Makes `node` another op, with no attributes yet."""
    kept = list(inputs)
    node.op = op
    node.ClearField("attr")
    node.ClearField("experimental_type")
    node.input[:] = kept


def become_constant(node: NodeDef, value: Array) -> None:
    become(node, "Const")
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    node.attr["dtype"].type = node.attr["value"].tensor.dtype


def become_placeholder(node: NodeDef, dtype: Any, shape: Any) -> None:
    become(node, "Placeholder")
    node.attr["dtype"].type = tf.as_dtype(dtype).as_datatype_enum
    node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())


def _root(nodes: Mapping[str, NodeDef], tensor: str) -> NodeDef:
    node = nodes[node_of(tensor)]
    while node.op == "Identity":
        node = nodes[node_of(node.input[0])]
    return node


def refuse_state(graph: GraphDef, outputs: Iterable[str]) -> None:
    """A device keeps nothing from one run to the next, so outputs must not depend on a variable that a run updates."""
    nodes, needed = {node.name: node for node in graph.node}, ancestors(graph, outputs, control=False)
    updated = [_root(nodes, node.input[0]).name for node in graph.node if node.op.startswith(_UPDATES)]
    updated = [name for name in updated if name in needed]
    updated += [node.name for each in graph.library.function for node in each.node_def if node.op.startswith(_UPDATES)]
    if updated and any("Random" in node.op for node in all_nodes(graph)):
        raise Refusal(
            "stateful-model",
            f"the model draws random numbers as it runs (from '{updated[0]}'), as Keras's augmentation layers do once "
            "they are exported",
            'save it with model.save("model.keras") and build that file, in which those layers are off',
        )
    if updated:
        raise Refusal(
            "stateful-model",
            f"the model updates a variable as it runs ('{updated[0]}'), and a device keeps no state between runs",
            "export it for inference, with any state as an input and an output (for a Keras RNN: stateful=False, "
            "initial_state= and return_state=True)",
        )


def settle_ranks(graph: GraphDef) -> list[str]:
    """Gives each input of unknown rank the lowest that its layers accept. Returns those that stay unknown."""

    def accepts(node: NodeDef, rank: int) -> bool:
        node.attr["shape"].shape.CopyFrom(tf.TensorShape([None] * rank).as_proto())
        node.attr.pop("_output_shapes", None)
        try:
            with tf.Graph().as_default():
                tf.import_graph_def(graph, name="")
        except ValueError:
            return False
        return True

    unknown = []
    for node in graph.node:
        if node.op == "Placeholder" and node.attr["shape"].shape.unknown_rank:
            lowest = next((rank for rank in range(1, _HIGHEST_RANK + 1) if accepts(node, rank)), 0)
            shape = tf.TensorShape([None] * lowest if lowest > 1 else None)  # broadcasting alone accepts any
            node.attr["shape"].shape.CopyFrom(shape.as_proto())
            unknown += [node.name] * (shape.rank is None)
    return unknown


def lift_weights(graph: GraphDef, read: Callable[[list[str]], Mapping[str, Array]]) -> dict[str, Array]:
    """Makes small variables constants, and large weights placeholders. Returns each placeholder's value.

    A handle that a loop, a branch or a gather reads stands for its value too.
    """
    nodes = {node.name: node for node in graph.node}
    variables = read([node.name for node in graph.node if node.op in VARIABLES])
    lifted = {}
    for node in graph.node:
        if node.op == "VarHandleOp":
            lifted[node.name] = variables[node.name]
            continue
        if node.op == "ReadVariableOp" or node.op in VARIABLES:
            value = variables.get(_root(nodes, node.input[0]).name if node.input else node.name)
        elif node.op == "Const" and not node.input and node.ByteSize() > 4 * _INLINE_WEIGHTS:
            value = tf.make_ndarray(node.attr["value"].tensor) if node.attr["dtype"].type == tf.float32 else None
        else:
            continue
        if value is None:
            continue
        if value.size <= _INLINE_WEIGHTS:
            become_constant(node, value)
        else:
            become_placeholder(node, value.dtype, value.shape)
            lifted[node.name] = np.asarray(value)
    return lifted


def dequantise_weights(graph: GraphDef) -> None:
    """TensorFlow's own kernel turns constants of its quantised types into floats, since ONNX has no such types."""
    nodes = {node.name: node for node in graph.node}
    for node in graph.node:
        operands = [_root(nodes, name) for name in node.input[:3]] if node.op == "Dequantize" else []
        if operands and all(each.op == "Const" for each in operands):
            stored, low, high = (tf.make_ndarray(each.attr["value"].tensor) for each in operands)
            options = {"mode": node.attr["mode"].s or b"MIN_COMBINED", "narrow_range": node.attr["narrow_range"].b}
            options["axis"] = node.attr["axis"].i if "axis" in node.attr else -1
            numbers = tf.constant(stored, tf.as_dtype(node.attr["T"].type))
            become_constant(
                node, tf.raw_ops.Dequantize(input=numbers, min_range=low, max_range=high, **options).numpy()
            )
