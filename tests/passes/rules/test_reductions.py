import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.passes.rules import reductions as rules
from tests.support.maths import check, check_open_axes, few, in_half, seeds, shape_and_axis, shapes, whole
from tests.support.models import Const, normal

BASIC = ["ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"]
keeps = st.integers(0, 1)


@st.composite
def shape_and_axes(draw, min_rank=1):
    shape = draw(shapes(min_rank, 4, 2, 7))
    return shape, Const(draw(st.lists(st.integers(-len(shape), -1), min_size=1, unique=True)))


@pytest.mark.parametrize(
    ("rule", "ops"),
    [
        (rules.reduction_as_sum, ["ReduceL1", "ReduceSumSquare", "ReduceLogSum"]),
        (rules.l2_without_overflow, ["ReduceL2"]),
        (rules.log_sum_exp_without_overflow, ["ReduceLogSumExp"]),
        (rules.reduction_along_rows, [*BASIC, "ReduceMean"]),
        (rules.reduction_by_halving, BASIC),
        (rules.minimum_as_maximum, ["ReduceMin"]),
    ],
)
@few
@given(where=shape_and_axes(3), keepdims=keeps, data=st.data())
def test_a_reduction_spans_any_axes(rule, ops, where, keepdims, data):
    op = data.draw(st.sampled_from(ops))
    x = normal(*where[0])
    check(rule, op, abs(x) if op == "ReduceLogSum" else x, where[1], keepdims=keepdims)


@few
@given(where=shape_and_axes(), op=st.sampled_from([*BASIC, "ReduceMean"]))
def test_axes_are_dropped_afterwards(where, op):
    check(rules.reduction_that_keeps_its_axes, op, normal(*where[0]), where[1], keepdims=0)


@few
@given(where=shape_and_axes(), seed=seeds, keepdims=keeps, op=st.sampled_from(["ReduceSum", "ReduceMax", "ReduceMin"]))
def test_integers_reduce_exactly_past_2048(where, seed, keepdims, op):
    x = whole(*where[0], seed=seed, limit=500_000)
    check(rules.reduction_by_halving, op, x, where[1], keepdims=keepdims)
    mean = np.trunc(x.mean(tuple(where[1].array), keepdims=bool(keepdims))).astype("int32")
    check(rules.integer_mean_as_quotient, "ReduceMean", x, where[1], keepdims=keepdims, expected=[np.asarray(mean)])


@pytest.mark.parametrize("op", [*BASIC, "ReduceL2", "ReduceLogSumExp"])
def test_an_empty_axis_reduces_to_the_neutral_element(op):
    check(rules.reduction_of_nothing, op, normal(2, 0, 3), Const([1]))


def test_norms_and_exponentials_do_not_overflow_fp16():
    x = np.array([[3000, 4000], [0, 0]], "float32")
    np.testing.assert_allclose(in_half("ReduceL2", x, Const([1]), keepdims=0), [5000, 0], rtol=1e-3)
    x = np.array([[100, 100], [-np.inf, -np.inf], [np.inf, 0]], "float32")
    got = in_half("ReduceLogSumExp", x, Const([1]), keepdims=0)
    np.testing.assert_allclose(got, [100 + np.log(2), -np.inf, np.inf], rtol=1e-3)


@given(
    where=shape_and_axis(max_size=11),
    op=st.sampled_from(["CumSum", "CumProd"]),
    exclusive=keeps,
    reverse=keeps,
    integer=keeps,
)
def test_running_totals_go_either_way(where, op, exclusive, reverse, integer):
    x = whole(*where[0], limit=10**8 if op == "CumSum" else 7) if integer else normal(*where[0])
    for rule in (rules.running_total_by_doubling, rules.running_total_as_masked_reduction):
        check(rule, op, x, Const(where[1]), exclusive=exclusive, reverse=reverse)


def test_positions_are_counted_along_a_sequence_of_any_length():
    axes = {0: {0: "n", 1: "t"}}
    check_open_axes(rules.running_total_as_masked_reduction, "CumSum", whole(2, 7, limit=9999), Const(1), axes=axes)
    check_open_axes(rules.running_total_as_masked_reduction, "LogCumSumExp", normal(2, 7), axis=1, axes=axes)


def test_a_running_total_takes_any_batch():
    check_open_axes(rules.running_total_by_doubling, "CumProd", normal(3, 5), Const(1), axes={0: {0: "n"}}, exclusive=1)


@few
@given(where=shape_and_axis(max_size=9), seed=seeds)
def test_a_running_log_sum_exp_takes_minus_infinity(where, seed):
    x = normal(*where[0], seed=seed, scale=50)
    check(rules.running_log_sum_exp_by_doubling, "LogCumSumExp", np.where(x < 0, -np.inf, x), axis=where[1])
