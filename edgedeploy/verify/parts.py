"""What the graph says of each output: which tensors a Concat joined in it, and what kind of numbers each holds."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from edgedeploy.graph import Axis, Decline, Graph, Node, Value, traits
from edgedeploy.graph.bounds import bounds
from edgedeploy.graph.core import Array
from edgedeploy.graph.whole import before_copying, id_sources

_DEPTH = 24  # nodes that are followed back from an output
_MOST_PARTS = 512


class Kind(Enum):
    NUMBER = auto()
    PROBABILITY = auto()  # each lies between 0 and 1, which is the scale that a reader takes it on
    DISTRIBUTION = auto()  # of a Softmax. It sums to 1, so it is never faint, however small its numbers
    ID = auto()  # whole numbers
    COPY = auto()  # of an input, so ids if the input holds whole numbers
    CONSTANT = auto()


@dataclass(frozen=True)
class Parts:
    labels: Array  # each element's part, in a shape that broadcasts to the output's
    kinds: list[Kind]
    names: list[str]  # the user's name for the tensor of each


def _kind(value: Value) -> Kind:
    origin = before_copying(value)
    if value.const is not None:
        return Kind.CONSTANT
    if id_sources(value):
        return Kind.ID
    if origin.node is None and origin.const is None:
        return Kind.COPY
    if origin.made_by("Softmax"):
        return Kind.DISTRIBUTION
    low, high = bounds(value)
    return Kind.PROBABILITY if low >= 0 and high <= 1 else Kind.NUMBER


def _shape(value: Value) -> tuple[int, ...]:
    """With 1 for the size of each open axis."""
    return tuple(size.factor if isinstance(size, Axis) else size for size in value.dims)


def _main_operand(node: Node) -> Value | None:
    """That of a function of one tensor and some constants."""
    computed = {value for value in node.inputs if value.const is None}
    only = computed.pop() if len(computed) == 1 else None
    return only if node.op in traits.ELEMENTWISE and only and only.known_dims == node.output.known_dims else None


class _Labeller:
    def __init__(self) -> None:
        self.parts: list[tuple[Kind, str]] = []

    def labels(self, value: Value, depth: int, kind: Kind | None = None) -> Array:
        """Replays the way from the parts to `value` on their numbers. `kind` is that of arithmetic further on."""
        first, node = len(self.parts), value.node
        if node and depth and first < _MOST_PARTS:
            with contextlib.suppress(Decline, ValueError):
                found = self._replayed(node, depth - 1, kind)
                if len(self.parts) > first + 1 and found.shape == _shape(value):
                    return found
            del self.parts[first:]
        self.parts.append((kind or _kind(value), value.name or (node.origin if node else "a constant")))
        return np.broadcast_to(np.int32(first), _shape(value))

    def _replayed(self, node: Node, depth: int, kind: Kind | None) -> Array:
        if node.op == "Concat":
            return np.concatenate([self.labels(part, depth, kind) for part in node.inputs], node.attrs["axis"])
        if node.op in traits.RESHAPING:
            return self.labels(node.inputs[0], depth, kind).reshape(_shape(node.output))
        if node.op == "Transpose":
            return self.labels(node.inputs[0], depth, kind).transpose(node.attrs["perm"])
        if operand := _main_operand(node):
            return self.labels(operand, depth, kind or _kind(node.output))
        raise Decline("it joins nothing")


def find_parts(graph: Graph) -> dict[str, Parts]:
    """For each float output whose rank is known."""
    found = {}
    for name, value in graph.outputs.items():
        if value.is_float and value.known_dims is not None:
            labeller = _Labeller()
            labels = labeller.labels(value, _DEPTH)
            kinds, names = map(list, zip(*labeller.parts, strict=True))
            found[name] = Parts(labels if kinds[1:] else np.zeros((), np.int32), kinds, names)
    return found
