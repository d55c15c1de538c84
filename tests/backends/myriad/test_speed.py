"""The estimate, and the figures of docs/speed.md. They are counts, so they do not depend on this machine's speed."""

import lzma
import runpy
import statistics

import numpy as np
import pytest

import edgedeploy
from benchmarks.speed import stock_route
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.speed import estimate
from tests.support.cli import cli
from tests.support.myriad import Sketch, build_sketch
from tests.support.projects import small_project
from tools import fit_speed


@pytest.fixture(scope="module")
def published(shared):
    return fit_speed.read(shared / "latency")


def test_the_prices_are_what_the_script_fits(published):
    prices = fit_speed.fit(published, published.ms > 0)
    assert dict(zip(fit_speed.PRIORS, prices, strict=True)) == pytest.approx(estimate.FITTED, rel=0.005)
    assert fit_speed.spread(fit_speed.left_out_ratios(published)) == estimate.SPREAD


def test_the_error_with_each_family_left_out(published):
    errors = abs(fit_speed.left_out_ratios(published) - 1)
    medians = {str(name): np.median(errors[published.families == name]) for name in set(published.families)}
    assert {name: round(100 * each) for name, each in medians.items()} == {"depth": 13, "other": 35, "yolo": 7}
    assert round(100 * np.median(errors)) == 13


def test_inspect_gives_a_range_that_holds_twenty_of_the_published_figures(shared, published, tmp_path):
    names = [line.split(",")[0] for line in (shared / "latency/published.csv").read_text().splitlines()[1:]]
    held = 0
    for name, ms in zip(names, published.ms, strict=True):
        (tmp_path / "a.blob").write_bytes(lzma.decompress((shared / f"latency/{name}.blob.xz").read_bytes()))
        estimate = cli("inspect", tmp_path / "a.blob", "--json").json["estimate"]
        held += estimate["low_ms"] <= ms <= estimate["high_ms"]
    assert (held, len(names)) == (20, 23)


def test_a_build_names_the_costliest_layer_and_says_how_it_is_unlike_the_data(tmp_path):
    def draw(op, s):
        with op.at("cheap"):
            x = op.Relu(op.Conv(s.f(1, 8, 64, 64), s.w(64, 8, 1, 1) / 4))
        with op.at("costly"):
            return op.Conv(x, s.w(64, 64, 5, 5) / 64, pads=[2] * 4)

    estimate = build_sketch(Sketch(draw), tmp_path, shaves=2).estimate
    assert estimate.layers[0].layer.startswith("costly")
    assert sum(estimate.ms_by_kind.values()) == pytest.approx(estimate.ms, rel=0.01)
    assert [reason.split(",")[0] for reason in estimate.unlike] == [
        "it is faster than 166 frames a second",
        "it uses 2 shaves",
    ]
    printed = cli("inspect", tmp_path / "build").out
    assert f"Speed, estimated: {estimate.frame_rates} frames a second" in printed


def test_a_stored_build_of_format_1_gets_an_estimate(request):
    assert cli("inspect", request.config.rootpath / "tests/folder/format_1/myriad", "--json").json["estimate"]["ms"] > 0


def test_compare_estimates_for_myriad_x_and_gives_tensorrt_no_latency(tmp_path):
    done = cli(
        "compare",
        small_project(tmp_path),
        "-t",
        "myriad",
        "-t",
        "jetson-nano",
        "--out",
        tmp_path / "b",
        "--json",
        "--html",
        tmp_path / "a.html",
    )
    myriad, jetson = done.json["targets"]
    assert myriad["throughput"]["label"] == "estimated"
    assert myriad["throughput"]["low"] < myriad["throughput"]["value"] < myriad["throughput"]["high"]
    assert (jetson["latency_ms"]["value"], jetson["arithmetic"], "estimate" in jetson) == (None, {"fp16": 1.0}, False)
    page = (tmp_path / "a.html").read_text()
    assert "By kind of stage" in page
    assert "The arithmetic, by precision" in page


@pytest.fixture
def yardstick(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "tools")
    return runpy.run_path(str(shared / "tools/blob_cost.py"))["milliseconds"]


def source_of(shared, case):
    return next(path for name in ("recipe.yaml", "model.onnx") if (path := shared / "cases" / case / name).exists())


def test_blobs_take_three_quarters_of_the_stock_ones_time(shared, yardstick, tmp_path):
    ratios = []
    for case in ("models/ultraface", "models/yunet", "models/fastestdet", "detectors/yolov5n"):
        stock_route(source_of(shared, case), tmp_path)
        ours = edgedeploy.build(source_of(shared, case), "myriad", tmp_path / "out").artifact
        ratios.append(yardstick(ours) / yardstick(tmp_path / "model.blob"))
    assert statistics.geometric_mean(ratios) <= 0.75
    assert max(ratios) <= 1


@pytest.mark.parametrize(
    ("case", "ms"),
    [
        ("field/ssd_nms", 6),
        ("models/traffic_ssd_quantised", 39),
        ("detectors/yolo11_nms", 8),
        ("reports/ppocr_crnn", 7),
    ],
)
def test_detectors_and_recurrences_wholly_on_the_device(shared, yardstick, tmp_path, case, ms):
    build = edgedeploy.build(source_of(shared, case), "myriad", tmp_path)
    assert not build.manifest.host_ops
    assert yardstick(build.artifact) <= ms
    assert read_blob(build.artifact).stage_count <= 1000


def test_the_build_says_where_the_host_would_be_much_faster(shared, tmp_path):
    def notes(case):
        return " ".join(edgedeploy.build(source_of(shared, case), "myriad", tmp_path).manifest.notes)

    assert "With `nms: host` it would take about" in notes("field/ssd_nms")
    assert "With `nms: host`" not in notes("models/traffic_ssd_quantised")
