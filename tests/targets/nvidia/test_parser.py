"""The generated parser, compiled by its own Makefile, and called as its configuration tells nvinfer to."""

import configparser
import ctypes
import subprocess
from ctypes import c_char_p, c_float, c_int, c_uint, c_void_p

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from edgedeploy.devices.api import package
from edgedeploy.runtime.emulation import device_runner
from edgedeploy.samples.frames import read_picture
from edgedeploy.tasks.results import result_of
from edgedeploy_nvidia.board import lowered_again
from tests.support.detectors import assert_same_detections, auto_build, expected_of
from tests.support.models import make_model, normal
from tests.support.nvidia import FAKES, build_model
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


@pytest.mark.parametrize("name", ["yolo11", "yolo11_nms", "yolo26", "yolov8_pose"])
def test_the_parser_gives_the_boxes_of_predict(shared, tmp_path, name):
    build = auto_build(shared, name, "jetson-orin", tmp_path, precision="fp32")
    nvinfer = Nvinfer(build, tmp_path / "package")
    for path in list(expected_of(shared, name))[:6]:
        frame = read_picture(path, build.manifest.inputs[0].image)
        Image.fromarray(frame).save(tmp_path / "frame.png")
        got = nvinfer.parse(nvinfer.outputs_for(frame[None, ..., ::-1].transpose(0, 3, 1, 2)))
        assert_same_detections(got, boxes_only(build.predict(tmp_path / "frame.png")[0]["detections"]), pixels=0.02)


def head(folder, shapes, task):
    """A model whose outputs have these shapes. The test chooses what they hold."""
    nodes = [helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0)]
    nodes += [helper.make_node("Mul", ["mean", f"w{index}"], [name]) for index, name in enumerate(shapes)]
    weights = {f"w{index}": 1 + normal(*shape, scale=0.1) for index, shape in enumerate(shapes.values())}
    model = make_model(nodes, {"x": normal(1, 3, 32, 64)}, list(shapes), weights, opset=17)
    return build_model(folder, model, "jetson-orin", precision="fp32", task=task, **{"inputs.x.image": {"scale": 255}})


def columns(output, first, count=None, **more):
    return {"output": output, "first": first, "count": count, **more}


GRIDS, SIGMOID = ["fine", "coarse"], {"activation": "sigmoid"}
ANCHORS = [[[4, 6], [9, 7]], [[16, 8], [20, 20]]]
TASKS = {
    "anchors": (
        {"fine": (1, 14, 4, 8), "coarse": (1, 14, 2, 4)},
        {
            "boxes": columns(GRIDS, 0),
            "objectness": columns(GRIDS, 4, **SIGMOID),
            "scores": columns(GRIDS, 5, **SIGMOID),
            "axis": 1,
            "grid": {"centre": "sigmoid", "anchors": ANCHORS},
        },
    ),
    "doubled": (
        {"fine": (1, 2, 4, 8, 7), "coarse": (1, 2, 2, 4, 7)},
        {
            "boxes": columns(GRIDS, 0, **SIGMOID),
            "scores": columns(GRIDS, 5, power=0.5),
            "grid": {"centre": "doubled", "size": "doubled_squared", "anchors": ANCHORS},
        },
    ),
    "distances": (
        {"y": (1, 7, 40)},
        {"boxes": "y", "scores": columns("y", 4), "axis": 1, "box_format": "ltrb", "grid": {"strides": [8, 16]}},
    ),
    "listed": (
        {NAME: (1, 20, 4), "scores": (1, 20), "classes": (1, 20), "count": (1, 1)},
        {"boxes": NAME, "scores": "scores", "classes": "classes", "count": "count", "box_format": "yxyx", "nms_iou": 1},
    ),
    "background": (
        {"boxes": (1, 30, 4), "logits": (1, 30, 3)},
        {"boxes": "boxes", "scores": columns("logits", 1, activation="softmax", scale=3), "box_format": "xywh"},
    ),
    "oriented": (
        {"y": (1, 60, 7)},
        {
            "boxes": columns("y", 0, scale=32),
            "scores": columns("y", 4, 2),
            "angle": columns("y", 6, scale=3),
            "box_format": "cxcywh",
            "box_units": "pixels",
        },
    ),
}


@pytest.mark.parametrize("name", TASKS)
def test_the_parser_reads_each_kind_of_task_as_the_decoder_does(tmp_path, name):
    shapes, task = TASKS[name]
    build = head(tmp_path, shapes, {"kind": "detection", "min_score": 0.3, **task})
    nvinfer, random = Nvinfer(build, tmp_path / "package"), np.random.default_rng(0)
    outputs = {key: random.random(shape, "float32") * (12 if key == "count" else 1) for key, shape in shapes.items()}
    expected = result_of(build.manifest.task, build.manifest.inputs[0].image, outputs, (64, 32), 0.3)["detections"]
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
    assert nvinfer.parse({"y": logits}) == {"label": NAME + "??/", "score": 0.7, "class": 1}
    assert [line.split(";") for line in nvinfer.labels] == [["a,b", 'x "é"\\ } $(y)??/', "2"]]


def test_a_task_with_no_parser_says_why(tmp_path):
    package(head(tmp_path, {"y": (1, 3, 8, 8)}, {"kind": "segmentation"}), "deepstream", tmp_path / "package")
    assert "no parser, since its task is segmentation" in (tmp_path / "package/EDGEDEPLOY.txt").read_text()
    assert "network-type=100" in (tmp_path / "package/config_infer.txt").read_text()
