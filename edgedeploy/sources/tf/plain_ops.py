"""Runs tf2onnx over one graph or function, leaving the ops that are converted elsewhere as they are."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any

import onnx
import tf2onnx.onnx_opset  # noqa: F401  (registers the handlers)
from tf2onnx import handler, rewriter, tf_utils, tfonnx
from tf2onnx.graph import Graph

from ..refusal import Refusal, cause

OPSET = 18
LEFT = "tensorflow"  # the domain of the nodes that tf2onnx did not convert

# Left out: the rewriters that only fuse, since some match more than they should and the build fuses later anyway.
_REWRITERS = (
    tfonnx.rewrite_constant_fold,
    rewriter.rewrite_quantize_and_dequantize,
    rewriter.rewrite_conv_dilations,
    rewriter.rewrite_eye,
    rewriter.rewrite_biasadd_with_conv2d,
)
# tf2onnx has handlers for these, but what they write cannot be built: other domains' operators, or nothing at all.
_NO_HANDLER = ("IteratorGetNext", "IteratorV2", "FIFOQueueV2", "AsString", "StringToNumber", "FFT")

logging.getLogger("tf2onnx").setLevel(logging.ERROR)


def unconvertible(name: str, op_type: str, reason: str) -> Refusal:
    return Refusal(
        "unsupported-op",
        f"node '{name}' ({op_type}) cannot be converted: {reason}",
        "cut the graph before it with `outputs:`, or write it with other TensorFlow ops",
    )


def _leave(graph: Any, node: Any, **_: Any) -> None:
    node.domain = LEFT


def convert(
    tf_graph: Any, inputs: list[str], outputs: list[str], left: Collection[str], rewired: Mapping[str, list[str]]
) -> onnx.GraphProto:
    """`left` names the nodes to leave, and `rewired` gives some other inputs. Nodes carry TensorFlow's names."""
    # tf2onnx fails on attributes of these types, and none of its handlers reads one.
    definitions = {node.type: node.op_def for node in tf_graph.get_operations()}.values()
    unread = {
        attr.name for op in definitions for attr in op.attr if attr.type in ("shape", "list(shape)", "list(func)")
    }
    tf_utils.TF_IGNORED_NODE_ATTRS.update(unread - {"shape"})
    known, _ = tf_utils.compute_const_folding_using_tf(tf_graph, None, outputs)
    nodes, _, _, shapes, dtypes, _ = tf_utils.tflist_to_onnx(tf_graph, {})
    types = {node.op_type for node in nodes}
    for node in nodes:
        node.input[:] = rewired.get(node.name, list(node.input))
    graph = Graph(nodes, shapes, dtypes, input_names=inputs, output_names=outputs, opset=OPSET)
    tfonnx.fold_constants_using_tf(graph, known)
    tfonnx.run_rewriters(graph, _REWRITERS, False)
    graph.delete_unused_nodes(graph.outputs)
    graph.topological_sort(graph.get_nodes())

    origins: dict[str, str] = {}
    mapping = handler.tf_op.create_mapping(OPSET, None)
    mapping = {
        name: (_tracked(function, origins, left), dict(options)) for name, (function, options) in mapping.items()
    }
    mapping |= {name: (_leave, {}) for name in types if name in _NO_HANDLER or name not in mapping}
    _, _, failures = tfonnx.tensorflow_onnx_mapping(graph, mapping)
    if failures:
        raise failures[0]
    proto = graph.make_graph("")
    for node in proto.node:
        node.name = origins.get(node.name, node.name)
    return proto


def _tracked(function: Callable[..., None], origins: dict[str, str], left: Collection[str]) -> Callable[..., None]:
    def handle(graph: Any, node: Any, **options: Any) -> None:
        name, op_type, make_node = node.name, options.get("tf_op", node.type), graph.make_node
        if name in left:
            node.type = op_type
            _leave(graph, node)
            return

        def noting(*arguments: Any, **keywords: Any) -> Any:
            made = make_node(*arguments, **keywords)
            origins[made.name] = name
            return made

        graph.make_node = noting
        try:
            function(graph, node, **options)
        except Exception as error:
            raise unconvertible(name, op_type, cause(error)) from error
        finally:
            del graph.make_node

    return handle
