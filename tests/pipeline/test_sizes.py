"""`size`: a source at another size gives what its trainer's export at that size does, or is refused."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import edgedeploy
from edgedeploy.graph import Decline
from edgedeploy.passes.normalise.resizing import resized
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.standalone.boxes import overlaps
from tests.support.cli import cli
from tests.support.detectors import expected_of
from tests.support.myriad import Sketch
from tests.support.projects import parse, project
from tests.support.pytorch import with_pytorch


def at_size(source, size, **settings):
    """The ONNX file that the build is verified against."""
    with Session() as session:
        plan = session.plan(load_recipe(source, sets={"size": size, **settings}), "jetson-orin")
        return onnx.load(run(plan, session, "recognise")["recognise"].source.path)


def outputs_of(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {model.graph.input[0].name: x})


def test_a_rewritten_yolo_is_what_ultralytics_exports_at_that_size(shared, tmp_path):
    weights = shutil.copyfile(shared / "cases/detectors/yolo11/model.pt", tmp_path / "model.pt")
    trusted = {"source.python": with_pytorch(), "source.allow_code": True}
    theirs, ours = (
        at_size(weights, "224x96", **trusted),
        at_size(shared / "cases/detectors/yolo11/model.onnx", "224x96"),
    )
    x = np.random.default_rng(0).random((1, 3, 96, 224), "float32")
    np.testing.assert_allclose(outputs_of(ours, x)[0], outputs_of(theirs, x)[0], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "size"),
    [("yolov5n", "672x704"), ("yolo26", "192x160"), ("yolo11_seg", "192x160"), ("yolov8_pose", "160x192")],
)
def test_a_wider_letterbox_finds_the_trainers_boxes(shared, tmp_path, name, size):
    settings = {"auto": True, "size": size, "precision": "fp32"}
    build = edgedeploy.build(shared / f"cases/detectors/{name}/model.onnx", "jetson-orin", tmp_path, settings=settings)
    expected = expected_of(shared, name)
    pairs = zip(expected.values(), build.predict(list(expected), min_score=0.1), strict=True)
    found = [
        max(overlaps(np.array(each["box"]), np.array([other["box"] for other in entry["detections"]])))
        for wanted, entry in pairs
        for each in wanted
        if each["score"] > 0.6
    ]
    assert "{0.width}x{0.height}".format(build.manifest.inputs[0].image) == size
    assert (len(found) > 2, min(found) > 0.7, np.median(found) > 0.9) == (True, True, True)


def test_sizes_that_were_learnt_as_shares_of_the_frame_stay_right(shared, tmp_path):
    def person(**settings):
        settings |= {"preset": "fastestdet", "precision": "fp32"}
        build = edgedeploy.build(
            shared / "cases/models/fastestdet/model.onnx", "jetson-orin", tmp_path, settings=settings
        )
        return np.array(build.predict(shared / "images/astronaut.png")[0]["detections"][0]["box"])

    own = person()
    assert overlaps(own, person(size=256)[None])[0] > 0.8
    assert (
        overlaps(
            own,
            person(size=256, **{"task.grid": {"centre": "tanh", "size": "sigmoid", "trained_size": [256, 256]}})[None],
        )[0]
        < 0.75
    )


def test_it_fills_open_axes_and_overrules_the_recipes_shape(tmp_path):
    model = parse("net (float[1, height, width, 3] x) => (float[1, height, width, 3] y) { y = Tanh(x) }")
    recipe = project(tmp_path, model, inputs={"x": {"shape": [1, 8, 8, 3]}})
    done = cli("build", recipe, "-t", "jetson-orin", "--size", "24X16", "-o", tmp_path / "out", "--json")
    assert done.json["inputs"][0]["shape"] == [1, 16, 24, 3]


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        ("cases/detectors/yolo11_nms/model.onnx", "--size 320", "its NMS holds that size"),
        ("results/families/embedding/recipe.yaml", "--size 320", "it has no YOLO head"),
        ("results/families/ultraface/recipe.yaml", "--size 640x480", "a constant for each place"),
        ("results/families/blazeface/recipe.yaml", "--size 256", "export the model again"),
        ("cases/detectors/yolo11/model.onnx", "--size 300", "use a size such as 288"),
        ("cases/detectors/yolo11/model.onnx", "--size 0", "as in 320"),
        ("cases/detectors/yolo11/model.onnx", "--size 320x320x3", "as in 640x384"),
        ("cases/reports/stereo_cost_volume/recipe.yaml", "--size 320", "one input that takes a picture"),
    ],
)
def test_what_cannot_take_a_size_says_why(shared, source, flags, words):
    done = cli("check", shared / source, "-t", "oak-d", *flags.split())
    assert (done.code, words in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    "end",
    [
        lambda op, s, x: x + s.w(1, 4, 8, 8),
        lambda op, s, x: op.AveragePool(x, kernel_shape=[8, 8]),
        lambda op, s, x: op.slice(x, 2, 0, 4),
        lambda op, s, x: op.Gather(x, [0, 7], axis=3),
        lambda op, s, x: op.Reshape(x, [1, 4, 2, 4, 2, 4]),
    ],
)
def test_a_node_that_holds_the_size_in_another_way_is_declined(end):
    sketch = Sketch(lambda op, s: end(op, s, op.Conv(s.f(1, 3, 8, 8), s.w(4, 3, 1, 1))))
    with pytest.raises(Decline, match="depends on the size"):
        resized(sketch.graph, *sketch.graph.inputs, (1, 3, 16, 16), (), may_count=True)
