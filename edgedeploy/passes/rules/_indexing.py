"""Selecting and mixing elements along an axis, for the rules that move data about."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from edgedeploy.graph import FLOAT, INT64, Builder, Decline, Dim, Value, constant
from edgedeploy.graph.bounds import bounds
from edgedeploy.graph.core import Array, DType

LARGEST_TABLE = 1 << 25  # elements of an index table, or of a tensor that only a rule needs
MOST_TAPS = 256  # shifted copies of a tensor
FEW_SLICES = 6  # up to here, slices and a Concat beat a Gather
_DENSE_PER_TAP = 128  # up to this many inputs for each tap, a matrix product beats gathers


def check_table(*sizes: Dim) -> None:
    """A dynamic axis counts as 1."""
    count = math.prod(size for size in sizes if isinstance(size, int))
    if count > LARGEST_TABLE:
        raise Decline(f"it would need a tensor of {count:,} elements")


def total(terms: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, terms)


def along(vector: Array, axis: int, rank: int) -> Array:
    """Shapes a vector so that it broadcasts along `axis`."""
    return vector.reshape([-1 if index == axis else 1 for index in range(rank)])


def replaced(dims: Sequence[Dim], axis: int, *sizes: Dim) -> list[Dim]:
    return [*dims[:axis], *sizes, *dims[axis + 1 :]]


def merged(dims: Sequence[Dim]) -> Dim:
    """The size of these axes as one, for Builder.reshape."""
    wide = [size for size in dims if size != 1]
    fixed = [size for size in wide if isinstance(size, int)]
    return math.prod(fixed) if len(fixed) == len(wide) else wide[0] if len(wide) == 1 else -1


def shape_of(op: Builder, x: Value, dims: Sequence[Dim]) -> Value:
    """`dims` as a vector, with each dynamic axis measured on `x`."""
    if any(not isinstance(size, int) and size not in x.dims for size in dims):
        raise Decline("it needs a size that only the run knows")
    parts = [
        constant([size], INT64) if isinstance(size, int) else op.Gather(op.Shape(x), [x.dims.index(size)])
        for size in dims
    ]
    return op.Concat(*parts, axis=0) if parts else constant([], INT64)


def positions(op: Builder, x: Value, axis: int, rank: int, dtype: DType) -> Value:
    """0, 1, ... for each index of an axis of `x`, on the same axis of a tensor of `rank`."""
    size = x.dims[axis]
    if isinstance(size, int):
        return constant(along(np.arange(size), axis, rank), dtype)
    steps = op.Range(constant(0), op.Gather(op.Shape(x), constant(axis)), 1)
    return op.Reshape(op.cast(steps, dtype), replaced([1] * rank, axis, -1))


def wrapped(op: Builder, indices: Value, x: Value, *axes: int) -> Value:
    """Indices into these axes of `x`, counted from the front. They stay integers, and their bounds show it."""
    sizes = op.cast(shape_of(op, x, [x.dims[axis] for axis in axes]), indices.dtype)
    sizes = sizes if len(axes) > 1 else op.reshape(sizes, [])
    low, high = bounds(indices)
    if low < 0:
        indices = op.Max(indices - op.Max(op.Min(indices, 0), -1) * sizes, 0)
    return indices if sizes.const is None or high < sizes.const.min() else op.Min(indices, sizes - 1)


def not_negative(op: Builder, indices: Value) -> Value:
    """For indices that cannot be negative, though a dynamic axis keeps their bounds from showing it."""
    return indices if bounds(indices)[0] >= 0 else op.Max(indices, 0)


def runs(indices: Array) -> list[Array]:
    """The stretches of consecutive numbers."""
    return np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)


def join_slices(op: Builder, x: Value, axis: int, indices: Array) -> Value:
    return op.Concat(*(op.slice(x, axis, int(run[0]), int(run[-1]) + 1) for run in runs(indices)), axis=axis)


def take(op: Builder, x: Value, axis: int, indices: Array) -> Value:
    """x[..., indices, ...] for a constant vector, in its cheapest form."""
    steps = np.diff(indices)
    if steps.size and steps[0] > 0 and (steps == steps[0]).all():
        return op.slice(x, axis, int(indices[0]), int(indices[-1]) + 1, int(steps[0]))
    if np.count_nonzero(steps != 1) < FEW_SLICES:
        return join_slices(op, x, axis, indices)
    return op.Gather(x, indices.astype(INT64), axis=axis)


def multiply_along(op: Builder, x: Value, axis: int, matrix: Value | Array) -> Value:
    """Replaces an axis by its product with a matrix of [in, out]."""
    return op.move_axis(op.move_axis(x, axis, -1) @ matrix, -1, axis)


def dense(indices: Array, weights: Array, size: int) -> Array:
    """The matrix of [size, out] that mixes as taps of [out, n] do."""
    matrix = np.zeros((size, len(indices)), FLOAT)
    np.add.at(matrix, (indices, np.arange(len(indices))[:, None]), weights)
    return matrix


def mix(op: Builder, x: Value, axis: int, indices: Array, weights: Array) -> Value:
    """y[i] = sum over t of weights[i, t] * x[indices[i, t]], along `axis`."""
    if (np.count_nonzero(weights, axis=1) == 1).all() and (weights.sum(axis=1) == 1).all():
        return take(op, x, axis, indices[np.arange(len(indices)), weights.argmax(axis=1)])
    used = np.flatnonzero(weights.any(axis=0))
    if x.dim(axis) <= _DENSE_PER_TAP * len(used) or not 0 < len(used) <= MOST_TAPS:
        check_table(x.dim(axis), len(indices))
        return multiply_along(op, x, axis, dense(indices, weights, x.dim(axis)))
    return total(take(op, x, axis, indices[:, tap]) * along(weights[:, tap], axis, x.rank) for tap in used)


def filled(op: Builder, x: Value, axis: int, size: int, fill: Value) -> Value:
    """A block of `fill` that can be joined to `x` along `axis`."""
    return op.Expand(op.Reshape(fill, [1] * x.rank), shape_of(op, x, replaced(x.dims, axis, size)))


def pad_spatial(op: Builder, x: Value, before: Sequence[int], after: Sequence[int], mode: str = "constant") -> Value:
    """Pads the last axes. A negative amount crops."""
    untouched = [0] * (x.rank - len(before))
    crops = [(axis, max(-low, 0), max(-high, 0)) for axis, (low, high) in enumerate(zip(before, after, strict=True))]
    x = op.Pad(x, [*untouched, *(max(n, 0) for n in before), *untouched, *(max(n, 0) for n in after)], mode=mode)
    rows = [(low, -high or 2**31 - 1, len(untouched) + axis) for axis, low, high in crops if low or high]
    return op.Slice(x, *map(list, zip(*rows, strict=True))) if rows else x


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
