"""`task.only`, and the pass that takes the other classes' work out of a model."""

import numpy as np
import pytest

from edgedeploy.graph import Builder, Graph, placeholder
from edgedeploy.graph.runner import Runner
from edgedeploy.packaging.api import package
from edgedeploy.passes.prune import pruned
from edgedeploy.support.errors import UsageError
from tests.support.detectors import auto_build, expected_of, twin
from tests.support.models import normal
from tests.support.tasks import constant_model, predicted


def assert_finds_only(build, expected, label, number):
    wanted = 0
    for picture, own in list(expected.items())[:6]:
        found, sure = build.predict(picture)[0]["detections"], [each for each in own if each["score"] > 0.5]
        assert {(each["label"], each["class"]) for each in found} <= {(label, number)}
        assert all(twin(each, own) for each in found if each["score"] > 0.5)
        assert all(twin(each, found) for each in sure if each["label"] == label)
        wanted += sum(each["label"] == label for each in sure)
    assert wanted


def test_the_blob_gives_only_that_class_and_its_archive_decodes_it(shared, tmp_path):
    build = auto_build(shared, "yolov5n", "oak-d", tmp_path, **{"task.only": ["cup"]})
    assert [port.shape[1] for port in build.manifest.device_outputs] == [3 * (5 + 1)] * 3
    assert_finds_only(build, expected_of(shared, "yolov5n"), "cup", 41)
    package(build, "nn-archive", tmp_path / "a.tar.xz")


@pytest.mark.parametrize(
    ("name", "more", "columns"),
    [("yolo11_seg", {}, 2), ("yolo11", {"nms": "native", "batch": 2}, 2), ("yolo11_nms", {}, 0)],
)
def test_the_other_classes_go_and_the_rest_stays(shared, tmp_path, name, more, columns):
    whole = auto_build(shared, name, "jetson-orin", tmp_path / "whole").manifest.outputs[0].shape
    build = auto_build(shared, name, "jetson-orin", tmp_path, **more, **{"task.only": ["square"]})
    assert build.manifest.outputs[0].shape[1] == whole[1] - columns
    assert_finds_only(build, expected_of(shared, name), "square", 1)


def test_a_build_with_fewer_classes_is_lowered_again_for_deepstream(shared, tmp_path):
    package(auto_build(shared, "yolo11", "jetson-orin", tmp_path, **{"task.only": "2"}), "deepstream", tmp_path / "ds")
    assert (tmp_path / "ds/labels.txt").read_text().split()[2] == "triangle"


def test_a_classifier_keeps_its_scores_and_an_unknown_label_is_corrected(tmp_path):
    model, task = (
        constant_model(tmp_path, {"y": [[0.7, 0.1, 0.2]]}),
        {"kind": "classification", "labels": ["cat", "dog", "cow"]},
    )
    found = predicted(model, task=task | {"only": ["dog", "cow"]}, **{"inputs.x.image": {}})["classes"]
    assert [(each["label"], round(each["score"], 2)) for each in found] == [("cow", 0.2), ("dog", 0.1)]
    with pytest.raises(UsageError, match="did you mean 'dog'"):
        predicted(model, task=task | {"only": ["dogs"]}, **{"inputs.x.image": {}})


@pytest.mark.parametrize("seed", range(12))
def test_pruning_keeps_every_number_that_stays_and_drops_the_others_filters(seed):
    x, random = placeholder("x", "float32", (1, 3, 4, 4)), np.random.default_rng(seed)
    with Builder().at("head") as op:
        grids = [op.Conv(x, normal(16, 3, 1, 1, seed=each), normal(16), strides=[each, each]) for each in (1, 2)]
        rows = [op.Reshape(op.move_axis(op.Reshape(grid, [1, 2, 8, -1]), 2, 3), [1, -1, 8]) for grid in grids]
        table = op.Concat(*rows, axis=1) * normal(8)
        near, rest = op.node("Split", [table, [3, 5]], {"axis": 2}, 2)
        y = op.Concat(op.Softmax(near, axis=2), op.Sigmoid(op.slice(rest, 2, 1)), op.slice(rest, 2, 0, 1), axis=2)
    kept = tuple(sorted(random.choice(8, random.integers(1, 6), replace=False).tolist()))
    graph, feed = Graph({"x": x}, {"y": y}), {"x": normal(1, 3, 4, 4)}
    smaller = pruned(graph, {"y": (2, kept)})
    np.testing.assert_allclose(Runner(smaller)(feed)["y"], Runner(graph)(feed)["y"][..., kept], atol=1e-6)
    filters = 2 * (3 * (kept[0] < 3) + sum(each >= 3 for each in kept))
    assert [node.output.dim(1) for node in smaller.nodes if node.op == "Conv"] == [filters] * 2
