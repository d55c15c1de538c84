"""Which ops and kernels TensorFlow has, with and without the user's libraries."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels, op_def_registry

from ..refusal import Refusal, cause
from . import graphs
from .graphs import GraphDef

# A model is run to verify it, and these would reach outside the process.
_SIDE_EFFECTS = re.compile(
    r"(Eager)?PyFunc.*|(Read|Write)File|MatchingFiles|Save(V2|Slices)?|MergeV2Checkpoints|.*Dataset.*|.*Reader(V2)?"
    r"|.*Rpc.*|Create.*Writer|ImmutableConst|Debug(Identity(V\d)?|NanCount|NumericSummary)|Abort"
)

library_ops: dict[str, Any] = {}  # the OpDefs that libraries have registered
_loaded: set[str] = set()


def _registered() -> dict[str, Any]:
    buffer = pywrap_tf_session.TF_GetAllOpList()
    try:
        return {op.name: op for op in op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer)).op}
    finally:
        pywrap_tf_session.TF_DeleteBuffer(buffer)


def load_libraries(paths: Sequence[str]) -> None:
    if _loaded.issuperset(paths):
        return
    before = _registered()
    for path in paths:
        try:
            tf.load_op_library(path)
        except (tf.errors.OpError, RuntimeError, OSError) as error:
            raise Refusal(
                "bad-op-library",
                f"TensorFlow {tf.__version__} cannot load {Path(path).name}: {cause(error)}",
                "build it against this TensorFlow, with the flags of tf.sysconfig.get_compile_flags() and "
                "get_link_flags(), and check that the libraries it needs are installed",
                usage=True,
            ) from None
    _loaded.update(paths)
    library_ops.update({name: op for name, op in _registered().items() if name not in before})


def check_ops(graph: GraphDef) -> None:
    """Refuses ops that TensorFlow does not know, and those that would touch files, the network or Python."""
    nodes = list(graphs.all_nodes(graph))
    types = {node.op for node in nodes} - {function.signature.name for function in graph.library.function}
    if unknown := sorted(name for name in types if op_def_registry.get(name) is None):
        raise Refusal(
            "missing-op-library",
            f"the model uses ops that TensorFlow {tf.__version__} does not have: {', '.join(unknown)}",
            "name the library that registers them in the recipe: source: {path: ..., op_libraries: [my_ops.so]}",
        )
    for node in nodes:
        to_file = node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file:")
        if to_file or (_SIDE_EFFECTS.fullmatch(node.op) and node.op not in library_ops):
            raise Refusal(
                "unsupported-op",
                f"node '{node.name}' ({node.op}) uses files or Python code, which no device can",
                "export the model without it, so that it takes and gives plain tensors",
            )


def without_kernels(graph: GraphDef) -> set[str]:
    """The library ops in this graph that cannot run on this machine."""
    used = {node.op for node in graphs.all_nodes(graph)} & set(library_ops)
    devices = {device.device_type for device in tf.config.list_physical_devices()} if used else set()
    return {
        name
        for name in used
        if not devices & {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(name).kernel}
    }


def stand_ins(nodes: Sequence[Any], graph: GraphDef, absent: Collection[str]) -> list[Any]:
    """The operations of these types, each after those that it depends on."""
    for function in graph.library.function:
        for node in function.node_def:
            if node.op in absent:
                raise Refusal(
                    "no-reference",
                    f"{node.op} has only GPU kernels, and its reference cannot stand in for it inside a loop or branch",
                    "build on a machine with a GPU, or add a CPU kernel to the library",
                )
    found = [node for node in nodes if node.type in absent]
    return sorted(found, key=lambda node: len(graphs.ancestors(graph, [node.name.partition("/")[2]])))


def attributes(node: Any) -> dict[str, Any]:
    """An operation's own attributes as numbers, text and lists of those. Types are named as in NumPy."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, tf.DType):
            return np.dtype(value.as_numpy_dtype).name
        if hasattr(value, "unknown_rank"):
            return [dim.size for dim in value.dim]
        return int(value) if isinstance(value, bool) else value

    return {attr.name: plain(node.get_attr(attr.name)) for attr in own_attributes(node.op_def)}


def own_attributes(op: Any) -> list[Any]:
    """Those that the inputs do not already decide."""
    implied = {name for port in op.input_arg for name in (port.type_attr, port.number_attr, port.type_list_attr)}
    return [attr for attr in op.attr if attr.name not in implied and not re.search("tensor|func", attr.type)]


def describe(op: Any) -> dict[str, Any]:
    """An OpDef as plain data."""
    allowed = {attr.name: attr.allowed_values.list.type for attr in op.attr}

    def port(each: Any) -> dict[str, Any]:
        choices = [each.type] if each.type else list(allowed.get(each.type_attr, ())) or [tf.float32]
        dtype = tf.float32 if tf.float32 in choices else tf.as_dtype(choices[0])
        return {"name": each.name, "dtype": dtype.name, "list": bool(each.number_attr or each.type_list_attr)}

    return {
        "name": op.name,
        "inputs": [port(each) for each in op.input_arg],
        "outputs": [port(each) for each in op.output_arg],
        "attributes": [{"name": attr.name, "type": attr.type} for attr in own_attributes(op)],
    }
