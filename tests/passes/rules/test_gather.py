import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph.bounds import bounds
from edgedeploy.passes.rules import gather
from tests.support.models import Const, normal
from tests.support.rules import check_rule
from tests.support.spatial import by_runtime, check_with_open_batch, integers

AXES = st.integers(-3, 2)


@pytest.mark.parametrize(("op", "shape"), [("Gather", (2, 2)), ("GatherElements", (2, 4, 5)), ("GatherND", (6, 2))])
def test_wrapped_indices_are_known_not_to_be_negative(op, shape):
    graph = check_rule(gather.indices_from_the_front, op, normal(3, 4, 5), integers(-3, 3, *shape))
    assert bounds(graph.nodes[-1].inputs[1])[0] == 0


def test_tuples_become_int64():
    graph = check_rule(gather.tuples_as_int64, "GatherND", normal(3, 4), integers(0, 3, 5, 2, dtype="int32"))
    assert graph.nodes[-1].inputs[1].dtype == np.int64


@given(axis=AXES, shape=st.sampled_from([(), (2, 3), (1, 2, 2)]))
def test_indices_of_any_rank_can_be_a_vector_or_slices(axis, shape):
    check_rule(gather.gather_by_a_vector, "Gather", normal(3, 4, 5), integers(-3, 3, *shape), axis=axis)
    check_rule(gather.gather_as_slices, "Gather", normal(3, 4, 5), Const(integers(-3, 3, *shape)), axis=axis)


@given(batch=st.integers(0, 2), depth=st.integers(1, 2), picks=st.lists(st.integers(1, 3), max_size=2))
def test_gather_nd_picks_rows(batch, depth, picks):
    operands = normal(2, 3, 4, 5), integers(-2, 2, *[2, 3][:batch], *picks, depth)
    expected = by_runtime("GatherND", *operands, batch_dims=batch)
    check_rule(gather.gather_nd_as_gather, "GatherND", *operands, expected=expected, batch_dims=batch)


@given(axis=AXES, shape=st.lists(st.integers(1, 3), min_size=3, max_size=3))
def test_gather_elements_picks_from_the_flat_data(axis, shape):
    operands = normal(3, 4, 5), integers(-3, 3, *shape)
    expected = by_runtime("GatherElements", *operands, axis=axis)
    check_rule(gather.gather_elements_as_gather, "GatherElements", *operands, expected=expected, axis=axis)


def test_gathers_keep_the_batch_open():
    x, both = normal(3, 4, 5), ("x0", "x1")
    check_with_open_batch(
        gather.gather_nd_as_gather, "GatherND", x, integers(0, 4, 3, 2, 1), batch_dims=1, batched=both
    )
    check_with_open_batch(
        gather.gather_elements_as_gather, "GatherElements", x, integers(0, 4, 3, 2, 5), axis=1, batched=both
    )


@given(
    axis=AXES, values=st.sampled_from([[0.0, 1.0], [-2.0, 3.0], [7, 5000]]), dtype=st.sampled_from(["int64", "float32"])
)
def test_one_hot_counts_from_either_end_and_ignores_what_is_outside(axis, values, dtype):
    indices = integers(-6, 6, 3, 5).astype(dtype)
    check_rule(gather.one_hot_as_comparison, "OneHot", indices, Const(4), Const(values), axis=axis)


@given(time=st.integers(0, 1), lengths=st.lists(st.integers(1, 4), min_size=4, max_size=4), rest=st.integers(0, 2))
def test_reverse_sequence_leaves_the_tail(time, lengths, rest):
    operands = normal(4, 4, *[2] * rest), np.array(lengths)
    check_rule(gather.reverse_sequence_as_gather, "ReverseSequence", *operands, time_axis=time, batch_axis=1 - time)


@given(
    mode=st.sampled_from(["linear", "circular"]),
    axis=st.sampled_from([1, 2, -2]),
    seed=st.integers(0, 9),
    given=st.booleans(),
)
def test_tensor_scatter_writes_at_each_batchs_place(mode, axis, seed, given):
    shape = [3, 5, 5, 2]
    past, shape[axis] = normal(*shape), 2
    starts = integers(0, 12 if mode == "circular" else 4, 3, seed=seed) if given else None
    operands = past, normal(*shape, seed=1), starts
    check_rule(gather.tensor_scatter_as_gather, "TensorScatter", *operands, mode=mode, axis=axis)
