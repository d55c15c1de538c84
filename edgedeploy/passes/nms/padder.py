"""Pads a graph that has NMS in it: each NMS takes a fixed shape by the chosen method, and the rest is padded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from edgedeploy.custom.detection import FUSED_OPS
from edgedeploy.graph import Decline, Graph, Node, Value
from edgedeploy.passes.nms.fused import lower_fused
from edgedeploy.passes.nms.idioms import rows_read
from edgedeploy.passes.nms.selection import Method
from edgedeploy.passes.nms.suppression import Suppression, describe, suppress
from edgedeploy.passes.padding.padded import Operands, Padded
from edgedeploy.passes.padding.padder import Padder, Twins, depends_on_data, record, twins_of


@dataclass(frozen=True)
class PaddedGraph:
    graph: Graph
    left: Sequence[tuple[Node, str]]  # the nodes, of the graph that was given, where shapes stay dynamic, and why


def _by_depth(graph: Graph) -> list[tuple[list[Node], list[Node]]]:
    """Rounds of (other nodes, then the NMS nodes that they feed), so that NMS nodes which can run together meet."""
    depths: dict[Value, int] = {}
    rounds: dict[int, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for node in graph.nodes:
        depth = max((depths.get(value, 0) for value in node.inputs), default=0)
        is_nms = node.op == "NonMaxSuppression"
        rounds[depth][is_nms].append(node)
        depths.update(dict.fromkeys(node.outputs, depth + is_nms))
    return [rounds[depth] for depth in sorted(rounds)]


class _NmsPadder(Padder):
    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method
        self._read_outside: dict[Value, int | None] = {}

    def walk(self, graph: Graph, twins: Twins) -> None:
        for node in graph.nodes:
            for branch in (node.attrs["then_branch"], node.attrs["else_branch"]) if node.op == "If" else ():
                for inner, outer in zip(branch.outputs.values(), node.outputs, strict=True):
                    once = list(branch.outputs.values()).count(inner) == 1
                    self._read_outside[inner] = rows_read(graph, outer, self._read_outside) if once else None
        for nodes, suppressions in _by_depth(graph):
            for node in nodes:
                if node.op in FUSED_OPS:
                    self._fused(node, twins)
                else:
                    self.visit(node, self.plain_or_padded, twins)
            self._suppress_together(graph, suppressions, twins)

    def _suppress_together(self, graph: Graph, nodes: Sequence[Node], twins: Twins) -> None:
        groups: dict[Hashable, list[Suppression]] = defaultdict(list)
        for node in nodes:
            read = rows_read(graph, node.output, self._read_outside)
            with self.op.at(node.origin):
                try:
                    found = describe(self.pad, node, lambda value: twins.get(value) or Padded(value), read)
                    groups[found.kind].append(found)
                except Decline as reason:
                    record(node, self.left_dynamic(node, twins_of(node.operands, twins), reason), twins)
        for group in groups.values():
            with self.op.at(group[0].node.origin):
                for each, result in zip(group, suppress(self.pad, group, self.method), strict=True):
                    record(each.node, [result], twins)

    def _fused(self, node: Node, twins: Twins) -> None:
        operands = twins_of(node.operands, twins)
        if any(operand and (operand.lengths or depends_on_data(operand.value)) for operand in operands):
            self.visit(node, self.padded, twins)
            return
        with self.op.at(node.origin):
            copy = self.op.copy(node, [operand.value if operand else None for operand in operands])[0].node or node
            record(node, [Padded(value) for value in lower_fused(self.op, copy, self.method)], twins)

    def left_dynamic(self, node: Node, operands: Operands, reason: Decline) -> Sequence[Padded]:
        results = super().left_dynamic(node, operands, reason)
        if node.op in FUSED_OPS:
            return [Padded(value) for value in lower_fused(self.op, results[0].value.node or node, None)]
        return results


def pad_graph(graph: Graph, method: Method) -> PaddedGraph:
    """Raises Decline if `method` cannot serve."""
    padder = _NmsPadder(method)
    return PaddedGraph(padder.padded_graph(graph), padder.left)
