import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Decline
from edgedeploy.passes.rules import ranking as rules
from tests.support.maths import check, few, in_half, seeds, shape_and_axis
from tests.support.models import Const, normal

flags = st.integers(0, 1)
extremes = st.sampled_from(["ArgMax", "ArgMin"])


def tied(shape, seed, integer):
    """Few distinct values. The integers are neighbours that FP16 cannot tell apart."""
    x = normal(*shape, seed=seed).round()
    return x.astype("int32") + 1_000_000 if integer else x


@given(where=shape_and_axis(), seed=seeds, op=extremes, last=flags, keepdims=flags, integer=flags)
def test_a_tie_goes_to_the_first_or_last_index(where, seed, op, last, keepdims, integer):
    x = tied(where[0], seed, integer)
    check(rules.arg_extreme_by_comparison, op, x, axis=where[1], select_last_index=last, keepdims=keepdims)


@few
@given(where=shape_and_axis(), op=extremes)
def test_the_axis_is_dropped_afterwards(where, op):
    check(rules.arg_extreme_that_keeps_its_axis, op, normal(*where[0]), axis=where[1], keepdims=0)


def test_an_index_past_2048_is_exact_in_fp16():
    x = np.zeros(5000, "float32")
    x[[7, 4097]] = 1
    assert in_half("ArgMax", x, select_last_index=1).tolist() == [4097]


@few
@given(where=shape_and_axis(), k=st.integers(1, 2))
def test_top_k_in_other_spellings(where, k):
    x, attrs = normal(*where[0], 2), {"axis": where[1] % len(where[0]), "outputs": 2}
    check(rules.top_k_on_last_axis, "TopK", x, Const([k]), **attrs)
    check(rules.smallest_as_largest, "TopK", x, Const([k]), largest=0, **attrs)
    order = np.argsort(-x, attrs["axis"]).take(range(k), attrs["axis"])
    in_order = [np.take_along_axis(x, order, attrs["axis"]), order]
    check(rules.top_k_in_order, "TopK", x, Const([k]), sorted=0, expected=in_order, **attrs)


@pytest.mark.parametrize("largest", [0, 1])
def test_a_long_top_k_is_taken_in_pieces(largest):
    x, k = normal(2, 8000), Const([7800])
    check(rules.top_k_in_pieces, "TopK", x, k, axis=1, largest=largest, outputs=2, targets=["rtx"])


@pytest.mark.parametrize("rule", [rules.top_k_by_counting, rules.top_k_one_by_one])
@few
@given(where=shape_and_axis(), seed=seeds, largest=flags, integer=flags)
def test_top_k_without_a_sort_is_stable(rule, where, seed, largest, integer):
    shape, axis = where
    k = Const([seed % shape[axis] + 1])
    check(rule, "TopK", tied(shape, seed, integer), k, axis=axis, largest=largest, outputs=2)


def test_a_long_axis_is_not_compared_with_itself():
    with pytest.raises(Decline, match="2048"):
        check(rules.top_k_by_counting, "TopK", normal(3000), Const([2]), outputs=2)
