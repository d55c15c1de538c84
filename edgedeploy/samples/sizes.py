"""Chooses the sizes at which a build with ranges is verified, and regroups samples to them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph.core import Axis, Tensors
from edgedeploy.journal import Journal
from edgedeploy.recipe.schema import Range
from edgedeploy.samples.matching import Slot

MAX_ELEMENTS = 1 << 22  # in the inputs of one sample that is made only to try a size
MAX_REGROUPED = 64  # samples made from the rows of one file

Sizes = dict[str, int]  # by Axis.name


@dataclass(frozen=True)
class Draft:
    name: str
    tensors: Tensors


def shape_at(slot: Slot, sizes: Sizes) -> tuple[int, ...]:
    dims = slot.value.known_dims or ()
    return tuple(sizes.get(dim.name, 1) * dim.factor if isinstance(dim, Axis) else dim for dim in dims)


def trial_sizes(slots: Collection[Slot], ranges: Mapping[str, Range], journal: Journal) -> list[Sizes]:
    """Every range at its opt, its min and its max, and once in between; without ranges, one empty choice."""
    smallest, largest = _along(ranges, 0), _along(ranges, 2)
    trials = []
    for position in (1, 0, 2, 1.5 if _along(ranges, 1.5) not in (_along(ranges, 1), largest) else 0.5):
        sizes = _along(ranges, position)
        # Two sizes are always tried, however large, since one says nothing about a range.
        while sum(math.prod(shape_at(slot, sizes)) for slot in slots) > MAX_ELEMENTS:
            position *= 0.8
            if _along(ranges, position) == smallest:
                break
            sizes = _along(ranges, position)
        if sizes not in trials:
            trials.append(sizes)
    for name, size in largest.items():
        if (reached := max(sizes[name] for sizes in trials)) < size:
            journal.note(
                f"axis '{Axis(name)}' was verified up to {reached}; its maximum of {size} is too costly on a CPU"
            )
    return trials


def _along(ranges: Mapping[str, Range], position: float) -> Sizes:
    """0 is min, 1 is opt and 2 is max. A size keeps the factor that the three share, as strided models need."""
    sizes = {}
    for name, each in ranges.items():
        step = math.gcd(each.min, each.opt, each.max)
        size = float(np.interp(position, (0, 1, 2), (each.min, each.opt, each.max)))
        sizes[name] = int(size) // step * step
    return sizes


def regroup(drafts: Sequence[Draft], slots: Collection[Slot], trials: Sequence[Sizes]) -> list[Draft]:
    """Pools the drafts' rows into the build's batch, and adds a sample for each trial that none of them covers."""
    pooled = [slot for slot in slots if slot.row_axis is not None]
    made = [each for pool in _pools(drafts, slots) for each in _batches(pool, pooled, trials)] if pooled else [*drafts]
    for sizes in trials if trials[0] else ():
        shapes = {slot.name: shape_at(slot, sizes) for slot in slots}
        if not any(all(draft.tensors[name].shape == shape for name, shape in shapes.items()) for draft in made):
            tensors = {name: _resized(made[0].tensors[name], shape) for name, shape in shapes.items()}
            made.append(Draft(f"{made[0].name} at {describe(sizes)}", tensors))
    return made


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{Axis(name)} {size}" for name, size in sizes.items())


def _resized(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Cut or repeated along each axis."""
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _pools(drafts: Sequence[Draft], slots: Collection[Slot]) -> list[list[Draft]]:
    """Drafts can share a batch if their rows have one shape, and they agree on every input that has no rows."""
    pools: dict[object, list[Draft]] = {}
    for draft in drafts:
        arrays = [(slot.row_axis, draft.tensors[slot.name]) for slot in slots]
        key = tuple(x.tobytes() if axis is None else x.shape[:axis] + x.shape[axis + 1 :] for axis, x in arrays)
        pools.setdefault(key, []).append(draft)
    return list(pools.values())


def _batches(pool: Sequence[Draft], slots: Sequence[Slot], trials: Sequence[Sizes]) -> list[Draft]:
    axes = {slot.name: slot.row_axis or 0 for slot in slots}
    rows = {name: np.concatenate([draft.tensors[name] for draft in pool], axis) for name, axis in axes.items()}
    first = slots[0].name
    owners = [draft.name for draft in pool for _ in range(draft.tensors[first].shape[axes[first]])]
    counts = list(dict.fromkeys(shape_at(slots[0], sizes)[axes[first]] for sizes in trials))
    batches: list[Draft] = []
    start = 0
    while start < len(owners) and len(batches) < MAX_REGROUPED * len(pool):
        count = counts[len(batches) % len(counts)]
        chosen = np.arange(start, start + count) % len(owners)
        tensors = pool[0].tensors | {name: rows[name].take(chosen, axis) for name, axis in axes.items()}
        whole = count == 1 and len(owners) == len(pool)
        batches.append(Draft(owners[start] if whole else f"{owners[start]}, batch {len(batches) + 1}", tensors))
        start += count
    return batches
