"""Cancels and moves transposes.

A region is a connected set of nodes that work in any order of axes. Each region takes the order in which the
transposes on its boundary move the fewest elements, so no rewrite can add work, and the time is linear.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from edgedeploy.graph import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    Builder,
    Dim,
    Graph,
    Node,
    Result,
    Value,
    constant,
    rewrite,
    traits,
)
from edgedeploy.passes.optimise import views
from edgedeploy.passes.optimise.folding import Record, apply_folds

Perm = tuple[int, ...]

CANDIDATES = 4  # orders tried for one region
OPEN_SIZE = 16  # what a dynamic axis counts as
ROUNDS = 3
_TYPES = (FLOAT, INT32, INT64, BOOL)  # that every device can transpose
_CHANNELS_FIRST = (0, 3, 1, 2)
_ALONG_AN_AXIS = frozenset({"ArgMax", "ArgMin", "Concat", "Gather", "LogSoftmax", "Softmax", "Split"})
MOVABLE = traits.ELEMENTWISE | _ALONG_AN_AXIS | {"Pad", "Slice", "Tile", *traits.REDUCTIONS}


def _inverse(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _data(node: Node) -> tuple[Value, ...]:
    """The operands that have the region's axes."""
    return node.inputs if node.op in traits.ELEMENTWISE - {"Clip"} or node.op == "Concat" else node.inputs[:1]


def _rank(node: Node) -> int:
    return node.output.rank if node.op in traits.ELEMENTWISE else node.inputs[0].rank


def _is_movable(node: Node, movable: Collection[str]) -> bool:
    if node.op not in movable or any(value.known_dims is None for value in (*node.inputs, *node.outputs)):
        return False
    if any(value.dtype not in _TYPES for value in (*_data(node), *node.outputs)):
        return False
    if _rank(node) < 2 or any(value.const is None for value in node.inputs[len(_data(node)) :]):
        return False
    if node.op == "Gather":
        return node.inputs[1].rank == 1
    return node.op not in traits.REDUCTIONS or len(node.inputs) == 2


def _keeps_rank(node: Node) -> bool:
    return node.output.rank == _rank(node)


def _cost(dims: Sequence[Dim], perm: Perm) -> int:
    """The elements that a transpose moves. One that only moves axes of 1 is a Reshape, which is all but free."""
    if list(perm) == sorted(perm):
        return 0
    moved = [axis for axis in perm if dims[axis] != 1]
    return 1 if moved == sorted(moved) else math.prod(size if isinstance(size, int) else OPEN_SIZE for size in dims)


def _perm_of(node: Node | None) -> Perm | None:
    """Of a Transpose, or of the Reshape that a transpose between NHWC and NCHW became."""
    if node is None or node.op not in ("Transpose", "Reshape") or node.inputs[0].known_dims is None:
        return None
    if node.op == "Transpose":
        return tuple(node.attrs["perm"])
    before, after = node.inputs[0].dims, node.output.known_dims
    for perm in (_CHANNELS_FIRST, _inverse(_CHANNELS_FIRST)) if len(before) == 4 else ():
        if tuple(before[axis] for axis in perm) == after and _cost(before, perm) == 1:
            return perm
    return None


def _is_convolved(value: Value) -> bool:
    """Whether it is a convolution's result, with the channels still on axis 1."""
    view = value.made_by("Reshape")
    source = view.inputs[0] if view and not _perm_of(view) else value
    return bool(source.made_by(*traits.CONVOLUTIONS)) and (source.known_dims or ())[:2] == value.dims[:2]


def _regions(graph: Graph, movable: Collection[str]) -> Iterator[list[Node]]:
    free = {node for node in graph.nodes if _is_movable(node, movable)}
    touching: dict[Value, list[Node]] = defaultdict(list)

    def shared(node: Node) -> list[Value]:
        values = [*_data(node), *(node.outputs if _keeps_rank(node) else ())]
        return [value for value in values if value.const is None and value.rank == _rank(node)]

    for node in graph.nodes:
        for value in shared(node) if node in free else ():
            touching[value].append(node)
    for first in graph.nodes:
        if first in free:
            free.remove(first)
            region = [first]
            for node in region:
                for other in (other for value in shared(node) for other in touching.pop(value, ())):
                    if other in free:
                        free.remove(other)
                        region.append(other)
            yield region


class _Boundary:
    def __init__(self, graph: Graph, region: Sequence[Node]) -> None:
        self.graph = graph
        self.rank = _rank(region[0])
        self.inside = inside = set(region)
        made = [value for node in region if _keeps_rank(node) for value in node.outputs]
        read = dict.fromkeys(value for node in region for value in _data(node) if value.const is None)
        self.entries = [value for value in read if value.node not in inside or not _keeps_rank(value.node)]
        self.exits = [(value, self._readers(value)) for value in made]
        self.squeezing = [node for node in region if not _keeps_rank(node)]

    def _readers(self, value: Value) -> list[Node | None]:
        """Those outside the region. None stands for the graph's outputs."""
        outside: list[Node | None] = [node for node in self.graph.uses(value) if node not in self.inside]
        return [*outside, None] if self.graph.is_output(value) else outside

    def candidates(self) -> list[tuple[Perm, bool]]:
        """Each order that would cancel a transpose, and whether it is a neighbouring convolution's own."""
        votes: Counter[Perm] = Counter()
        native: set[Perm] = set()
        for value in self.entries:
            if value.node and value.rank == self.rank and (perm := _perm_of(value.node)):
                votes[_inverse(perm)] += 1
                if _is_convolved(value.node.inputs[0]):
                    native.add(_inverse(perm))
        for _, readers in self.exits:
            for reader in filter(None, readers):
                if perm := _perm_of(reader):
                    votes[perm] += 1
                    if any(use.op in traits.CONVOLUTIONS for use in self.graph.uses(reader.output)):
                        native.add(perm)
        return [(perm, perm in native) for perm, _ in votes.most_common(CANDIDATES)]

    def borders_a_convolution(self) -> bool:
        return any(_is_convolved(value) for value in self.entries) or any(
            reader and reader.op in traits.CONVOLUTIONS for _, readers in self.exits for reader in readers
        )

    def cost(self, order: Perm) -> int:
        """Of the boundary, if the region holds Transpose(value, order) in place of each value."""
        total, back, plain = 0, _inverse(order), tuple(range(self.rank))
        for value in self.entries:
            perm = _perm_of(value.node) if value.rank == self.rank else None
            if perm and value.node:
                source = value.node.inputs[0].dims
                total += _cost(source, tuple(perm[axis] for axis in order))
                total += _cost(source, perm) if order != plain and self._readers(value) else 0
            else:
                total += _cost((1,) * (self.rank - value.rank) + value.dims, order)
        for value, readers in self.exits:
            dims = [value.dims[axis] for axis in order]
            wanted = {_perm_of(reader) or plain for reader in readers}
            total += sum(_cost(dims, tuple(back[axis] for axis in perm)) for perm in wanted)
        for node in self.squeezing:
            reduced = _reduced_axes(node)
            total += _cost(node.output.dims, _inverse(_inverse(tuple(axis for axis in order if axis not in reduced))))
        return total

    def transposes(self) -> set[Node]:
        around = [*(value.node for value in self.entries), *(node for _, readers in self.exits for node in readers)]
        return {node for node in around if node and _perm_of(node)}

    def best_order(self) -> Perm | None:
        # At equal cost a convolution's order wins, since only there can the region's nodes be fused into it.
        best, choice = (self.cost(tuple(range(self.rank))), not self.borders_a_convolution()), None
        for order, native in self.candidates():
            if (score := (self.cost(order), not native)) < best:
                best, choice = score, order
        return choice


def _reduced_axes(node: Node) -> list[int]:
    return [node.attrs["axis"]] if "axis" in node.attrs else node.inputs[1].ints()


def _in_order(op: Builder, node: Node, order: Perm) -> Result:
    back, rank = _inverse(order), len(order)

    def moved(value: Value) -> Value:
        if value.rank < rank and value.is_static and value.size == 1:
            return value
        if value.const is not None:
            return constant(value.const.reshape((1,) * (rank - value.rank) + value.shape).transpose(order).copy())
        lifted = op.Unsqueeze(value, list(range(rank - value.rank))) if value.rank < rank else value
        return op.Transpose(lifted, perm=order)

    data = _data(node)
    operands: list[Value | np.ndarray | list[int] | None] = [*map(moved, data), *node.operands[len(data) :]]
    attrs = dict(node.attrs)
    if node.op in _ALONG_AN_AXIS:
        attrs["axis"] = back[attrs["axis"]]
    elif node.op in ("Pad", "Tile"):
        operands[1] = node.inputs[1].array.reshape(-1, rank)[:, list(order)].reshape(-1)
    elif node.op not in traits.ELEMENTWISE:
        index = 3 if node.op == "Slice" else 1
        operands[index] = np.array([back[axis] for axis in node.inputs[index].ints()], np.int64)
    if not _keeps_rank(node):
        kept = [axis for axis in order if axis not in _reduced_axes(node)]
        back = _inverse(tuple(kept))
    results = op.node(node.op, operands, attrs, len(node.outputs))
    return [op.Transpose(value, perm=back) if back else value for value in results]


def _choose(graph: Graph, movable: Collection[str]) -> tuple[dict[Node | None, Perm], list[Node]]:
    """The new order for each node that gets one, and a node of each such region."""
    orders: dict[Node | None, Perm] = {}
    firsts: list[Node] = []
    claimed: set[Node] = set()  # two regions that both cancelled the transpose between them would bring it back
    for region in _regions(graph, movable):
        boundary = _Boundary(graph, region)
        if claimed.isdisjoint(transposes := boundary.transposes()) and (order := boundary.best_order()):
            orders |= dict.fromkeys(region, order)
            firsts.append(region[0])
            claimed |= transposes
    return orders, firsts


def _moved_elements(graph: Graph) -> int:
    return sum(_cost(node.inputs[0].dims, perm) for node in graph.nodes if (perm := _perm_of(node)))


def _move(graph: Graph, record: Record, movable: Collection[str]) -> Graph:
    for _ in range(ROUNDS):
        before = _moved_elements(graph)
        orders, firsts = _choose(graph, movable) if before else ({}, [])
        moved = _reordered(graph, orders) if orders else None
        if moved is None or _moved_elements(moved) > before:
            break
        graph = moved
        for node in firsts:
            record(node, "move_transposes", "in another order of axes, less data is transposed around it")
    return graph


def _reordered(graph: Graph, orders: Mapping[Node | None, Perm]) -> Graph:
    def visit(op: Builder, node: Node) -> Result | None:
        order = orders.get(node.output.node)
        return _in_order(op, node, order) if order else None

    return rewrite(graph, visit)


def _hides_transposes(graph: Graph) -> bool:
    pairs = ({node.op, node.inputs[0].node.op} for node in graph.nodes if node.inputs and node.inputs[0].node)
    return {"Reshape", "Transpose"} in pairs


def move_transposes(graph: Graph, record: Record, movable: Collection[str] = MOVABLE) -> Graph:
    """`movable` names the operators that may be given other axes."""
    graph = _move(graph, record, movable)
    if not _hides_transposes(graph):
        return graph
    graph = apply_folds(graph, views.MERGES, record)
    # Moving transposes past reshapes gains nothing by itself, so it is kept only if some then cancel.
    pending: list[tuple[Node, str, str]] = []
    exposed = apply_folds(graph, views.EXPOSURES, lambda *entry: None)
    exposed = _move(exposed, lambda *entry: pending.append(entry), movable)
    exposed = apply_folds(exposed, views.MERGES, lambda *entry: pending.append(entry))
    if _moved_elements(exposed) >= _moved_elements(graph):
        return graph
    for entry in pending:
        record(*entry)
    return exposed
