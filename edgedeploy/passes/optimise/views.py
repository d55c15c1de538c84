"""Moves transposes past the reshapes that hide them from each other. Only fixed shapes qualify."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from edgedeploy.graph import Node, Value, traits
from edgedeploy.passes.optimise.folding import Fold, Site

HIGHEST_RANK = 4  # of a transpose that a fold makes, unless those that it replaces were higher


@dataclass(frozen=True)
class _Factors:
    """Two shapes of one tensor, as runs of the same list of sizes. An axis of 1 has an empty run."""

    sizes: list[int]
    before: list[range]
    after: list[range]


def _factors(reshape: Node) -> _Factors | None:
    """None where an axis of one shape starts in the middle of a row of the other, as in [2, 3] to [3, 2]."""
    if not (reshape.inputs[0].is_static and reshape.output.is_static and reshape.output.size):
        return None
    shapes = reshape.inputs[0].shape, reshape.output.shape
    ends = [list(itertools.accumulate(shape, operator.mul, initial=1)) for shape in shapes]
    cuts = sorted({*ends[0], *ends[1]})
    if any(high % low for low, high in itertools.pairwise(cuts)):
        return None
    before, after = ([range(cuts.index(a), cuts.index(b)) for a, b in itertools.pairwise(side)] for side in ends)
    return _Factors([high // low for low, high in itertools.pairwise(cuts)], before, after)


def _source_order(transpose: Node, runs: Sequence[range]) -> list[int]:
    """The factors of a transpose's result, in the order that they have in its input."""
    return [factor for _, run in sorted(zip(transpose.attrs["perm"], runs, strict=True)) for factor in run]


def _result_order(transpose: Node, runs: Sequence[range]) -> list[int]:
    return [factor for axis in transpose.attrs["perm"] for factor in runs[axis]]


def merge_transposes(site: Site) -> Value | None:
    """two transposes with a reshape between them are one"""
    second = site.node
    reshape = site.sole_source(second.inputs[0], "Reshape")
    first = reshape and site.sole_source(reshape.inputs[0], "Transpose")
    if not reshape or not first or (factors := _factors(reshape)) is None:
        return None
    source = _source_order(first, factors.before)
    places = [source.index(factor) for factor in _result_order(second, factors.after)]
    starts = [place for index, place in enumerate(places) if not index or place != places[index - 1] + 1]
    if len(starts) > max(HIGHEST_RANK, first.output.rank, second.output.rank):
        return None
    edges = [*sorted(starts), len(source)]
    shape = [math.prod(factors.sizes[factor] for factor in source[a:b]) for a, b in itertools.pairwise(edges)]
    moved = site.op.Transpose(site.op.reshape(first.inputs[0], shape), perm=[edges.index(start) for start in starts])
    return site.op.reshape(moved, second.output.shape)


def _perm(runs: Sequence[range], order: Sequence[int]) -> list[int] | None:
    """The transpose that puts axes of one factor each into `order`, and leaves axes of 1 where they are."""
    if any(len(run) > 1 for run in runs):
        return None
    axes = {run[0]: axis for axis, run in enumerate(runs) if run}
    moved = (axes[factor] for factor in order)
    return [next(moved) if run else axis for axis, run in enumerate(runs)]


def transpose_after_reshape(site: Site) -> Value | None:
    """the transpose can follow a reshape that only splits axes"""
    node = site.node
    first = site.sole_source(node.inputs[0], "Transpose")
    factors = _factors(node) if first and node.output.rank <= HIGHEST_RANK else None
    perm = first and factors and _perm(factors.after, _source_order(first, factors.before))
    if not first or not perm:
        return None
    view = site.op.reshape(first.inputs[0], [node.output.shape[axis] for axis in perm])
    return site.op.Transpose(view, perm=sorted(range(len(perm)), key=perm.__getitem__))


def transpose_before_reshape(site: Site) -> Value | None:
    """the transpose can precede a reshape that only merges axes"""
    node = site.node
    reshape = node.inputs[0].made_by("Reshape")
    if not reshape or not reshape.inputs[0].made_by(*traits.ELEMENTWISE) or reshape.inputs[0].rank > HIGHEST_RANK:
        return None
    factors = _factors(reshape)
    perm = factors and _perm(factors.before, _result_order(node, factors.after))
    return site.op.reshape(site.op.Transpose(reshape.inputs[0], perm=perm), node.output.shape) if perm else None


MERGES: dict[str, tuple[Fold, ...]] = {"Transpose": (merge_transposes,)}
EXPOSURES: dict[str, tuple[Fold, ...]] = {
    "Reshape": (transpose_after_reshape,),
    "Transpose": (transpose_before_reshape,),
}
