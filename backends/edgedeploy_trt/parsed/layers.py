"""What each of TensorRT's layers computes, as NvInfer.h states it. An input, where present, overrides an attribute."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from edgedeploy.graph import Node, constant, schemas
from edgedeploy.graph.core import Array
from edgedeploy.graph.kernels import run_node
from edgedeploy.standalone.boxes import by_class

Function = TypeVar("Function", bound=Callable[..., Any])


class UnknownLayer(Exception):
    """The network may be sound, but it has a layer, or a form of one, that is not executed here."""


@dataclass(frozen=True)
class Layer:
    """TensorRT's attributes are this object's too. An enumeration is its name, and weights are a flat array."""

    kind: str
    name: str
    inputs: Sequence[str | None]
    outputs: Sequence[str]
    types: Sequence[str]
    attributes: Mapping[str, Any]

    def __getattr__(self, name: str) -> Any:
        value = self.attributes[name]
        return value.astype(np.float32) if isinstance(value, np.ndarray) and value.dtype == np.float16 else value


FUNCTIONS: dict[str, Callable[..., Any]] = {}


def computes(*kinds: str) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(kinds, function))
        return function

    return declare


def standard(op: str, *arrays: Array | None, **attributes: Any) -> Array:
    """An operator of ONNX, for the arithmetic that the two define alike."""
    known = schemas.schema(op)
    assert known is not None
    node = Node(op, [None if each is None else constant(each) for each in arrays], {**known.defaults, **attributes}, "")
    return run_node(node, arrays, 1)[0]


def _axes(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def _ints(tensor: Array | None, otherwise: Any) -> Any:
    return otherwise if tensor is None else tensor.reshape(-1).tolist()


def _quotient(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "SUM": np.add, "PROD": np.multiply, "MAX": np.maximum, "MIN": np.minimum, "SUB": np.subtract, "DIV": _quotient,
    "POW": np.power, "FLOOR_DIV": np.floor_divide, "AND": np.logical_and, "OR": np.logical_or, "XOR": np.logical_xor,
    "EQUAL": np.equal, "GREATER": np.greater, "LESS": np.less,
}  # fmt: skip
_UNARY: dict[str, Callable[[Array], Array]] = {
    **{name.upper(): getattr(np, name) for name in ("exp", "log", "sqrt", "abs", "ceil", "floor", "sign")},
    **{name.upper(): getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "isinf", "isnan")},
    **{name.upper(): getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "RECIP": np.reciprocal, "NEG": np.negative, "NOT": np.logical_not, "ROUND": np.rint,
    "ERF": functools.partial(standard, "Erf"),
}  # fmt: skip
_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "RELU": lambda x, a, b: np.maximum(x, 0),
    "SIGMOID": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x < 0, a * x, x),
    "ELU": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "SELU": lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    "SOFTSIGN": lambda x, a, b: x / (1 + abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.logaddexp(b * x, 0),
    "CLIP": lambda x, a, b: np.maximum(np.minimum(x, b), a),
    "HARD_SIGMOID": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "SCALED_TANH": lambda x, a, b: a * np.tanh(b * x),
    "THRESHOLDED_RELU": lambda x, a, b: np.where(x > a, x, 0),
    "GELU_ERF": lambda x, a, b: standard("Gelu", x),
    "GELU_TANH": lambda x, a, b: standard("Gelu", x, approximate="tanh"),
}
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "SUM": np.sum,
    "PROD": np.prod,
    "MAX": np.max,
    "MIN": np.min,
    "AVG": np.mean,
}

_ONE_LINERS: dict[str, Any] = {
    "ACTIVATION": lambda layer, x: _ACTIVATIONS[layer.type](x, layer.alpha, layer.beta),
    "CAST": lambda layer, x: x,  # each result is given its declared type
    "CONCATENATION": lambda layer, *parts: np.concatenate(parts, layer.axis),
    "EINSUM": lambda layer, *operands: np.einsum(layer.equation, *operands, optimize=True),
    "ELEMENTWISE": lambda layer, a, b: _BINARY[layer.op](a, b),
    "IDENTITY": lambda layer, x: x,
    "NON_ZERO": lambda layer, x: np.argwhere(x).T,
    "ONE_HOT": lambda layer, index, values, depth: standard(
        "OneHot", index.astype("int64"), depth, values, axis=layer.axis
    ),
    "PARAMETRIC_RELU": lambda layer, x, slopes: np.where(x < 0, x * slopes, x),
    "SELECT": lambda layer, condition, yes, no: np.where(condition, yes, no),
    "SHAPE": lambda layer, x: np.array(x.shape),
    "SQUEEZE": lambda layer, x, axes: x.squeeze(tuple(axes.flat)),
    "UNARY": lambda layer, x: _UNARY[layer.op](x),
    "UNSQUEEZE": lambda layer, x, axes: np.expand_dims(x, tuple(axes.flat)),
}
FUNCTIONS.update(_ONE_LINERS)


@computes("CONSTANT")
def constant_tensor(layer: Layer) -> Array:
    return np.zeros(layer.shape) if layer.attributes["weights"] is None else layer.weights.reshape(layer.shape)


@computes("FILL")
def fill(layer: Layer, shape: Array | None = None, start: Array | None = None, steps: Array | None = None) -> Array:
    """start + the sum of each index times its axis's step"""
    if layer.operation != "LINSPACE":
        raise UnknownLayer("random fill")
    indices = np.indices(_ints(shape, layer.shape))
    return (layer.alpha if start is None else start) + np.tensordot(_ints(steps, [layer.beta]), indices, 1)


@computes("SHUFFLE")
def shuffle(layer: Layer, x: Array, shape: Array | None = None) -> Array:
    """A transpose, a reshape and another transpose."""
    x = x.transpose(layer.first_transpose[: x.ndim])
    if (sizes := _ints(shape, layer.reshape_dims)) is not None:
        copies = layer.zero_is_placeholder is not False
        x = x.reshape([x.shape[axis] if size == 0 and copies else size for axis, size in enumerate(sizes)])
    return x.transpose(layer.second_transpose[: x.ndim])


@computes("SLICE")
def strided_slice(layer: Layer, x: Array, *given: Array | None) -> Array:
    """Element i of each axis comes from start + i * stride. The mode says what lies out of bounds."""
    start, shape, stride, filler, axes = (*given, *[None] * 5)[:5]
    bounds = _ints(start, layer.start), _ints(shape, layer.shape), _ints(stride, layer.stride)
    for axis, first, count, step in zip(_ints(axes, layer.axes or range(x.ndim)), *bounds, strict=True):
        size, index = x.shape[axis], first + step * np.arange(count)
        outside = (index < 0) | (index >= size)
        if (first, count, step) == (0, size, 1):
            continue
        if not outside.any():
            x = x.take(index, axis)
        elif layer.mode == "FILL":
            x = x.take(index, axis, mode="clip")
            np.moveaxis(x, axis, 0)[outside] = 0 if filler is None else filler.item()
        elif layer.mode == "REFLECT":
            x = x.take(size - 1 - abs(abs(index) % max(2 * size - 2, 1) - (size - 1)), axis)
        elif layer.mode in ("WRAP", "CLAMP"):
            x = x.take(index, axis, mode="wrap" if layer.mode == "WRAP" else "clip")
        else:
            raise ValueError("it reads out of bounds")
    return x


@computes("PADDING")
def padding(layer: Layer, x: Array) -> Array:
    """Of the last axes, with zeros. A negative amount cuts."""
    unpadded = [0] * (x.ndim - len(layer.pre_padding_nd))
    return standard("Pad", x, np.array([*unpadded, *layer.pre_padding_nd, *unpadded, *layer.post_padding_nd]))


@computes("GATHER")
def gather(layer: Layer, x: Array, indices: Array) -> Array:
    if (indices < 0).any() and layer.mode != "ND":
        raise ValueError("an index is negative")
    if layer.mode == "ND":
        return standard("GatherND", x, indices.astype(np.int64), batch_dims=layer.num_elementwise_dims)
    if layer.num_elementwise_dims:
        raise UnknownLayer("gather with a batch")
    return (
        standard("GatherElements", x, indices, axis=layer.axis)
        if layer.mode == "ELEMENT"
        else x.take(indices, layer.axis)
    )


@computes("SCATTER")
def scatter(layer: Layer, x: Array, indices: Array, updates: Array) -> Array:
    if layer.mode == "ND":
        return standard("ScatterND", x, indices.astype(np.int64), updates)
    return standard("ScatterElements", x, indices, updates, axis=layer.axis)


@computes("REDUCE")
def reduce(layer: Layer, x: Array) -> Array:
    wide = x.astype(np.float64) if x.dtype.kind == "f" else x
    return _REDUCTIONS[layer.op](wide, _axes(layer.axes), keepdims=layer.keep_dims)


@computes("CUMULATIVE")
def cumulative_sum(layer: Layer, x: Array, axis: Array) -> Array:
    return standard("CumSum", x, axis, exclusive=int(layer.exclusive), reverse=int(layer.reverse))


@computes("SOFTMAX")
def softmax(layer: Layer, x: Array) -> Array:
    powers = np.exp(x - x.max(_axes(layer.axes), keepdims=True))
    return powers / powers.sum(_axes(layer.axes), keepdims=True)


@computes("TOPK")
def top_k(layer: Layer, x: Array, k: Array | None = None) -> tuple[Array, Array]:
    (axis,) = _axes(layer.axes)
    best = np.argsort(-x if layer.op == "MAX" else x, axis, kind="stable").take(range(_ints(k, [layer.k])[0]), axis)
    return np.take_along_axis(x, best, axis), best


@computes("MATRIX_MULTIPLY")
def matrix_product(layer: Layer, a: Array, b: Array) -> Array:
    a = a[..., None, :] if layer.op0 == "VECTOR" else a.mT if layer.op0 == "TRANSPOSE" else a
    b = b[..., None] if layer.op1 == "VECTOR" else b.mT if layer.op1 == "TRANSPOSE" else b
    return (a @ b).squeeze(tuple(axis for axis, form in ((-2, layer.op0), (-1, layer.op1)) if form == "VECTOR"))


@computes("SCALE")
def scale(layer: Layer, x: Array) -> Array:
    """(x * scale + shift) ^ power"""
    after = x.shape[layer.channel_axis :]
    shape = {"UNIFORM": (), "CHANNEL": (-1, *[1] * (len(after) - 1)), "ELEMENTWISE": after}[layer.mode]
    factor, shift, power = (
        neutral if weights is None else weights.reshape(shape)
        for weights, neutral in ((layer.scale, 1), (layer.shift, 0), (layer.power, 1))
    )
    return (x * factor + shift) ** power


@computes("QUANTIZE", "DEQUANTIZE")
def rescale(layer: Layer, x: Array, step: Array, zero: Array | None = None) -> Array:
    """The network does the rounding."""
    step = step.reshape(()) if step.size == 1 else step.reshape(-1, *[1] * (x.ndim - 1 - layer.axis % x.ndim))
    return x / step if layer.kind == "QUANTIZE" else x * step


@computes("NORMALIZATION")
def normalise(layer: Layer, x: Array, factor: Array, shift: Array) -> Array:
    if layer.num_groups != 1:
        raise UnknownLayer("normalisation in groups")
    centred = x - x.mean(_axes(layer.axes), np.float64, keepdims=True)
    return centred / np.sqrt((centred**2).mean(_axes(layer.axes), keepdims=True) + layer.epsilon) * factor + shift


@computes("LRN")
def local_response(layer: Layer, x: Array) -> Array:
    return standard("LRN", x, size=layer.window_size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)


def _window(layer: Layer, kernel: Sequence[int]) -> dict[str, Any]:
    if layer.padding_mode.startswith("SAME"):
        return {"kernel_shape": kernel, "strides": layer.stride_nd, "auto_pad": layer.padding_mode}
    return {"kernel_shape": kernel, "strides": layer.stride_nd, "pads": [*layer.pre_padding, *layer.post_padding]}


@computes("CONVOLUTION", "DECONVOLUTION")
def convolution(layer: Layer, x: Array, kernel: Array | None = None, bias: Array | None = None) -> Array:
    forwards, groups = layer.kind == "CONVOLUTION", layer.num_groups
    shape = (layer.num_output_maps, -1) if forwards else (-1, layer.num_output_maps // groups)
    weights = (layer.kernel if kernel is None else kernel).reshape(*shape, *layer.kernel_size_nd)
    window = _window(layer, layer.kernel_size_nd) | {"dilations": layer.dilation_nd, "group": groups}
    return standard("Conv" if forwards else "ConvTranspose", x, weights, layer.bias if bias is None else bias, **window)


@computes("POOLING")
def pooling(layer: Layer, x: Array) -> Array:
    window = _window(layer, layer.window_size_nd) | {"ceil_mode": int(layer.padding_mode == "EXPLICIT_ROUND_UP")}
    if layer.type == "MAX":
        return standard("MaxPool", x, **window)
    return standard("AveragePool", x, count_include_pad=int(not layer.average_count_excludes_padding), **window)


@computes("RESIZE")
def resize(layer: Layer, x: Array, shape: Array | None = None) -> Array:
    """Coordinates follow from the ratio of the sizes, also where the layer was given scales."""
    sizes = _ints(shape, None) or (
        np.floor(np.array(layer.scales, np.float32) * x.shape) if layer.scales else layer.shape
    )
    coordinates = layer.coordinate_transformation.lower()
    if (coordinates, layer.selector_for_single_pixel) == ("half_pixel", "UPPER"):
        coordinates = "pytorch_half_pixel"
    rounding = {"HALF_UP": "round_prefer_ceil", "HALF_DOWN": "round_prefer_floor"}
    return standard(
        "Resize", x, None, None, np.array(sizes, np.int64),
        mode=layer.resize_mode.lower(),
        coordinate_transformation_mode=coordinates,
        nearest_mode=rounding.get(layer.nearest_rounding, layer.nearest_rounding.lower()),
        cubic_coeff_a=layer.cubic_coeff or 0.0,
        exclude_outside=int(bool(layer.exclude_outside)),
    )  # fmt: skip


@computes("GRID_SAMPLE")
def grid_sample(layer: Layer, x: Array, grid: Array) -> Array:
    outside = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}[layer.sample_mode]
    mode, aligned = layer.interpolation_mode.lower(), int(layer.align_corners)
    return standard("GridSample", x, grid, mode=mode, padding_mode=outside, align_corners=aligned)


@computes("NMS")
def suppress(layer: Layer, boxes: Array, scores: Array, each: Array, *limits: Array | None) -> tuple[Array, Array]:
    """Rows of (image, class, box). Unlike ONNX's, those of an image are sorted by score across the classes."""
    iou, least = (0.0 if limit is None else limit.item() for limit in (*limits, None, None)[:2])
    boxes = boxes.reshape(*boxes.shape[:2], -1, 4)
    if layer.bounding_box_format == "CENTER_SIZES":
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    rows = [np.zeros((0, 3), np.int64)]
    for image, table in enumerate(scores):
        last = np.sort(table, None)[-layer.topk_box_limit :].min(initial=np.inf)
        index, labels = by_class(boxes[image], table, (table > least) & (table >= last), each.item(), iou)
        rows.append(np.column_stack([np.full_like(index, image), labels, index]))
    return np.concatenate(rows), np.array(sum(map(len, rows)))
