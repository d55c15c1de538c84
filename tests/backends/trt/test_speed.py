"""The estimate for an Orin, from whole builds."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy_trt.speed.estimate import FITTED
from tests.support.architectures import with_weights
from tests.support.cli import cli
from tests.support.projects import small_project
from tools.fit_speed import orin


@pytest.fixture(scope="module")
def yolo(shared, tmp_path_factory):
    return with_weights(shared, "yolov8n_160", tmp_path_factory.mktemp("yolo"))


def estimate_for(source, target, folder, **settings):
    return edgedeploy.build(source, target, folder, settings=settings).estimate


def test_a_build_has_the_time_that_the_fit_gives_its_row_and_names_the_power_mode(shared, yolo, tmp_path):
    fitted = orin.read(shared / "latency/jetson").predicted(np.array([FITTED[kind] for kind in orin.PRIORS]))
    rows = zip(orin.published(shared / "latency/jetson"), fitted, strict=True)
    rows = [(row, ms) for row, ms in rows if row["graph"] == "yolov8n_160"]
    assert len(rows) == 3
    for row, ms in rows:
        printed = cli("build", yolo, "-t", f"jetson-{row['board']}", "-o", tmp_path).out
        found = cli("inspect", tmp_path, "--json").json["estimate"]
        assert found["ms"] == pytest.approx(ms, rel=0.05)
        assert (found["latency_ms"], "power mode" in printed) == (found["ms"], True)


def test_it_follows_the_precision_and_the_batch(shared, yolo, tmp_path):
    def ms(**settings):
        return estimate_for(yolo, "jetson-orin-nano", tmp_path / "out", **settings)

    half, four, ranged = ms(), ms(batch=4), ms(batch={"min": 1, "opt": 4, "max": 4})
    assert half.ms < four.ms < 4 * half.ms
    assert (four.batch, ranged.batch, ranged.ms) == (4, 4, pytest.approx(four.ms, rel=0.05))
    assert (half.unlike, four.unlike) == ((), ("it has a batch of 4",))
    np.savez(tmp_path / "a.npz", image=np.random.default_rng(0).random((1, 3, 160, 160), "float32"))
    assert ms(precision="int8", samples=str(tmp_path / "a.npz"), tolerance=1).ms < half.ms < ms(precision="fp32").ms


@pytest.mark.parametrize(
    ("target", "settings"),
    [("jetson-orin", {}), ("jetson-xavier", {}), ("jetson-thor", {}), ("jetson-orin-nx", {"dla_core": 0})],
)
def test_other_boards_and_the_dla_get_none(tmp_path, target, settings):
    assert estimate_for(small_project(tmp_path), target, tmp_path / "out", **settings) is None
