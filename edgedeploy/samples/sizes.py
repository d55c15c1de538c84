"""Chooses the sizes at which a build with ranges is verified, and regroups samples to them."""

from __future__ import annotations

import bisect
import hashlib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph.core import Axis, Tensors
from edgedeploy.recipe.schema import Range
from edgedeploy.samples.matching import Slot
from edgedeploy.support.journal import Journal
from edgedeploy.support.spool import Lazy

MAX_ELEMENTS = 1 << 22  # in the inputs of one sample that is made only to try a size
MAX_REGROUPED = 64  # samples made from the rows of one file
_STEPS = 1 << 30  # in which the way from min to max is searched

Sizes = dict[str, int]  # by Axis.name


@dataclass(frozen=True)
class Draft:
    name: str
    tensors: Tensors
    repeats: bool = False  # it holds rows that an earlier one has too


def shape_at(slot: Slot, sizes: Sizes) -> tuple[int, ...]:
    dims = slot.value.known_dims or ()
    return tuple(sizes.get(dim.name, 1) * dim.factor if isinstance(dim, Axis) else dim for dim in dims)


def trial_sizes(slots: Collection[Slot], ranges: Mapping[str, Range], journal: Journal) -> list[Sizes]:
    """Every range at its opt, its min and its max, and once in between; without ranges, one empty choice."""

    def cost(sizes: Sizes) -> int:
        return sum(math.prod(shape_at(slot, sizes)) for slot in slots)

    smallest, usual, largest = (_along(ranges, position) for position in (0, 1, 2))
    budget = min(max(MAX_ELEMENTS, cost(usual)), 8 * MAX_ELEMENTS)
    trials = []
    for position in (1, 0, 2, 0.5 if _along(ranges, 1.5) in (usual, largest) else 1.5):
        sizes = _along(ranges, position)
        if position and cost(sizes) > budget:
            fitting = bisect.bisect(range(_STEPS), budget, key=lambda step: cost(_along(ranges, 2 * step / _STEPS)))
            sizes = _along(ranges, 2 * (fitting - 1) / _STEPS)
            if sizes == smallest:  # one size says nothing about a range, so a second is tried at any cost
                sizes = {name: min(each.min + _stride(each), each.max) for name, each in ranges.items()}
        if sizes not in trials:
            trials.append(sizes)
    for name, size in largest.items():
        if (reached := max(sizes[name] for sizes in trials)) < size:
            journal.note(
                f"axis '{Axis(name)}' was verified up to {reached}; its maximum of {size} is too costly on a CPU"
            )
    return trials


def _stride(span: Range) -> int:
    """The factor that a range's three sizes share. Other sizes keep it, as strided models need."""
    return math.gcd(span.min, span.opt, span.max)


def _along(ranges: Mapping[str, Range], position: float) -> Sizes:
    """0 is min, 1 is opt and 2 is max."""
    return {
        name: int(np.interp(position, (0, 1, 2), (each.min, each.opt, each.max))) // _stride(each) * _stride(each)
        for name, each in ranges.items()
    }


def regroup(drafts: Sequence[Draft], slots: Collection[Slot], trials: Sequence[Sizes]) -> Iterator[Draft]:
    """Pools the drafts' rows into the build's batch, and adds a sample for each trial that none of them covers."""
    pooled, first, covered = [slot for slot in slots if slot.row_axis is not None], None, []
    for draft in (
        (each for pool in _pools(drafts, slots) for each in _batches(pool, pooled, trials)) if pooled else drafts
    ):
        first = first or draft
        covered.append({slot.name: draft.tensors[slot.name].shape for slot in slots})
        yield draft
    for sizes in trials if trials[0] else ():
        shapes = {slot.name: shape_at(slot, sizes) for slot in slots}
        if first and shapes not in covered:
            covered.append(shapes)
            tensors = {name: _resized(first.tensors[name], shape) for name, shape in shapes.items()}
            yield Draft(f"{first.name} at {describe(sizes)}", tensors, repeats=True)


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{Axis(name)} {size}" for name, size in sizes.items())


def _resized(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Cut or repeated along each axis."""
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _pools(drafts: Sequence[Draft], slots: Collection[Slot]) -> list[Sequence[Draft]]:
    """Drafts can share a batch if their rows have one shape, and they agree on every input that has no rows."""
    pools: dict[object, list[int]] = {}
    for index, draft in enumerate(drafts):
        arrays = [(slot.row_axis, draft.tensors[slot.name]) for slot in slots]
        key = tuple(
            (x.shape, hashlib.sha256(x.tobytes()).digest()) if axis is None else x.shape[:axis] + x.shape[axis + 1 :]
            for axis, x in arrays
        )
        pools.setdefault(key, []).append(index)
    return [Lazy(drafts.__getitem__, indices) for indices in pools.values()]


def _batches(pool: Sequence[Draft], slots: Sequence[Slot], trials: Sequence[Sizes]) -> Iterator[Draft]:
    """The last batch is filled up with the first rows."""
    axes, first = {slot.name: slot.row_axis or 0 for slot in slots}, slots[0].name
    rows = [(index, row) for index, draft in enumerate(pool) for row in range(draft.tensors[first].shape[axes[first]])]
    counts = itertools.cycle(dict.fromkeys(shape_at(slots[0], sizes)[axes[first]] for sizes in trials))
    start = 0
    for number, count in zip(range(1, MAX_REGROUPED * len(pool) + 1), counts, strict=False):
        if start >= len(rows):
            break
        chosen = [rows[place % len(rows)] for place in range(start, start + count)]
        owners = {index: pool[index] for index in dict(chosen)}
        owner = owners[chosen[0][0]]
        tensors = owner.tensors | {
            name: np.concatenate([owners[index].tensors[name].take([row], axis) for index, row in chosen], axis)
            for name, axis in axes.items()
        }
        name = owner.name if count == 1 and len(rows) == len(pool) else f"{owner.name}, batch {number}"
        yield Draft(name, tensors, repeats=start > 0 and start + count > len(rows))
        start += count
