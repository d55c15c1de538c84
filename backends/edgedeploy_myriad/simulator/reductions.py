"""Stages that sum, rank or normalise along axes. An `axis` counts from the innermost in memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy_myriad.simulator.memory import Tensor
from edgedeploy_myriad.simulator.registry import stage

_BY_INDEX = 2  # how a TopK sorts what it has chosen


def _reduce(function: Callable[..., Array], x: Tensor, y: Tensor, axes: Tensor) -> None:
    values = x.read().astype(np.float64) if x.is_float else x.read()
    y.write(function(values, tuple(map(x.axis, axes.ints())), keepdims=True))


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "And": np.all,
    "Max": np.max,
    "Mean": np.mean,
    "Min": np.min,
    "Sum": np.sum,
}
for _name, _function in _REDUCTIONS.items():
    stage(f"Reduce{_name}")(partial(_reduce, _function))


@stage("SoftMax", "i")
def softmax(axis: int, x: Tensor, y: Tensor) -> None:
    values, along = x.read(), x.axis(axis)
    powers = np.exp(values - values.max(along, keepdims=True))
    y.write(powers / powers.sum(along, keepdims=True))


@stage("TopK", "5i")
def top_k(axis: int, smallest: int, sort: int, has_values: int, has_indices: int, *tensors: Tensor) -> None:
    """Of equal values, the first wins."""
    x, k, *results = tensors
    values, along = x.read(), x.axis(axis)
    order = np.argsort(values if smallest else -values, along, kind="stable")
    best = order[(slice(None),) * along + (slice(k.ints()[0]),)]
    best = np.sort(best, along) if sort == _BY_INDEX else best
    if has_values:
        results[0].write(np.take_along_axis(values, best, along))
    if has_indices:
        results[-1].write(best)


@stage("LRN", "I3e")
def local_response(size: int, bias: float, alpha: float, beta: float, x: Tensor, y: Tensor) -> None:
    values = x.planes().read()
    channels = np.arange(values.shape[1])
    near = (abs(channels[:, None] - channels) <= size // 2).astype(np.float32)
    y.planes().write(values / (bias + alpha / size * np.einsum("dc,nchw->ndhw", near, values**2)) ** beta)


@stage("MVN", "2if")
def mean_variance(divides: int, across_channels: int, epsilon: float, x: Tensor, y: Tensor) -> None:
    values, axes = x.planes().read(), (1, 2, 3) if across_channels else (2, 3)
    centred = values - values.mean(axes, keepdims=True)
    y.planes().write(centred / (centred.std(axes, keepdims=True) + epsilon) if divides else centred)


@stage("Normalize", "2if")
def normalize(across_space: int, one_scale: int, epsilon: float, x: Tensor, y: Tensor, scale: Tensor) -> None:
    values = x.planes().read()
    norm = np.sqrt((values**2).sum((1, 2, 3) if across_space else 1, keepdims=True) + epsilon)
    y.planes().write(values / norm * scale.read().reshape(-1, 1, 1)[: 1 if one_scale else None])
