"""Matrix products and determinants."""

from __future__ import annotations

import itertools

import numpy as np

from edgedeploy.graph import Builder, Decline, Node, Value
from edgedeploy.passes.rules._formulas import afford, floats, grid, merged
from edgedeploy.passes.rules.registry import rule

_LARGEST_DETERMINANT = 10  # an n x n matrix has 2^n minors


def _flipped(op: Builder, x: Value) -> Value:
    return op.move_axis(x, -1, -2) if x.rank > 1 else x


def _gemm_terms(op: Builder, node: Node) -> tuple[Value, Value, Value | None]:
    """a, b and c, such that the node gives a @ b + c"""
    (a, b), c = node.inputs[:2], node.optional(2)
    a = _flipped(op, a) if node.attribute("transA") else a
    b = _flipped(op, b) if node.attribute("transB") else b
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    a, b = (a, b * alpha) if b.const is not None else (a * alpha, b)
    return a, b, c * beta if c and beta else None


@rule("Gemm")
def gemm_as_matmul(op: Builder, node: Node) -> Value:
    """alpha * A' @ B' + beta * C"""
    a, b, c = _gemm_terms(op, node)
    return a @ b + c if c else a @ b


def _as_pointwise(op: Builder, columns: Value, weights: Value, bias: Value | None) -> Value:
    """weights[N, K] @ columns[K, M] + bias[N], with the M columns as the pixels of one image"""
    (features, depth), count = weights.shape, columns.dim(1)
    image = op.reshape(columns, (1, depth, *grid(count)))
    return op.reshape(op.Conv(image, op.reshape(weights, (features, depth, 1, 1)), bias), (features, count))


def _is_weights(x: Value) -> bool:
    return x.const is not None and x.rank >= 2 and set(x.shape[:-2]) <= {1}


@rule("MatMul", "Gemm", cost=4)
def matmul_as_conv(op: Builder, node: Node) -> Value:
    """A product with a constant matrix is a 1x1 convolution, whose pixels are the other side's rows or columns."""
    floats(node)
    a, b, c = _gemm_terms(op, node)
    on_left = not _is_weights(b)
    if on_left and not _is_weights(a):
        raise Decline("neither side is one constant matrix")
    x, weights = (_flipped(op, b), a) if on_left else (a, _flipped(op, b))
    weights = op.reshape(weights, weights.shape[-2:])
    features, depth = weights.shape
    if not x.size:
        raise Decline("its input is empty")
    bias = None
    if c and c.const is not None and not on_left and c.size == features and c.shape[-1:] == (features,):
        bias, c = op.reshape(c, [features]), None
    columns = op.Transpose(op.reshape(x, (x.size // depth, depth)))
    y = op.reshape(op.Transpose(_as_pointwise(op, columns, weights, bias)), (*x.shape[:-1], features))
    y = op.reshape(_flipped(op, y) if on_left else y, node.output.shape)
    return y + c if c else y


@rule("MatMul")
def vectors_as_matrices(op: Builder, node: Node) -> Value:
    a, b = node.inputs
    if min(a.rank, b.rank) > 1:
        raise Decline("neither side is a vector")
    product = (op.Unsqueeze(a, [0]) if a.rank == 1 else a) @ (op.Unsqueeze(b, [1]) if b.rank == 1 else b)
    return op.Squeeze(product, [product.rank + axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1])


@rule("MatMul", cost=1)
def batch_as_rows(op: Builder, node: Node) -> Value:
    """Against one matrix, a batch of matrices is one tall matrix."""
    a, b = floats(node)
    if a.rank <= 2 or b.rank < 2 or set(b.dims[:-2]) - {1}:
        raise Decline("it is not a batch times one matrix")
    rows = op.reshape(a, (merged(a.dims[:-1]), a.dims[-1]))
    return op.reshape(rows @ op.reshape(b, b.dims[-2:]), node.output.dims)


@rule("MatMul", cost=1)
def batch_on_one_axis(op: Builder, node: Node) -> Value:
    """Broadcasts both sides to the whole batch, and flattens it."""
    batch = node.output.dims[:-2]
    if min(x.rank for x in floats(node)) < 2 or (len(batch) <= 1 and all(x.dims[:-2] == batch for x in node.inputs)):
        raise Decline("it has no batch to flatten")
    sides = []
    for x in node.inputs:
        if merged(x.dims[:-2]) != merged(batch):
            x = op.Expand(x, [*(node.output.dim(axis) for axis in range(len(batch))), 1, 1])
        sides.append(op.reshape(x, (merged(batch), *x.dims[-2:])))
    return op.reshape(sides[0] @ sides[1], node.output.dims)


@rule("MatMul", cost=6)
def matmul_as_sum_of_products(op: Builder, node: Node) -> Value:
    """sum(a[..., m, k, None] * b[..., None, k, n]) over k, which is exact for integers of any size"""
    a, b = node.inputs
    if min(a.rank, b.rank) < 2:
        raise Decline("a side is a vector")
    afford(int(np.prod([size for size in node.output.dims if isinstance(size, int)])) * a.dim(-1), "its products")
    return op.ReduceSum(op.Unsqueeze(a, [a.rank]) * op.Unsqueeze(b, [b.rank - 2]), [-2], keepdims=0)


@rule("GroupedMatMul")
def grouped_matmul_as_selection(op: Builder, node: Node) -> Value:
    """Multiplies by every group's matrix at once and keeps the chosen results, so the run copies no weights."""
    (x, weights, groups), bias = node.inputs[:3], node.optional(3)
    weights = op.Transpose(weights, perm=[2, 0, 1] if node.attrs["transB"] else [1, 0, 2])
    (depth, count, width), rows = weights.shape, x.dim(0)
    afford(rows * count * width, "the products with every group")
    every = x @ op.reshape(weights, (depth, count * width))
    every = every + op.reshape(bias, [count * width]) if bias else every
    return op.Gather(op.reshape(every, (rows * count, width)), groups + np.arange(rows)[:, None] * count)


@rule("Det")
def determinant_by_minors(op: Builder, node: Node) -> Value:
    """Expands along each row in turn, keeping the minor of every set of columns."""
    (x,) = node.inputs
    size = x.dim(-1)
    if size > _LARGEST_DETERMINANT:
        raise Decline(f"the matrix is larger than {_LARGEST_DETERMINANT}x{_LARGEST_DETERMINANT}")
    entries = op.reshape(x, (merged(x.dims[:-2]), size * size))
    minors = op.slice(entries, 1, 0, size)
    place: dict[tuple[int, ...], int] = {(column,): column for column in range(size)}
    for row in range(1, size):
        sets = list(itertools.combinations(range(size), row + 1))
        rests = [[place[columns[:i] + columns[i + 1 :]] for i in range(row + 1)] for columns in sets]
        terms = op.Gather(entries, np.array(sets) + row * size, axis=1) * op.Gather(minors, rests, axis=1)
        minors = op.ReduceSum(terms * (-1.0) ** (row + np.arange(row + 1)), [2], keepdims=0)
        place = {columns: index for index, columns in enumerate(sets)}
    return op.reshape(minors, node.output.dims)
