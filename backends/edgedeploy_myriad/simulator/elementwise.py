"""Stages that treat each element alone."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from functools import partial

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy_myriad.artifact.stages import NAMES
from edgedeploy_myriad.simulator.faults import StageFault
from edgedeploy_myriad.simulator.memory import Tensor
from edgedeploy_myriad.simulator.registry import stage

# NumPy has no erf. Between these points a straight line is within 1e-7 of it.
_ERF_POINTS = np.linspace(-4, 4, 8193)
_ERF = np.array([math.erf(point) for point in _ERF_POINTS])


def erf(x: Array) -> Array:
    return np.interp(x, _ERF_POINTS, _ERF)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _swish(x: Array, beta: float) -> Array:
    return x * sigmoid(beta * x)


def leaky(x: Array, slope: float | Array) -> Array:
    return np.where(x < 0, x * slope, x) if np.any(slope) else np.maximum(x, 0)


def divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (abs(a) // abs(b))


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "Ceiling": np.ceil,
    "Erf": erf,
    "Exp": np.exp,
    "Floor": np.floor,
    "Gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "HSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Log": np.log,
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Sigmoid": sigmoid,
    "SoftPlus": lambda x: np.logaddexp(x, 0),
    "Tanh": np.tanh,
}
_OPERATIONS: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "And": np.logical_and,
    "Div": divide,
    "Equal": np.equal,
    "FloorMod": np.mod,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Not": np.logical_not,
    "NotEqual": np.not_equal,
    "Or": np.logical_or,
    "Pow": np.power,
    "Prod": np.multiply,
    "Select": np.where,
    "SquaredDiff": lambda a, b: (a - b) ** 2,
    "Sum": np.add,
    "Xor": np.logical_xor,
}


def _function(function: Callable[[Array], Array], x: Tensor, y: Tensor) -> None:
    y.write_function_of(x, function)


def _operation(name: str, parameters: bytes, first: Tensor, y: Tensor, *others: Tensor) -> None:
    """An operation on up to three tensors, and then perhaps a rectifier or a clamp. Only a sum has coefficients."""
    *coefficients, after, slope, low, high = struct.unpack("<2fi3f" if first.is_float else "<6i", parameters)
    operands = [each.read() for each in (first, *others) if each]
    if np.broadcast_shapes(y.shape, *(each.shape for each in operands))[-y.rank :] != y.shape:
        raise StageFault("has operands that do not fit its result")
    if name == "Sum":
        operands = [x if factor == 1 else x * factor for x, factor in zip(operands, coefficients, strict=True)]
    result = _OPERATIONS[name](*operands)
    if after != -1:
        result = np.clip(result, low, high) if NAMES[after] == "Clamp" else leaky(result, slope)
    y.write(result)


for _name, _each in _FUNCTIONS.items():
    stage(_name)(partial(_function, _each))
for _name in _OPERATIONS:
    stage(_name, None)(partial(_operation, _name))


@stage("Convert", "2f")
def convert(scale: float, bias: float, x: Tensor, y: Tensor) -> None:
    y.write(x.read() if (scale, bias) == (1, 0) else x.read() * scale + bias)


@stage("Power", "3f")
def power(bias: float, scale: float, exponent: float, x: Tensor, y: Tensor) -> None:
    y.write((x.read() * scale + bias) ** exponent)


@stage("Clamp", "2f")
def clamp(low: float, high: float, x: Tensor, y: Tensor) -> None:
    y.write(np.clip(x.read(), low, high))


@stage("Elu", "f")
def elu(alpha: float, x: Tensor, y: Tensor) -> None:
    values = x.read()
    y.write(np.where(values < 0, alpha * np.expm1(values), values))


@stage("Swish", "f")
def swish(beta: float, x: Tensor, y: Tensor) -> None:
    y.write_function_of(x, _swish, beta)


@stage("Round", "i")
def round_(ties_away: int, x: Tensor, y: Tensor) -> None:
    values = x.read()
    y.write(np.trunc(values + np.copysign(0.5, values)) if ties_away else np.rint(values))


def along_channels(vector: Tensor, x: Tensor) -> Array:
    """The vector, shaped to meet the channels of x."""
    return vector.read().reshape(-1, *[1] * (x.rank - 1 - x.channel_axis))


@stage("Relu", "if")
@stage("LeakyRelu", "if")
@stage("BiasRelu", "if")
@stage("BiasLeakyRelu", "if")
def rectify(has_bias: int, slope: float, x: Tensor, y: Tensor, *bias: Tensor) -> None:
    y.write(leaky(x.read() + along_channels(bias[0], x) if has_bias else x.read(), slope))


@stage("PRelu")
def prelu(x: Tensor, y: Tensor, slopes: Tensor) -> None:
    y.write(leaky(x.read(), along_channels(slopes, x)))


@stage("Bias")
def add_bias(x: Tensor, y: Tensor, bias: Tensor) -> None:
    y.write(x.read() + along_channels(bias, x))


@stage("Scale")
@stage("ScaleShift")
def scale_and_shift(x: Tensor, y: Tensor, scale: Tensor, shift: Tensor | None = None) -> None:
    y.write(x.read() * along_channels(scale, x) + (along_channels(shift, x) if shift else 0))


@stage("SCRelu", "fi")
def concatenated_rectifier(slope: float, axis: int, x: Tensor, y: Tensor, scale: Tensor, shift: Tensor) -> None:
    """relu(concat(x, -x) * scale + shift)"""
    both = np.concatenate([x.read(), -x.read()], x.axis(axis))
    y.write(leaky(both * along_channels(scale, y) + (along_channels(shift, y) if shift else 0), slope))
