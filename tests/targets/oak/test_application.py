"""The application's results, from its own code and depthai's own nodes, against those of `predict`."""

import ast
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import edgedeploy
from edgedeploy.packaging.api import package
from edgedeploy.samples.synthetic import scene as generated
from edgedeploy.standalone.results import without_masks
from edgedeploy_oak import app as oak_app
from tests.support.cascades import COLOR, FINDER, HALVES, cascade, colors_in, tiles, two_models
from tests.support.detectors import DETECTORS, assert_same_detections, auto_build, expected_of, twin
from tests.support.models import normal
from tests.support.projects import parse
from tests.support.simulation import film, simulated
from tests.support.tasks import constant_model


def packaged(recipe, folder, **settings):
    build = edgedeploy.build(recipe, "oak-d", folder / "build", settings=settings)
    package(build, "app", folder / "app")
    return build, folder / "app"


def reported(app, camera, *words):
    entries = simulated(app, camera, "--report", app.with_name("report.json"), *words)
    return entries, json.loads(app.with_name("report.json").read_text())


@pytest.mark.parametrize("name", DETECTORS)
def test_each_stock_detector_finds_on_the_camera_what_predict_does(shared, tmp_path, name):
    paths = list(expected_of(shared, name))[:4]
    build = auto_build(shared, name, "oak-d", tmp_path, samples=str(paths[0]))
    package(build, "app", app := tmp_path / "app")
    clip = film(tmp_path / "clip.avi", [Image.open(each).resize((640, 400)) for each in paths])
    (entries, report), pairs = reported(app, clip), []
    for entry, wanted in zip(entries, build.predict(clip), strict=True):
        pairs += [(each, twin(each, entry["detections"])) for each in wanted["detections"] if each["score"] > 0.3]
        assert all(twin(each, wanted["detections"]) for each in entry["detections"] if each["score"] > 0.3)
    assert pairs
    for wanted, got in pairs:
        assert got.keys() == without_masks(wanted).keys()
        assert_same_detections([got | {"score": wanted["score"]}], [wanted], pixels=3)
    assert (report["frames"], report["bytes_to_device_per_frame"]) == (len(paths), 0)
    assert (report["bytes_from_device_per_frame"] < 2000) == (name != "yolo11_seg")  # whose masks the host makes


def test_an_object_on_one_of_another_class_is_kept_unless_the_task_is_class_agnostic(shared, tmp_path):
    picture = shared / "faults/packages/oak_head_ignores_classes/picture.png"
    for agnostic, labels in ((False, ["triangle", "square"]), (True, ["triangle"])):
        build = auto_build(shared, "yolo11", "oak-d", tmp_path, samples=str(picture), **{"task.nms_agnostic": agnostic})
        package(build, "app", tmp_path / "app")
        for entry in (*simulated(tmp_path / "app", picture), *build.predict(picture)):
            assert [each["label"] for each in entry["detections"] if each["score"] > 0.35] == labels


def test_hundreds_of_objects_are_all_found(tmp_path):
    row, column = np.divmod(np.arange(400), 20)
    graph = """g (float[1, 3, 160, 160] x) => (float[1, 400, 4] boxes, float[1, 400, 3] scores) {
        cells = Conv<strides = [8, 8]>(x, w)  flat = Reshape(cells, shape)  scores = Transpose<perm = [0, 2, 1]>(flat)
        little = MatMul(scores, nudge)  boxes = Add(little, grid) }"""
    weights = {"w": np.float32(np.eye(3)[..., None, None] * np.ones((8, 8)) / 64), "shape": np.int64([1, 3, 400])}
    weights |= {
        "nudge": np.full((3, 4), 0.01, "float32"),
        "grid": np.float32([np.c_[column, row, column + 1, row + 1] * 8]),
    }
    onnx.save(parse(graph, weights=weights), tmp_path / "dots.onnx")
    Image.fromarray(np.uint8(np.eye(3)[np.arange(400) % 3] * 250).reshape(20, 20, 3)).resize((320, 320), 0).save(
        tmp_path / "a.png"
    )
    task = {"kind": "detection", "boxes": "boxes", "scores": "scores", "box_units": "pixels"}
    keys = {"task": task, "inputs.x.image": {"scale": 255, "antialias": False}, "samples": str(tmp_path / "a.png")}
    (entry,) = simulated(packaged(tmp_path / "dots.onnx", tmp_path, **keys)[1], tmp_path / "a.png")
    assert np.bincount([each["class"] for each in entry["detections"]]).tolist() == [134, 133, 133]


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        ((1, 1, 20, 100), {"inputs.x.image": {"color": "gray", "scale": 255}}),
        ((1, 3, 21, 27), {"inputs.x.image": {"scale": 255, "frame": {"color": "rgb"}}}),
        ((1, 3, 20, 28), {"inputs.x.image": {"scale": 255, "frame": {"layout": "nhwc"}}}),
        ((2, 3, 20, 28), {"inputs.x.image": {"scale": 255}}),
    ],
)
def test_a_frame_that_imagemanip_would_shear_or_garble_is_made_in_the_blob(tmp_path, shape, keys):
    graph = (
        f"g (float{list(shape)} x) => (float[{shape[0]}, N] y) {{ c = Conv<strides = [4, 4]>(x, w)  y = Flatten(c) }}"
    )
    onnx.save(parse(graph, weights={"w": normal(2, shape[1], 4, 4)}), tmp_path / "net.onnx")
    Image.fromarray(generated((80, 45), 0)).resize((640, 360)).save(picture := tmp_path / "a.png")
    keys = keys | {"inputs.x.image.antialias": False}
    build, app = packaged(tmp_path / "net.onnx", tmp_path, task="embedding", samples=str(picture), **keys)
    wanted = np.array(build.predict(picture)[0]["embedding"])
    for entries in (simulated(app, picture), simulated(app, picture, "--", picture)):
        assert np.linalg.norm(entries[0]["embedding"] - wanted) < 0.01 * np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("crops", "colors"), [({}, ["red", "green"]), ({"labels": ["right"]}, [None, "green"]), ({"max": 1}, ["red", None])]
)
def test_the_camera_cuts_the_crops_with_no_word_from_the_host(tmp_path, crops, colors):
    _, app = packaged(two_models(tmp_path, **crops), tmp_path)
    entries, report = reported(app, film(tmp_path / "clip.avi", [tiles()] * 6))
    assert ([colors_in(each) for each in entries], report["bytes_to_device_per_frame"]) == ([colors] * 6, 0)
    assert report["bytes_from_device_per_frame"] < 3000
    assert colors_in(simulated(app, tmp_path / "tiles.png", "--", tmp_path / "tiles.png")[0]) == colors


def test_merged_boxes_are_those_of_predict(tmp_path):
    rows = [[0.1, 0.1, 0.5, 0.9, 0.9, 0, 0.2, 0.5, 0.4, 0.5], [0.2, 0.1, 0.6, 0.9, 0.7, 0, 0.3, 0.4, 0.5, 0.6]]
    build, app = packaged(cascade(tmp_path, rows, **FINDER), tmp_path, **{"task.nms_merge": True})
    (got,), (wanted,) = simulated(app, tmp_path / "tiles.png"), build.predict(tmp_path / "tiles.png")
    assert 20 < wanted["detections"][0]["box"][0] < 28  # between the two
    assert_same_detections(got["detections"], wanted["detections"])


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    """Halves of halves, and their colours. Only the host knows the inner ones, which are tracked and located too."""
    folder = tmp_path_factory.mktemp("nested")
    inner = FINDER | {"crops": {"of": "halves"}, "track": True, "locate": True}
    models = {
        "halves": FINDER | {"track": True},
        "quarters": inner,
        "color": COLOR | {"crops": "quarters"},
        "all-of-it": COLOR,
    }
    return packaged(cascade(folder, HALVES, models=models), folder)


def test_crops_of_crops_are_tracked_and_located_as_predict_does(nested, tmp_path):
    (build, app), clip = nested, film(tmp_path / "clip.avi", [tiles()] * 3)
    depth = np.uint16([[1000, 2000, 0, 4000]]).repeat(80, 0).repeat(40, 1)
    Image.fromarray(depth).save(tmp_path / "depth.png")
    entries, report = reported(app, clip, "--depth", tmp_path / "depth.png")
    assert 0 < report["bytes_to_device_per_frame"] < 3000

    def quarters(entry):
        return [each for half in entry["detections"] for each in half["results"]["quarters"]["detections"]]

    for entry, wanted in zip(entries, build.predict(clip, depth=tmp_path / "depth.png"), strict=True):
        assert_same_detections(quarters(entry), quarters(wanted))
        assert colors_in({"detections": quarters(entry)}) == ["red", "red", "green", "blue"]
        assert entry["results"]["all-of-it"]["classes"][0]["label"] == "red"
        positions = [[each.get("position", [0] * 3) for each in quarters(side)] for side in (entry, wanted)]
        np.testing.assert_allclose(*positions, atol=0.16)  # half a pixel of a frame of 16, at 4 m
        assert [z for _, _, z in positions[0]] == [1, 2, 0, 4]
    (identities,) = {tuple(each["track_id"] for each in quarters(entry)) for entry in entries}
    assert sorted(identities) == [1, 2, 3, 4]


def test_the_generated_main_is_short_and_fits_depthais_own_stubs(nested, tmp_path):
    flags = [
        "--check-untyped-defs",
        "--ignore-missing-imports",
        "--follow-imports=silent",
        f"--cache-dir={tmp_path / 'cache'}",
    ]
    for command in (["mypy", "--config-file=", *flags], ["ruff", "check", "--isolated", "--no-cache", "--select", "F"]):
        done = subprocess.run(
            [sys.executable, "-m", *command, "main.py"], cwd=nested[1], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
    assert len((nested[1] / "main.py").read_text().splitlines()) < 100
    for path in (nested[1] / "main.py", *(nested[1] / "oak").rglob("*.py")):
        ast.parse(path.read_text(), feature_version=(3, 9))


@pytest.mark.parametrize(
    ("file", "right", "wrong", "words"),
    [
        ("scripts/crop.py", "lambda each: -each.confidence", "lambda each: each.confidence", "for 'color', it gives"),
        ("scripts/suppress.py", ">= min_score", ">= 0.8", "it misses the source's class 1"),
        (
            "messages.py",
            "(k.imageCoordinates.x, k.imageCoordinates.y,",
            "(k.imageCoordinates.y, k.imageCoordinates.x,",
            "keypoints",
        ),
        (
            "reader.py",
            "entry.update(self._entry(message))",
            "entry.update(self._entry(None))",
            "fails when it is simulated",
        ),
    ],
)
def test_an_application_with_a_seeded_fault_is_refused(tmp_path, monkeypatch, file, right, wrong, words):
    def prove(whole, folder, real=oak_app.prove_application):
        text = (folder / "oak" / file).read_text()
        assert right in text
        (folder / "oak" / file).write_text(text.replace(right, wrong))
        real(whole, folder)

    monkeypatch.setattr(oak_app, "prove_application", prove)
    with pytest.raises(edgedeploy.EdgeDeployError, match=words):
        packaged(two_models(tmp_path), tmp_path)
    assert not (tmp_path / "app").exists()


def test_predict_on_a_camera_gives_what_the_simulator_does(shared, scene, tmp_path):
    build, picture = auto_build(shared, "yolo11_seg", "oak-d", tmp_path), shared / "shapes/images/val/002.jpg"
    outputs = build.emulator.run(build.prepare({"images": picture}))
    scene(3, {name: array.astype("float16") for name, array in outputs.items()}, inputs=1)
    assert_same_detections(*(build.predict(picture, device=device)[0]["detections"] for device in ("oak", None)))


def test_a_head_of_the_recipes_own_does_not_bring_back_the_classes_that_the_task_leaves_out(tmp_path):
    rows = [[[[0, 0, 0.9, 0.1, 0.1, 0.5, 0.5], [0, 1, 0.8, 0.5, 0.5, 0.9, 0.9]]]]
    keys = {"inputs.x.image": {}, "head": {"parser": "ssd", "classes": ["cat", "dog"]}, "task.only": ["dog"]}
    _, app = packaged(constant_model(tmp_path, {"y": rows}), tmp_path, **keys)
    tiles().save(tmp_path / "a.png")
    assert [each["label"] for each in simulated(app, tmp_path / "a.png")[0]["detections"]] == ["dog"]
