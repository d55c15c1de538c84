import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.graph import Builder, Graph, constant, placeholder
from edgedeploy.graph.bounds import bounds, exact_in_half
from edgedeploy.graph.runner import Runner

STEPS = {
    "add": lambda op, a, b: a + b,
    "subtract": lambda op, a, b: a - b,
    "multiply": lambda op, a, b: a * b,
    "divide": lambda op, a, b: a / op.Max(b, 1),
    "divide by either sign": lambda op, a, b: a / op.Where(op.Equal(b, 0), 2, b),
    "modulo": lambda op, a, b: op.Mod(a, op.Min(b, -1)),
    "remainder": lambda op, a, b: op.Mod(a, op.Max(b, 1), fmod=1),
    "larger": lambda op, a, b: op.Where(op.Greater(a, b), a, b),
    "smaller": lambda op, a, b: op.Where(op.Less(a, b), a, b),
    "abs": lambda op, a, b: op.Abs(a),
    "negate": lambda op, a, b: -a,
    "clip": lambda op, a, b: op.Clip(a, None, 3),
    "sum": lambda op, a, b: op.ReduceSum(a, [1]) + b,
    "running sum": lambda op, a, b: op.CumSum(a, constant(1)),
    "product": lambda op, a, b: a @ b,
    "pad": lambda op, a, b: op.slice(op.Pad(a, [1, 0, 0, 0], 40), 0, 0, 3),
    "truncate": lambda op, a, b: op.cast(op.cast(a, "float32") * 0.3, "int32"),
    "index": lambda op, a, b: op.cast(op.ArgMax(a), "int32") + b,
}


@settings(max_examples=60)
@given(
    low=st.integers(-9, 9),
    span=st.integers(0, 9),
    program=st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 9), st.integers(0, 9)), max_size=4),
)
def test_every_result_lies_within_its_bounds(low, span, program):
    op, x = Builder(), placeholder("x", "int32", (3, 3))
    with op.at("test"):
        values = [op.Clip(x, low, low + span), constant(np.arange(9).reshape(3, 3) - 2, "int32")]
        for name, a, b in program:
            values.append(STEPS[name](op, values[a % len(values)], values[b % len(values)]))
    run = Runner(Graph({"x": x}, {str(index): value for index, value in enumerate(values)}))
    for data in (np.full((3, 3), -99), np.full((3, 3), 99), np.random.default_rng(0).integers(-12, 20, (3, 3))):
        for value, result in zip(values, run({"x": data}).values(), strict=True):
            assert bounds(value)[0] <= result.min() <= result.max() <= bounds(value)[1]


def test_an_input_may_hold_anything_of_its_type():
    assert bounds(placeholder("x", "uint8", (2,))) == (0, 255)
    assert bounds(placeholder("x", "float32", (2,))) == (-math.inf, math.inf)


def test_a_sum_that_may_wrap_is_not_known_to_be_positive():
    op = Builder()
    assert bounds(op.Add(op.Max(placeholder("x", "int32", (2,)), 0), 1))[0] == -(2**31)


@pytest.mark.parametrize(("size", "exact"), [(2049, True), (2050, False)])
def test_indices_are_bounded_by_their_axis(size, exact):
    _, indices = Builder().node("TopK", [placeholder("x", "float32", (size,)), [3]], outputs=2)
    assert exact_in_half(indices) == exact


def test_a_long_chain_does_not_recurse():
    op = Builder()
    x = op.cast(placeholder("x", "bool", (2,)), "int32")
    for _ in range(3000):
        x = op.Add(x, 1)
    assert bounds(x) == (3000, 3001)
