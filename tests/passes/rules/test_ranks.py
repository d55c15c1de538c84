import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Decline
from edgedeploy.passes.rules import ranks
from tests.support.models import Const, normal
from tests.support.rules import check_rule
from tests.support.spatial import check_where_it_applies, integers

HIGH = st.lists(st.integers(1, 3), min_size=5, max_size=7)


def ranks_of(graph, op):
    return {node.inputs[0].rank for node in graph.nodes if node.op == op}


@pytest.mark.parametrize(("op", "rest"), [("Exp", []), ("Sub", [normal(seed=1)]), ("Clip", [None, Const(0.0)])])
def test_scalars_are_computed_as_vectors(op, rest):
    assert ranks_of(check_rule(ranks.scalars_as_vectors, op, normal(), *rest), op) == {1}


@pytest.mark.parametrize(("op", "shape"), [("ReduceSum", (2, 3)), ("ArgMax", (5,))])
def test_a_reduction_to_a_scalar_keeps_its_axes(op, shape):
    assert check_rule(ranks.scalar_reduction_keeping_axes, op, normal(*shape), keepdims=0).nodes[0].attrs["keepdims"]


@given(shape=HIGH, data=st.data())
def test_axes_that_broadcast_alike_are_merged(shape, data):
    other = [data.draw(st.sampled_from([1, size])) for size in shape[1:]]
    graph = check_where_it_applies(ranks.elementwise_at_a_lower_rank, "Sub", normal(*shape), normal(*other, seed=1))
    assert max(ranks_of(graph, "Sub")) < len(shape)


@given(shape=HIGH, axes=st.sets(st.integers(0, 4), min_size=1), keep=st.integers(0, 1))
def test_reductions_run_at_a_common_rank(shape, axes, keep):
    graph = check_rule(ranks.reduction_at_a_lower_rank, "ReduceMax", normal(*shape), Const(sorted(axes)), keepdims=keep)
    assert ranks_of(graph, "ReduceMax") <= {1, 2, 3, 4}


@given(shape=HIGH, axis=st.integers(0, 4))
def test_operators_of_one_axis_run_at_rank_3(shape, axis):
    shape[axis] = 3
    x, rule = normal(*shape), ranks.one_axis_at_rank_3
    check_rule(rule, "Concat", x, normal(*shape, seed=1), axis=axis)
    check_rule(rule, "Gather", x, integers(0, 3, 2, 2), axis=axis)
    check_rule(rule, "TopK", x, Const([2]), outputs=2, axis=axis)
    assert ranks_of(check_rule(rule, "Slice", x, Const([1]), Const([3]), Const([axis])), "Slice") == {3}


@given(perm=st.permutations(range(6)), ones=st.sets(st.integers(0, 5), max_size=2))
def test_a_transpose_loses_rank(perm, ones):
    x = normal(*(1 if axis in ones else 2 + axis % 2 for axis in range(6)))
    assert 6 not in ranks_of(check_rule(ranks.transpose_at_a_lower_rank, "Transpose", x, perm=perm), "Transpose")


def test_a_broadcast_can_be_explicit():
    graph = check_rule(ranks.broadcast_made_explicit, "Where", normal(3) > 0, normal(2, 1), normal(4, 1, 1))
    assert {value.shape for value in graph.nodes[-1].inputs} == {(4, 2, 3)}


@pytest.mark.parametrize("x", [normal(2, 3) > 0, integers(-128, 128, 2, 3, dtype="int8")])
def test_booleans_and_small_integers_move_as_floats(x):
    check_rule(ranks.movement_in_float, "Concat", x, x[::-1], axis=1)
    check_rule(ranks.movement_in_float, "Gather", x, np.array([2, 0]), axis=1)


def test_integers_travel_only_in_a_type_that_holds_them():
    with pytest.raises(Decline, match="small integers"):
        check_rule(ranks.movement_in_float, "Transpose", integers(0, 5, 2, 3, dtype="int32"))
    with pytest.raises(Decline, match="range of int32"):
        check_rule(ranks.movement_in_int32, "Transpose", integers(0, 5, 2, 3))
    check_rule(ranks.movement_in_int32, "Gather", Const([5, 70000, 9]), np.array([1, 1, 0]))


@pytest.mark.parametrize("to", [onnx.TensorProto.INT32, onnx.TensorProto.BOOL])
def test_bytes_reach_other_types_through_float(to):
    graph = check_rule(ranks.bytes_through_float, "Cast", np.arange(256, dtype="uint8"), to=to)
    assert graph.nodes[0].output.is_float
