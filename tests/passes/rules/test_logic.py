import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from edgedeploy.graph import Decline
from edgedeploy.passes.rules import logic as rules
from tests.support.maths import check, few, in_half, seeds, shape_and_axis, shapes, whole
from tests.support.models import Const, normal

ODD = np.array([0, -0.0, 6e-8, -0.5, 1, 2, -2, 65504, -65504, np.inf, -np.inf, np.nan], "float32")


def flags(*shape, seed=0):
    return np.asarray(normal(*shape, seed=seed) > 0)


@pytest.mark.parametrize(
    ("rule", "op", "count"),
    [
        (rules.or_as_and, "Or", 2),
        (rules.xor_as_and, "Xor", 2),
        (rules.and_as_product, "And", 2),
        (rules.not_as_comparison, "Not", 1),
        (rules.equal_booleans_as_numbers, "Equal", 2),
        (rules.boolean_choice_as_logic, "Where", 3),
    ],
)
@few
@given(shape=shapes(), seed=seeds)
def test_logic_broadcasts(rule, op, count, shape, seed):
    check(rule, op, *(flags(*shape[index % 2 :], seed=seed + index) for index in range(count)))


def test_equality_from_order_knows_nan_and_infinity():
    check(rules.equal_as_neither_greater_nor_less, "Equal", ODD, ODD[:, None])


@pytest.mark.parametrize(("op", "function"), [("GreaterOrEqual", np.greater_equal), ("LessOrEqual", np.less_equal)])
def test_no_comparison_with_nan_holds(op, function):
    np.testing.assert_array_equal(in_half(op, ODD, ODD[:, None]), function(ODD, ODD[:, None]))


@given(positive=st.integers(0, 1), negative=st.integers(0, 1))
def test_infinities_are_told_from_the_largest_numbers(positive, negative):
    attrs = {"detect_positive": positive, "detect_negative": negative}
    check(rules.infinity_as_its_own_half, "IsInf", ODD, **attrs)
    want = (np.isposinf(ODD) & bool(positive)) | (np.isneginf(ODD) & bool(negative))
    np.testing.assert_array_equal(in_half("IsInf", ODD, **attrs), want)


def test_only_nan_differs_from_itself():
    check(rules.nan_as_unequal_to_itself, "IsNaN", ODD)


@few
@given(shape=shapes(), seed=seeds, integer=st.booleans())
def test_signs_and_truth_values_of_numbers(shape, seed, integer):
    x = whole(*shape, seed=seed) if integer else normal(*shape, seed=seed).round(1)
    check(rules.sign_as_comparisons, "Sign", x)
    check(rules.cast_to_boolean_as_comparison, "Cast", x, to=TensorProto.BOOL)
    check(rules.cast_of_boolean_as_choice, "Cast", x > 0, to=TensorProto.INT32 if integer else TensorProto.FLOAT)


@few
@given(shape=shapes(), seed=seeds)
def test_a_blend_of_integers_is_exact(shape, seed):
    check(rules.choice_as_blend, "Where", flags(*shape, seed=seed), whole(*shape, seed=seed), whole(shape[-1], seed=1))


def test_floats_that_may_be_infinite_are_not_blended():
    with pytest.raises(Decline, match="NaN"):
        check(rules.choice_as_blend, "Where", flags(3), normal(3), normal(3))


@few
@given(where=shape_and_axis(), seed=seeds, op=st.sampled_from(["ReduceMax", "ReduceMin"]), keepdims=st.integers(0, 1))
def test_any_and_all(where, seed, op, keepdims):
    check(rules.any_and_all_as_numbers, op, flags(*where[0], seed=seed), Const([where[1]]), keepdims=keepdims)
