"""Normalisations and the softmax family.

Variances keep the plain form Mul, ReduceMean, Add, Sqrt, Div, which the precision step finds and rescales.
"""

import functools
import math
from collections.abc import Sequence

from edgedeploy.graph import Builder, Decline, Node, Value, constant
from edgedeploy.passes.rules._formulas import along, filled, largest_magnitude, positions
from edgedeploy.passes.rules.registry import rule


def mean_and_deviation(
    op: Builder, x: Value, axes: Sequence[int], epsilon: float, *, centre: bool = True
) -> tuple[Value, Value, Value]:
    """(x - mean) / deviation, the mean, and the deviation sqrt(mean((x - mean)^2) + epsilon)"""
    mean = op.ReduceMean(x, list(axes)) if centre else constant(0, x.dtype)
    offset = x - mean
    deviation = op.Sqrt(op.ReduceMean(offset * offset, list(axes)) + epsilon)
    return offset / deviation, mean, deviation


@rule("LayerNormalization")
def layer_norm_as_means(op: Builder, node: Node) -> Sequence[Value]:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, from `axis` to the last"""
    (x, scale), bias = node.inputs[:2], node.optional(2)
    y, mean, deviation = mean_and_deviation(op, x, range(node.attrs["axis"], x.rank), node.attrs["epsilon"])
    return [y * scale + bias if bias else y * scale, mean, 1.0 / deviation]


@rule("RMSNormalization", "::SimplifiedLayerNormalization")
def rms_norm_as_mean(op: Builder, node: Node) -> Sequence[Value]:
    """x / sqrt(mean(x^2) + epsilon) * scale, from `axis` to the last"""
    x, scale = node.inputs
    axes = range(node.attribute("axis", -1) % x.rank, x.rank)
    y, _, deviation = mean_and_deviation(op, x, axes, node.attribute("epsilon", 1e-5), centre=False)
    return [y * scale, 1.0 / deviation]


@rule("InstanceNormalization")
def instance_norm_as_means(op: Builder, node: Node) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, over the space of each channel"""
    x, scale, bias = node.inputs
    y, _, _ = mean_and_deviation(op, x, range(2, x.rank), node.attrs["epsilon"])
    return y * along(op, scale, x.rank, 1) + along(op, bias, x.rank, 1)


@rule("GroupNormalization")
def group_norm_as_means(op: Builder, node: Node) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, over each group of channels"""
    x, scale, bias = node.inputs
    y, _, _ = mean_and_deviation(op, op.Reshape(x, [0, node.attrs["num_groups"], -1]), [2], node.attrs["epsilon"])
    return op.Reshape(y, op.Shape(x)) * along(op, scale, x.rank, 1) + along(op, bias, x.rank, 1)


@rule("BatchNormalization")
def batch_norm_as_scale_and_shift(op: Builder, node: Node) -> Sequence[Value]:
    """(x - mean) * (scale / sqrt(variance + epsilon)) + bias. In training mode, the statistics are the batch's."""
    x, scale, bias, mean, variance = node.inputs
    spread = functools.partial(along, op, rank=max(x.rank, 2), axis=1)
    running = []
    if node.attribute("training_mode"):
        axes, kept = [0, *range(2, x.rank)], node.attrs["momentum"]
        old, mean = (mean, variance), op.ReduceMean(x, axes, keepdims=0)
        offset = x - spread(mean)
        variance = op.ReduceMean(offset * offset, axes, keepdims=0)
        running = [before * kept + now * (1 - kept) for before, now in zip(old, (mean, variance), strict=True)]
    gain = scale / op.Sqrt(variance + node.attrs["epsilon"])
    return [(x - spread(mean)) * spread(gain) + spread(bias), *running]


@rule("MeanVarianceNormalization")
def mvn_as_means(op: Builder, node: Node) -> Value:
    """(x - mean) / (sqrt(variance) + epsilon). FP16 loses that epsilon, so a deviation of 0 is replaced."""
    (x,), axes = node.inputs, list(node.attrs["axes"])
    offset = x - op.ReduceMean(x, axes)
    deviation = op.Sqrt(op.ReduceMean(offset * offset, axes))
    return offset / op.Where(op.Greater(deviation, 0.0), deviation + node.attrs["epsilon"], 1.0)


@rule("LpNormalization")
def lp_norm_as_reduction(op: Builder, node: Node) -> Value:
    """u / |u|, where u is x over its largest magnitude, so that no square overflows. Zeros stay zeros."""
    (x,), axes = node.inputs, [node.attrs["axis"]]
    if node.attrs["p"] not in (1, 2):
        raise Decline("p is not 1 or 2")
    u = x / largest_magnitude(op, x, axes)
    norm = op.ReduceSum(op.Abs(u), axes) if node.attrs["p"] == 1 else op.Sqrt(op.ReduceSum(u * u, axes))
    return u / op.Where(op.Greater(norm, 0.0), norm, 1.0)


@rule("LRN")
def lrn_as_shifted_sums(op: Builder, node: Node) -> Value:
    """x / (bias + alpha / size * the sum of x^2 over `size` neighbouring channels)^beta"""
    (x,), size, alpha = node.inputs, node.attrs["size"], node.attrs["alpha"]
    channels = x.dim(1)
    small = x * math.sqrt(abs(alpha) / size)  # before squaring, which would overflow FP16 from 256
    before, after = (min(reach, channels - 1) for reach in ((size - 1) // 2, size // 2))
    zeros = filled(op, op.slice(x, 1, 0, 1), 0.0)
    squares = op.Concat(*[zeros] * before, small * small, *[zeros] * after, axis=1)
    shifted = [op.slice(squares, 1, start, start + channels) for start in range(before + after + 1)]
    total = functools.reduce(op.Add, shifted) * math.copysign(1.0, alpha)
    return x / op.Pow(total + node.attrs["bias"], node.attrs["beta"])


@rule("Softmax")
def softmax_on_last_axis(op: Builder, node: Node) -> Value:
    (x,), axis = node.inputs, node.attrs["axis"]
    if axis == x.rank - 1:
        raise Decline("its axis is the last already")
    return op.move_axis(op.Softmax(op.move_axis(x, axis, -1), axis=-1), -1, axis)


@rule("Softmax", "LogSoftmax", cost=1)
def softmax_as_exponentials(op: Builder, node: Node) -> Value:
    """exp(s) / sum(exp(s)), or s - log(sum(exp(s))), where s = x - max(x)"""
    (x,), axes = node.inputs, [node.attrs["axis"]]
    shifted = x - op.ReduceMax(x, axes)
    powers = op.Exp(shifted)
    total = op.ReduceSum(powers, axes)
    return powers / total if node.op == "Softmax" else shifted - op.Log(total)


@rule("Hardmax")
def hardmax_as_argmax(op: Builder, node: Node) -> Value:
    (x,), axis = node.inputs, node.attrs["axis"]
    return op.cast(op.Equal(op.ArgMax(x, axis=axis), positions(op, x, axis)), x.dtype)
