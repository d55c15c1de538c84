"""Whole builds with the real compilers, of models that plain FP16 or INT8 gets wrong."""

import json
from unittest.mock import ANY

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from PIL import Image

import edgedeploy
from edgedeploy.packaging.api import package
from edgedeploy.support.errors import ModelError
from tests.support.detectors import auto_build, expected_of, twin
from tests.support.models import make_model, normal, reference
from tests.support.projects import project, small_net
from tests.support.quantised import placement_of

on_both = pytest.mark.parametrize("target", ["myriad", "trt"])


def error(got, want):
    return np.linalg.norm(got.astype("float64") - want) / np.linalg.norm(want)


def build(folder, source, samples, target, **settings):
    (folder / "samples").mkdir()
    for index, feed in enumerate(samples):
        np.savez(folder / "samples" / f"{index}.npz", **feed)
    if isinstance(source, onnx.ModelProto):
        onnx.save(source, folder / "model.onnx")
        source = folder / "model.onnx"
    shapes = {name: array.shape for name, array in samples[0].items()}
    settings = {"samples": str(folder / "samples"), **settings}
    return edgedeploy.build(source, target, folder / "out", inputs=shapes, settings=settings)


def repaired_nodes(built):
    return {each.node for each in built.manifest.rewrites if each.step == "precision"}


@on_both
def test_raw_pixels_into_a_wide_dense_layer(tmp_path, target):
    weights = {"w1": np.abs(normal(3072, 32)), "b1": normal(32, scale=1e4), "w2": normal(32, 10, scale=1e-4)}
    seen, unseen = (
        {"x": np.random.default_rng(seed).integers(0, 256, (1, 3072)).astype("float32")} for seed in range(2)
    )
    nodes = [
        helper.make_node("Gemm", ["x", "w1", "b1"], ["h"], name="wide"),
        helper.make_node("Relu", ["h"], ["r"], name="relu"),
        helper.make_node("MatMul", ["r", "w2"], ["y"], name="head"),
    ]
    model = make_model(nodes, seen, ["y"], weights, opset=13)
    with np.errstate(over="ignore"):
        assert np.isinf(seen["x"].astype("float16") @ weights["w1"].astype("float16")).all()

    built = build(tmp_path, model, [seen], target)
    assert "wide" in repaired_nodes(built)
    assert error(built.run(unseen)["y"], reference(model, unseen)["y"]) < 5e-3


def spelled_out_norm():
    return [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        helper.make_node("Sub", ["x", "mean"], ["d"]),
        helper.make_node("Mul", ["d", "d"], ["squares"], name="norm"),
        helper.make_node("ReduceMean", ["squares"], ["variance"], axes=[-1]),
        helper.make_node("Add", ["variance", "epsilon"], ["safe"]),
        helper.make_node("Sqrt", ["safe"], ["deviation"]),
        helper.make_node("Div", ["d", "deviation"], ["unit"]),
        helper.make_node("Mul", ["unit", "gain"], ["y"]),
    ]


@on_both
@pytest.mark.parametrize("native", [True, False])
def test_layer_normalization_of_values_near_1000(tmp_path, target, native):
    weights = {"gain": normal(64), "epsilon": np.float32(1e-5)}
    seen, unseen = ({"x": 1000 + normal(1, 8, 64, seed=seed, scale=400)} for seed in range(2))
    nodes = (
        [helper.make_node("LayerNormalization", ["x", "gain"], ["y"], name="norm")] if native else spelled_out_norm()
    )
    model = make_model(nodes, seen, ["y"], weights, opset=17)
    with np.errstate(over="ignore"):
        half = seen["x"].astype("float16")
        assert np.isinf(np.square(half - half.mean(-1, keepdims=True)).mean(-1)).all()

    built = build(tmp_path, model, [seen], target)
    if target != "trt":  # there either form becomes its own layer, which keeps its statistics in FP32
        assert "norm" in repaired_nodes(built)
    assert error(built.run(unseen)["y"], reference(model, unseen)["y"]) < 5e-3


MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = (
    "The quick brown fox jumps over the lazy dog.",
    "Small cameras run neural networks on very little power, and round every number to sixteen bits. " * 5,
    "Is it going to rain in Lisbon tomorrow?",
)


@pytest.fixture(scope="module")
def minilm():
    """Tokenised sentences, and ONNX Runtime's output for the last."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    feeds = []
    for sentence in SENTENCES:
        tokens = tokenizer.encode(sentence).ids
        ids = np.array([[*tokens, *[0] * 128][:128]])
        feeds.append({"input_ids": ids, "attention_mask": (ids != 0).astype("int64"), "token_type_ids": 0 * ids})
    return feeds, onnxruntime.InferenceSession(hf_hub_download(MINILM, "onnx/model.onnx")).run(None, feeds[-1])[0]


@on_both
def test_minilm_holds_on_a_sentence_that_the_build_never_saw(tmp_path, minilm, target):
    (*seen, unseen), expected = minilm
    built = build(tmp_path, f"hf://{MINILM}/onnx/model.onnx", seen, target)
    assert built.artifact.is_file()
    assert not built.manifest.host_ops
    assert not built.manifest.warnings
    assert error(built.run(unseen)["last_hidden_state"], expected) < 0.02


FASTESTDET_TASK = {
    "kind": "detection",
    "boxes": {"first": 1},
    "objectness": {"power": 0.6},
    "scores": {"first": 5, "power": 0.4},
    "grid": {"centre": "tanh", "size": "sigmoid"},
    "min_score": 0.65,
}


def best_detection(grid):
    """FastestDet's best cell: its class, its score, and its centre and size as shares of the picture."""
    scores = grid[0] ** 0.6 * grid[5:].max(0) ** 0.4
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    cell = grid[:, row, column]
    centre = (np.array([column, row]) + np.tanh(cell[1:3])) / 22
    return cell[5:].argmax(), scores.max(), np.array([*centre, *1 / (1 + np.exp(-cell[3:5]))])


def test_fastestdet_in_int8_keeps_its_confident_detections(tmp_path, shared):
    source = shared / "cases/models/fastestdet/model.onnx"
    photos = [Image.open(path).convert("RGB").resize((352, 352)) for path in sorted((shared / "images").iterdir())]
    feeds = [{"input.1": np.asarray(photo, "float32")[None, ..., ::-1].transpose(0, 3, 1, 2) / 255} for photo in photos]
    built = build(tmp_path, source, feeds, "trt", precision="int8", task=FASTESTDET_TASK)

    assert built.artifact.read_bytes()[1:4] == b"trt"
    nodes = onnx.load(built.folder / "model.onnx").graph.node
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    convolutions = [set(node.input[:2]) <= dequantised for node in nodes if node.op_type == "Conv"]
    assert sum(convolutions) > 0.75 * len(convolutions)
    checks = json.loads((built.folder / "manifest.json").read_text())["checks"]
    assert [check["passed"] for check in checks if "matched boxes" in check["metric"]] == [
        True
    ] * 3  # held out, and as parsed

    session, found = onnxruntime.InferenceSession(source), []
    for feed in feeds:
        kind, score, box = best_detection(session.run(None, feed)[0][0])
        if score > 0.75:
            got_kind, got_score, got_box = best_detection(built.run(feed)["758"][0])
            assert (got_kind, got_score > 0.65) == (kind, True)
            np.testing.assert_allclose(got_box, box, atol=0.1)
            found.append(kind)
    assert found == [0, 0, 15, 41, 2]  # COCO's person, person, cat, cup and car


@pytest.mark.parametrize("calibration", ["max", "percentile"])
def test_yolo11_in_int8_breaks_no_fusion_and_finds_the_boxes_of_other_pictures(tmp_path, shared, calibration):
    pictures = sorted((shared / "shapes/images/val").iterdir())
    settings = {"precision": "int8", "calibration": calibration, "samples": list(map(str, pictures[:6]))}
    built = auto_build(shared, "yolo11", "jetson-orin", tmp_path, **settings)
    counts = {
        "adds": (14, 15),
        "pools and resizes": (5, 5),
        "products": (2, 2),
        "mixed concats": 0,
        "read both ways": 0,
    }
    assert placement_of(built.folder / "model.onnx") == counts
    assert "calibrated on 4 samples and judged on 2 more" in " ".join(built.manifest.notes)
    for path, expected in list(expected_of(shared, "yolo11").items())[6:]:
        found = built.predict(path)[0]["detections"]
        assert all(twin(each, found, 0.8) for each in expected if each["score"] > 0.7), path
    if calibration == "max":  # the application's engine is lowered again, and keeps the placement
        package(built, "app", tmp_path / "app")
        assert placement_of(tmp_path / "app/model.onnx").items() >= (counts | {"adds": ANY}).items()


def test_int8_is_judged_on_samples_that_did_not_calibrate_it(tmp_path):
    feeds = [{"x": normal(1, 8, 4, 4, seed=seed, scale=scale)} for seed, scale in enumerate([1, 30, 1])]
    model = make_model(
        [helper.make_node("Conv", ["x", "w"], ["y"])], feeds[0], ["y"], {"w": normal(8, 8, 1, 1)}, opset=17
    )
    with pytest.raises(ModelError, match="int8-drift"):
        build(tmp_path, model, feeds, "jetson-orin", precision="int8")


def test_balanced_weights_are_the_same_on_each_build(shared, tmp_path):
    recipe = shared / "cases/models/yolox_nms/recipe.yaml"
    first, second = (edgedeploy.build(recipe, "myriad", tmp_path / name, cache=False).manifest for name in "ab")
    assert any("errors cancel" in note for note in first.notes)
    assert first.files["model.onnx"] == second.files["model.onnx"]


@pytest.mark.parametrize("target", ["trt", "jetson-xavier"])
def test_what_int8_leaves_runs_in_fp16(tmp_path, target):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], name="conv", pads=[1] * 4),
        helper.make_node("Sigmoid", ["a"], ["y"], name="gate"),
    ]
    feed = {"x": normal(1, 8, 16, 16)}
    model = make_model(nodes, feed, ["y"], {"w": normal(8, 8, 3, 3, scale=0.1)}, opset=17)
    built = build(tmp_path, model, [feed], target, precision="int8")
    assert set(built.manifest.arithmetic) == {"int8", "fp16"}
    assert json.loads((built.folder / "engine.json").read_text())["fp16_beside_int8"]
    got = built.run(feed)["y"]
    np.testing.assert_array_equal(got, got.astype("float16"))
    assert error(got, onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]) < 0.02


def test_a_large_model_that_drifts_keeps_only_its_first_layer_in_fp32(tmp_path):
    """The first layer takes a difference of nearly equal channels, and the others only pass its error on."""
    weights = {
        "w0": np.tile(np.float32([1, -1]).reshape(1, 2, 1, 1), (64, 1, 1, 1)),
        "w": normal(64, 64, 3, 3, scale=0.04),
    }
    nodes = [helper.make_node("Conv", ["x", "w0"], ["t0"], name="first")]
    nodes += [helper.make_node("Conv", [f"t{i}", "w"], [f"t{i + 1}"], name=f"later{i}", pads=[1] * 4) for i in range(4)]
    feed = {"x": 100 + normal(1, 2, 128, 128, scale=0.3)}
    built = build(tmp_path, make_model(nodes, feed, ["t4"], weights, opset=17), [feed], "jetson-nano")
    assert repaired_nodes(built) == {"first"}
    assert built.manifest.arithmetic["fp32"] <= 0.05


@pytest.mark.parametrize(("rows", "said"), [(6, "on what calibrated it"), (10, "on 1 sample and judged on 1 more")])
def test_a_batch_that_repeats_rows_is_not_held_out(tmp_path, rows, said):
    recipe = project(tmp_path, small_net(), {"x": normal(rows, 3, 8, 8)}, batch=4, precision="int8", tolerance=0.3)
    manifest = edgedeploy.build(recipe, "jetson-orin", tmp_path / "out").manifest
    assert said in " ".join([*manifest.notes, *manifest.warnings])
