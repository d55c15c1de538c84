import math

import numpy as np
import pytest

from edgedeploy.verify.judge import Judge, error_over_tolerance
from edgedeploy.verify.metrics import output_error


@pytest.mark.parametrize(
    ("expected", "got", "error"),
    [
        ([3, 4], [3, 4.5], 0.1),
        ([0, 0, 0, 0], [0.01, 0, 0, 0], 0.1),  # against the noise floor: 0.05 * sqrt(4)
        ([1, -math.inf, math.nan], [1, -math.inf, math.nan], 0),
        ([1, math.inf], [1, 6e4], math.inf),
        ([1, 2], [1, math.nan], math.inf),
        ([1, 2], [[1, 2]], math.inf),
    ],
)
def test_output_error(expected, got, error):
    assert output_error(np.array(expected, float), np.array(got, float)) == pytest.approx(error)


def test_the_worst_sample_decides():
    want = [{"y": np.array([1.0])}] * 2
    (check,) = Judge(0.02).at_precision("", "emulated", want, [{"y": np.array([1.0])}, {"y": np.array([1.05])}])
    assert (check.passed, error_over_tolerance([check])) == (False, pytest.approx(2.5))


@pytest.mark.parametrize("exact", [True, False])
def test_integers_must_be_equal_unless_the_recipe_allows_a_share(exact):
    want = np.arange(1000)
    got = np.where(want == 7, 8, want)
    (check,) = Judge(0.02, exact_integers=exact).at_precision("", "emulated", [{"y": want}], [{"y": got}])
    assert (check.error, check.passed) == (0.001, not exact)
