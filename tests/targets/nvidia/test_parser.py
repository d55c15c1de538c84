"""The generated parser, compiled by its own Makefile, and called as its configuration tells nvinfer to."""

import configparser
import ctypes
import subprocess
from ctypes import c_char_p, c_float, c_int, c_uint, c_void_p

import numpy as np
import pytest
from PIL import Image

from edgedeploy.packaging.api import package
from edgedeploy.runtime.emulation import device_runner
from edgedeploy.samples.frames import read_picture
from edgedeploy_nvidia.board import lowered_again
from tests.support.detectors import assert_same_detections, auto_build, expected_of
from tests.support.nvidia import FAKES, build_model
from tests.support.tasks import TASKS, columns, head
from tests.targets.nvidia.test_packages import NAME, detector


class Layer(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("dims", c_uint * 9),
        ("size", c_uint),
        ("binding", c_int),
        ("name", c_char_p),
        ("buffer", c_void_p),
        ("is_input", c_int),
    )


class Box(ctypes.Structure):
    _fields_ = (("label", c_uint), ("sides", c_float * 4), ("score", c_float))


class Attribute(ctypes.Structure):
    _fields_ = (("index", c_uint), ("value", c_uint), ("score", c_float), ("label", c_char_p))


class Nvinfer:
    def __init__(self, build, folder):
        package(build, "deepstream", folder)
        subprocess.run(
            ["make", "-s", f"DEEPSTREAM={FAKES}", "CXXFLAGS=-O0 -Wall -Werror -D_GLIBCXX_ASSERTIONS"],
            cwd=folder,
            check=True,
        )
        player, self.config = configparser.ConfigParser(), configparser.ConfigParser()
        player.read(folder / "deepstream_app.txt")
        self.config.read(folder / player["primary-gie"]["config-file"])
        self.build, self.folder, self.keys = build, folder, self.config["property"]
        self.library = ctypes.CDLL(str(folder / self.keys["custom-lib-path"]))
        self.labels = (folder / self.keys["labelfile-path"]).read_text().splitlines()

    def outputs_for(self, frame):
        """Our own runner stands in for the engine, since it knows NVIDIA's NMS plugins."""
        manifest = lowered_again(self.build, {"nvinfer": True}).manifest
        return device_runner(self.folder, manifest, False)({manifest.inputs[0].name: frame.astype("float32")})

    def parse(self, outputs):
        arrays = {name.encode(): np.ascontiguousarray(array[0]) for name, array in reversed(outputs.items())}
        layers = (Layer * len(arrays))(
            *(Layer(size=a.size, name=name, buffer=a.ctypes.data) for name, a in arrays.items())
        )
        if self.keys["network-type"] == "1":
            found, parser = Attribute(), self.library[self.keys["parse-classifier-func-name"]]
            threshold = c_float(self.keys.getfloat("classifier-threshold"))
            assert self.library.host_class(parser, layers, len(layers), threshold, ctypes.byref(found)) == 1
            return {"label": found.label.decode(), "score": pytest.approx(found.score, abs=1e-4), "class": found.value}
        _, height, width = map(int, self.keys["infer-dims"].split(";"))
        found, parser = (Box * 300)(), self.library[self.keys["parse-bbox-func-name"]]
        threshold = c_float(self.config["class-attrs-all"].getfloat("pre-cluster-threshold"))
        classes = self.keys.getint("num-detected-classes")
        count = self.library.host_boxes(parser, layers, len(layers), width, height, classes, threshold, found)
        return count < 0 or [
            {
                "label": self.labels[each.label],
                "score": each.score,
                "box": np.reshape(each.sides, (2, 2)).cumsum(0).ravel(),
            }
            for each in found[:count]
        ]


def boxes_only(detections):
    return [{key: each[key] for key in ("label", "score", "box")} for each in detections]


@pytest.mark.parametrize(
    ("name", "nms"), [("yolo11", "auto"), ("yolo11_nms", "auto"), ("yolo26", "auto"), ("yolov8_pose", "native")]
)
def test_the_parser_gives_the_boxes_of_predict(shared, tmp_path, name, nms):
    build = auto_build(shared, name, "jetson-orin", tmp_path, precision="fp32", nms=nms)
    nvinfer = Nvinfer(build, tmp_path / "package")
    for path in list(expected_of(shared, name))[:6]:
        frame = read_picture(path, build.manifest.inputs[0].image)
        Image.fromarray(frame).save(tmp_path / "frame.png")
        got = nvinfer.parse(nvinfer.outputs_for(frame[None, ..., ::-1].transpose(0, 3, 1, 2)))
        assert_same_detections(got, boxes_only(build.predict(tmp_path / "frame.png")[0]["detections"]), pixels=0.02)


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
    assert nvinfer.parse({key: array[..., 1:] for key, array in outputs.items()}) is True  # it refuses another engine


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
    assert nvinfer.parse(decoded_by_the_engine(nvinfer.build, {"y": logits})) == {
        "label": NAME + "??/",
        "score": 0.7,
        "class": 1,
    }
    assert [line.split(";") for line in nvinfer.labels] == [["a,b", 'x "é"\\ } $(y)??/', "2"]]


def test_a_task_with_no_parser_says_why(tmp_path):
    package(head(tmp_path, {"y": (1, 3, 8, 8)}, {"kind": "segmentation"}), "deepstream", tmp_path / "package")
    assert "no parser, since its task is segmentation" in (tmp_path / "package/EDGEDEPLOY.txt").read_text()
    assert "network-type=100" in (tmp_path / "package/config_infer.txt").read_text()
