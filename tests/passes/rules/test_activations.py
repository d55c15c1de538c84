import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.passes.rules import activations
from tests.support.maths import check, every_half, few, in_half, seeds, shapes, whole
from tests.support.models import Const, normal


@few
@given(shape=shapes(0), alpha=st.floats(0.125, 2), beta=st.floats(-1, 1))
def test_hard_sigmoid_equals_a_clipped_line(shape, alpha, beta):
    check(activations.hard_sigmoid_as_clip, "HardSigmoid", normal(*shape, scale=3), alpha=alpha, beta=beta)


@few
@given(shape=shapes(), low=st.none() | st.integers(-3, 3), high=st.integers(-3, 3), dtype=st.sampled_from("fi"))
def test_clip_takes_run_time_bounds_in_either_order(shape, low, high, dtype):
    limits = [None if limit is None else np.array(limit, dtype) for limit in (low, high)]
    check(activations.clip_as_min_and_max, "Clip", normal(*shape, scale=4).astype(dtype), *limits)


@few
@given(shape=shapes(), seed=seeds)
def test_relu_of_integers_is_exact(shape, seed):
    check(activations.relu_as_max, "Relu", whole(*shape, seed=seed))


@few
@given(shape=shapes(), alpha=st.floats(-2, 2, width=32))
def test_a_leaky_slope_may_be_negative_or_a_tensor(shape, alpha):
    x = normal(*shape)
    check(activations.leaky_relu_as_two_sides, "LeakyRelu", x, alpha=alpha)
    check(activations.leaky_relu_as_two_sides, "PRelu", x, Const(normal(shape[-1], seed=1)))


@few
@given(op=st.sampled_from(["Elu", "Selu", "Celu"]), shape=shapes(), alpha=st.floats(0.25, 3))
def test_exponential_units_equal_their_formulas(op, shape, alpha):
    check(activations.elu_as_exponential, op, normal(*shape, scale=3), alpha=alpha)


@few
@given(shape=shapes(), seed=seeds, approximate=st.sampled_from(["none", "tanh"]))
def test_softplus_and_gelu_equal_their_formulas(shape, seed, approximate):
    x = normal(*shape, seed=seed, scale=5)
    check(activations.softplus_without_overflow, "Softplus", x)
    check(activations.gelu_as_formula, "Gelu", x, approximate=approximate)


def _sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


@pytest.mark.parametrize(
    ("op", "rule", "attrs", "formula"),
    [
        ("Softplus", activations.softplus_without_overflow, {}, lambda x: np.logaddexp(x, 0)),
        ("Celu", None, {"alpha": 2.0}, lambda x: np.maximum(x, 0) + 2 * np.expm1(np.minimum(x, 0) / 2)),
        ("Elu", activations.elu_as_exponential, {}, lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
        ("Gelu", None, {}, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        ("Gelu", None, {"approximate": "tanh"}, lambda x: x * _sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        ("Mish", None, {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
        ("Softsign", None, {}, lambda x: x / (1 + abs(x))),
        ("Swish", None, {}, lambda x: x * _sigmoid(x)),
    ],
)
def test_an_activation_holds_on_every_fp16_number(op, rule, attrs, formula):
    x = every_half(-65504, 65504)
    np.testing.assert_allclose(in_half(op, x, rule=rule, **attrs), formula(x.astype(float)), rtol=3e-3, atol=1e-3)
