import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgedeploy
from edgedeploy.graph.load import load
from edgedeploy.passes.legalise.driver import legalise
from edgedeploy.passes.nms.caps import warn_of_reached_caps
from edgedeploy.passes.nms.placement import lower_detections
from edgedeploy.recipe.nms import Nms
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.capabilities import MyriadCapabilities
from edgedeploy_trt.capabilities import TensorRtCapabilities
from edgedeploy_trt.options import Options
from tests.support.detection import (
    by_runtime,
    crowd,
    distinct,
    floats,
    integers,
    nms_model,
    parse,
    run_trimmed,
    yolo_head,
    yolo_model,
)
from tests.support.models import assert_same
from tests.support.projects import project

MYRIAD = MyriadCapabilities()


def tensorrt(version):
    return TensorRtCapabilities(version, Options())


def lower(model, capabilities, feeds=(), may_split=True, **nms):
    journal = Journal()
    graph = load(model)
    found = lower_detections(graph, capabilities, capabilities.opset, Nms(**nms), journal, may_split=may_split)
    warn_of_reached_caps(found.graph, found.caps, feeds, journal)
    return found, journal


@pytest.mark.parametrize(
    ("capabilities", "operators"),
    [
        (MYRIAD, ["custom::DetectionOutput"] * 2),
        (tensorrt(None), []),
        (tensorrt((7, 1)), ["custom::BatchedNMS_TRT"]),
        (tensorrt((8, 2)), ["custom::EfficientNMS_TRT"]),
        (tensorrt((10, 3)), ["NonMaxSuppression"]),
    ],
)
def test_auto_takes_the_best_that_a_target_has(capabilities, operators):
    found, _ = lower(nms_model(1, 2, 300, 10), capabilities)
    assert [node.op for node in found.graph.nodes if node.custom or "NonMax" in node.op] == operators
    assert not found.host
    assert found.graph.outputs["rows"].shape == (20, 3)


def test_a_plugin_is_given_no_more_candidates_than_it_takes():
    found, journal = lower(nms_model(1, 1, 120_000, 100), tensorrt((7, 1)), mode="plugin")
    (plugin,) = (node for node in found.graph.nodes if node.custom)
    assert plugin.attrs["keepTopK"] <= plugin.attrs["topK"] <= 4096
    assert any("2,000 of 120,000 candidates" in note for note in journal.notes)


@pytest.mark.parametrize(("threshold", "warns"), [(0.1, True), (0.95, False)])
def test_a_cap_is_always_noted_and_is_a_warning_when_a_sample_reaches_it(threshold, warns):
    feeds = {"boxes": crowd(0, 1, 100), "scores": distinct(0, 1, 1, 100)}
    _, journal = lower(nms_model(1, 1, 100, 20, 0.1, threshold), MYRIAD, [feeds], candidates=10)
    assert any("best 10 of 100 candidates" in note for note in journal.notes)
    assert any("reached its cap" in warning for warning in journal.warnings) == warns


def test_a_cap_that_loses_detections_of_the_samples_is_named_and_lifting_it_builds(tmp_path):
    sample = {"boxes": crowd(0, 1, 100), "scores": distinct(0, 1, 1, 100)}
    recipe = project(tmp_path, nms_model(1, 1, 100, 20, 0.5, 0.1), sample)

    def build(candidates):
        return edgedeploy.build(recipe, "myriad", tmp_path / "out", settings={"nms": {"candidates": candidates}})

    with pytest.raises(ModelError, match=r"nms-cap.*its cap of 5 candidates") as caught:
        build(5)
    assert "raise nms.candidates" in caught.value.hint
    assert not build(100).manifest.doubts


def batched_nms_in_a_branch(labels):
    """As torchvision exports it, and then an operator that only the host has for a list of run-time length."""
    body = f"""{integers(zero=[0], one=[1], two=[2], both=[0, 1], most=[9], none=0, rank=0)}
        {floats(iou=0.5, threshold=0.2, step=2)}
        three = Constant <value_ints = {[0, 1, 2] * 10}> ()
        confident = Greater(scores, threshold) found = NonZero(confident) where = Gather(found, rank)
        corners = Gather(boxes, where) best = Gather(scores, where) classes = Gather({labels}, where)
        count = Size(best) empty = Equal(count, none)
        keep = If(empty) <
            then_branch = nothing () => (int64[0] no) {{ no = Constant <value = int64[0] {{}}> () }},
            else_branch = some () => (int64[N] kept) {{
                label = Cast <to = 1> (classes) shift = Mul(label, step) column = Unsqueeze(shift, one)
                apart = Add(corners, column) batch = Unsqueeze(apart, zero) ranked = Unsqueeze(best, both)
                rows = NonMaxSuppression(batch, ranked, most, iou)
                third = Gather <axis = 1> (rows, two) kept = Squeeze(third, one) }}>
        chosen = Gather(best, keep) y = Softmax <axis = 0> (chosen)"""
    return parse("float[30, 4] boxes, float[30] scores, int64[30] given", "y", body)


@pytest.mark.parametrize(("labels", "operators"), [("three", ["custom::DetectionOutput"]), ("given", [])])
def test_nms_in_a_branch_stays_on_the_device_though_a_later_node_cannot(labels, operators):
    model = batched_nms_in_a_branch(labels)
    feeds = {"boxes": crowd(0, 30), "scores": distinct(0, 30), "given": np.arange(30) % 4}
    found, _ = lower(model, MYRIAD, may_split=False)
    assert [node.op for node in found.graph.nodes if node.custom or node.op == "If"] == operators
    assert_same(run_trimmed(found.graph, feeds), by_runtime(model, feeds))


def test_there_is_no_cap_where_every_candidate_is_considered():
    found, journal = lower(nms_model(1, 1, 100, 20), MYRIAD, candidates=100)
    assert (list(found.caps), [note for note in journal.notes if "candidates" in note]) == ([], [])


TOO_LARGE = [nms_model(1, 90, 12_804, 100, head="Relu"), nms_model(1, 1, 300_000, 2**62, head="Relu")]


@pytest.mark.parametrize("model", TOO_LARGE)
def test_the_host_takes_an_nms_with_no_exact_form_and_the_key_that_is_named_keeps_it_on_the_device(model):
    found, journal = lower(model, MYRIAD)
    assert ([node.op for node in found.host], list(found.caps)) == (["NonMaxSuppression"], [])
    (mode,) = re.findall(r"`nms: (\w+)` keeps it on the device", journal.notes[0])
    assert not lower(model, MYRIAD, mode=mode)[0].host


def test_a_forbidden_split_brings_no_cap_and_the_hint_builds():
    model = nms_model(1, 1, 50_000, 2**62)
    with pytest.raises(ModelError, match=r"nms-too-large.*\n.*set nms.candidates"):
        lower(model, tensorrt(None), may_split=False)
    found, _ = lower(model, tensorrt(None), may_split=False, candidates=50)
    assert (list(found.host), [cap.candidates for cap in found.caps]) == ([], [50])


def test_the_shift_between_classes_goes_to_the_host_with_its_nms():
    found, _ = lower(yolo_model("v7", 100, 80), MYRIAD, mode="host")
    assert sorted(node.op for node in found.host) == ["Add", "Mul", "NonMaxSuppression"]


def test_a_sort_longer_than_the_device_allows_is_whole():
    body = f"""{integers(limit=[60], everything=[4000], few=[3990], zero=[0])} {floats(iou=0.9)}
        rows = NonMaxSuppression(boxes, scores, limit, iou)
        kept = GatherND(scores, rows)
        joined = Concat <axis = 0> (kept, more)
        ordered, order = TopK(joined, everything)
        best = Slice(ordered, zero, few)"""
    model = parse("float[1, 60, 4] boxes, float[1, 1, 60] scores, float[4000] more", "best", body)
    capabilities = tensorrt(None)
    legal = legalise(lower(model, capabilities)[0].graph, capabilities, capabilities.opset)
    assert not legal.obstacles
    assert max(node.output.shape[-1] for node in legal.graph.nodes if node.op == "TopK") == 3840
    feeds = {"boxes": crowd(0, 1, 60), "scores": distinct(0, 1, 1, 60), "more": distinct(1, 4000) * 0.9}
    assert_same(run_trimmed(legal.graph, feeds), by_runtime(model, feeds))


@pytest.mark.parametrize(("mode", "may_split"), [("plugin", True), ("host", False)])
def test_a_mode_that_cannot_be_had_is_refused(mode, may_split):
    with pytest.raises(UsageError, match=f"nms.mode is {mode}"):
        lower(nms_model(1, 1, 9, 3), MYRIAD, may_split=may_split, mode=mode)


@pytest.mark.parametrize(
    ("style", "target", "mode"),
    [("v5", "myriad", "auto"), ("v7", "trt", "auto"), ("v8", "jetson-orin", "auto"), ("v7", "myriad", "host")],
)
def test_a_yolo_export_builds_and_holds_on_a_new_image(style, target, mode, tmp_path):
    model = yolo_model(style, 300, 80 if style != "v8" else 5)
    classes = model.graph.input[0].type.tensor_type.shape.dim[2].dim_value - 4
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "yolo.onnx")
    np.savez(tmp_path / "sample.npz", head=yolo_head(0, 300, classes))
    settings = {"samples": str(tmp_path / "sample.npz"), "nms.mode": mode}
    build = edgedeploy.build(tmp_path / "yolo.onnx", target=target, out=tmp_path / "out", settings=settings)
    assert (build.folder / "host.onnx").exists() == (mode == "host")
    feeds = {"head": yolo_head(1, 300, classes)}
    assert_same(build.run(feeds), by_runtime(model, feeds), 1e-3)


@pytest.fixture(scope="module")
def object_detection(tmp_path_factory):
    """An export in the manner of the Object Detection API, an image that the build never sees, and the results."""
    folder = tmp_path_factory.mktemp("ssd")
    script = runpy.run_path(str(Path(__file__).parents[3] / "recipes/ssd/make_model.py"))
    script["main"](folder, classes=12)
    image = script["picture"](7)
    return folder, image, {name: tensor.numpy() for name, tensor in script["Detector"](12)(image).items()}


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-nano"])
def test_an_object_detection_export_runs_wholly_on_the_device(object_detection, target, tmp_path):
    folder, image, expected = object_detection
    settings = {"samples": str(folder / "samples")}
    inputs = ["input_tensor=1x240x320x3"]
    build = edgedeploy.build(folder / "saved_model", target=target, out=tmp_path, inputs=inputs, settings=settings)
    assert not (build.folder / "host.onnx").exists()
    got = build.run({"input_tensor": image})
    assert expected["num_detections"] > 5
    assert_same(
        *({name: array[:, :3] for name, array in each.items() if array.ndim > 1} for each in (got, expected)), 2e-3
    )
    # Two boxes of this image overlap by 0.5987, at a threshold of 0.6, so FP16 may drop one. The rest are the same.
    gaps = np.abs(expected["detection_scores"][0][:, None] - got["detection_scores"][0]).min(axis=1)
    assert (gaps > 0.002).sum() <= 1
