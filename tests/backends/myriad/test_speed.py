"""The estimate, and the figures of docs/speed.md. They are counts, so they do not depend on this machine's speed."""

import lzma
import runpy
import statistics

import numpy as np
import pytest

import edgedeploy
from benchmarks.speed import stock_route
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.speed.estimate import estimate
from tests.support.architectures import with_weights
from tests.support.cli import cli
from tests.support.myriad import Sketch, build_sketch
from tests.support.projects import small_project
from tools.fit_speed import myriad


def test_inspect_gives_a_range_that_holds_the_published_figures(shared, tmp_path):
    ratios, held = {}, 0
    for row, path in myriad.published(shared / "latency"):
        (tmp_path / "a.blob").write_bytes(lzma.decompress(path.read_bytes()))
        found, ms = cli("inspect", tmp_path / "a.blob", "--json").json["estimate"], 1000 / float(row["fps"])
        held += found["low_ms"] <= ms <= found["high_ms"]
        ratios[row["model"]] = found["ms"] / ms
    assert (held, len(ratios)) == (31, 35)
    assert all(abs(ratio - 1) < 0.1 for name, ratio in ratios.items() if name.startswith(("yolov8", "yolo11")))
    assert ratios["densenet121_224x224_ncs2"] < 1.5


def test_more_shaves_shorten_the_latency_and_lower_the_throughput_once_only_one_inference_fits(tmp_path):
    def draw(op, s):
        x = op.Conv(s.f(1, 8, 64, 64), s.w(64, 8, 3, 3) / 8)
        return x * op.Sigmoid(x)

    six, thirteen = (build_sketch(Sketch(draw), tmp_path, shaves=count).estimate for count in (6, 13))
    assert (six.latency_ms / six.ms, thirteen.latency_ms / thirteen.ms) == pytest.approx((1.8, 1), rel=0.01)
    assert (thirteen.ms > six.ms, thirteen.latency_ms < six.latency_ms) == (True, True)
    assert thirteen.assumes.startswith("one inference at a time")


def test_a_build_names_the_costliest_layer_and_says_how_it_is_unlike_the_data(tmp_path):
    def draw(op, s):
        with op.at("cheap"):
            x = op.Relu(op.Conv(s.f(1, 8, 64, 64), s.w(64, 8, 1, 1) / 4))
        with op.at("costly"):
            x = op.Conv(x, s.w(64, 64, 5, 5) / 64, pads=[2] * 4)
        return op.GlobalAveragePool(x)

    found = build_sketch(Sketch(draw), tmp_path, shaves=2).estimate
    assert found.layers[0].layer.startswith("costly")
    assert sum(found.ms_by_kind.values()) == pytest.approx(found.ms, rel=0.01)
    assert [reason.split(",")[0] for reason in found.unlike] == [
        "it is faster than 222 frames a second",
        "it uses 2 shaves",
    ]
    printed = cli("inspect", tmp_path / "build").out
    assert f"Speed, estimated: {found.frame_rates}, with a latency" in printed


def test_a_stored_build_of_format_1_gets_an_estimate(request):
    assert cli("inspect", request.config.rootpath / "tests/folder/format_1/myriad", "--json").json["estimate"]["ms"] > 0


def test_compare_estimates_for_myriad_x_and_gives_a_jetson_nano_no_latency(tmp_path):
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
    blob, jetson = done.json["targets"]
    assert blob["throughput"]["label"] == "estimated"
    assert blob["throughput"]["low"] < blob["throughput"]["value"] < blob["throughput"]["high"]
    assert blob["latency_ms"]["value"] * blob["throughput"]["value"] == pytest.approx(1800, rel=0.01)
    assert (jetson["latency_ms"]["value"], jetson["arithmetic"], "estimate" in jetson) == (None, {"fp16": 1.0}, False)
    page = (tmp_path / "a.html").read_text()
    assert "By kind of work" in page
    assert "The arithmetic, by precision" in page


@pytest.fixture
def yardstick(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "tools")
    return runpy.run_path(str(shared / "tools/blob_cost.py"))["milliseconds"]


def source_of(shared, case):
    return next(path for name in ("recipe.yaml", "model.onnx") if (path := shared / "cases" / case / name).exists())


def over_stock(source, yardstick, folder):
    """Our blob's time over the stock route's: by our estimate, and by the yardstick."""
    stock_route(source, folder)
    blobs = edgedeploy.build(source, "myriad", folder / "out").artifact, folder / "model.blob"
    return np.divide(*([estimate(read_blob(each)).ms, yardstick(each)] for each in blobs))


def test_the_benchmark_models_take_less_than_the_stock_blobs_time(shared, yardstick, tmp_path):
    cases = "models/ultraface", "models/yunet", "models/fastestdet", "detectors/yolov5n"
    ratios = np.array([over_stock(source_of(shared, case), yardstick, tmp_path) for case in cases])
    assert (np.round([*map(statistics.geometric_mean, ratios.T)], 2) <= (0.81, 0.73)).all()
    assert ratios.max() <= 1


# Smaller tiles, a shortcut on the engine, and a workaround that widens a kernel would each make one of them slower.
@pytest.mark.parametrize("name", ["squeezenet1_1_224", "googlenet_224", "resnet50_224", "yolov8n_160"])
def test_no_architecture_is_slower_than_stock(shared, yardstick, tmp_path, name):
    assert over_stock(with_weights(shared, name, tmp_path), yardstick, tmp_path).max() <= 1.002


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
