import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from edgedeploy.passes.rules import rounding as rules
from tests.support.maths import check, every_half, few, in_half, seeds, shapes, whole
from tests.support.models import normal


@few
@given(shape=shapes(), seed=seeds)
def test_rounding_equals_the_reference_on_halves_too(shape, seed):
    x = (normal(*shape, seed=seed, scale=12)).round() / 4
    check(rules.ceil_as_floor, "Ceil", x)
    check(rules.round_as_floor, "Round", x)
    check(rules.cast_after_truncating, "Cast", x, to=TensorProto.INT32)


@pytest.mark.parametrize(
    ("rule", "op", "function"), [(rules.round_as_floor, "Round", np.round), (rules.ceil_as_floor, "Ceil", np.ceil)]
)
def test_rounding_is_exact_on_every_fp16_number(rule, op, function):
    x = every_half(-65504, 65504)
    np.testing.assert_array_equal(in_half(op, x, rule=rule), function(x))


@given(shape=shapes(), seed=seeds, fmod=st.booleans(), integer=st.booleans())
def test_a_remainder_takes_the_sign_that_fmod_asks_for(shape, seed, fmod, integer):
    if integer:
        a, b = whole(*shape, seed=seed), whole(shape[-1], seed=seed + 1) | 1
    else:
        a, b = normal(*shape, seed=seed, scale=5), normal(shape[-1], seed=seed + 1)
    truncating = rules.integer_mod_as_division if integer else rules.float_mod_as_floor
    check(truncating if fmod else rules.floored_mod_as_truncated, "Mod", a, b, fmod=int(fmod))


def test_the_remainder_of_whole_fp16_numbers_is_exact():
    a, b = np.arange(-1900, 1900, dtype="float32")[:, None], np.array([3, 7, -10, 41, 97], "float32")
    np.testing.assert_array_equal(in_half("Mod", a, b), a % b)
