"""A device, and a build that is lowered again, are held to what the build was."""

import numpy as np
import onnx
import pytest

import edgedeploy
from edgedeploy.api import relower
from tests.support.models import assert_same, normal, reference
from tests.support.projects import parse, project


def passes(build, got):
    return all(check.passed for check in build.judge(build.sample()[1], got))


@pytest.mark.parametrize("tolerance", [0.099, 0.1, 0.101])
def test_zeroed_scores_beside_boxes_fail_at_any_tolerance(tmp_path, tolerance):
    text = """g (float[1, 64] x) => (float[1, 128] y) {
        boxes = Mul(x, k) scores = Sigmoid(x) y = Concat<axis = 1>(boxes, scores) }"""
    recipe = project(tmp_path, parse(text, weights={"k": np.float32(300)}), {"x": normal(1, 64)}, tolerance=tolerance)
    build = edgedeploy.Build.open(edgedeploy.build(recipe, "jetson-orin", tmp_path / "out").folder)
    y = build.run(build.sample()[0])["y"]
    assert passes(build, {"y": y})
    assert not passes(build, {"y": y * (np.arange(128) < 64)})


def test_only_a_tie_in_the_source_may_change_a_ranking(tmp_path):
    model = parse("g (float[1, 100] x) => (int64[1, 10] y) { v, y = TopK(x, k) }", weights={"k": np.int64([10])})
    x = np.r_[20, 18, 16, 14, 13.9999, 12, 10, 8, 6, 4, np.linspace(1, -1, 90)].astype("float32")[None]
    build = edgedeploy.Build.open(edgedeploy.build(project(tmp_path, model, {"x": x}), "trt", tmp_path / "out").folder)
    assert passes(build, {"y": np.array([[0, 1, 2, 4, 3, 5, 6, 7, 8, 9]])})
    assert not passes(build, {"y": np.array([[1, 0, 2, 3, 4, 5, 6, 7, 8, 9]])})


def with_samples(folder, model, feeds, **keys):
    (folder / "samples").mkdir()
    for index, feed in enumerate(feeds):
        np.savez(folder / "samples" / f"{index:02}.npz", **feed)
    return edgedeploy.build(
        project(folder, model), "jetson-orin", folder / "out", settings={"samples": str(folder / "samples"), **keys}
    )


def convolutions(count):
    nodes = " ".join(f"c{i} = Conv(t{i}, w{i}) t{i + 1} = Relu(c{i})" for i in range(count))
    text = f"g (float[1, 8, 12, 12] t0) => (float[1, 8, 12, 12] t{count}) {{ {nodes} }}"
    return parse(text, weights={f"w{i}": normal(8, 8, 1, 1, seed=i) / 2 for i in range(count)})


def scales_in(build):
    graph = onnx.load(build.folder / "model.onnx").graph
    stored = {each.name: onnx.numpy_helper.to_array(each).tolist() for each in graph.initializer}
    return sorted((stored[node.input[1]] for node in graph.node if node.op_type == "QuantizeLinear"), key=str)


@pytest.mark.parametrize("tensorrt", ["8.5", "10.13"])
def test_int8_keeps_the_scales_that_a_sample_set_which_is_not_stored(tmp_path, tensorrt):
    feeds = [{"t0": normal(1, 8, 12, 12, seed=index) * (2 if index == 39 else 1)} for index in range(40)]
    build = with_samples(tmp_path, convolutions(3), feeds, precision="int8")
    stored = [np.load(path)["t0"] for path in (build.folder / "samples").iterdir()]
    assert not any(np.array_equal(each, feeds[39]["t0"]) for each in stored)
    again = relower(build, "trt", {"tensorrt": tensorrt, "bundle": True}, tmp_path / "again")
    assert scales_in(again) == scales_in(build) != []


@pytest.mark.parametrize("tensorrt", ["8.5", "10.13"])
def test_fp32_nodes_stay_for_a_sample_that_is_not_stored(tmp_path, tensorrt):
    model = parse(
        "g (float[1, 64] x) => (float[1, 64] y) { s = Mul(x, x) t = Add(s, k) y = Log(t) }",
        weights={"k": np.float32(2)},
    )
    feeds = [{"x": normal(1, 64, seed=index) * (500 if index == 39 else 1)} for index in range(40)]
    again = relower(
        with_samples(tmp_path, model, feeds), "trt", {"tensorrt": tensorrt, "bundle": True}, tmp_path / "again"
    )
    assert again.manifest.covered["x"][1] < 10
    assert_same(again.run(feeds[39]), reference(model, feeds[39]), 2e-3)


def test_balanced_weights_stay(tmp_path):
    def weights(build):
        arrays = map(onnx.numpy_helper.to_array, onnx.load(build.folder / "model.onnx").graph.initializer)
        return [array.astype("float16").tolist() for array in arrays if array.ndim == 4]

    feeds = [{"t0": abs(normal(1, 8, 12, 12, seed=index))} for index in range(40)]
    build = with_samples(tmp_path, convolutions(3), feeds, tolerance=0.0012)
    assert any("errors cancel" in note for note in build.manifest.notes)
    assert weights(relower(build, "trt", {"tensorrt": "8.5", "bundle": True}, tmp_path / "again")) == weights(build)


def test_the_smoke_test_is_a_sample_that_holds_alone(tmp_path):
    feeds = [{"t0": normal(1, 8, 12, 12, seed=index) * (1 if index > 2 else 0.02)} for index in range(6)]
    build = with_samples(tmp_path, convolutions(3), feeds, precision="int8")
    assert passes(build, build.run(build.sample()[0]))
