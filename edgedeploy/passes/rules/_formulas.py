"""Pieces that the mathematical rules share."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from edgedeploy.graph import INT64, Builder, Decline, Dim, Node, Value, constant
from edgedeploy.graph.sizes import product

LARGEST_TENSOR = 1 << 26  # elements of a table or an intermediate result that is larger than the node's own tensors


def floats(node: Node) -> tuple[Value, ...]:
    """The node's inputs, for a rule that only holds for floats."""
    if not node.inputs[0].is_float:
        raise Decline(f"it needs floats, and has {node.inputs[0].dtype}")
    return node.inputs


def integers(node: Node) -> tuple[Value, ...]:
    """The node's inputs, for a rule that only holds for integers."""
    if node.inputs[0].dtype.kind not in "iu":
        raise Decline(f"it needs integers, and has {node.inputs[0].dtype}")
    return node.inputs


def afford(elements: int, what: str) -> None:
    if elements > LARGEST_TENSOR:
        raise Decline(f"{what} would have {elements:,} elements; the limit is {LARGEST_TENSOR:,}")


def odd_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """c0 * x + c1 * x^3 + c2 * x^5 + ..."""
    square = x * x
    total = square * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * square
    return (total + coefficients[0]) * x


def mirrored(x: Value) -> Value:
    """The same type in the opposite order. For integers that is -1 - x, since -x overflows at the lowest."""
    return -x if x.is_float else (np.iinfo(x.dtype).max if x.dtype.kind == "u" else -1) - x


def or_zero_if_infinite(op: Builder, x: Value) -> Value:
    """A shift for exponents: subtracting an infinite maximum from itself would give NaN."""
    return op.Where(op.IsInf(x), 0.0, x)


def largest_magnitude(op: Builder, x: Value, axes: Sequence[int]) -> Value:
    """A scale to divide by: at least FP16's smallest normal number, so that its reciprocal is finite too."""
    return op.Max(op.ReduceMax(op.Abs(x), axes), 2.0**-14)


def filled(op: Builder, like: Value, number: float) -> Value:
    return op.Expand(constant(number, like.dtype), op.Shape(like))


def length(op: Builder, x: Value, axis: int) -> Value:
    """The size of an axis, as a scalar."""
    size = x.dims[axis]
    return constant(size, INT64) if isinstance(size, int) else op.Gather(op.Shape(x), axis % x.rank)


def positions(op: Builder, x: Value, axis: int, dtype: npt.DTypeLike = INT64) -> Value:
    """0, 1, 2... along an axis of x, shaped to broadcast with x."""
    steps = op.cast(op.Range(0, length(op, x, axis), 1), dtype)
    return along(op, steps, x.rank, axis)


def along(op: Builder, vector: Value, rank: int, axis: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return op.reshape(vector, (*vector.dims, *[1] * (rank - 1 - axis % rank)))


def merged(dims: Sequence[Dim]) -> Dim:
    """The size of several axes as one."""
    size = product(dims)
    if size is None:
        raise Decline("it would merge two dynamic axes")
    return size


def unstack(op: Builder, x: Value, axis: int, parts: int) -> Sequence[Value]:
    """Equal parts, which keep the axis."""
    size = x.dim(axis) // parts
    return [op.slice(x, axis, part * size, (part + 1) * size) for part in range(parts)]


def grid(count: int) -> tuple[int, int]:
    """The squarest height and width that hold exactly this many cells."""
    height = next(size for size in range(math.isqrt(count), 0, -1) if count % size == 0)
    return height, count // height
