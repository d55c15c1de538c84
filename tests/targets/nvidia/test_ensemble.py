import json

import numpy as np
import pytest
from PIL import Image

from edgedeploy.packaging.api import package
from edgedeploy.samples.frames import read_picture
from edgedeploy.support.errors import UsageError
from tests.support.detectors import assert_same_detections, auto_build
from tests.support.models import assert_same, normal
from tests.support.nvidia import build_model
from tests.support.projects import by_ort, parse
from tests.support.triton import infer
from tests.targets.nvidia.test_packages import detector


def test_the_ensemble_decodes_each_frame_of_a_batch_as_predict_does(shared, tmp_path, monkeypatch):
    build = auto_build(shared, "yolo11_seg", "jetson-orin", tmp_path, batch={"min": 1, "opt": 2, "max": 4})
    package(build, "triton", tmp_path / "repository")
    frames = [read_picture(shared / f"shapes/images/val/00{n}.jpg", build.manifest.inputs[0].image) for n in (1, 2)]
    feed = {"images": np.ascontiguousarray(np.stack(frames)[..., ::-1].transpose(0, 3, 1, 2))}
    outputs = infer(tmp_path / "repository", "model_ensemble", feed, monkeypatch)
    assert list(outputs) == ["output0", "output1", "results"]
    for frame, text in zip(frames, outputs["results"], strict=True):
        Image.fromarray(frame).save(tmp_path / "frame.png")
        assert_same_detections(json.loads(text)["detections"], build.predict(tmp_path / "frame.png")[0]["detections"])


def with_a_tail():
    return parse(
        """net (float[1, 3000] x, float[1] gain) => (float[1, n] distinct, float total, float[1, 3000] y) {
            y = Relu(x)
            values = Unique<axis = 1>(y)
            distinct = Mul(values, gain)
            total = ReduceSum<keepdims = 0>(distinct)
        }"""
    )


@pytest.mark.parametrize(
    ("model", "feed", "target", "parts"),
    [
        (with_a_tail(), {"x": normal(1, 3000), "gain": np.float32([2])}, "jetson-orin", ["decode", "ensemble", "tail"]),
        (detector(1), {"x": normal(1, 3, 4, 4)}, "jetson-nano", ["decode", "ensemble"]),
    ],
    ids=["host tail", "padded outputs"],
)
def test_the_ensemble_gives_the_sources_outputs(tmp_path, monkeypatch, model, feed, target, parts):
    build = build_model(
        tmp_path, model, target, precision="fp32", **{"nms.mode": "tensor"} if "tail" not in parts else {}
    )
    package(build, "triton", repository := tmp_path / "repository")
    assert sorted(path.name for path in repository.iterdir()) == ["model", *(f"model_{part}" for part in parts)]
    expected = {name: np.atleast_1d(array) for name, array in by_ort(model, feed).items()}
    assert_same(infer(repository, "model_ensemble", feed, monkeypatch), expected)


def test_someone_elses_model_in_the_way_stops_the_whole_package(tmp_path):
    (tmp_path / "repository/model_ensemble").mkdir(parents=True)
    (tmp_path / "repository/model_ensemble/config.pbtxt").write_text("mine")
    with pytest.raises(UsageError, match=r"model_ensemble/config\.pbtxt would be lost"):
        package(build_model(tmp_path, with_a_tail(), "jetson-orin"), "triton", tmp_path / "repository")
    assert [path.name for path in (tmp_path / "repository").rglob("*")] == ["model_ensemble", "config.pbtxt"]
