import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.passes.rules import regions
from tests.support.models import Const, normal
from tests.support.rules import check_rule
from tests.support.spatial import by_runtime

ALIGN = {
    "seed": st.integers(0, 99),
    "ratio": st.integers(0, 3),
    "mapping": st.sampled_from(["half_pixel", "output_half_pixel"]),
    "batch": st.integers(1, 2),
}


def boxes(seed):
    """Small and large ones, some of them partly or wholly outside the image."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-6, 14, (4, 2))
    return np.hstack([corners, corners + rng.uniform(0.1, 1, (4, 2)) * [[2], [8], [16], [50]]]).astype("float32")


def check_align(rule, mode, rois, ratio, mapping, batch):
    attrs = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": mapping, "spatial_scale": 0.5}
    operands = normal(batch, 2, 6, 7), rois, np.arange(4) % batch
    check_rule(rule, "RoiAlign", *operands, output_height=2, output_width=3, **attrs)


@given(**ALIGN)
def test_an_average_is_two_products_for_any_number_of_samples(seed, ratio, mapping, batch):
    check_align(regions.roi_average_as_matmuls, "avg", boxes(seed), ratio, mapping, batch)


@given(**ALIGN)
def test_a_maximum_takes_the_largest_weighted_corner(seed, ratio, mapping, batch):
    rois = boxes(seed) if ratio else Const(boxes(seed))
    check_align(regions.roi_maximum_as_gather, "max", rois, ratio, mapping, batch)


@given(seed=st.integers(0, 99), fixed=st.booleans())
def test_roi_pool_takes_each_bins_maximum(seed, fixed):
    rois = np.hstack([np.array([[0], [1], [1], [0]], "float32"), boxes(seed)])
    operands, attrs = (
        (normal(2, 2, 6, 7), Const(rois) if fixed else rois),
        {"pooled_shape": [2, 4], "spatial_scale": 0.5},
    )
    expected = by_runtime("MaxRoiPool", *operands, opset=21, **attrs)
    check_rule(regions.roi_pool_as_gather, "MaxRoiPool", *operands, expected=expected, **attrs)
