"""Judges the order of a TopK's rows. Only values that are nearly tied may change places, or come and go at the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from edgedeploy.contracts.set_outputs import SetOutputs
from edgedeploy.graph import Graph, Node, Tensors, traits
from edgedeploy.graph.core import Array, ancestors
from edgedeploy.graph.runner import Runner
from edgedeploy.verify import policy

# For a set's outputs: [lists, k + 1], the best values of each list, on a scale where the tolerance is a tie.
Ranks = Mapping[tuple[str, ...], Array]


def _ranks(top: Node, table: Array, k: int) -> Array:
    """The unit is the spread of a list's values, with room for FP16's step at their size."""
    origin = top.inputs[0]
    while node := origin.made_by(*traits.COPYING, "ReduceMax"):
        origin = node.inputs[0]
    values = np.nan_to_num(np.moveaxis(table, top.attrs["axis"], -1), posinf=0, neginf=0).astype(np.float64)
    values = values.reshape(-1, values.shape[-1])
    if origin.made_by("Sigmoid", "Softmax"):  # rounding moves a probability by a share of itself
        unit = 2 * np.maximum(np.log(np.maximum(values, 1e-30)).std(-1, keepdims=True), 1)
        values = np.log(np.maximum(values, policy.SMALLEST_RANKED))
    else:
        middle = np.median(values, -1, keepdims=True)  # masked entries must not widen the spread
        spread = np.minimum(
            values.std(-1, keepdims=True), 4 * np.quantile(abs(values - middle), 0.75, -1, keepdims=True)
        )
        unit = np.where(spread > 0, spread, values.std(-1, keepdims=True))
    best = np.sort(values * (-1 if top.attrs["largest"] else 1))[:, : k + 1]
    unit = unit + abs(best[:, :1]) * (2**-10 / policy.DEFAULT_TOLERANCE)
    best = best / np.where(unit > 0, unit, 1)
    return np.pad(best, [(0, 0), (0, k + 1 - best.shape[1])], constant_values=np.inf)


def ranks_of(graph: Graph, sets: Sequence[SetOutputs], feeds: Sequence[Tensors]) -> list[Ranks]:
    """For each feed, from the source's graph. Raises CannotRun."""
    tops: dict[tuple[str, ...], Node] = {}
    for group in sets:
        if group.kind == "top" and group.ordered:
            behind = ancestors(graph.outputs[name] for name in group.outputs)
            if found := [node for node in behind if node.op == "TopK"]:
                tops[group.outputs] = found[-1]
    if not tops:
        return []
    runner = Runner(Graph(graph.inputs, {}), [value for top in tops.values() for value in (top.inputs[0], top.output)])
    return [
        {
            key: _ranks(top, known[top.inputs[0]], known[top.output].shape[top.attrs["axis"]])
            for key, top in tops.items()
            if known[top.output].size
        }
        for known in map(runner.values, feeds)
    ]


def order_error(want: Array, have: Array, slack: Array, ranks: Array | None, tolerance: float) -> float:
    """A row's error is the gap between its value and that of the place where the other list has it.

    `want` and `have` are [lists, k, columns]. Rows are the same if each column is within its `slack`, which stands
    for the tolerance.
    """
    lists, k, columns = want.shape
    if ranks is not None and ranks.shape == (lists * columns, k + 1):  # it ranks along an inner axis
        want, have = (side.transpose(0, 2, 1).reshape(-1, k, 1) for side in (want, have))
        slack = slack.max(keepdims=True)
    if ranks is None or ranks.shape != (len(want), k + 1):
        ranks = np.tile(np.arange(k + 1) * (0.99 * tolerance / max(k // policy.ODD_PLACES, 1)), (len(want), 1))
    differs = (abs(want - have) > slack).any(-1)
    worst = tolerance * float((abs(want - have) / np.where(slack > 0, slack, 1))[~differs].max(initial=0))
    for index, place in np.argwhere(differs):
        gaps = abs(ranks[index] - ranks[index, place])
        for own, other in ((want[index], have[index]), (have[index], want[index])):
            same = np.append((abs(other - own[place]) <= slack).all(-1), True)  # or it lies just past the end
            worst = max(worst, float(gaps[same].min()), policy.TIED_ROW * tolerance)
    return worst
