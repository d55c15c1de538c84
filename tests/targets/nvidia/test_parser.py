import ctypes
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgedeploy.packaging.api import package
from edgedeploy.samples.frames import read_picture
from edgedeploy.standalone.transform import arrange
from edgedeploy_nvidia.deepstream.bars import CORNER
from edgedeploy_trt.scripts.build_engine import find_nvcc
from tests.support.deepstream import STAND_IN, Nvinfer, host, read_config
from tests.support.detectors import assert_same_detections, auto_build, expected_of
from tests.support.nvidia import build_model
from tests.support.tasks import TASKS, columns, head
from tests.targets.nvidia.test_packages import NAME, detector


def boxes_only(detections):
    return [{key: each[key] for key in ("label", "score", "box")} for each in detections]


@pytest.mark.parametrize(
    ("name", "nms"), [("yolo11_seg", "auto"), ("yolo11_nms", "auto"), ("yolo26", "auto"), ("yolov8_pose", "native")]
)
def test_frames_with_black_bars_give_the_results_of_predict(shared, tmp_path, name, nms):
    build = auto_build(shared, name, "jetson-orin", tmp_path, precision="fp32", nms=nms)
    nvinfer, image, at_an_edge = Nvinfer(build, tmp_path / "package"), build.manifest.inputs[0].image, 0
    alike = []  # of each mask's pixels; `predict` rounds its box to whole ones
    for path in list(expected_of(shared, name))[:6]:
        picture = Image.open(path).resize((image.width, image.height)).crop((0, 40, image.width, 131))
        picture.save(tmp_path / "wide.png")
        frame, top = read_picture(tmp_path / "wide.png", image.model_copy(update={"fill": 0})), (image.height - 91) // 2
        got = nvinfer.parse(nvinfer.outputs_for(arrange(frame[None], "bgr", "nchw")))
        for each in got:  # as nvinfer maps it to the picture
            left, upper, right, lower = each["box"] - (0, top, 0, top)
            each["box"] = [left, max(upper, 0), right, min(max(upper, 0) + lower - upper, 91)]
            at_an_edge += upper < 0.01
        expected = build.predict(tmp_path / "wide.png", min_score=build.manifest.task.min_score)[0]["detections"]
        assert_same_detections(got, boxes_only(expected), pixels=0.02)
        for have, want in zip(got, expected, strict=True) if name == "yolo11_seg" else ():
            mask = Image.fromarray(have["pixels"]).resize(want["mask"].shape[::-1])
            alike.append(np.mean(np.asarray(mask) == want["mask"]))
    assert at_an_edge
    assert name != "yolo11_seg" or (min(alike) > 0.9 and np.mean(alike) > 0.96)


def decoded_by_the_engine(build, outputs):
    return {f"decoded_{name}": array for name, array in build.decoder(outputs).items()}


@pytest.mark.parametrize("name", TASKS)
def test_the_parser_reads_each_kind_of_task_as_the_decoder_does(tmp_path, name):
    shapes, task = TASKS[name]
    build = head(tmp_path, shapes, {"kind": "detection", "min_score": 0.3, **task})
    nvinfer, random = Nvinfer(build, tmp_path / "package"), np.random.default_rng(0)
    outputs = {key: random.random(shape, "float32") * (12 if key == "count" else 1) for key, shape in shapes.items()}
    expected = build.decoder.results(outputs, 0.3)[0].entry()["detections"]
    outputs = decoded_by_the_engine(build, outputs)
    assert_same_detections(nvinfer.parse(outputs), boxes_only(expected), pixels=0.02)
    assert nvinfer.parse({key: array[..., 1:] for key, array in outputs.items()}) is None  # it refuses another engine


def test_the_parser_stops_at_the_true_length_of_padded_boxes(tmp_path):
    task = {"kind": "detection", "boxes": "boxes", "scores": columns("boxes", 3, 1), "min_score": 0, "nms_iou": 1}
    settings = {"inputs.x.image": {"scale": 255, "layout": "nchw"}, "outputs": ["boxes"], "precision": "fp32"}
    build = build_model(tmp_path, detector(1), "jetson-orin", task=task, **settings)
    nvinfer, frame = Nvinfer(build, tmp_path / "package"), np.tile(np.uint8([10, 20, 200, 220]), (1, 3, 4, 1))
    assert len(nvinfer.parse(nvinfer.outputs_for(frame))) == len(build.run({"x": frame})["boxes"]) == 1


def test_a_classifier_gets_its_parser_and_its_labels_stay_text(tmp_path):
    task = {"kind": "classification", "scores": {"activation": "softmax"}, "labels": ["a;b", NAME + "??/", ""]}
    nvinfer = Nvinfer(head(tmp_path, {"y": (1, 3, 1, 1)}, task), tmp_path / "package")
    logits = np.log(np.float32([0.2, 0.7, 0.1])).reshape(1, 3, 1, 1)
    assert nvinfer.classify(decoded_by_the_engine(nvinfer.build, {"y": logits})) == (NAME + "??/", 0.7, 1)
    assert [line.split(";") for line in nvinfer.labels] == [["a,b", 'x "é"\\ } $(y)??/', "2"]]


def test_a_task_with_no_parser_says_why(tmp_path):
    package(head(tmp_path, {"y": (1, 3, 8, 8)}, {"kind": "segmentation"}), "deepstream", tmp_path / "package")
    assert "no parser, since its task is segmentation" in (tmp_path / "package/EDGEDEPLOY.txt").read_text()
    assert "network-type=100" in (tmp_path / "package/config_infer.txt").read_text()


def oriented(folder):
    shapes, task = TASKS["oriented"]
    build = head(
        folder, shapes, {"kind": "detection", **task}, **{"inputs.x.image": {"scale": 255, "resize": "letterbox"}}
    )
    row = np.float32([1, 0.5, 0.5, 0.25, 0.9, 0, 0.1])  # 16 by 8 pixels about the centre, turned by 0.3
    outputs = decoded_by_the_engine(build, {"y": np.pad(row[None, None], [(0, 0), (0, 59), (0, 0)])})
    return build, outputs | {CORNER: np.zeros((1, 2), "float32")}


def assert_is_turned(found):
    assert (found["box"].tolist(), found["angle"]) == ([24, 12, 40, 20], pytest.approx(0.3))


def test_a_box_is_turned_where_the_release_has_an_angle(tmp_path):
    build, outputs = oriented(tmp_path)
    assert_is_turned(*Nvinfer(build, tmp_path / "new", (STAND_IN, "-DROTATION")).parse(outputs))
    (upright,) = Nvinfer(build, tmp_path / "old").parse(outputs)
    assert upright["box"] == pytest.approx([23.175, 9.814, 40.825, 22.186], abs=0.01)


def test_the_parser_the_stand_in_and_the_keys_suit_deepstreams_own_source(tmp_path):
    if not ((source := os.environ.get("DEEPSTREAM_SOURCE")) and (tensorrt := os.environ.get("TENSORRT_INCLUDE"))):
        pytest.skip("needs DeepStream 9.1's source and TensorRT's headers; set DEEPSTREAM_SOURCE and TENSORRT_INCLUDE")
    cuda = Path(find_nvcc()).resolve().parents[1] / "include"
    flags, (build, outputs) = (
        (*(f"-isystem{each}" for each in (f"{source}/includes", tensorrt, cuda)), "-DROTATION"),
        oriented(tmp_path),
    )
    nvinfer = Nvinfer(build, tmp_path / "package", flags)
    assert_is_turned(*nvinfer.parse(outputs))

    def layout(*flags):
        host(*flags).layout(numbers := (ctypes.c_size_t * 64)())
        return list(numbers)

    assert layout(*flags) == layout(STAND_IN, "-DROTATION") != layout(STAND_IN)
    for config, file in (
        (nvinfer.config, "gst-plugins/gst-nvinfer/gstnvinfer_property_parser.h"),
        (read_config(nvinfer.folder / "deepstream_live.txt"), "apps/common/src/deepstream_config_file_parser.c"),
    ):
        known = re.findall(r'"([\w-]+)"', Path(source, "src", file).read_text())
        used = {key for name, group in config.items() if name != "application" for key in group}
        assert used - {*known, "enable"} == set()
