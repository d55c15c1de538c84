"""Masks such as -3.4e38 and -inf become a number that FP16 holds, where that changes no result.

In FP16 they are infinite, and a mask of zero times infinity is NaN.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Graph, Node, Result, Tensors, Value, rewrite, traits
from edgedeploy.passes.precision.ranges import HALF_MAX, SENTINEL, span_of
from edgedeploy.support.journal import Journal, Rewrite

ADDED = 30000.0  # two of these and a score still fit, and exp() of it is 0 in any precision
SELECTED = 60000.0  # for a mask that nothing is added to

# Of a number far beyond the others, these see only that it is.
_ABSORBING = frozenset(
    """ArgMax ArgMin Exp GlobalMaxPool Hardmax MaxPool ReduceLogSumExp ReduceMax ReduceMin Sigmoid Softmax
    Tanh""".split()  # noqa: SIM905
)
_SELECTING = traits.MOVING | {"Max", "Min", "Neg"}
_ADDING = frozenset({"Add", "Sub", "Sum"})
_SWITCHING = traits.MOVING | _ADDING | {"Max", "Min", "Mul", "Neg", "Abs"}


def _scales(node: Node) -> bool:
    """Whether it multiplies by a constant that leaves a mask large and finite."""
    factor = node.inputs[-1].const if node.op in ("Mul", "Div") else None
    if factor is None or factor.size != 1 or not factor.all():
        return False
    return bool(1 / 64 <= abs(factor.item()) ** (1 if node.op == "Mul" else -1) <= 1)


def _absorbed(graph: Graph) -> dict[Value, bool]:
    """The tensors in which a huge number's size cannot matter, and whether arithmetic is done on them."""
    found: dict[Value, bool] = {}
    for node in reversed(graph.nodes):
        for value in node.outputs:
            uses = [use for use in graph.uses(value) if use.op not in _ABSORBING]
            passing = all(use.op in _SELECTING or use.op in _ADDING or _scales(use) for use in uses)
            results = [result for use in uses for result in use.outputs]
            if passing and not graph.is_output(value) and all(result in found for result in results):
                found[value] = any(use.op not in _SELECTING for use in uses) or any(found[each] for each in results)
    return found


def _switches(graph: Graph, feeds: Sequence[Tensors]) -> set[Value]:
    """Tensors of whole numbers: times a huge constant, each is zero or huge. A float input must be 0 or 1."""
    found = {
        value
        for name, value in graph.inputs.items()
        if not value.is_float or all(np.isin(feed.get(name, 0), (0, 1)).all() for feed in feeds)
    }

    def whole(value: Value) -> bool:
        return value in found or not value.is_float or (value.const is not None and not (value.const % 1).any())

    for node in graph.nodes:
        if node.op == "Cast" or node.op in _SWITCHING:
            operands = node.inputs[:1] if node.op in traits.COPYING_OR_ZEROING else node.inputs
            with np.errstate(invalid="ignore"):
                if all(whole(value) for value in sorted(operands, key=lambda value: value.const is not None)):
                    found.update(node.outputs)
    return found


def _is_mask(value: Value) -> bool:
    """Whether its numbers past FP16's range all stand for infinity, or are all one number."""
    if value.const is None or value.dtype != FLOAT:
        return False
    span = span_of(value.const)
    if span.finite and span.extreme <= HALF_MAX:
        return False
    huge = value.const[np.abs(value.const) > HALF_MAX]
    return bool(huge.size and ((np.abs(huge) >= SENTINEL).all() or (huge == huge[0]).all()))


def clamp_masks(graph: Graph, feeds: Sequence[Tensors], journal: Journal) -> Graph:
    takers = _SELECTING | _ADDING | {"Mul"}
    sites = [node for node in graph.nodes if node.op in takers and any(map(_is_mask, node.inputs))]
    if not sites:
        return graph
    absorbed = _absorbed(graph)
    switches = _switches(graph, feeds) if any(node.op == "Mul" for node in sites) else set()
    chosen = {
        node.output
        for node in sites
        if node.output in absorbed and (node.op != "Mul" or switches.intersection(node.inputs))
    }

    def visit(op: Builder, node: Node) -> Result | None:
        if node.output not in chosen:
            return None
        size = ADDED if absorbed[node.output] or node.op not in _SELECTING else SELECTED
        mask = next(value.array for value in node.inputs if _is_mask(value))
        reason = (
            f"FP16 cannot hold the mask {mask.flat[np.abs(mask).argmax()]:.3g}, and one of size {size:g} masks as well"
        )
        journal.rewrites.append(Rewrite("precision", node.origin, node.op, "clamp_mask", reason))
        operands = [
            np.where(np.abs(v.array) > HALF_MAX, np.sign(v.array) * size, v.array) if v and _is_mask(v) else v
            for v in node.operands
        ]
        return op.copy(node, operands)

    return rewrite(graph, visit) if chosen else graph


def masked_tensors(graph: Graph) -> set[Value]:
    """The tensors that carry a clamped mask, up to the operator that absorbs it."""
    found: set[Value] = set()
    for node in graph.nodes:
        if node.op in _SELECTING or node.op in _ADDING or node.op in ("Mul", "Div"):
            peaks = (span_of(v.const).peak for v in node.inputs if v.const is not None and v.is_float)
            if found.intersection(node.inputs) or any(peak in (ADDED, SELECTED) for peak in peaks):
                found.update(node.outputs)
    return found.intersection(_absorbed(graph)) if found else found
