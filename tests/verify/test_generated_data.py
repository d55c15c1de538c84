"""With no samples, a build is right on the values that are usual for its inputs, or it is refused."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy_trt import compiler
from tests.support.models import assert_same, normal, reference
from tests.support.projects import parse, project

LAPLACIAN = np.float32([[0, 4, 0], [4, -16, 4], [0, 4, 0]]).reshape(1, 1, 3, 3)
EDGES = """g (float[1, 1, 32, 32] x) => (float[1, 1, 30, 30] y) {
    edges = Conv(x, w) energy = Mul(edges, edges) y = Sqrt(energy) }"""
ENERGY = "g (float[1, 1, 32, 32] x) => (float[1, 1, 30, 30] y) { edges = Conv(x, w) [square] y = Mul(edges, edges) }"
CANCELLING = "g (float[1, 64] x) => (float[1, 64] y) { a = Add(x, k) b = Relu(a) y = Sub(b, k) }"
PIXELS = {"x": np.random.default_rng(3).integers(0, 256, (1, 1, 32, 32)).astype("float32")}


def built(folder, model, target, samples=None):
    return edgedeploy.build(project(folder, model, samples), target, folder / "out")


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-nano"])
@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_a_filter_is_repaired_for_pixels_and_stays_right_from_0_to_1(tmp_path, target, scale):
    model, feed = parse(EDGES, weights={"w": LAPLACIAN}), {"x": PIXELS["x"] * scale}
    assert_same(built(tmp_path, model, target).run(feed), reference(model, feed), 0.02)


def test_a_filter_whose_output_overflows_on_pixels_is_refused_until_samples_show_smaller_values(tmp_path):
    model, feed = parse(ENERGY, weights={"w": LAPLACIAN}), {"x": PIXELS["x"] / 255}
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"on generated data, node 'square'.*\n.*set `samples:`"):
        built(tmp_path, model, "myriad")
    assert_same(built(tmp_path, model, "myriad", feed).run(feed), reference(model, feed), 0.02)


def test_drift_is_refused_where_there_is_no_fp32(tmp_path):
    with pytest.raises(edgedeploy.EdgeDeployError, match="fp16-drift"):
        built(tmp_path, parse(CANCELLING, weights={"k": np.float32(1000)}), "myriad")


@pytest.mark.parametrize("target", ["trt", "jetson-nano"])
def test_drift_is_repaired_where_there_is_fp32(tmp_path, target):
    model, feed = parse(CANCELLING, weights={"k": np.float32(1000)}), {"x": normal(1, 64, seed=9)}
    assert_same(built(tmp_path, model, target).run(feed), reference(model, feed), 1e-3)


def test_an_engine_that_drifts_on_its_gpu_is_built_again_in_fp32(tmp_path, monkeypatch):
    def on_a_gpu(job, library, sms):
        is_half = any(value.dtype == np.float16 for node in job.graph.nodes for value in node.outputs)
        outputs = [{"y": np.tanh(feed["x"]) * (1.1 if is_half else 1)} for feed in job.feeds]
        return compiler.LevelRun(compiler.LEVEL, "device", outputs), {}

    monkeypatch.setattr(compiler, "_try", on_a_gpu)
    build = built(tmp_path, parse("g (float[1, 64] x) => (float[1, 64] y) { y = Tanh(x) }"), "trt")
    assert build.manifest.arithmetic == {"fp32": 1}


@pytest.mark.parametrize(
    "name",
    [
        "detectors/yolo11/model.onnx",
        "detectors/yolo26/model.onnx",
        "models/blazeface_sparse/model.tflite",
        "models/face_landmark/model.tflite",
        "models/fastestdet/model.onnx",
        "models/selfie_segmentation/model.tflite",
        "models/ultraface/model.onnx",
    ],
)
def test_trained_models_build_with_no_samples_and_no_repair_for_pixels(shared, tmp_path, name):
    manifest = edgedeploy.build(shared / "cases" / name, "myriad", tmp_path).manifest
    assert (manifest.samples, manifest.warnings) == ("generated pictures", ())


def test_a_model_that_is_trained_for_pixels_is_tried_on_them(shared, tmp_path):
    manifest = edgedeploy.build(shared / "cases/models/yolox_nms/model.onnx", "myriad", tmp_path).manifest
    assert manifest.covered["images"][1] > 200
