"""The decode graphs, against a NumPy decoder that shares no code with them, and the check of a device's decoding."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph import Builder
from edgedeploy.passes import decode
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.tasks.task import Task
from edgedeploy_oak.recipe_keys import Head
from tests.support.reference import decoding
from tests.support.tasks import ANCHORS, TASKS, columns, head

SIZE = (64, 32)


def random_outputs(shapes, batch, seed=0):
    random = np.random.default_rng(seed)
    return {
        name: random.random((batch, *shape[1:]), "float32") * (12 if name == "count" else 1)
        for name, shape in shapes.items()
    }


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("name", TASKS)
def test_the_graph_finds_what_the_reference_does(name, batch):
    shapes, keys = TASKS[name]
    task, outputs = Task.model_validate({"kind": "detection", **keys}), random_outputs(shapes, batch)
    outputs |= {"count": outputs["count"].round()} if "count" in outputs else {}
    found = Decoder.of(task, outputs, SIZE).results(outputs, 0.3)
    for got, want in zip(found, decoding.detections(task, outputs, SIZE, 0.3), strict=True):
        assert got.classes.tolist() == want.classes.tolist() != []
        unit = SIZE * 2 if task.box_units == "pixels" else 1
        np.testing.assert_allclose(got.boxes, want.corners / unit, atol=1e-5)
        np.testing.assert_allclose(got.scores, want.scores, atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 5), (2, 1), (2, 5, 1, 1)])
def test_class_scores_are_the_references(shape):
    task, outputs = (
        Task.model_validate({"kind": "classification", "scores": {"activation": "sigmoid"}}),
        random_outputs({"y": shape}, 2),
    )
    np.testing.assert_allclose(
        Decoder.of(task, outputs, None)(outputs)["scores"], decoding.class_scores(task, outputs), atol=1e-6
    )


@pytest.mark.parametrize("shape", [(2, 3, 8, 8), (2, 8, 8, 3), (2, 8, 6)])
def test_masks_are_the_references(shape):
    task, outputs = Task.model_validate({"kind": "segmentation"}), random_outputs({"y": shape}, 2)
    found = [each.classes for each in Decoder.of(task, outputs, None).results(outputs, 0)]
    assert (found == decoding.masks(task, outputs)).all()


def test_a_head_pairs_its_anchors_with_the_finest_grid_first_whatever_the_outputs_are_called():
    task = Task.model_validate(Head(parser="yolo", subtype="yolov5", anchors=ANCHORS).as_task())
    outputs = {"large": np.zeros((1, 14, 2, 4), "float32"), "small": np.zeros((1, 14, 4, 8), "float32")}
    outputs["small"][0, :7, 1, 2] = [0.5, 0.5, 0.5, 0.5, 1, 0, 1]
    (found,) = Decoder.of(task, outputs, SIZE).results(outputs, 0.5)
    assert found.entry()["detections"] == [{"label": "1", "score": 1, "class": 1, "box": [18, 9, 22, 15]}]


def test_the_samples_settle_the_units_of_boxes_once(tmp_path):
    task = {"kind": "detection", "boxes": columns("y", 0, scale=40), "scores": columns("y", 4), "box_format": "cxcywh"}
    build = head(tmp_path, {"y": (1, 9, 6)}, task)
    assert build.manifest.task.box_units == "pixels"
    (tiny,) = build.decoder.results({"y": np.float32([[[0.05, 0.05, 0.05, 0.05, 1, 0]]])}, 0.5)
    assert tiny.entry()["detections"][0]["box"] == [1, 1, 3, 3]


RAW = {"y": (1, 7, 40)}, {"kind": "detection", **TASKS["distances"][1]}


@pytest.mark.parametrize(("target", "precision"), [("jetson-orin", "fp32"), ("oak-d", "fp16")])
def test_a_frame_with_more_results_than_the_device_keeps_is_decoded_on_the_host(tmp_path, target, precision):
    build = head(tmp_path, *RAW, target, precision=precision, nms={"mode": "tensor", "max_results": 2})
    tensors = build.run_and_decode(build.sample()[0], None)
    assert tensors["decoded: boxes"].shape == (1, 2, 4)
    on_host = build.decoder.results({"y": tensors["y"]}, 0.01)[0]
    assert build.decoder.results(tensors, 0.01)[0].entry() == on_host.entry()
    assert len(on_host.scores) > 2


@pytest.mark.parametrize("fault", ["boxes", "nms"])
def test_a_fault_in_the_decoding_on_the_device_is_refused(tmp_path, monkeypatch, fault):
    real = decode.selected

    def faulty(op: Builder, task, candidates, *more):
        if fault == "nms":
            return real(op, task.model_copy(update={"nms_iou": 0.01}), candidates, *more)
        return real(op, task, candidates | {"boxes": candidates["boxes"] + 0.05}, *more)

    monkeypatch.setattr(decode, "selected", faulty)
    with pytest.raises(edgedeploy.EdgeDeployError, match="the task's decoding"):
        head(tmp_path, *RAW, nms="native", tolerance=0.021)
