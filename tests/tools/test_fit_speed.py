"""The coefficients in the source are what the script fits, with the errors that docs/speed.md states."""

import dataclasses

import numpy as np
import pytest

from edgedeploy_myriad.speed import estimate as for_myriad
from edgedeploy_trt.speed import estimate as for_orin
from tools.fit_speed import myriad, orin
from tools.fit_speed.regression import fit, left_out_ratios, spread


@pytest.mark.parametrize(
    ("script", "folder", "source", "percents"),
    [(myriad, "latency", for_myriad, [12, 15, 89]), (orin, "latency/jetson", for_orin, [19, 17, 91])],
)
def test_the_fit_and_its_error_on_what_it_left_out(shared, script, folder, source, percents):
    data = script.read(shared / folder)
    assert dict(zip(data.priors, fit(data, data.ms > 0), strict=True)) == pytest.approx(source.FITTED, rel=0.005)
    by_family, by_source = (left_out_ratios(data, groups) for groups in (data.families, data.sources))
    held = np.mean(np.maximum(by_family, 1 / by_family) <= source.SPREAD)
    found = [np.median(abs(by_family - 1)), np.median(abs(by_source - 1)), held]
    assert ([round(100 * each) for each in found], spread(by_family)) == (percents, source.SPREAD)
    shuffled = dataclasses.replace(data, ms=np.random.default_rng(0).permutation(data.ms))
    assert spread(left_out_ratios(shuffled, data.families)) > 2 * source.SPREAD
