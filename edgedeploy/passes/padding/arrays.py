"""Index arithmetic that every target runs exactly: int32 sums and extremes, Gather, and floats below 2048."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import FLOAT, INT32, Builder, Value, constant
from edgedeploy.graph.bounds import EXACT_IN_HALF


def counting(size: int) -> Value:
    return constant(np.arange(size, dtype=INT32))


def along(op: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along one axis."""
    return op.reshape(vector, [vector.size if each == axis else 1 for each in range(rank)])


def step(op: Builder, x: Value) -> Value:
    """1 where an integer is positive, and otherwise 0."""
    return op.Min(op.Max(x, 0), 1)


def row_starts(op: Builder, x: Value) -> Value:
    """[G, 1]: where each row of `x` [G, N, ...] starts once its first two axes are joined."""
    rows = x.dims[0]
    if isinstance(rows, int):
        return constant(np.arange(rows, dtype=INT32)[:, None] * x.dim(1))
    return op.Unsqueeze(op.cast(op.Range(0, op.Gather(op.Shape(x), 0), 1), INT32), [1]) * x.dim(1)


def take(op: Builder, x: Value, index: Value) -> Value:
    """x[g, index[g, k]], for `x` [G, N, ...] and `index` [G, K]."""
    return op.Gather(op.Reshape(x, [-1, *x.dims[2:]]), index + row_starts(op, x), axis=0)


def count_true(op: Builder, mask: Value) -> Value:
    """The int32 number of true entries along the last axis, which is kept."""
    kind = FLOAT if mask.dim(-1) <= EXACT_IN_HALF else INT32
    return op.cast(op.ReduceSum(op.cast(mask, kind), [-1]), INT32)


def true_first(op: Builder, mask: Value) -> tuple[Value, Value]:
    """For a mask [N]: the positions of its true entries followed by others within N, and their number [1]."""
    size = mask.size
    if size <= EXACT_IN_HALF:
        keys = op.Where(mask, np.arange(size, 0, -1, dtype=FLOAT), 0.0)
        return op.cast(op.node("TopK", [keys, [size]], {"axis": 0}, 2)[1], INT32), count_true(op, mask)
    ones = op.cast(mask, INT32)
    seen = op.CumSum(ones, constant(0, INT32))
    # The false entries all land in slot 0, which is dropped.
    slots = op.ScatterElements(constant(np.zeros(size + 1, INT32)), seen * ones, counting(size), axis=0)
    return op.slice(slots, 0, 1), op.slice(seen, 0, size - 1)


def beyond(op: Builder, x: Value, mask: Value, *, below: bool = True) -> Value:
    """`x`, with a number that sorts after all the others wherever `mask` is false. It is finite, for FP16's sake."""
    clean = op.Where(mask, x, 0)
    edge = op.ReduceMin(clean) if below else op.ReduceMax(clean)
    return op.Where(mask, x, edge + (edge / 8 if x.is_float else edge * 0) + (-1 if below else 1))
