"""The experimental operators of ONNX's early opsets, as ONNX Runtime computes them.

The standard has since dropped most of them, and redefined the others.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence

import numpy as np

from edgedeploy.graph.builder import Builder
from edgedeploy.graph.core import Value

_END = np.iinfo(np.int64).max


def _affine(op: Builder, x: Value, /, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


def _scale(op: Builder, x: Value, /, *, scale: float = 1.0) -> Value:
    return x * scale


def _image_scaler(op: Builder, x: Value, /, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> Value:
    return x * scale + np.array(bias, x.dtype).reshape(-1, 1, 1)


def _scaled_tanh(op: Builder, x: Value, /, *, alpha: float, beta: float) -> Value:
    return op.Tanh(x * beta) * alpha


def _parametric_softplus(op: Builder, x: Value, /, *, alpha: float, beta: float) -> Value:
    return op.Softplus(x * beta) * alpha


def _thresholded_relu(op: Builder, x: Value, /, *, alpha: float = 1.0) -> Value:
    return op.ThresholdedRelu(x, alpha=alpha)


def _crop(op: Builder, x: Value, /, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """`scale` is the height and the width of the result."""
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or _END, -right or _END]
    return op.Slice(x, [top, left], ends, [2, 3])


def _dynamic_slice(op: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None, /) -> Value:
    return op.Slice(x, starts, ends, axes)


def _mean_variance(op: Builder, x: Value, /, *, across_channels: int = 0, normalize_variance: int = 1) -> Value:
    """Unlike Caffe's layer, it also averages over the batch."""
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    offset = x - op.ReduceMean(x, axes)
    return offset / op.Sqrt(op.ReduceMean(offset * offset, axes)) if normalize_variance else offset


# operator -> the opset that dropped or redefined it, and its formula
_OPERATORS: dict[str, tuple[int, Callable[..., Value]]] = {
    "Affine": (10, _affine),
    "Crop": (10, _crop),
    "DynamicSlice": (10, _dynamic_slice),
    "ImageScaler": (10, _image_scaler),
    "MeanVarianceNormalization": (9, _mean_variance),
    "ParametricSoftplus": (10, _parametric_softplus),
    "Scale": (10, _scale),
    "ScaledTanh": (10, _scaled_tanh),
    "ThresholdedRelu": (10, _thresholded_relu),
}


def formula(name: str, inputs: int, attributes: Collection[str], opset: int) -> Callable[..., Value] | None:
    """None for a node of a later opset or of another form, which may be somebody's own operator of the same name."""
    if name not in _OPERATORS or opset >= _OPERATORS[name][0]:
        return None
    function = _OPERATORS[name][1]
    try:
        inspect.signature(function).bind(None, *range(inputs), **dict.fromkeys(attributes))
    except TypeError:
        return None
    return function
