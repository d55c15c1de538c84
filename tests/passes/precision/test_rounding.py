import numpy as np
import pytest

from edgedeploy.graph import HALF
from edgedeploy.passes.precision.rounding import balanced
from tests.support.models import normal
from tests.support.precision import MYRIAD, naive_error, through


def test_each_weight_stays_a_neighbour_while_the_offset_shrinks():
    weights = normal(64, 100)
    (rounded,) = balanced(weights[None], 128 + normal(1, 200, 100))
    nearest = weights.astype(HALF)
    np.testing.assert_array_equal(rounded, rounded.astype(HALF))
    assert (np.abs(rounded - weights) <= np.abs(np.spacing(nearest))).all()
    assert np.abs((rounded - weights).sum(1)).mean() < np.abs((nearest - weights).sum(1)).mean() / 10


@pytest.mark.parametrize("attrs", [{}, {"group": 2, "strides": [2, 1], "dilations": [1, 2]}])
def test_edge_filters_on_bright_pixels_lose_their_offset(attrs):
    weights = normal(8, 4 // attrs.get("group", 1), 5, 5)
    weights -= weights.mean((1, 2, 3), keepdims=True)
    seen, unseen = (np.round(200 + normal(1, 4, 16, 16, seed=seed, scale=2)) for seed in range(2))
    result = through(MYRIAD, lambda op, x: op.Conv(x, weights, normal(8), **attrs), x=seen)
    assert result.error(x=unseen) < naive_error(result.source, {"x": unseen}) / 5
