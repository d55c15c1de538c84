"""Adds the large values that are usual for an input to generated data: pixels up to 255, and ids across their table."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
from collections.abc import Iterator

import numpy as np

from edgedeploy.graph import Graph, Node, Tensors, Value, traits
from edgedeploy.graph.core import Array, ancestors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.samples.load import Samples
from edgedeploy.samples.synthetic import SCENES, domain_of, first_layers, pictures
from edgedeploy.support.journal import Journal
from edgedeploy.support.spool import spool

_HASHED_IDS = (2**31 - 1, 100_000, 1000)

# Training leaves a layer's bias near the size of its result, and the first layer's result near 1.
_TRAINED_LAYERS = range(5, 17)  # fewer do not show training; more add nothing
_TRAINED_BIAS = 0.05  # the least share of the result that the usual bias has
_TRAINED_RESULT = 32  # the largest RMS of the first layer's result
_OF_SMALL_NUMBERS = ("Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Sin", "Cos")
_SATURATED = 50  # the RMS of logits that leave nothing between 0 and 1


def with_trials(samples: Samples, graph: Graph, journal: Journal) -> Samples:
    """`graph` is the source, and decides which values it takes."""
    first = samples.items[0]
    trials = [*_pixel_trial(graph, first.feed, journal), *_id_trials(graph, first.feed)]
    if not trials:
        return samples
    added = (
        dataclasses.replace(first, name=what, source=first.source | large, feed=first.feed | large, trial=what)
        for what, large in trials
    )
    description = f"{samples.description}, also with {' and '.join(what for what, _ in trials)}"
    return Samples(samples.real, description, spool(itertools.chain(samples.items, added)))


def _takes(graph: Graph, feed: Tensors) -> bool:
    try:
        return all(array.dtype.kind != "f" or np.isfinite(array).all() for array in Runner(graph)(feed).values())
    except CannotRun:
        return False


def _pixel_trial(graph: Graph, feed: Tensors, journal: Journal) -> Iterator[tuple[str, Tensors]]:
    pixels = {
        name: pictures(feed[name].shape, domain, SCENES - 1).astype(feed[name].dtype)
        for name, value in graph.inputs.items()
        if value.is_float and (domain := domain_of(graph, name)).picture_axes
    }
    if not pixels or not _takes(graph, feed | pixels):
        return
    names = " and ".join(map(repr, pixels))
    # Such a model gives nonsense for pixels in any precision, and to repair it for them would only slow it down.
    if _is_trained_for_unit_range(graph, feed, pixels) or _saturates(graph, feed, pixels):
        journal.note(f"the model's weights are made for values near 1 in {names}, so pixels up to 255 were not tried")
    else:
        yield f"pixels up to 255 in {names}", pixels


def _rms(array: Array) -> float:
    return float(np.sqrt(np.square(array, dtype="float64").mean())) if array.size else 0.0


def _bias(graph: Graph, layer: Node) -> tuple[Array, Value] | None:
    """A layer's bias, and the tensor that holds the sum."""
    for node in (*graph.uses(layer.output), layer):
        if node.op == "BatchNormalization" and all(value.const is not None for value in node.inputs[1:]):
            gain, shift, mean, variance = (value.array for value in node.inputs[1:])
            return shift - gain * mean / np.sqrt(variance + node.attribute("epsilon")), node.output
        operands = node.inputs if node.op == "Add" else node.inputs[2:3] if node is layer else ()
        if stored := [value.array for value in operands if value.const is not None and value.array.any()]:
            return stored[0], node.output
    return None


def _is_trained_for_unit_range(graph: Graph, feed: Tensors, pixels: Tensors) -> bool:
    biases = {node: found for node in graph.nodes if node.op in traits.HEAVY and (found := _bias(graph, node))}
    early = list(biases.values())[: _TRAINED_LAYERS[-1]]
    stems = [node for name in pixels for node in first_layers(graph, graph.inputs[name])]
    if len(early) not in _TRAINED_LAYERS or not stems:
        return False
    stem = biases[stems[0]][1] if stems[0] in biases else stems[0].output
    runner = Runner(Graph(graph.inputs, {}), [stem, *(result for _, result in early)])
    small, large = runner.values(feed), runner.values(feed | pixels)
    share = statistics.median(_rms(bias) / (_rms(small[result]) or 1) for bias, result in early)
    return share >= _TRAINED_BIAS and _rms(large[stem]) > _TRAINED_RESULT


def _saturates(graph: Graph, feed: Tensors, pixels: Tensors) -> bool:
    """Whether pixels turn a Softmax or a Sigmoid into a step, or a sine into noise, and small values do not."""
    logits = [node.inputs[0] for node in graph.nodes if node.op in _OF_SMALL_NUMBERS]
    if not (logits := logits[:1] + logits[-1:]):
        return False
    runner = Runner(Graph(graph.inputs, {}), logits)
    small, large = runner.values(feed), runner.values(feed | pixels)
    return any(_rms(small[value]) < _SATURATED < _rms(large[value]) for value in logits)


def _tables_indexed(graph: Graph) -> dict[Value, int]:
    """For each input that indices are computed from, with no layer between, the longest axis that they index."""
    sizes: dict[Value, int] = {}
    for node in graph.nodes:
        if node.op == "Gather" and node.inputs[0].const is not None:
            way = ancestors([node.inputs[1]])
            if not any(
                each.op in traits.HEAVY | traits.CHOOSING - traits.COMPARISONS or each.op == "Shape" for each in way
            ):
                for value in (node.inputs[1], *(value for each in way for value in each.inputs)):
                    sizes[value] = max(sizes.get(value, 0), node.inputs[0].shape[node.attrs["axis"]])
    return sizes


def _id_trials(graph: Graph, feed: Tensors) -> Iterator[tuple[str, Tensors]]:
    """For each input of ids that were drawn small, the largest that the source takes."""
    tables = _tables_indexed(graph)
    for name, value in graph.inputs.items():
        if value in tables and value.dtype.kind in "iu" and feed[name].size and feed[name].max() < tables[value] / 2:
            hashed = _HASHED_IDS if value.dtype.kind == "i" and value.dtype.itemsize >= 4 else ()
            for limit in sorted({*hashed, min(tables[value] - 1, np.iinfo(value.dtype).max)}, reverse=True):
                ids = np.asarray(np.random.default_rng(0).integers(0, limit + 1, feed[name].shape))
                ids.flat[:1] = limit
                if _takes(graph, feed | (large := {name: ids.astype(feed[name].dtype)})):
                    yield f"ids up to {limit:,} in '{name}'", large
                    break
