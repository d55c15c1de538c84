"""What the precision step chose for a build, to be kept when its model is lowered again.

It was chosen on all the samples, and a build folder keeps only a few of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import FLOAT, HALF, Graph, Node, Value, constant, traits
from edgedeploy.graph.core import Array

_STEP, _SUBNORMAL_STEP = 2.0**-10, 2.0**-24  # of FP16


def _stored(value: Value) -> Array | None:
    """The numbers of a weight, ahead of its Q/DQ pair."""
    while node := value.made_by("DequantizeLinear", "QuantizeLinear", "Cast"):
        value = node.inputs[0]
    return value.const if value.is_float else None


def _layers(graph: Graph) -> Iterator[tuple[Node, Array]]:
    for node in graph.nodes:
        if node.op in traits.HEAVY and node.inputs[1:] and (weights := _stored(node.inputs[1])) is not None:
            yield node, weights


@dataclass(frozen=True)
class Verified:
    graph: Graph  # its model.onnx
    in_fp32: Mapping[str, str]  # why nodes stayed in FP32, by their origin in the graph that is lowered again
    has_half: bool

    def fp32_reasons(self, graph: Graph) -> dict[Node, str]:
        return {node: self.in_fp32[node.origin] for node in graph.nodes if node.origin in self.in_fp32}

    def _twins(self, graph: Graph) -> dict[Node, Node]:
        """A layer is known by its weights, which rounding moves by one step at most. Shared ones pair in order."""
        by_shape: dict[tuple[int, ...], list[tuple[Node, Array]]] = defaultdict(list)
        for node, weights in _layers(self.graph):
            by_shape[weights.shape].append((node, weights))
        twins = {}
        for node, weights in _layers(graph):
            for index, (twin, other) in enumerate(by_shape[weights.shape]):
                parts = (slice(64), slice(None))  # most candidates fail on their first numbers
                if all(np.allclose(other.flat[part], weights.flat[part], _STEP, _SUBNORMAL_STEP) for part in parts):
                    twins[node] = twin
                    del by_shape[weights.shape][index]
                    break
        return twins

    def layers(self, graph: Graph) -> Collection[Node]:
        """Those that it has too."""
        return self._twins(graph).keys()

    def scales(self, graph: Graph, layers: Iterable[Node]) -> dict[Node, Array]:
        """For each layer that was in int8, the scale of its input."""
        twins, found = self._twins(graph), {}
        for layer in (layer for layer in layers if layer in twins):
            data, weights = (value.made_by("DequantizeLinear") for value in twins[layer].inputs[:2])
            if data and weights:
                found[layer] = data.inputs[1].array.astype(FLOAT)
        return found

    def balanced(self, graph: Graph, layers: Iterable[Node]) -> dict[Node, list[Value]]:
        """The weights and the bias of each layer that was given other FP16 numbers than the nearest."""
        twins, found = self._twins(graph), {}
        for layer in (layer for layer in layers if layer in twins):
            own, theirs = ([_stored(value) for value in node.inputs[1:]] for node in (layer, twins[layer]))
            pairs = [(a, b) for a, b in zip(own, theirs, strict=False) if a is not None and b is not None]
            fits = len(pairs) == len(own) == len(theirs)
            if fits and all(a.shape == b.shape and np.allclose(b, a, _STEP, _SUBNORMAL_STEP) for a, b in pairs):
                with np.errstate(over="ignore"):
                    if any((a.astype(HALF) != b.astype(HALF)).any() for a, b in pairs):
                        found[layer] = [constant(b.astype(FLOAT)) for _, b in pairs]
        return found
