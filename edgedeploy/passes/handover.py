"""Ends the device's part in tensors that the device's own decoder reads, and rebuilds the source's on the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgedeploy.graph import Builder, CustomOp, Graph, Node, Value, rewrite

# No device has it, so all that follows it goes to the host; and no pass sees through it, to undo the reshaping.
HANDOVER = CustomOp(
    "Handover", lambda inputs, attrs: [(inputs[0].dtype, inputs[0].known_dims)], lambda inputs, attrs: inputs
)


@dataclass(frozen=True)
class ParserHead:
    graph: Graph  # gives the source's outputs, and `handed` too
    handed: tuple[str, ...]
    keys: Mapping[str, Any]  # of the recipe: those that describe the form, and those that it needs
    summary: str  # completes "the device gives ..."
    alone: bool = False  # the decoder wants no other output beside them


def handed_over(op: Builder, value: Value) -> Value:
    """The same tensor, as the host gets it."""
    return op.node(HANDOVER, [value])[0]


def is_handover(node: Node) -> bool:
    return node.custom is HANDOVER


def without_handovers(graph: Graph) -> Graph:
    if not any(map(is_handover, graph.nodes)):
        return graph
    return rewrite(graph, lambda op, node: node.inputs[0] if is_handover(node) else None)
