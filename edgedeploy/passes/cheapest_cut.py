"""Chooses where the device's part ends, so that it sends the host as little as it can."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable

from edgedeploy.graph import Graph, Node, Value

TENSOR_BYTES = 4096  # what an output costs for being one: a copy of its own on the device, and a message
_DEVICE, _HOST = "device", "host"

Network = dict[Hashable, dict[Hashable, float]]  # the capacity that is left on each edge


def cost_of(value: Value) -> float:
    """In bytes, with floats in FP16. A size that only the run knows cannot be an output of every device."""
    if value.known_dims is None or any(getattr(size, "from_data", False) for size in value.dims):
        return 1e15
    size = math.prod(size for size in value.dims if isinstance(size, int))
    return TENSOR_BYTES + size * (2 if value.is_float else 4)


def bytes_sent(graph: Graph, tail: Collection[Node]) -> float:
    """What the device gives for each frame: the tail's operands, and the outputs before it."""
    wanted = {*(value for node in tail for value in node.inputs), *graph.outputs.values()}
    return sum(cost_of(value) for value in wanted if value.node and value.node not in tail)


def _reaching_the_host(network: Network) -> set[Hashable]:
    """Saturates the network along shortest paths. What can then still reach the host is the least that it must take."""
    while True:
        following: dict[Hashable, Hashable] = {_HOST: _HOST}
        queue = deque[Hashable]([_HOST])
        while queue and _DEVICE not in following:
            later = queue.popleft()
            for earlier in network[later]:
                if earlier not in following and network[earlier][later] > 0:
                    following[earlier] = later
                    queue.append(earlier)
        if _DEVICE not in following:
            return set(following)
        path: list[tuple[Hashable, Hashable]] = [(_DEVICE, following[_DEVICE])]
        while path[-1][1] != _HOST:
            path.append((path[-1][1], following[path[-1][1]]))
        flow = min(network[a][b] for a, b in path)
        for a, b in path:
            network[a][b] -= flow
            network[b][a] += flow


def widened(graph: Graph, tail: Collection[Node], may_move: Callable[[Node], bool]) -> set[Node]:
    """The tail with whichever nodes before it make the fewest bytes cross: a minimum cut, with tensors as its edges."""
    movable = set(tail)
    for node in reversed(graph.nodes):
        readers = [use for value in node.outputs for use in graph.uses(value)]
        if may_move(node) and movable.issuperset(readers) and not any(map(graph.is_output, node.outputs)):
            movable.add(node)
    network: Network = defaultdict(lambda: defaultdict(float))

    def place(node: Node) -> Hashable:
        return _HOST if node in tail else node if node in movable else _DEVICE

    def connect(a: Hashable, b: Hashable, capacity: float) -> None:
        network[a][b] += capacity
        network[b][a] += 0

    for value in (value for node in graph.nodes if node not in tail for value in node.outputs):
        assert value.node is not None
        if readers := [use for use in graph.uses(value) if use in movable]:
            connect(place(value.node), value, 0 if graph.is_output(value) else cost_of(value))
            for reader in readers:
                connect(value, place(reader), math.inf)
                if reader not in tail and value.node in movable:  # nothing comes back from the host
                    connect(reader, value.node, math.inf)
    return {*tail, *(each for each in _reaching_the_host(network) if isinstance(each, Node))}
