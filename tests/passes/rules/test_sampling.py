import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Decline
from edgedeploy.passes.rules import sampling
from tests.support.models import Const, normal
from tests.support.rules import check_rule
from tests.support.spatial import by_runtime, check_with_open_batch


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "spatial"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("nearest", 3), ("linear", 3)]
)
def test_grid_sample_reads_inside_and_outside(mode, spatial, padding, aligned):
    operands = normal(2, 2, *[3, 5, 4][:spatial]), normal(2, *[4, 3, 2][:spatial], spatial, seed=1, scale=1.5)
    attrs = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    expected = by_runtime("GridSample", *operands, **attrs)
    check_rule(sampling.grid_sample_as_gathers, "GridSample", *operands, expected=expected, **attrs)


def test_grid_sample_keeps_the_batch_open():
    operands = normal(3, 2, 3, 4), normal(3, 2, 2, 2)
    check_with_open_batch(sampling.grid_sample_as_gathers, "GridSample", *operands, batched=("x0", "x1"))


def test_an_axis_that_fp16_cannot_count_is_declined():
    with pytest.raises(Decline, match="cannot address"):
        check_rule(sampling.grid_sample_as_gathers, "GridSample", normal(1, 1, 2, 3000), normal(1, 2, 2, 2))


@given(sizes=st.lists(st.integers(2, 5), min_size=2, max_size=3), aligned=st.integers(0, 1))
def test_an_affine_grid_is_one_product(sizes, aligned):
    theta = normal(2, len(sizes), len(sizes) + 1)
    check_rule(sampling.affine_grid_as_matmul, "AffineGrid", theta, Const([2, 3, *sizes]), align_corners=aligned)


@given(
    group=st.integers(1, 2),
    offsets=st.integers(1, 2),
    stride=st.integers(1, 2),
    pad=st.integers(0, 1),
    masked=st.booleans(),
)
def test_deform_conv_samples_at_its_offsets(group, offsets, stride, pad, masked):
    out = (np.array([5, 6]) + pad - [3, 3]) // stride + 1
    offset, mask = normal(2, offsets * 12, *out, seed=2), normal(2, offsets * 6, *out, seed=3) if masked else None
    operands = normal(2, 4, 5, 6), Const(normal(2, 4 // group, 2, 3, seed=1)), offset, Const(normal(2)), mask
    attrs = {
        "group": group,
        "offset_group": offsets,
        "strides": [stride] * 2,
        "pads": [pad, 0, 0, pad],
        "dilations": [2, 1],
    }
    expected = by_runtime("DeformConv", *operands, **attrs)
    check_rule(sampling.deform_conv_as_gathers, "DeformConv", *operands, expected=expected, **attrs)
