"""Follows the rounding error along the layers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from edgedeploy.graph import FLOAT, HALF, Graph, Node, Tensors, Value
from edgedeploy.graph.core import Array, DType
from edgedeploy.passes.precision.emulate import emulate, unrounded
from edgedeploy.passes.precision.ranges import Span, Spans, own_floats, span_of, survey
from edgedeploy.support.distance import relative_error

if TYPE_CHECKING:
    from edgedeploy.recipe.schema import Precision

_PICKS = 1 << 22  # elements that are compared on each feed, shared among the tensors, so that no whole run is held
_FEEDS = 4
_CONVERSIONS = ("Cast", "DequantizeLinear")


@dataclass(frozen=True)
class Layer:
    node: Node
    span: Span  # without rounding
    error: float  # relative L2, of the rounded tensor against the unrounded one


def _picks(
    graph: Graph, watch: Sequence[Value], mapping: Mapping[Value, Value], feeds: Sequence[Tensors]
) -> tuple[dict[Value, Array], Spans]:
    parts, spans = defaultdict(list), Spans()
    count = max(_PICKS // max(len(watch), 64), 256)
    places = np.arange(count) * 0.6180339887 % 1  # the golden ratio never falls into step with a row or a channel

    def visit(value: Value, array: Array) -> None:
        spans[value] |= span_of(array)
        flat = array.reshape(-1)
        parts[value].append(flat[(places * flat.size).astype("int64")] if flat.size > count else flat)

    survey(graph, [mapping[value] for value in watch], feeds, visit)
    found = [value for value in watch if mapping[value] in parts]
    return {v: np.concatenate(parts[mapping[v]]) for v in found}, Spans({v: spans[mapping[v]] for v in found})


def _error(want: Array, have: Array) -> float:
    """Masks hold infinities on purpose, so only the finite values count."""
    usable = np.isfinite(want)
    return relative_error(want[usable], have[usable]) if want.shape == have.shape else math.inf


def _original_weights(graph: Graph, original: Graph) -> dict[Value, Value]:
    def weights(of: Graph, dtype: DType) -> dict[Value, tuple[object, ...]]:
        values = [v for node in of.nodes for v in node.inputs if v.const is not None and v.dtype == dtype]
        with np.errstate(over="ignore"):
            return {value: (value.shape, hash(value.array.astype(HALF).tobytes())) for value in values}

    by_content = {key: value for value, key in weights(original, FLOAT).items()}
    return {value: by_content[key] for value, key in weights(graph, HALF).items() if key in by_content}


def layer_errors(
    graph: Graph,
    feeds: Sequence[Tensors],
    precision: Precision,
    *,
    typed: bool,
    fp32_nodes: Collection[Node] = (),
    original: Graph | None = None,
) -> list[Layer]:
    """For each node that computes floats, in order: its emulated result against the same graph's without rounding.

    A typed graph's weights are rounded already. `original`, the graph before that, supplies them as they were.
    """
    watch = [v for v in own_floats(graph) if v.node and v.index == 0 and v.node.op not in _CONVERSIONS]
    widened = _original_weights(graph, original) if original else {}
    rounded: dict[Value, Value] = {}
    want, spans = _picks(unrounded(graph, widened), watch, widened, feeds[:_FEEDS])
    twin = emulate(graph, precision, typed=typed, fp32_nodes=fp32_nodes, mapping=rounded)
    have, _ = _picks(twin, watch, rounded, feeds[:_FEEDS])
    return [Layer(v.node, spans[v], _error(want[v], have[v])) for v in watch if v.node and v in want and v in have]


def steepest_layer(graph: Graph, feeds: Sequence[Tensors]) -> str:
    """Says where an untyped graph's error grows most in FP16."""
    layers = {layer.node: layer for layer in layer_errors(graph, feeds, "fp16", typed=False)}
    errors: dict[Value, float] = {}
    growth: dict[Node, float] = {}
    for node in graph.nodes:
        before = max((errors.get(value, 0.0) for value in node.inputs), default=0.0)
        after = min(layers[node].error, 1.0) if node in layers else before
        errors.update(dict.fromkeys(node.outputs, after))
        growth[node] = after - before
    worst = max(layers, key=growth.__getitem__, default=None)
    if worst is None or growth[worst] < 2e-3:
        return "rounding changes a comparison or an index, or adds up along the graph"
    return f"it grows most at {worst.label}, whose result ranges from {layers[worst].span}"
