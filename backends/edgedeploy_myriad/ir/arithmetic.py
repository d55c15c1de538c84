"""Layers that work element by element, reduce, multiply or normalise."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import FLOAT, INT64, Builder, Decline, Result, Value
from edgedeploy_myriad.ir.formulas import FORMULAS, fixed, formula, vector
from edgedeploy_myriad.ir.network import Layer, working_type

_SAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Cos Cosh Equal Erf Exp Floor Greater IsNaN Less Log Mish Relu
Sigmoid Sign Sin Sinh Sqrt Tan Tanh"""
_RENAMED = {
    "Ceiling": "Ceil",
    "GreaterEqual": "GreaterOrEqual",
    "HSwish": "HardSwish",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "LogicalXor": "Xor",
    "Maximum": "Max",
    "Minimum": "Min",
    "Multiply": "Mul",
    "Negative": "Neg",
    "Power": "Pow",
    "ReLU": "Relu",
    "Select": "Where",
    "SoftPlus": "Softplus",
    "SoftSign": "Softsign",
    "Subtract": "Sub",
} | {name: name for name in _SAME.split()}


@formula(*_RENAMED)
def as_in_onnx(op: Builder, layer: Layer, *operands: Value) -> Result:
    if layer.text("auto_broadcast", "numpy") == "pdpd":
        raise Decline("it broadcasts in Paddle's way")
    if layer.kind in ("Ceiling", "Floor") and not operands[0].is_float:
        return operands[0]
    return op.node(_RENAMED[layer.kind], operands)


def _number(value: Value) -> float:
    return float(value.array.item())


FORMULAS.update(
    Clamp=lambda op, layer, x: op.Clip(x, *(_within(x, layer.real(key)) for key in ("min", "max"))),
    Convert=lambda op, layer, x: op.cast(x, working_type(layer.text("destination_type"))),
    ConvertLike=lambda op, layer, x, like: op.cast(x, like.dtype),
    Einsum=lambda op, layer, *operands: op.Einsum(*operands, equation=layer.element.findall("data")[0].get("equation")),
    Elu=lambda op, layer, x: op.Elu(x, alpha=layer.real("alpha")),
    Gelu=lambda op, layer, x: op.Gelu(
        x, approximate="tanh" if layer.text("approximation_mode", "") == "tanh" else "none"
    ),
    HardSigmoid=lambda op, layer, x, alpha, beta: op.HardSigmoid(x, alpha=_number(alpha), beta=_number(beta)),
    HSigmoid=lambda op, layer, x: op.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    LogSoftmax=lambda op, layer, x: op.LogSoftmax(x, axis=layer.whole("axis", 1)),
    Mod=lambda op, layer, a, b: op.Mod(a, b, fmod=1),
    NotEqual=lambda op, layer, a, b: op.Not(op.Equal(a, b)),
    Selu=lambda op, layer, x, alpha, scale: op.Selu(x, alpha=_number(alpha), gamma=_number(scale)),
    SquaredDifference=lambda op, layer, a, b: (a - b) * (a - b),
    Swish=lambda op, layer, x, beta=1.0: x * op.Sigmoid(x * beta),
)


def _within(x: Value, bound: float) -> np.ndarray:
    """A bound may be past what the type holds."""
    largest = float(np.finfo(FLOAT).max) if x.is_float else min(np.iinfo(x.dtype).max, 2**31 - 1)
    return np.array(np.clip(bound, 0 if x.dtype.kind == "u" else -largest, largest), x.dtype)


@formula("SoftMax", "Softmax")
def softmax(op: Builder, layer: Layer, x: Value) -> Value:
    return op.Softmax(x, axis=layer.whole("axis", 1))


@formula("Divide")
def divide(op: Builder, layer: Layer, a: Value, b: Value) -> Value:
    """Integers round down, unless the layer says otherwise."""
    return a / b if a.is_float or not layer.flag("m_pythondiv", True) else (a - op.Mod(a, b)) / b


@formula("FloorMod")
def floor_mod(op: Builder, layer: Layer, a: Value, b: Value) -> Value:
    return a - op.Floor(a / b) * b if a.is_float else op.Mod(a, b)


@formula("Round")
def rounded(op: Builder, layer: Layer, x: Value) -> Value:
    if not x.is_float:
        return x
    return (
        op.Round(x) if layer.text("mode", "half_to_even") == "half_to_even" else op.Sign(x) * op.Floor(op.Abs(x) + 0.5)
    )


@formula("PReLU", "PRelu")
def leaky(op: Builder, layer: Layer, x: Value, slope: Value) -> Value:
    """A vector of slopes is for the channels, where it fits them."""
    if slope.const is not None and slope.size == 1:
        return op.LeakyRelu(x, alpha=_number(slope))
    by_channel = slope.rank == 1 and x.rank > 2 and slope.dims[0] == x.dims[1]
    return op.PRelu(x, op.Reshape(slope, [-1] + [1] * (x.rank - 2)) if by_channel else slope)


@formula("MatMul")
def product(op: Builder, layer: Layer, a: Value, b: Value) -> Value:
    a, b = (
        op.move_axis(x, -1, -2) if layer.flag(f"transpose_{side}") and x.rank > 1 else x
        for x, side in ((a, "a"), (b, "b"))
    )
    return a @ b


@formula(*(f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogicalAnd", "LogicalOr")))
def reduction(op: Builder, layer: Layer, x: Value, axes: Value) -> Value:
    kind = {"ReduceLogicalAnd": "ReduceMin", "ReduceLogicalOr": "ReduceMax"}.get(layer.kind)
    options = {"keepdims": int(layer.flag("keep_dims")), "noop_with_empty_axes": 1}
    (y,) = op.node(kind or layer.kind, [op.cast(x, FLOAT) if kind else x, vector(op, axes)], options)
    return op.Greater(y, 0.5) if kind else y


@formula("CumSum")
def running_sum(op: Builder, layer: Layer, x: Value, axis: Value | None = None) -> Value:
    place = np.array(fixed(axis, "axis")[0] if axis else 0, INT64)
    return op.CumSum(x, place, exclusive=int(layer.flag("exclusive")), reverse=int(layer.flag("reverse")))


@formula("MVN")
def mean_and_variance(op: Builder, layer: Layer, x: Value, axes: Value | None = None) -> Value:
    """The older form has no axes of its own."""
    along = list(
        fixed(axes, "axes")
        if axes
        else layer.ints("reduction_axes") or range(2 - layer.flag("across_channels"), x.rank)
    )
    centred, epsilon = x - op.ReduceMean(x, along), layer.real("eps")
    if not layer.flag("normalize_variance"):
        return centred
    variance, is_inside = (
        op.ReduceMean(centred * centred, along),
        layer.text("eps_mode", "inside_sqrt") == "inside_sqrt",
    )
    return centred / (op.Sqrt(variance + epsilon) if is_inside else op.Sqrt(variance) + epsilon)


@formula("GroupNormalization")
def group_norm(op: Builder, layer: Layer, x: Value, gain: Value, bias: Value) -> Value:
    return op.GroupNormalization(x, gain, bias, num_groups=layer.whole("num_groups"), epsilon=layer.real("epsilon"))


@formula("NormalizeL2")
def unit_length(op: Builder, layer: Layer, x: Value, axes: Value) -> Value:
    squares, epsilon = op.ReduceSum(x * x, vector(op, axes), noop_with_empty_axes=1), layer.real("eps")
    return x / op.Sqrt(squares + epsilon if layer.text("eps_mode") == "add" else op.Max(squares, epsilon))


@formula("GRN")
def unit_channels(op: Builder, layer: Layer, x: Value) -> Value:
    return x / op.Sqrt(op.ReduceSum(x * x, [1]) + layer.real("bias"))


@formula("LRN")
def local_response(op: Builder, layer: Layer, x: Value, axes: Value) -> Value:
    if list(fixed(axes, "axes")) != [1]:
        raise Decline("it normalises within a channel")
    return op.LRN(x, size=layer.whole("size"), **{key: layer.real(key) for key in ("alpha", "beta", "bias")})


@formula("BatchNormInference")
def batch_norm(op: Builder, layer: Layer, *operands: Value) -> Value:
    x = max(operands, key=lambda each: each.rank)  # the versions differ in its place
    return op.BatchNormalization(x, *(each for each in operands if each is not x), epsilon=layer.real("epsilon"))


@formula("FakeQuantize")
def fake_quantise(op: Builder, layer: Layer, x: Value, low: Value, high: Value, least: Value, most: Value) -> Value:
    """Rounds to `levels` steps from low to high, and spreads them from least to most."""
    steps, span = layer.whole("levels") - 1.0, op.Where(op.Equal(high, low), 1e-30, high - low)
    if steps == 255 and x.const is None:  # as a quantiser, whose rounding a build may leave out
        grid = np.float32(1 / steps), np.uint8(0)
        share = op.DequantizeLinear(op.QuantizeLinear((x - low) / span, *grid), *grid)
    else:
        share = op.Round(op.Clip((x - low) / span, 0.0, 1.0) * steps) / steps
    return share * (most - least) + least


@formula("ScaledDotProductAttention")
def attention(op: Builder, layer: Layer, queries: Value, keys: Value, values: Value, *rest: Value) -> Value:
    scores = (queries * (rest[1] if rest[1:] else queries.dim(-1) ** -0.5)) @ op.move_axis(keys, -1, -2)
    if layer.flag("causal"):
        scores = op.Where(np.tri(scores.dim(-2), scores.dim(-1), dtype=bool), scores, -np.inf)
    elif rest:
        scores = scores + rest[0] if rest[0].is_float else op.Where(rest[0], scores, -np.inf)
    return op.Softmax(scores, axis=-1) @ values
