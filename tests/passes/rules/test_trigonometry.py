import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Builder, Graph, placeholder
from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.rules import trigonometry as rules
from tests.support.maths import check, every_half, few, in_half, lowered, seeds, shapes
from tests.support.models import single_node

# op -> (rule, NumPy's function, the range of the property test)
FUNCTIONS = {
    "Sin": (rules.sine_as_polynomial, np.sin, -100, 100),
    "Cos": (rules.cosine_as_polynomial, np.cos, -100, 100),
    "Tan": (rules.tangent_as_quotient, np.tan, -10, 10),
    "Atan": (rules.arctangent_as_polynomial, np.arctan, -5, 5),
    "Asin": (rules.arcsine_as_half_angle, np.arcsin, -1, 1),
    "Acos": (rules.arccosine_as_arcsine, np.arccos, -1, 1),
    "Sinh": (rules.sinh_as_product, np.sinh, -5, 5),
    "Cosh": (rules.cosh_as_exponentials, np.cosh, -5, 5),
    "Asinh": (rules.asinh_as_logarithm, np.arcsinh, -5, 5),
    "Acosh": (rules.acosh_as_logarithm, np.arccosh, 1, 10),
    "Atanh": (rules.atanh_as_logarithms, np.arctanh, -0.999, 0.999),
}
# The table of docs/rules.md: op, range, error in FP32, error in FP16. Errors are relative where the result passes 1.
BOUNDS = [
    ("Sin", -1000, 1000, 2e-6, 4e-3),
    ("Cos", -1000, 1000, 2e-6, 4e-3),
    ("Tan", -1.5, 1.5, 1e-5, 4e-3),
    ("Atan", -65504, 65504, 2e-6, 2e-3),
    ("Asin", -1, 1, 2e-6, 2e-3),
    ("Acos", -1, 1, 2e-6, 3e-3),
    ("Sinh", -11.7, 11.7, 2e-6, 3e-3),
    ("Cosh", -11.7, 11.7, 2e-6, 3e-3),
    ("Asinh", -65504, 65504, 2e-6, 3e-3),
    ("Acosh", 1, 65504, 2e-6, 3e-3),
    ("Atanh", -0.9999, 0.9999, 2e-6, 3e-3),
]


@pytest.mark.parametrize("op", FUNCTIONS)
@few
@given(shape=shapes(0), seed=seeds)
def test_a_function_equals_the_reference(op, shape, seed):
    rule, _, low, high = FUNCTIONS[op]
    check(rule, op, np.asarray(np.random.default_rng(seed).uniform(low, high, shape), "float32"), targets=["myriad"])


@pytest.mark.parametrize(("op", "low", "high", "single", "half"), BOUNDS)
def test_the_stated_errors_hold_on_every_fp16_input(op, low, high, single, half):
    x = every_half(low, high)
    want = FUNCTIONS[op][1](x.astype(float))
    model, feeds = single_node(op, x)
    for got, bound in ((Runner(lowered(load(model)))(feeds)["y0"], single), (in_half(op, x), half)):
        assert (abs(got - want) / np.maximum(abs(want), 1)).max() <= bound


@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_a_sine_stays_in_range_where_fp16_has_lost_the_phase(op):
    assert abs(in_half(op, every_half(-65504, 65504))).max() <= 1.002


@given(limit=st.floats(0.1, 3.1))
@few
def test_a_bounded_angle_needs_no_range_reduction(limit):
    op, x = Builder(), placeholder("x", "float32", (50,))
    graph = lowered(Graph({"x": x}, {"y": op.Sin(op.Clip(x, -limit, limit))}))
    angles = np.linspace(-4, 4, 50, dtype="float32")
    assert "Floor" not in {node.op for node in graph.nodes}
    np.testing.assert_allclose(Runner(graph)({"x": angles})["y"], np.sin(angles.clip(-limit, limit)), atol=2e-6)
