"""An application's estimate names whichever of its networks, its link and its host is slowest."""

import json

import pytest

from edgedeploy.contracts.manifest import Estimate
from edgedeploy.pipeline.targets import registry
from edgedeploy.runtime.speed import Network, application_estimate
from tests.support.cascades import COLOR, FINDER, cascade
from tests.support.cli import cli
from tests.support.simulation import simulation


def network(name, ms, runs=1, shaves=6):
    found = Estimate(ms=ms, low_ms=ms / 1.5, high_ms=ms * 1.5, latency_ms=1.8 * ms, ms_by_kind={}, layers=())
    return Network(name, found, {"shaves": shaves}, runs)


@pytest.mark.parametrize(
    ("target", "networks", "sent", "host", "stereo", "ms", "bottleneck"),
    [
        ("oak-d", [network("a", 20)], 4e6, 1, False, 20, "the network"),
        ("oak-d-poe", [network("a", 20)], 4e6, 1, False, 40, "the Gigabit Ethernet link"),
        ("oak-d", [network("a", 20)], 0, 30, False, 30, "the host"),
        ("oak-d", [network("a", 20, shaves=8)], 0, 1, False, 36, "the network, with one inference at a time"),
        ("oak-d", [network("a", 20)], 0, 1, True, 36, "the network, with one inference at a time"),
        ("oak-d", [network("a", 20), network("b", 5, 5)], 0, 1, False, 45, "the networks, most of all 'b'"),
        ("ncs2", [network("a", 20)], 3.25e6, 4, False, 36 + 10 + 4, "the network, with one inference at a time"),
        ("jetson-orin-nx", [network("a", 5)], 0, 2, False, 6, "the host"),
    ],
)
def test_the_slowest_part_sets_the_pace(target, networks, sent, host, stereo, ms, bottleneck):
    found = application_estimate(registry.profile(target), networks, sent, host, stereo)
    assert (found.ms, found.bottleneck) == (pytest.approx(ms), bottleneck)
    assert found.low_ms < found.ms < found.high_ms


@pytest.mark.parametrize("target", ["oak-d", "jetson-orin-nano"])
def test_build_and_package_estimate_and_simulate_counts_the_runs(tmp_path, target):
    recipe = cascade(tmp_path, models={"halves": FINDER, "color": COLOR | {"crops": "halves", "batch": 1}})
    assert "with 5 objects. The bottleneck is" in cli("build", recipe, "-t", target, "-o", tmp_path / "out").out
    assert (
        "The application, estimated" in cli("package", tmp_path / "out", "--format", "app", "-o", tmp_path / "app").out
    )
    done = simulation(tmp_path / "app", "--camera", tmp_path / "tiles.png", "--report", tmp_path / "report.json")
    report, builds = (
        json.loads((tmp_path / "report.json").read_text()),
        cli("inspect", tmp_path / "out", "--json").json["builds"],
    )
    parts = report["estimate"]["ms_by_part"]
    assert parts["'color'"] == pytest.approx(2 * builds["color"]["estimate"]["ms"], rel=0.5)
    assert parts["the host"] == pytest.approx(report["host_ms_per_frame"] * (1 if target == "oak-d" else 3), abs=0.01)
    assert (("the USB 3 link" in parts), "The bottleneck is" in done.stderr) == (target == "oak-d", True)
