import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.graph import Decline
from edgedeploy.passes.rules import resize
from tests.support.models import Const, normal
from tests.support.rules import check_rule
from tests.support.spatial import by_runtime, check_where_it_applies, check_with_open_batch, integers

MAPPINGS = st.sampled_from(["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"])
ROUNDINGS = st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
SIZES = st.lists(st.integers(1, 9), min_size=2, max_size=2)
SCALES = st.lists(st.sampled_from([0.375, 0.5, 0.75, 1, 1.5, 2, 2.3, 3]), min_size=2, max_size=2)


@settings(max_examples=80)
@given(
    mode=st.sampled_from(["linear", "cubic"]),
    mapping=MAPPINGS.filter(lambda name: "symmetric" not in name.split("_")),
    amount=st.one_of(SCALES.map(lambda s: [Const(s, "float32")]), SIZES.map(lambda s: [None, Const(s)])),
    axes=st.sampled_from([[2, 3], [3, 2], [0, -1], [1, 2]]),
    policy=st.sampled_from(["stretch", "not_smaller"]),
    antialias=st.integers(0, 1),
    exclude=st.integers(0, 1),
)
def test_interpolation_is_separable(mode, mapping, amount, axes, policy, antialias, exclude):
    attrs = {"mode": mode, resize.MAPPING: mapping, "axes": axes, "antialias": antialias, "exclude_outside": exclude}
    attrs["keep_aspect_ratio_policy"] = policy if len(amount) == 2 else "stretch"
    check_rule(resize.resize_axis_by_axis, "Resize", normal(3, 4, 5, 7), None, *amount, cubic_coeff_a=-0.5, **attrs)


@settings(max_examples=100)
@given(mapping=MAPPINGS, rounding=ROUNDINGS, before=SIZES, after=st.lists(st.integers(1, 30), min_size=2, max_size=2))
def test_nearest_breaks_ties_as_onnx_runtime_does(mapping, rounding, before, after):
    operands = integers(0, 10**6, 1, 2, *before, dtype="int32"), None, None, Const([1, 2, *after])
    attrs = {resize.MAPPING: mapping, "nearest_mode": rounding}
    expected = by_runtime("Resize", *operands, **attrs)
    check_rule(resize.resize_axis_by_axis, "Resize", *operands, expected=expected, **attrs)


@given(scales=SCALES)
def test_a_symmetric_mapping_stays_centred(scales):
    # The reference reads the wrong pixel where a sample falls within rounding of a whole one.
    operands, attrs = (normal(1, 2, 5, 7), None, Const([1.0, 1, *scales])), {resize.MAPPING: "half_pixel_symmetric"}
    expected = by_runtime("Resize", *operands, mode="linear", **attrs)
    check_rule(resize.resize_axis_by_axis, "Resize", *operands, expected=expected, mode="linear", **attrs)


def test_a_long_axis_is_gathered_and_gets_no_matrix():
    graph = check_rule(resize.resize_axis_by_axis, "Resize", normal(2, 900), None, Const([1, 0.37]), mode="linear")
    assert "MatMul" not in [node.op for node in graph.nodes]


@given(box=st.lists(st.sampled_from([-0.25, 0, 0.125, 0.5, 0.875, 1, 1.25]), min_size=4, max_size=4), sizes=SIZES)
def test_a_crop_extrapolates_whether_its_box_is_constant_or_not(box, sizes):
    attrs = {"mode": "linear", resize.MAPPING: "tf_crop_and_resize", "axes": [2, 3], "extrapolation_value": 7.0}
    x, box = normal(1, 2, 10, 11), np.array(box, "float32")
    check_rule(resize.resize_axis_by_axis, "Resize", x, Const(box), None, Const(sizes), **attrs)
    check_rule(resize.crop_and_resize_as_matrices, "Resize", x, box, None, Const(sizes), **attrs)


@given(
    scales=st.sampled_from([[1, 1, 2], [1, 2, 3, 1], [1, 1, 2, 2], [3, 1], [1, 1, 1, 2, 2]]),
    mode=st.sampled_from(["nearest", "linear"]),
    mapping=MAPPINGS,
)
def test_a_plain_form_is_one_resize_of_an_image(scales, mode, mapping):
    x, attrs = normal(*[2, 3, 4, 5, 2][: len(scales)]), {"mode": mode, resize.MAPPING: mapping}
    graph = check_where_it_applies(resize.resize_in_a_plain_form, "Resize", x, None, Const(scales, "float32"), **attrs)
    assert [node.output.rank for node in graph.nodes if node.op == "Resize"] == [4]


def test_the_plainest_form_is_left_alone():
    attrs = {resize.MAPPING: "asymmetric", "nearest_mode": "floor"}
    with pytest.raises(Decline, match="already"):
        check_rule(resize.resize_in_a_plain_form, "Resize", normal(1, 1, 2, 2), None, Const([1.0, 1, 2, 2]), **attrs)


@given(factors=st.tuples(st.integers(1, 5), st.integers(2, 8)))
def test_half_pixel_enlargement_needs_only_aligned_corners(factors):
    operands = normal(2, 2, 3, 4), None, Const([1.0, 1, *factors])
    graph = check_rule(resize.half_pixel_enlargement_by_corners, "Resize", *operands, mode="linear")
    assert [node.attrs[resize.MAPPING] for node in graph.nodes if node.op == "Resize"] == ["align_corners"]


@pytest.mark.parametrize(
    "rule",
    [
        resize.resize_naming_every_axis,
        resize.resize_in_a_plain_form,
        resize.half_pixel_enlargement_by_corners,
        resize.resize_axis_by_axis,
    ],
)
def test_the_batch_may_stay_open(rule):
    check_with_open_batch(rule, "Resize", normal(3, 2, 3, 4), None, Const([2.0, 3]), mode="linear", axes=[3, 2])


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
def test_repetition_needs_no_fixed_size(rounding):
    operands = normal(1, 2, 7, 9), None, Const([1.0, 1, 2, 3])
    check_with_open_batch(
        resize.nearest_resize_as_repetition, "Resize", *operands, open_axes=(2, 3), nearest_mode=rounding
    )


def test_bytes_are_interpolated_in_float_and_rounded():
    x = integers(0, 256, 1, 1, 3, 4, dtype="uint8")
    check_rule(resize.resize_integers_as_floats, "Resize", x, None, Const([1.0, 1, 2, 2]), mode="linear")
