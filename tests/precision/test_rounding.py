import numpy as np

from edgedeploy.graph import HALF
from edgedeploy.precision.rounding import balanced
from tests.support.models import normal
from tests.support.precision import MYRIAD, naive_error, through


def test_each_weight_stays_a_neighbour_while_the_offset_shrinks():
    weights, mean = normal(64, 100), np.full((64, 100), 128, "float32")
    rounded = balanced(weights, np.zeros(64), mean, mean)
    nearest = weights.astype(HALF)
    np.testing.assert_array_equal(rounded, rounded.astype(HALF))
    assert (np.abs(rounded - weights) <= np.abs(np.spacing(nearest))).all()
    assert np.abs((rounded - weights).sum(1)).mean() < np.abs((nearest - weights).sum(1)).mean() / 10


def test_edge_filters_on_bright_pixels_lose_their_offset():
    weights = normal(8, 3, 5, 5)
    weights -= weights.mean((1, 2, 3), keepdims=True)
    seen, unseen = (np.round(200 + normal(1, 3, 16, 16, seed=seed, scale=3)) for seed in range(2))
    result = through(MYRIAD, lambda op, x: op.Conv(x, weights), x=seen)
    assert result.error(x=unseen) < naive_error(result.source, {"x": unseen}) / 10
