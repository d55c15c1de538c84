"""Whether a vendor's tool kept the meaning of the graph that it was given.

The tolerance must leave room for FP16, and a fault can hide in that room. So this compares far more closely.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Graph, Node, Value, traits
from edgedeploy.graph.core import Array
from edgedeploy.support.distance import relative_error
from edgedeploy.verify import policy
from edgedeploy.verify.metrics import FloatOutput, Rounding


@dataclass(frozen=True)
class Miscompilation:
    """Where what the tool made first computes something else."""

    node: Node | None
    place: str = ""  # in the tool's own terms, such as a stage or a layer


def _distance(expected: Array, got: Array) -> float:
    """As a multiple of what is allowed."""
    if expected.shape != got.shape or expected.dtype.kind != "f":
        return 0.0 if np.array_equal(expected, got) else np.inf
    finite = np.isfinite(expected)
    peak = np.abs(got[finite] - expected[finite]).max(initial=0) / (np.abs(expected[finite]).max(initial=0) or 1)
    (parts := FloatOutput(None, Rounding.OURS)).add(expected, got)  # such as scores beside boxes in pixels
    whole = relative_error(expected, got) / policy.FAITHFUL_ERROR
    return max(whole, float(peak) / policy.FAITHFUL_PEAK, parts.worst(policy.DEFAULT_TOLERANCE).excess)


def differing(
    expected: Mapping[str, Array], got: Mapping[str, Array], rounded: Mapping[str, Array] | None = None
) -> list[str]:
    """The outputs that are not the same. `rounded` is `got` with rounding, and shows how much noise to allow."""
    found = []
    for name, want in expected.items():
        if (distance := _distance(want, got[name])) > 1:
            noise = _distance(got[name], rounded[name]) if rounded and want.dtype.kind == "f" else 0
            found += [name] * (distance > policy.NOISE_MARGIN * noise)
    return found


def decides(node: Node) -> bool:
    """Whether a tie, or the last bit of a float, can change its result by a whole step."""
    stepped = node.op in traits.STEPPED | traits.CHOOSING or (node.op == "Cast" and not node.output.is_float)
    return bool(node.custom) or (stepped and any(value.is_float for value in node.inputs))


def behind_decisions(graph: Graph) -> set[str]:
    """The outputs in which a difference may be such a step, and so proves nothing by itself."""
    decided: set[Value] = set()
    for node in graph.nodes:
        if decides(node) or not decided.isdisjoint(node.inputs):
            decided.update(node.outputs)
    return {name for name, value in graph.outputs.items() if value in decided}
