import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Decline
from edgedeploy.passes.rules import elementary as rules
from tests.support.maths import check, every_half, few, in_half, seeds, shapes, whole
from tests.support.models import Const, normal


@few
@given(shape=shapes(), seed=seeds, integer=st.booleans())
def test_negation_and_magnitude_hold_for_both_kinds_of_number(shape, seed, integer):
    x = whole(*shape, seed=seed) if integer else normal(*shape, seed=seed)
    check(rules.negation_as_product, "Neg", x)
    check(rules.abs_as_max, "Abs", x)


@few
@given(shape=shapes(), seed=seeds)
def test_functions_of_one_float_equal_the_reference(shape, seed):
    x = normal(*shape, seed=seed)
    check(rules.reciprocal_as_quotient, "Reciprocal", x)
    check(rules.expm1_as_product, "Expm1", x)
    check(rules.log1p_as_series, "Log1p", np.expm1(x))
    check(rules.erf_as_tanh, "Erf", x * 3)


@few
@given(shape=shapes(), count=st.integers(3, 5), extreme=st.sampled_from(["Max", "Min"]))
def test_many_inputs_combine_in_pairs(shape, count, extreme):
    inputs = [normal(*shape[index % 2 :], seed=index) for index in range(count)]
    check(rules.sum_as_additions, "Sum", *inputs)
    check(rules.mean_as_additions, "Mean", *inputs)
    check(rules.extreme_in_pairs, extreme, *inputs)
    check(rules.extreme_as_choice, extreme, *inputs)


@given(shape=shapes(), n=st.integers(-4, 9).filter(lambda n: n != 1), copies=st.sampled_from([(), (2, 1, 1, 1, 1)]))
def test_a_whole_power_takes_negative_bases(shape, n, copies):
    check(rules.power_as_products, "Pow", normal(*shape), Const(np.full(copies, n), "float32"))


@few
@given(shape=shapes(), seed=seeds)
def test_a_run_time_exponent_keeps_the_sign_of_an_odd_power(shape, seed):
    x, n = normal(*shape, seed=seed).round(1), abs(whole(*shape, seed=seed, limit=5))
    check(rules.power_of_one_type, "Pow", x, n)
    check(rules.power_as_exponential, "Pow", x, n)


def test_a_fractional_power_is_no_product():
    with pytest.raises(Decline, match="whole number"):
        check(rules.power_as_products, "Pow", normal(3), Const(2.5))


@pytest.mark.parametrize(
    ("op", "function", "low", "high"), [("Expm1", np.expm1, -65504, 11), ("Log1p", np.log1p, -1, 6e4)]
)
def test_small_arguments_keep_their_relative_precision_in_fp16(op, function, low, high):
    x = every_half(low, high)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(in_half(op, x), function(x.astype(float)), rtol=4e-3, atol=2e-7)


def test_erf_holds_its_stated_errors():
    x = every_half(-65504, 65504)
    want = np.vectorize(math.erf)(x.astype(float))
    check(rules.erf_as_tanh, "Erf", x, expected=[want])
    assert abs(in_half("Erf", x, rule=rules.erf_as_tanh) - want).max() <= 1e-3
