"""Where a graph's Q/DQ pairs go, so that a compiler can keep its tensors in INT8 from layer to layer.

Beside a layer's input, that takes the shortcut of a residual Add, both operands of a product, and the inputs of what
only carries numbers on to such a tensor. A carrier's tensors share a scale, or each would be requantised.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from edgedeploy.graph import FLOAT, Graph, Node, Value, traits

_LONGEST_CHAIN, _FEWEST_BLOCKS = 3, 8  # layers that follow each other in one block; fewer, if that leaves too few
_FEATURE_MAP = 4  # axes
T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Block:
    """What is in INT8, or returns to float, as a whole. No tensor is read both by it and by another block."""

    layers: Sequence[Node]
    reads: dict[Node, list[Value]]  # the operands that each of its nodes takes through a pair
    groups: Sequence[Sequence[Value]]  # of tensors that share a scale


def _joined(links: Iterable[Sequence[T]]) -> list[list[T]]:
    """The sets that the links connect, in the order in which they are first named."""
    sets: dict[T, list[T]] = {}
    for link in links:
        first = sets.setdefault(link[0], [link[0]])
        for item in link[1:]:
            if (other := sets.setdefault(item, [item])) is not first:
                first += other
                sets.update(dict.fromkeys(other, first))
    return list({id(each): each for each in sets.values()}.values())


def _activations(node: Node) -> list[Value]:
    return [value for value in node.inputs if value.const is None and value.dtype == FLOAT]


class _Flow:
    def __init__(self, graph: Graph, layers: Collection[Node]) -> None:
        self.graph, place = graph, {node: index for index, node in enumerate(graph.nodes)}
        self.latest: dict[Node | None, Node] = {}  # the last layer before each node, or the node itself
        self.fused: dict[Node | None, Node] = {}  # the layer whose bias or activation the node is
        for node in graph.nodes:
            before = [self.latest[value.node] for value in node.inputs if value.node in self.latest]
            if node in layers or before:
                self.latest[node] = node if node in layers else max(before, key=place.__getitem__)
            sources = {self.fused.get(value.node) for value in _activations(node)}
            if node in layers or (node.op in traits.ELEMENTWISE and len(sources) == 1 and None not in sources):
                self.fused[node] = self.latest[node]
        self.inner: set[Node | None] = set()  # the nodes that a layer follows
        for node in reversed(graph.nodes):
            if node in layers or node in self.inner:
                self.inner.update(value.node for value in _activations(node))

    def is_read_once(self, value: Value) -> bool:
        return len(self.graph.uses(value)) == 1 and not self.graph.is_output(value)

    def shortcuts(self, add: Node) -> list[Value]:
        """The branch that ends in the last convolution stays in float, since the Add fuses with that."""
        operands, last = _activations(add), self.latest[add]
        if last.op not in traits.CONVOLUTIONS or len(set(operands)) != 2 or operands[0].dims != operands[1].dims:
            return []
        if add in self.fused or add.output.rank < _FEATURE_MAP:
            return []
        return [each for each in operands if not (self.fused.get(each.node) is last and self.is_read_once(each))]


def _is_carrier(node: Node) -> bool:
    if node.op == "Concat":
        return len(_activations(node)) == len(node.inputs)
    is_plain = node.op == "MaxPool" or (node.op == "Resize" and node.attrs["mode"] != "cubic")
    return is_plain and len(node.outputs) == 1 and node.inputs[0] in _activations(node)


def _reads(flow: _Flow, layers: Collection[Node]) -> dict[Node, list[Value]]:
    reads: dict[Node, list[Value]] = {}
    quantised: set[Value] = set()
    for node in reversed(flow.graph.nodes):
        own: Sequence[Value] = ()
        if node in layers:
            own = node.inputs[:1]
        elif node in flow.inner and node in flow.latest:
            if node.op == "Add":
                own = flow.shortcuts(node)
            elif node.op == "MatMul" and len(_activations(node)) == 2:
                own = node.inputs
            elif node.outputs[0] in quantised and _is_carrier(node):
                own = node.inputs if node.op == "Concat" else node.inputs[:1]
        if own:
            reads[node] = list(own)
            quantised.update(own)
    return dict(reversed(reads.items()))


def _other_readers(flow: _Flow, tensors: Iterable[Value], reads: Collection[Node]) -> dict[Node, list[Value]]:
    """A feature map that is read as float too is written twice. What only leads to the outputs is worth that."""
    others = defaultdict(list)
    for tensor in (each for each in tensors if each.rank >= _FEATURE_MAP):
        for node in dict.fromkeys(flow.graph.uses(tensor)):
            if node in flow.inner and node not in reads and node.op not in traits.HEAVY | {"Concat"}:
                others[node].append(tensor)
    return others


def blocks_of(graph: Graph, layers: Sequence[Node]) -> list[Block]:
    """In the graph's order. Each holds some of `layers`."""
    is_layer = set(layers)
    reads = _reads(flow := _Flow(graph, is_layer), is_layer)
    shared = ([node.outputs[0], *own] if _is_carrier(node) else [each] for node, own in reads.items() for each in own)
    groups = _joined(shared)
    links: list[Sequence[Node | Value]] = [[node, *own] for node, own in reads.items()]
    links += groups
    longest, depth = min(_LONGEST_CHAIN, len(layers) // _FEWEST_BLOCKS), defaultdict[Node, int](lambda: 1)
    for layer in layers:
        before = flow.fused.get(layer.inputs[0].node)
        if before and flow.is_read_once(layer.inputs[0]) and depth[before] < longest:
            depth[layer] = depth[before] + 1
            links.append([before, layer])
    for members in _joined(links):
        if is_layer.isdisjoint(members):  # it goes with the layer before it
            node = next(each for each in members if isinstance(each, Node))
            links.append([flow.latest[node], node])
    blocks = []
    for joined in map(set, _joined(links)):
        own = {node: tensors for node, tensors in reads.items() if node in joined}
        own_groups = [each for each in groups if each[0] in joined]
        others = _other_readers(flow, (tensor for each in own_groups for tensor in each), reads)
        blocks.append(Block([node for node in own if node in is_layer], own | others, own_groups))
    return blocks
