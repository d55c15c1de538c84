import io
import json

import numpy as np
import pytest
from PIL import Image

from edgedeploy.packaging.api import package
from edgedeploy.samples.frames import read_picture
from edgedeploy.standalone.transform import arrange
from edgedeploy.support.errors import UsageError
from tests.support.detectors import assert_same_detections, auto_build
from tests.support.models import assert_same, normal
from tests.support.nvidia import build_model, dense_model
from tests.support.projects import by_ort, parse
from tests.support.triton import served
from tests.targets.nvidia.test_packages import detector


def test_triton_gives_the_results_of_predict_for_frames_and_for_files(shared, tmp_path):
    build = auto_build(
        shared, "yolo11_seg", "jetson-orin", tmp_path, batch={"min": 1, "opt": 2, "max": 4}, precision="fp32"
    )
    package(build, "triton", tmp_path / "repository")
    paths = [shared / "shapes/images/val/001.jpg", tmp_path / "wide.png"]
    Image.open(shared / "shapes/images/val/002.jpg").resize((500, 300)).save(paths[1])
    frames, files = (
        [read_picture(each, build.manifest.inputs[0].image) for each in paths],
        [each.read_bytes() for each in paths],
    )
    with served(tmp_path / "repository") as infer:
        outputs = infer("model_ensemble", {"images": arrange(np.stack(frames), "bgr", "nchw")})
        of_files = infer("model_pictures", {"pictures": files})
        for wrong, text in (([files[0], b"text"], "picture 1: it is not an image"), (files * 3, "send from 1 to 4")):
            with pytest.raises(ValueError, match=text):
                infer("model_pictures", {"pictures": wrong})
    assert sorted(outputs) == ["output0", "output1", "results"]
    for path, frame, *texts in zip(paths, frames, outputs["results"], of_files["results"], strict=True):
        Image.fromarray(frame).save(tmp_path / "frame.png")
        for text, picture in zip(texts, (tmp_path / "frame.png", path), strict=True):
            assert_same_detections(json.loads(text)["detections"], build.predict(picture)[0]["detections"])


def with_a_tail():
    return parse(
        """net (float[1, 3000] x, float[1] gain) => (float[1, n] distinct, float total, float[1, 3000] y) {
            y = Relu(x)
            values = Unique<axis = 1>(y)
            distinct = Mul(values, gain)
            total = ReduceSum<keepdims = 0>(distinct)
        }"""
    )


def with_a_count():
    """Of its three boxes, as many count as its picture has bright channels."""
    return parse(
        """net (float[1, 3, 3, 4] x) => (float[1, 3, 4] boxes, float[1, 3] scores, float[1] count)
            <float[1, 3, 4] corners = {0, 0, 0.3, 0.3, 0.3, 0.3, 0.6, 0.6, 0.6, 0.6, 1, 1}, float half = {0.5},
             float slight = {0.01}, int64[1] channels = {1}> {
            mean = ReduceMean<axes = [1], keepdims = 0>(x)
            shift = Mul(mean, slight)
            boxes = Add(corners, shift)
            levels = ReduceMean<axes = [2, 3], keepdims = 0>(x)
            scores = Sigmoid(levels)
            is_bright = Greater(levels, half)
            bright = Cast<to = 1>(is_bright)
            count = ReduceSum<keepdims = 0>(bright, channels)
        }"""
    )


def test_triton_serves_every_kind_of_repository(tmp_path):
    task = {"kind": "detection", "boxes": "boxes", "scores": "scores", "count": "count", "box_units": "shares"}
    counting = {"task": task, "inputs.x.image": {"scale": 255, "layout": "nchw"}}
    for name, model, target, settings in (
        ("plain", dense_model(), "jetson-orin", {}),
        ("tail", with_a_tail(), "jetson-orin", {}),
        ("padded", detector(1), "jetson-nano", {"nms.mode": "tensor"}),
        ("ranged", with_a_count(), "jetson-orin", counting | {"batch": {"min": 1, "opt": 2, "max": 4}}),
        ("fixed", with_a_count(), "jetson-nano", counting | {"batch": 4}),
    ):
        build = build_model(tmp_path / name, model, target, name, precision="fp32", **settings)
        package(build, "triton", tmp_path / "repository")
    files = []
    for color in ("red", "white", "yellow"):
        Image.new("RGB", (40, 30), color).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    with served(tmp_path / "repository") as infer:
        for name, model, feed in (
            ("plain", dense_model(), {"x": normal(1, 4)}),
            ("tail_ensemble", with_a_tail(), {"x": normal(1, 3000), "gain": np.float32([2])}),
            ("padded_ensemble", detector(1), {"x": normal(1, 3, 4, 4)}),
        ):
            expected, got = {key: np.atleast_1d(array) for key, array in by_ort(model, feed).items()}, infer(name, feed)
            assert_same({key: got[key] for key in expected}, expected)
        for name, count in (("ranged", 1), ("ranged", 3), ("fixed", 3)):
            results = infer(f"{name}_pictures", {"pictures": files[:count]})["results"]
            assert [len(json.loads(each)["detections"]) for each in results] == [1, 3, 2][:count]
        for count in (1, 3):
            assert (
                infer("ranged_ensemble", {"x": np.full((count, 3, 3, 4), 255, np.uint8)})["count"].tolist()
                == [3] * count
            )


def test_someone_elses_model_in_the_way_stops_the_whole_package(tmp_path):
    (tmp_path / "repository/model_ensemble").mkdir(parents=True)
    (tmp_path / "repository/model_ensemble/config.pbtxt").write_text("mine")
    with pytest.raises(UsageError, match=r"model_ensemble/config\.pbtxt would be lost"):
        package(build_model(tmp_path, with_a_tail(), "jetson-orin"), "triton", tmp_path / "repository")
    assert [path.name for path in (tmp_path / "repository").rglob("*")] == ["model_ensemble", "config.pbtxt"]
