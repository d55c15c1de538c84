"""Moves a tail that the device cannot run to the host."""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgedeploy.graph import Builder, Graph, Node, Value, placeholder, rewrite, traits
from edgedeploy.graph.core import with_subgraphs
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.cheapest_cut import widened
from edgedeploy.passes.handover import is_handover, without_handovers
from edgedeploy.passes.legalise.ports import adapt_outputs, unique, used_inputs
from edgedeploy.passes.rules.fused import RUNTIMES_OWN

_PORT_ADAPTERS = frozenset({"Cast", "Reshape", "Identity"})


@dataclass(frozen=True)
class Split:
    device: Graph
    host: Graph


def may_move(node: Node) -> bool:
    """Whether it is light work for the host. One that reads an input is not: the host of a camera has no frames."""
    is_light = node.op not in traits.HEAVY and "::" not in node.op and "captures" not in node.attrs
    return is_light and all(value.node or value.const is not None for value in node.inputs)


def with_less_to_send(graph: Graph, tail: set[Node]) -> set[Node]:
    """Light nodes join the tail where their operands are smaller or fewer than their results."""
    wider = widened(graph, tail, may_move)
    return tail if why_not(graph, wider) else wider


def why_not(graph: Graph, tail: set[Node]) -> str | None:
    """The reason why this tail cannot move to the host, if there is one."""
    for node in with_subgraphs([node for node in graph.nodes if node in tail]):
        if "Conv" in node.op:
            return f"{node.label} would go with it, and convolutions stay on the device"
        if "::" in node.op and not node.op.startswith(RUNTIMES_OWN) and not is_handover(node):
            return f"{node.label} would go with it, and the host runs only ONNX Runtime's operators"
    if all(node in tail or node.op in _PORT_ADAPTERS for node in graph.nodes):
        return "nothing would be left for the device"
    return None


def split(graph: Graph, tail: set[Node], capabilities: Capabilities) -> Split:
    crossing = dict.fromkeys(
        value for node in graph.nodes if node in tail for value in node.inputs if value.node and value.node not in tail
    )
    outputs = {name: value for name, value in graph.outputs.items() if value.node not in tail}
    names = {value: name for name, value in outputs.items()}
    for value in crossing:
        if value not in names and value.node:
            stem = re.sub(r"\W+", "_", (value.name or value.node.origin).rpartition("/")[2], flags=re.ASCII)[:40]
            names[value] = unique(f"host_{stem}", {*graph.inputs, *graph.outputs, *outputs})
            outputs[names[value]] = value
    device = adapt_outputs(Graph(graph.inputs, outputs), capabilities)

    op = Builder()
    inputs = dict(graph.inputs)
    swaps: dict[Value, Value] = {}
    for value in crossing:
        name = names[value]
        port = inputs.setdefault(name, placeholder(name, device.outputs[name].dtype, device.outputs[name].known_dims))
        with op.at(name):
            swaps[value] = op.cast(op.reshape(port, value.dims), value.dtype)
    results = {name: value for name, value in graph.outputs.items() if value.node in tail}
    host = rewrite(Graph(graph.inputs, results), builder=op, replace=swaps, inputs=inputs)
    return Split(device, used_inputs(without_handovers(host)))
