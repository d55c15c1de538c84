import pytest

from tools.search import verdict

FOUND_FAULTS = [561, 2400, 2533]


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_a_sample_of_random_networks_is_right(target, tmp_path_factory):
    verdicts = {seed: verdict(seed, target, tmp_path_factory.mktemp("seed")) for seed in [*range(80), *FOUND_FAULTS]}
    assert {seed: found for seed, found in verdicts.items() if found[0] != "right"} == {}
