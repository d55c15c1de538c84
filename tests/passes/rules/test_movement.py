import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.helper import make_node

from edgedeploy.graph import Decline
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.rules import movement
from tests.support.models import Const, assert_same, make_model, normal
from tests.support.rules import apply_rule, check_rule
from tests.support.spatial import check_with_open_batch

SHAPES = st.lists(st.integers(1, 4), min_size=2, max_size=4)


def bounds(*columns):
    return [Const(column) for column in columns]


@settings(max_examples=60)
@given(axis=st.integers(0, 1), start=st.integers(0, 5), end=st.integers(10, 14), step=st.integers(2, 4))
def test_strides_work_in_both_directions(axis, start, end, step):
    x = normal(12, 13)
    check_rule(movement.strided_slice_as_reshape, "Slice", x, *bounds([start], [end], [axis], [step]))
    check_rule(movement.reversed_slice_as_gather, "Slice", x, *bounds([end], [start], [axis], [1 - step]))


def test_several_axes_are_cut_in_turn():
    check_rule(movement.slice_axis_by_axis, "Slice", normal(5, 6, 7), *bounds([1, -1], [4, -99], [0, 2], [2, -1]))


def window_at(highest):
    nodes = [
        make_node("Clip", ["i", "zero", "highest"], ["start"]),
        make_node("Add", ["start", "three"], ["end"]),
        make_node("Concat", ["one", "start"], ["starts"], axis=0),
        make_node("Concat", ["three", "end"], ["ends"], axis=0),
        make_node("Slice", ["x", "starts", "ends"], ["y"]),
    ]
    feeds = {"x": normal(4, 8), "i": np.array([2])}
    weights = {"zero": 0, "highest": highest, "one": [1], "three": [3]}
    return apply_rule(movement.sliding_slice_as_gather, make_model(nodes, feeds, ["y"], weights)), feeds


def test_a_window_that_stays_inside_has_a_fixed_size():
    graph, feeds = window_at(5)
    assert graph.outputs["y"].shape == (2, 3)
    assert_same(Runner(graph)(feeds), {"y": feeds["x"][1:3, 2:5]})


def test_a_window_that_may_get_shorter_is_declined():
    with pytest.raises(Decline, match="may leave the axis"):
        window_at(6)


@given(parts=st.integers(2, 4), axis=st.integers(-2, 1))
def test_split_is_a_slice_for_each_part(parts, axis):
    check_rule(movement.split_as_slices, "Split", normal(7, 8), outputs=parts, num_outputs=parts, axis=axis)


@given(repeats=st.lists(st.integers(1, 21), min_size=2, max_size=2))
def test_repeats_are_concats(repeats):
    check_rule(movement.tile_as_concat, "Tile", normal(2, 3), Const(repeats))
    check_rule(movement.expand_as_tile, "Expand", normal(3, 1), Const([repeats[0], 1, repeats[1]]))


@given(shape=SHAPES, k=st.integers(-4, 4), upper=st.integers(0, 1), fixed=st.booleans())
def test_trilu_keeps_a_triangle(shape, k, upper, fixed):
    check_rule(movement.trilu_as_where, "Trilu", normal(*shape), Const(k) if fixed else np.array(k), upper=upper)


@given(k=st.integers(-3, 3))
def test_eye_like_marks_a_diagonal(k):
    check_rule(movement.eye_like_as_comparison, "EyeLike", normal(3, 4), k=k)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("block", [2, 3])
def test_blocks_move_between_depth_and_space(mode, block):
    attrs = {"mode": mode, "blocksize": block}
    check_with_open_batch(movement.depth_to_space_as_transpose, "DepthToSpace", normal(2, 36, 2, 3), **attrs)
    check_with_open_batch(movement.space_to_depth_as_transpose, "SpaceToDepth", normal(2, 2, 6, 12), **attrs)


def test_a_filled_tensor_of_a_run_time_shape_is_an_expand():
    model = make_model(
        [make_node("Shape", ["x"], ["shape"], end=1), make_node("ConstantOfShape", ["shape"], ["y"])],
        {"x": normal(3, 2)},
        ["y", "shape"],
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for rule in (movement.partial_shape_as_slice, movement.constant_of_shape_as_expand):
        results = Runner(apply_rule(rule, model))({"x": normal(5, 2)})
        assert_same(results, {"y": np.zeros(5, "float32"), "shape": np.array([5])})
