"""Chooses each convolution's FP16 weights so that their rounding errors cancel on average.

Pixels and activations have a mean, which turns the errors of a filter into an offset at every position. Unlike
noise, that does not average out along the network, and it moves a score across a threshold.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from edgedeploy.graph import FLOAT, HALF, Graph, Node, Tensors, Value, constant
from edgedeploy.graph.core import Array
from edgedeploy.graph.whole import before_copying
from edgedeploy.passes.precision.attempt import Attempt, attempt
from edgedeploy.passes.precision.evidence import AIM, Evidence
from edgedeploy.passes.precision.nodes import elements, retyped
from edgedeploy.passes.precision.ranges import survey
from edgedeploy.support.journal import Journal

_FLIPS = 12  # weights of each filter that may take their other FP16 neighbour
_PATCHES = 512
_FEEDS = 8
_CAUTION = 0.001  # how much a weight's own error counts, for inputs unlike the samples
_POSITIONS = 64  # of a channel in one sample; fewer would only describe that sample
_THIN = 0.5  # an error_over_tolerance from which unseen inputs are at risk
_LONGEST_SEQUENCE = 1000  # more rows are the anchors of a detector, among which enough are unsure
_RANKING = frozenset({"NonMaxSuppression", "TopK"})


def balanced(weights: Array, patches: Array) -> Array:
    """Each weight as one of its FP16 neighbours, chosen so that `patches` give nearly what they did.

    They are [groups, filters, inputs] and [groups, patches, inputs].
    """
    nearest = weights.astype(HALF)
    other = np.nextafter(nearest, np.where(weights > nearest, np.inf, -np.inf).astype(HALF))
    rounded = nearest.astype(FLOAT)
    step = np.where((rounded != weights) & np.isfinite(other), other - rounded, 0)
    energy = np.square(patches).sum(1, keepdims=True)
    across = patches.swapaxes(1, 2)
    # With fewer inputs than patches, it is less work to multiply these two once than on every flip.
    factors = [across @ patches] if patches.shape[2] <= patches.shape[1] else [across, patches]
    for _ in range(_FLIPS):
        error = rounded - weights
        slope = functools.reduce(np.matmul, factors, error) + _CAUTION * energy * error
        cost = step * (2 * slope + (1 + _CAUTION) * energy * step)  # what a flip adds to the squared error
        best = cost.argmin(2)
        group, row = np.nonzero(cost.min(2) < 0)
        if not row.size:
            break
        flipped = group, row, best[group, row]
        rounded[flipped] += step[flipped]
        step[flipped] *= -1
    return rounded


def _patches(node: Node, x: Array, count: int, rng: np.random.Generator) -> Array:
    """[groups, count, inputs]: what the filters see at random places."""
    attrs, axes = node.attrs, x.ndim - 2
    padded = np.pad(x, [(0, 0), (0, 0), *zip(attrs["pads"][:axes], attrs["pads"][axes:], strict=True)])
    reach = [(size - 1) * step + 1 for size, step in zip(attrs["kernel_shape"], attrs["dilations"], strict=True)]
    windows = np.moveaxis(np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(2, x.ndim))), 1, axes + 1)
    windows = windows[tuple(slice(None, None, step) for step in (1, *attrs["strides"], 1, *attrs["dilations"]))]
    chosen = windows[tuple(rng.integers(size, size=count) for size in windows.shape[: axes + 1])]
    return chosen.reshape(count, attrs["group"], -1).swapaxes(0, 1)


def _sample_patches(graph: Graph, layers: Collection[Node], feeds: Sequence[Tensors]) -> dict[Node, list[Array]]:
    found = defaultdict(list)
    random = {layer: np.random.default_rng(0) for layer in layers}  # one each, since they are visited in any order

    def visit(value: Value, array: Array) -> None:
        for node in dict.fromkeys(graph.uses(value)):
            if node in layers and array.size:
                found[node].append(_patches(node, array, _PATCHES // len(feeds), random[node]))

    survey(graph, {layer.inputs[0] for layer in layers}, feeds, visit)
    return found


def _operands(node: Node, patches: Array) -> list[Value]:
    """The node's weights and bias in FP16 numbers. The bias is the weight of an input that is always 1."""
    weights, *bias = (value.array for value in node.inputs[1:])
    table = np.concatenate([each.reshape(len(patches), len(each) // len(patches), -1) for each in (weights, *bias)], 2)
    rounded = balanced(table, np.pad(patches, [(0, 0), (0, 0), (0, len(bias))], constant_values=1))
    parts = np.split(rounded, [patches.shape[2]], 2)
    return [constant(part.reshape(each.shape)) for part, each in zip(parts, (weights, *bias), strict=False)]


def _is_convolution(node: Node) -> bool:
    if node.op != "Conv" or node.inputs[0].const is not None or any(v.const is None for v in node.inputs[1:]):
        return False
    channels = node.inputs[0].dims[1]
    return "pads" in node.attrs and isinstance(channels, int) and elements(node.inputs[0]) >= _POSITIONS * channels


def _hides_its_error(graph: Graph) -> bool:
    """A ranking picks out single scores. A Softmax for each step of a sequence shows no error where it is sure."""
    steps = {value: value.dims[1] for value in graph.outputs.values() if len(value.known_dims or ()) == 3}
    sequences = (value for value, size in steps.items() if not isinstance(size, int) or 1 < size <= _LONGEST_SEQUENCE)
    ends = (before_copying(value) for value in sequences)
    return any(node.op in _RANKING for node in graph.nodes) or any(end.made_by("Softmax") for end in ends)


def balanced_operands(graph: Graph, kept: Collection[Node], evidence: Evidence) -> dict[Node, list[Value]]:
    """New weights and a new bias for each convolution that is not `kept` in FP32."""
    layers = {node for node in graph.nodes if _is_convolution(node) and node not in kept}
    if evidence.verified and (balanced_before := evidence.verified.balanced(graph, layers)):
        return balanced_before
    with np.errstate(all="ignore"):
        patches = _sample_patches(graph, layers, evidence.feeds[:_FEEDS]) if layers else {}
        return {node: _operands(node, np.concatenate(found, 1)) for node, found in patches.items()}


def attempt_balanced(
    graph: Graph, chosen: Mapping[Node, Sequence[Value]], kept: Collection[Node], evidence: Evidence
) -> Attempt:
    new: dict[Value, Value] = {}
    wide = []
    for node in graph.nodes:
        operands = [value and new.get(value, value) for value in node.operands]
        if node in chosen and node not in kept:
            operands[1:] = chosen[node]
        made = retyped(node, operands, (value.dtype for value in node.outputs))
        new.update(zip(node.outputs, made.outputs, strict=True))
        wide += [made] * (node in kept)
    rounded = dataclasses.replace(graph, outputs={name: new.get(v, v) for name, v in graph.outputs.items()})
    return dataclasses.replace(attempt(rounded, evidence, wide, ranges=False), before_rounding=graph)


def note_balanced(count: int, journal: Journal) -> None:
    journal.note(f"the FP16 weights of {count} convolutions are rounded so that their errors cancel on average")


def balance(trial: Attempt, evidence: Evidence, journal: Journal) -> Attempt:
    """It costs two more runs, so it is kept for a margin that is thin, or may be thinner than the samples show."""
    graph = trial.graph
    was_balanced = evidence.verified and evidence.verified.balanced(graph, filter(_is_convolution, graph.nodes))
    is_wanted = was_balanced or trial.error_over_tolerance > _THIN or (evidence.real and _hides_its_error(graph))
    if not (chosen := balanced_operands(graph, trial.fp32_nodes, evidence) if is_wanted else {}):
        return trial
    result = attempt_balanced(graph, chosen, trial.fp32_nodes, evidence)
    if not result.error_over_tolerance <= max(trial.error_over_tolerance, 1 if was_balanced else AIM):
        return trial
    note_balanced(len(chosen), journal)
    return result
