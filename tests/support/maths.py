"""Holds a mathematical rule against the reference, by itself and lowered for the two narrowest targets."""

from functools import cache

import numpy as np
import onnxruntime
from hypothesis import settings
from hypothesis import strategies as st

from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.legalise.driver import legalise
from edgedeploy.passes.precision.emulate import emulate
from edgedeploy_myriad.capabilities import MyriadCapabilities
from edgedeploy_trt.capabilities import TensorRtCapabilities
from edgedeploy_trt.options import Options
from tests.support.models import assert_same, reference, single_node
from tests.support.rules import apply_rule, check_rule

few = settings(max_examples=10)
seeds = st.integers(0, 1000)


def shapes(min_rank=1, max_rank=4, min_size=1, max_size=4):
    return st.lists(st.integers(min_size, max_size), min_size=min_rank, max_size=max_rank).map(tuple)


@st.composite
def shape_and_axis(draw, min_rank=1, max_size=6):
    """The axis is longer than 1, or the builder would drop most nodes before a rule sees them."""
    shape = list(draw(shapes(min_rank)))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    shape[axis] = draw(st.integers(2, max_size))
    return tuple(shape), axis


def whole(*shape, seed=0, limit=2**31 - 1, dtype="int32"):
    """Integers of every magnitude up to `limit`, with both signs."""
    generator = np.random.default_rng(seed)
    return np.asarray(
        generator.integers(-limit, limit + 1, shape) // 2 ** generator.integers(0, limit.bit_length(), shape), dtype
    )


@cache
def target(name):
    return (
        MyriadCapabilities() if name == "myriad" else TensorRtCapabilities((7, 1) if name == "7.1" else None, Options())
    )


def lowered(graph, name="myriad"):
    result = legalise(graph, target(name), target(name).opset)
    assert not result.obstacles, (name, result.obstacles)
    return result.graph


def check(rule, op, *operands, outputs=1, expected=None, targets=("myriad", "7.1"), **attrs):
    """Integer results must also be exact where every float is rounded to FP16, unless the inputs are floats."""
    graph = check_rule(rule, op, *operands, outputs=outputs, expected=expected, **attrs)
    model, feeds = single_node(op, *operands, outputs=outputs, **attrs)
    want = reference(model, feeds) if expected is None else dict(zip(graph.outputs, expected, strict=True))
    exact = all(array.dtype.kind != "f" for array in (*feeds.values(), *want.values()))
    for name in targets:
        legal = lowered(graph, name)
        assert_same(Runner(emulate(legal, "fp16", typed=False) if exact else legal)(feeds), want, max(rule.bound, 1e-5))
    return graph


def by_runtime(op, *operands, outputs=1, opset=22, **attrs):
    """ONNX Runtime's outputs, for the forms that ONNX's reference lacks."""
    model, feeds = single_node(op, *operands, outputs=outputs, opset=opset, **attrs)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def in_half(op, *operands, rule=None, outputs=1, **attrs):
    """The first output, lowered for Myriad X, with every result rounded to FP16."""
    model, feeds = single_node(op, *operands, outputs=outputs, **attrs)
    graph = lowered(apply_rule(rule, model) if rule else load(model))
    return Runner(emulate(graph, "fp16", typed=False))(feeds)["y0"]


def every_half(low, high):
    """Each FP16 number in a range."""
    numbers = np.arange(2**16, dtype="uint16").view("float16")
    numbers = numbers[np.isfinite(numbers)].astype("float32")
    return np.unique(numbers[(numbers >= low) & (numbers <= high)])


def check_open_axes(rule, op, *operands, axes, outputs=1, expected=None, **attrs):
    """`axes` maps an operand's index to {axis: the name that replaces its size}. TensorRT must take the result."""
    model, feeds = single_node(op, *operands, outputs=outputs, **attrs)
    want = reference(model, feeds) if expected is None else {f"y{i}": array for i, array in enumerate(expected)}
    for port in model.graph.input:
        for axis, name in axes.get(int(port.name[1:]), {}).items():
            port.type.tensor_type.shape.dim[axis].dim_param = name
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    assert_same(Runner(lowered(apply_rule(rule, model), "rtx"))(feeds), want)
