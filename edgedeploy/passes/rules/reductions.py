"""Reductions, and running sums and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from edgedeploy.graph import Builder, Decline, Node, Value, constant, traits
from edgedeploy.passes.rules._formulas import (
    afford,
    filled,
    floats,
    integers,
    largest_magnitude,
    length,
    merged,
    mirrored,
    or_zero_if_infinite,
    positions,
)
from edgedeploy.passes.rules.registry import rule

Combine = Callable[[Value, Value], Value]

_PAIRWISE = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}
_RUNNING = {"CumSum": ("ReduceSum", 0), "CumProd": ("ReduceProd", 1), "LogCumSumExp": ("ReduceLogSumExp", -math.inf)}
_BASIC = (*_PAIRWISE, "ReduceMean")


def _axes(node: Node) -> list[int]:
    return node.inputs[1].ints() if node.optional(1) else []


def _again(op: Builder, node: Node, name: str, x: Value) -> Value:
    """Another reduction over the same axes."""
    return op.node(name, [x, *node.inputs[1:]], node.attrs)[0]


def _kept_as_asked(op: Builder, node: Node, x: Value) -> Value:
    """Drops the reduced axes from a result that has kept them, if the node does."""
    return x if node.attrs["keepdims"] or not _axes(node) else op.Squeeze(x, _axes(node))


@rule(*traits.REDUCTIONS)
def reduction_of_nothing(op: Builder, node: Node) -> Value:
    x, dtype = node.inputs[0], node.output.dtype
    if x.size:
        raise Decline("its input is not empty")
    low, high = (-math.inf, math.inf) if x.is_float else (0, 1) if dtype.kind == "b" else _limits(x)
    neutral = {"Max": low, "Min": high, "Prod": 1, "LogSum": low, "LogSumExp": low}
    return constant(np.full(node.output.shape, neutral.get(node.op.removeprefix("Reduce"), 0), dtype))


def _limits(x: Value) -> tuple[float, float]:
    return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max


@rule("ReduceL1", "ReduceSumSquare", "ReduceLogSum")
def reduction_as_sum(op: Builder, node: Node) -> Value:
    """sum(|x|), sum(x^2) or log(sum(x))"""
    x = node.inputs[0]
    if node.op == "ReduceLogSum":
        return op.Log(_again(op, node, "ReduceSum", x))
    return _again(op, node, "ReduceSum", op.Abs(x) if node.op == "ReduceL1" else x * x)


@rule("ReduceL2")
def l2_without_overflow(op: Builder, node: Node) -> Value:
    """m * sqrt(sum((x / m)^2)), where m is the largest magnitude"""
    x, axes = floats(node)[0], _axes(node)
    largest = largest_magnitude(op, x, axes)
    unit = x / largest
    return _kept_as_asked(op, node, largest * op.Sqrt(op.ReduceSum(unit * unit, axes)))


@rule("ReduceLogSumExp")
def log_sum_exp_without_overflow(op: Builder, node: Node) -> Value:
    """m + log(sum(exp(x - m))), where m is the maximum"""
    x, axes = floats(node)[0], _axes(node)
    shift = or_zero_if_infinite(op, op.ReduceMax(x, axes))
    return _kept_as_asked(op, node, shift + op.Log(op.ReduceSum(op.Exp(x - shift), axes)))


@rule("ReduceMean")
def integer_mean_as_quotient(op: Builder, node: Node) -> Value:
    x = integers(node)[0]
    count = functools.reduce(op.Mul, [length(op, x, axis) for axis in _axes(node)], constant(1))
    return _again(op, node, "ReduceSum", x) / op.cast(count, x.dtype)


@rule(*_BASIC, cost=3)
def reduction_that_keeps_its_axes(op: Builder, node: Node) -> Value:
    if node.attrs["keepdims"]:
        raise Decline("it keeps them already")
    return _kept_as_asked(op, node, op.copy(node, keepdims=1)[0])


@rule(*_BASIC, cost=3)
def reduction_along_rows(op: Builder, node: Node) -> Value:
    """Gathers the reduced axes into the last axis of a matrix."""
    x, axes = floats(node)[0], _axes(node)
    if x.rank == 2 and axes == [1]:
        raise Decline("it reduces the rows of a matrix already")
    kept = [axis for axis in range(x.rank) if axis not in axes]
    sizes = [merged([x.dims[axis] for axis in group]) for group in (kept, axes)]
    matrix = op.reshape(op.Transpose(x, perm=kept + axes), sizes)
    return op.reshape(op.node(node.op, [matrix, [1]], {"keepdims": 1})[0], node.output.dims)


@rule(*_PAIRWISE, cost=4)
def reduction_by_halving(op: Builder, node: Node) -> Value:
    """Combines the two halves of an axis until one element is left. It is exact for integers of any size."""
    x, combine = node.inputs[0], getattr(op, _PAIRWISE[node.op])
    if x.dtype.kind == "b":
        raise Decline("it needs numbers")
    for axis in _axes(node):
        spare = []
        while (size := x.dim(axis)) > 1:
            half = size // 2
            spare += [op.slice(x, axis, size - 1)] if size % 2 else []
            x = combine(op.slice(x, axis, 0, half), op.slice(x, axis, half, 2 * half))
        for odd in spare:
            x = combine(x, odd)
    return _kept_as_asked(op, node, x)


@rule("ReduceMin", cost=3)
def minimum_as_maximum(op: Builder, node: Node) -> Value:
    return mirrored(_again(op, node, "ReduceMax", mirrored(floats(node)[0])))


def _running(op: Builder, x: Value, axis: int, combine: Combine, *, reverse: bool = False) -> Value:
    """Combines each element with the one 1, 2, 4... places before it. A triangular matrix would add 0 * inf."""
    size, step = x.dim(axis), 1
    while step < size:
        pairs = combine(op.slice(x, axis, step), op.slice(x, axis, 0, size - step))
        parts = (pairs, op.slice(x, axis, size - step)) if reverse else (op.slice(x, axis, 0, step), pairs)
        x, step = op.Concat(*parts, axis=axis), step * 2
    return x


@rule("CumSum", "CumProd", cost=3)
def running_total_by_doubling(op: Builder, node: Node) -> Value:
    x, reverse = node.inputs[0], bool(node.attrs["reverse"])
    axis = node.inputs[1].ints()[0] % x.rank
    combine, neutral = (op.Add, 0) if node.op == "CumSum" else (op.Mul, 1)
    if node.attrs["exclusive"]:
        first = filled(op, op.slice(x, axis, 0, 1), neutral)
        parts = (op.slice(x, axis, 1), first) if reverse else (first, op.slice(x, axis, 0, -1))
        x = op.Concat(*parts, axis=axis)
    return _running(op, x, axis, combine, reverse=reverse)


@rule("LogCumSumExp")
def running_log_sum_exp_by_doubling(op: Builder, node: Node) -> Value:
    def log_add_exp(a: Value, b: Value) -> Value:
        high = op.Max(a, b)
        return high + op.Log1p(op.Exp(op.Min(a, b) - or_zero_if_infinite(op, high)))

    return _running(op, node.inputs[0], node.attrs["axis"], log_add_exp)


@rule("CumSum", "CumProd", "LogCumSumExp", cost=4)
def running_total_as_masked_reduction(op: Builder, node: Node) -> Value:
    """Reduces a square table whose row i holds the elements up to i. It suits an axis of any length."""
    x = node.inputs[0]
    axis = (node.attrs["axis"] if node.op == "LogCumSumExp" else node.inputs[1].ints()[0]) % x.rank
    afford(math.prod(size for size in (*x.dims, x.dims[axis]) if isinstance(size, int)), "its table")
    reduction, neutral = _RUNNING[node.op]
    steps = positions(op, x, axis) * (-1 if node.attribute("reverse") else 1)
    limits = op.Unsqueeze(steps, [1]) + (0 if node.attribute("exclusive") else 1)
    table = op.Where(op.Less(steps, limits), op.Unsqueeze(x, [axis]), neutral)
    return op.node(reduction, [table, [axis + 1]], {"keepdims": 0})[0]
