import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.passes.rules import padding
from tests.support.models import Const, normal
from tests.support.rules import check_rule
from tests.support.spatial import check_with_open_batch, integers

MODES = ["constant", "edge", "reflect", "wrap"]


@given(data=st.data(), rank=st.integers(1, 5), mode=st.sampled_from(MODES), whole=st.booleans(), fixed=st.booleans())
def test_every_mode_is_a_concat(data, rank, mode, whole, fixed):
    pads = data.draw(st.lists(st.integers(0, 2), min_size=2 * rank, max_size=2 * rank))
    x = integers(0, 10**6, *[3] * rank) if whole else normal(*[3] * rank)
    fill = np.array(5, x.dtype)
    check_rule(padding.pad_as_concat, "Pad", x, Const(pads), Const(fill) if fixed else fill, mode=mode)


@pytest.mark.parametrize("mode", MODES)
def test_an_open_axis_can_be_padded(mode):
    check_with_open_batch(padding.pad_as_concat, "Pad", normal(4, 3), Const([2, 1, 3, 0]), mode=mode)


@given(mode=st.sampled_from(MODES), pads=st.lists(st.integers(-2, 2), min_size=3, max_size=3))
def test_a_negative_amount_crops_first(mode, pads):
    check_rule(padding.negative_pad_as_slice, "Pad", normal(7, 7), Const([-1, *pads]), Const(2.0), mode=mode)


@given(
    shape=st.lists(st.integers(3, 4), min_size=1, max_size=6).filter(lambda s: len(s) != 4), mode=st.sampled_from(MODES)
)
def test_the_last_axes_are_padded_at_rank_4(shape, mode):
    axes = [-1, -2][: len(shape)]
    pads = [1, 2, 2, 0][: 2 * len(axes)]
    graph = check_rule(padding.pad_as_image, "Pad", normal(*shape), Const(pads), None, Const(axes), mode=mode)
    assert [node.output.rank for node in graph.nodes if node.op == "Pad"] == [4]


@given(shape=st.lists(st.integers(1, 9), min_size=2, max_size=2), axes=st.sampled_from([[0, 1], [-1, 0], [1, 2]]))
def test_center_crop_pad_keeps_the_middle(shape, axes):
    check_rule(padding.center_crop_pad_as_pad, "CenterCropPad", normal(4, 5, 6), Const(shape), axes=axes)
