"""Convolutions, pools, products and resizes on the shaves. Their parameters list x before y."""

from __future__ import annotations

import math
import struct
from functools import partial

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy_myriad.simulator.faults import StageFault
from edgedeploy_myriad.simulator.memory import Tensor
from edgedeploy_myriad.simulator.registry import stage
from edgedeploy_myriad.simulator.windows import Window, convolve, fold


def _pairs(parameters: bytes, count: int) -> list[tuple[int, int]]:
    """Each as (y, x)."""
    return [(y, x) for x, y in struct.iter_unpack("<2I", parameters[: 8 * count])]


def _weights(stored: Tensor, layout: str, outputs: int, inputs: int, kernel: tuple[int, int]) -> Array:
    """As [outputs, inputs, *kernel], from a `layout` of the letters o, i and k, the outermost first."""
    sizes = {"o": outputs, "i": inputs, "k": math.prod(kernel)}
    weights = stored.read().reshape([sizes[letter] for letter in layout])
    return weights.transpose([layout.index(letter) for letter in "oik"]).reshape(outputs, inputs, *kernel)


def _convolution(layout: str | None, parameters: bytes, x: Tensor, y: Tensor, stored: Tensor, *scratch: Tensor) -> None:
    """Nothing states how a plain convolution's weights lie. It follows from the form, as in the compiler."""
    kernel, strides, before, dilations = _pairs(parameters, 4)
    source, result = x.planes(), y.planes()
    inputs, outputs = 1 if layout == "koi" else source.shape[1], result.shape[1]
    if kernel == dilations == (1, 1) and layout is None:
        layout = "oik"
    elif layout is None:
        small = kernel[1] in (3, 5, 7, 9, 11) and kernel[0] > 1 and inputs * outputs <= 256
        layout = "kio" if small and x.channel_axis == x.rank - 1 else "koi"
    window = Window(kernel, strides, before, result.shape[2:], dilations)
    result.write(convolve(source.read(), _weights(stored, layout, outputs, inputs, kernel), window))


stage("Conv", None)(partial(_convolution, None))
stage("DepthConv", None)(partial(_convolution, "koi"))
stage("Im2ColConv", None)(partial(_convolution, "oki"))


def _transposed(depthwise: bool, parameters: bytes, x: Tensor, y: Tensor, stored: Tensor, *scratch: Tensor) -> None:
    """A convolution of the input with zeros between its pixels. The kernels are stored flipped, as that needs."""
    kernel, strides, cut = _pairs(parameters, 3)
    values, result = x.planes().read(), y.planes()
    sizes = [(size - 1) * stride + 1 for size, stride in zip(values.shape[2:], strides, strict=True)]
    if any(size > 2 * (room + taps) for size, room, taps in zip(sizes, result.shape[2:], kernel, strict=True)):
        raise StageFault("has a window that does not fit its tensors")
    layout = "oki" if depthwise and x.channel_axis != x.rank - 1 else "koi"
    weights = _weights(stored, layout, result.shape[1], 1 if depthwise else values.shape[1], kernel)
    spread = np.zeros((*values.shape[:2], *sizes), np.float32)
    spread[:, :, :: strides[0], :: strides[1]] = values
    before = [taps - 1 - pad for taps, pad in zip(kernel, cut, strict=True)]
    result.write(convolve(spread, weights, Window(kernel, (1, 1), before, result.shape[2:])))


stage("Deconv", None)(partial(_transposed, False))
stage("DepthDeconv", None)(partial(_transposed, True))


def _vectors(parameters: bytes, count: int) -> tuple[list[tuple[int, ...]], list[int]]:
    """`count` vectors that each start with their length and list x first, and the words after them."""
    words, vectors = [word for (word,) in struct.iter_unpack("<i", parameters)], []
    for _ in range(count):
        vectors.append(tuple(reversed(words[1 : 1 + words[0]])))
        words = words[1 + words[0] :]
    return vectors, words


@stage("ConvND", None)
def convolution_nd(parameters: bytes, x: Tensor, y: Tensor, weights: Tensor, bias: Tensor) -> None:
    (before, _, strides, dilations), _ = _vectors(parameters, 4)
    kernels, result = weights.in_model_order().read(), y.in_model_order()
    window = Window(kernels.shape[2:], strides, before, result.shape[2:], dilations)
    sums = convolve(x.in_model_order().read(), kernels, window)
    result.write(sums + bias.read().reshape(-1, *[1] * len(strides)) if bias else sums)


def _maximum(x: Array, window: Window) -> Array:
    return fold(np.maximum, window.padded(x, -np.inf), window)


def _average(x: Array, window: Window, leaves_out_pads: int) -> Array:
    counted = window.padded(np.ones_like(x[:1, :1]), 0 if leaves_out_pads else 1)
    return fold(np.add, window.padded(x, 0), window) / fold(np.add, counted, window)


@stage("MaxPool", None)
def max_pool(parameters: bytes, x: Tensor, y: Tensor) -> None:
    kernel, strides, before = _pairs(parameters, 3)
    y.planes().write(_maximum(x.planes().read(), Window(kernel, strides, before, y.planes().shape[2:])))


@stage("AvgPool", None)
def average_pool(parameters: bytes, x: Tensor, y: Tensor) -> None:
    (kernel, strides, before), (leaves_out_pads,) = _pairs(parameters, 3), struct.unpack_from("<I", parameters, 24)
    window = Window(kernel, strides, before, y.planes().shape[2:])
    y.planes().write(_average(x.planes().read(), window, leaves_out_pads))


@stage("GlobalMaxPool")
def global_max_pool(x: Tensor, y: Tensor) -> None:
    y.planes().write(x.planes().read().max((2, 3)))


@stage("PoolND", None)
def pool_nd(parameters: bytes, x: Tensor, y: Tensor) -> None:
    (kernel, before, _, strides), (_, method, _, leaves_out_pads) = _vectors(parameters, 4)
    values, result = x.in_model_order().read(), y.in_model_order()
    window = Window(kernel, strides, before, result.shape[2:])
    result.write(_maximum(values, window) if method == 1 else _average(values, window, leaves_out_pads))


@stage("FC")
def dense(x: Tensor, y: Tensor, weights: Tensor) -> None:
    y.write(x.read().reshape(-1) @ weights.read().reshape(-1, math.prod(y.shape)))


@stage("GEMM", "2f3i")
def gemm(alpha: float, beta: float, has_c: int, transpose_a: int, transpose_b: int, *tensors: Tensor) -> None:
    (a, b, *c), y = (each.read() for each in tensors[:-1]), tensors[-1]
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
    if (a.shape[-2], b.shape[-1]) != y.shape[-2:]:
        raise StageFault("has operands that do not fit its result")
    y.write(alpha * (a @ b) + (beta * c[0] if has_c else 0))


def _source_positions(before: int, after: int, coordinates: int) -> Array:
    """Where each pixel of a resized axis lies in the source."""
    pixels, scale = np.arange(after), after / before
    half_pixel = (pixels + 0.5) / scale - 0.5
    return (
        half_pixel,
        half_pixel * (after > 1),  # PyTorch's
        pixels / scale,
        (pixels + 0.5) / scale,  # TensorFlow's, for the nearest pixel
        pixels * (before - 1) / max(after - 1, 1),  # the corners stay
    )[coordinates]


@stage("Interp", "3I")
def bilinear(aligns_corners: int, mode: int, coordinates: int, x: Tensor, y: Tensor) -> None:
    values, result = x.planes().read(), y.planes()
    for axis in (2, 3):
        last = values.shape[axis] - 1
        positions = _source_positions(last + 1, result.shape[axis], 4 if aligns_corners else coordinates).clip(0, last)
        low = positions.astype(int)
        share = (positions - low).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        values = values.take(low, axis) * (1 - share) + values.take(np.minimum(low + 1, last), axis) * share
    result.write(values)


@stage("Resample", "If3I")
def nearest(antialias: int, factor: float, kind: int, coordinates: int, rounding: int, x: Tensor, y: Tensor) -> None:
    values, result = x.planes().read(), y.planes()
    for axis in (2, 3):
        at = _source_positions(values.shape[axis], result.shape[axis], coordinates).round(9)
        simple = np.ceil(at) if result.shape[axis] < values.shape[axis] else np.floor(at)
        chosen = (np.ceil(at - 0.5), np.floor(at + 0.5), np.floor(at), np.ceil(at), simple)[rounding]
        values = values.take(chosen.astype(int), axis, mode="clip")
    result.write(values)
