"""Chooses each convolution's FP16 weights so that their rounding errors cancel on average.

Pixels and activations have a mean, which turns the errors of a filter into an offset at every position. Unlike
noise, that does not average out along the network, and it moves a score across a threshold.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import FLOAT, HALF, Graph, Node, Tensors, Value, constant
from edgedeploy.graph.core import Array
from edgedeploy.journal import Journal
from edgedeploy.precision.evidence import AIM, Evidence
from edgedeploy.precision.kinds import elements, retyped
from edgedeploy.precision.ranges import survey
from edgedeploy.precision.trial import Trial, attempt

_FLIPS = 4  # weights of each filter that may take their other FP16 neighbour
_POSITIONS = 64  # of a channel in one sample; with fewer, its mean would only describe that sample
_THIN = 0.5  # an excess from which unseen inputs are at risk
_RANKING = frozenset({"NonMaxSuppression", "TopK"})


def balanced(weights: Array, bias: Array, mean: Array, variance: Array) -> Array:
    """Each weight as one of its FP16 neighbours. All are [filters, inputs], but for the bias's rounding error."""
    nearest = weights.astype(HALF)
    other = np.nextafter(nearest, np.where(weights > nearest, np.inf, -np.inf).astype(HALF))
    rounded = nearest.astype(FLOAT)
    error = rounded - weights
    step = np.where((error != 0) & np.isfinite(other), other - rounded, 0)
    rows, offset = np.arange(len(weights)), (error * mean).sum(1) + bias
    for _ in range(_FLIPS):
        shift = step * mean
        cost = shift * (2 * offset[:, None] + shift) + variance * step * (2 * error + step)  # in squared error
        best = cost.argmin(1)
        gaining = cost[rows, best] < 0
        flipped = rows[gaining], best[gaining]
        rounded[flipped] += step[flipped]
        offset[gaining] += shift[flipped]
        step[flipped] = 0
    return rounded


def _moments(graph: Graph, values: set[Value], feeds: Sequence[Tensors]) -> dict[Value, tuple[Array, Array]]:
    """The mean and the variance of each channel."""
    seen = defaultdict(list)

    def visit(value: Value, array: Array) -> None:
        planes = array.reshape(*array.shape[:2], -1)
        seen[value].append((planes.mean((0, 2)), np.einsum("ncp,ncp->c", planes, planes) * len(array[0]) / array.size))

    survey(graph, values, feeds, visit)
    moments = {value: np.mean(each, 0) for value, each in seen.items()}
    return {value: (first, np.maximum(second - first**2, 0)) for value, (first, second) in moments.items()}


def _operands(node: Node, mean: Array, variance: Array) -> list[Value]:
    """The node's weights and bias in FP16 numbers."""
    weights, groups = node.inputs[1].array, node.attrs["group"]
    filters, flat = len(weights), weights.reshape(len(weights), -1)
    mean, variance = (
        each.reshape(groups, -1).repeat(filters // groups, 0).repeat(weights[0, 0].size, 1) for each in (mean, variance)
    )
    if len(node.inputs) == 2:
        return [constant(balanced(flat, np.zeros(filters), mean, variance).reshape(weights.shape))]
    exact = node.inputs[2].array
    bias = (exact - ((flat.astype(HALF) - flat) * mean).sum(1)).astype(HALF).astype(FLOAT)
    return [constant(balanced(flat, bias - exact, mean, variance).reshape(weights.shape)), constant(bias)]


def _is_convolution(node: Node) -> bool:
    if node.op != "Conv" or node.inputs[0].const is not None or any(v.const is None for v in node.inputs[1:]):
        return False
    channels = node.inputs[0].dims[1]
    return isinstance(channels, int) and elements(node.inputs[0]) >= _POSITIONS * channels


def balance(trial: Trial, evidence: Evidence, journal: Journal) -> Trial:
    """It costs two more runs, so it is kept for a thin margin, and for graphs that pick out single scores."""
    graph = trial.graph
    layers = {node for node in graph.nodes if _is_convolution(node) and node not in trial.fp32_nodes}
    if not (layers and evidence.real and (trial.excess > _THIN or any(node.op in _RANKING for node in graph.nodes))):
        return trial
    new: dict[Value, Value] = {}
    kept = []
    with np.errstate(all="ignore"):
        moments = _moments(graph, {layer.inputs[0] for layer in layers}, evidence.feeds)
        for node in graph.nodes:
            operands = [value and new.get(value, value) for value in node.operands]
            if node in layers:
                operands[1:] = _operands(node, *moments[node.inputs[0]])
            made = retyped(node, operands, (value.dtype for value in node.outputs))
            new.update(zip(node.outputs, made.outputs, strict=True))
            kept += [made] * (node in trial.fp32_nodes)
    rounded = dataclasses.replace(graph, outputs={name: new.get(v, v) for name, v in graph.outputs.items()})
    result = attempt(rounded, evidence, kept, ranges=False)
    if not result.excess <= max(trial.excess, AIM):
        return trial
    journal.note(f"the FP16 weights of {len(layers)} convolutions are rounded so that their errors cancel on average")
    return dataclasses.replace(result, exact=graph)
