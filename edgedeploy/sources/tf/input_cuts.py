"""Gives a frozen graph new inputs at inner places, which are named as Model Optimizer names them."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from ..refusal import Refusal
from . import graphs
from .graphs import GraphDef, NodeDef, node_of

Operand = tuple[NodeDef, int]


def _operands(node: NodeDef) -> list[str]:
    return [name if ":" in name else f"{name}:0" for name in node.input if not name.startswith("^")]


def _place(graph: GraphDef, name: str) -> tuple[str, list[Operand]]:
    """The new input's name, and what is to read it: an operand for PORT:NODE or NODE, or all readers of NODE:PORT."""
    nodes = {node.name: node for node in graph.node}
    parts = re.fullmatch(r"(?:(\d+):)?(.*?)(?::(\d+))?", name)
    assert parts
    before, own, after = parts.groups()
    if own not in nodes:
        raise Refusal("unknown-input", f"the model has no node '{own}'", usage=True, near=(own, nodes))
    operands = _operands(nodes[own])
    fed = {each.name for each in graph.node if each.op == "Placeholder"}
    live = (port for port, each in enumerate(operands) if fed & graphs.ancestors(graph, [each], control=False))
    port = int(before) if before else None if after else next(live, None)
    if port is None:
        tensor = f"{own}:{after or 0}"
        readers = [(node, at) for node in graph.node for at, each in enumerate(_operands(node)) if each == tensor]
        new = f"{own}/placeholder_out_port_{after or 0}"
    else:
        new, readers = f"{own}/placeholder_port_{port}", [(nodes[own], port)] * (port < len(operands) and not after)
    if not readers:
        ports = [f"{index}:{own}" for index in range(len(operands))]
        hint = f"choose from {', '.join(ports)}" if ports else "choose a node that the outputs depend on"
        raise Refusal("unknown-input", f"the model has no port '{name}' in use", hint, usage=True)
    return new, readers


def _type_of(graph: GraphDef, tensor: str) -> tuple[Any, Any]:
    """What is cut away need not be readable, and is then taken for FP32 of any shape."""
    try:
        with tf.Graph().as_default():
            (found,) = tf.import_graph_def(graphs.pruned(graph, [tensor]), return_elements=[tensor])
    except (ValueError, tf.errors.OpError):
        return tf.float32, None
    return found.dtype.base_dtype, found.shape


def with_inputs(
    graph: GraphDef, shapes: Mapping[str, Sequence[int] | None], outputs: Collection[str]
) -> tuple[GraphDef, dict[str, str]]:
    """`shapes` has a key for each input. Also gives the names of those that are new."""
    graph = graphs.pruned(graph, outputs)
    old = {node.name for node in graph.node if node.op == "Placeholder"}
    places = {name: _place(graph, name) for name in shapes if name.removesuffix(":0") not in old}
    types = {name: _type_of(graph, _operands(node)[port]) for name, (_, [(node, port), *_]) in places.items()}
    for name, (new, readers) in places.items():
        graphs.become_placeholder(graph.node.add(name=new), types[name][0], shapes[name] or types[name][1])
        for node, port in readers:
            node.input[port] = new

    # An Assert on the old input would otherwise keep it.
    removed = old - graphs.ancestors(graph, outputs, control=False)
    is_removed = functools.cache(lambda name: bool(removed & graphs.ancestors(graph, [name], control=False)))
    for node in graph.node:
        node.input[:] = [name for name in node.input if not (name.startswith("^") and is_removed(node_of(name)))]
        if node.op != "Placeholder":
            node.attr.pop("_output_shapes", None)
    return graphs.pruned(graph, outputs), {name: new for name, (new, _) in places.items()}
