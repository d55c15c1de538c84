"""From a trainer's export to its own predictor's detections, with only auto."""

import json
import re
import tarfile

import numpy as np
import onnx
import pytest

import edgedeploy
from edgedeploy.packaging.api import package
from edgedeploy.samples.frames import read_frame
from tests.support.cli import cli
from tests.support.detectors import DETECTORS, auto_build, expected_of, twin


def proven_head(build, folder):
    done = cli("package", build.folder, "--format", "nn-archive", "--out", folder / "net.tar.xz")
    assert done.code == 0, done.err
    agreed, compared = map(int, re.search(r"gives the source's detections: (\d+) of (\d+)", done.err).groups())
    assert agreed >= 0.95 * compared > 0
    with tarfile.open(folder / "net.tar.xz") as archive:
        return json.load(archive.extractfile("config.json"))["model"]["heads"][0]


def assert_finds_the_same(build, expected):
    pairs = []
    for entry, wanted in zip(build.predict(list(expected)), expected.values(), strict=True):
        pairs += [(each, twin(each, entry["detections"])) for each in wanted if each["score"] > 0.5]
        assert [each for each in entry["detections"] if each["score"] > 0.5 and not twin(each, wanted)] == []
    assert pairs
    for wanted, got in pairs:
        assert got
        if "keypoints" in wanted:
            np.testing.assert_allclose(got["keypoints"], np.array(wanted["keypoints"])[:, :2], atol=3)
        if "mask_area" in wanted:
            assert got["mask"].sum() == got["mask_area"] == pytest.approx(wanted["mask_area"], rel=0.05)


@pytest.mark.parametrize("target", ["oak-d", "jetson-orin"])
@pytest.mark.parametrize("name", DETECTORS)
def test_predict_finds_what_the_trainer_does_and_nothing_else(shared, tmp_path, name, target):
    build = auto_build(shared, name, target, tmp_path)
    assert not build.manifest.doubts
    assert_finds_the_same(build, expected_of(shared, name))
    inputs, outputs = build.sample()
    assert {key: array.shape for key, array in build.run(inputs).items()} == {
        key: array.shape for key, array in outputs.items()
    }
    if target == "oak-d":
        assert proven_head(build, tmp_path)["metadata"]["classes"] == list(build.manifest.task.labels)


@pytest.mark.parametrize("name", DETECTORS)
def test_nms_in_the_engine_gives_the_same_detections_in_each_row_of_a_batch(shared, tmp_path, name):
    build = auto_build(shared, name, "jetson-orin", tmp_path, nms="native", batch=2)
    assert not build.manifest.host_ops
    assert_finds_the_same(build, expected := expected_of(shared, name))
    (port,), paths = build.manifest.inputs, list(expected)[:2]
    frames = {port.name: np.concatenate([read_frame(path, port)[:1] for path in paths])}
    assert build.run(frames).keys() == build.sample()[1].keys()
    tensors = build.run_and_decode(frames, None)
    if name != "yolo11_nms":  # whose own NMS it is
        assert (tensors["decoded: complete_above"] < 0.25).all()
        tensors = {key: array for key, array in tensors.items() if key.startswith("decoded: ")}
    for path, found in zip(paths, build.decoder.results(tensors, 0.25), strict=True):
        assert found.classes.tolist() == [each["class"] for each in build.predict(path)[0]["detections"]]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"scores": {"first": 5}}, "other classes or scores"),
        ({"box_format": "xywh"}, "other boxes"),
        ({"scores": {"first": 3}}, "its scores would range"),
    ],
)
def test_a_task_that_reads_the_wrong_columns_is_refused(shared, tmp_path, wrong, words):
    task = {"kind": "detection", "axis": 1, "boxes": {}, "scores": {"first": 4}, "box_format": "cxcywh"}
    settings = {"inputs.images.image": {"scale": 255}, "samples": str(shared / "shapes/images/val")}
    with pytest.raises(edgedeploy.EdgeDeployError, match=words):
        edgedeploy.build(
            shared / "cases/detectors/yolo11/model.onnx",
            "jetson-orin",
            tmp_path,
            settings=settings | {"task": task | wrong},
        )


def anonymous(shared, name):
    model = onnx.load(shared / "cases/detectors" / name / "model.onnx")
    names = {port.name: f"t{index}" for index, port in enumerate([*model.graph.input, *model.graph.output])}
    for port in (*model.graph.input, *model.graph.output):
        port.name = names[port.name]
    weights = {each.name for each in model.graph.initializer}
    del model.graph.value_info[:]
    for node in model.graph.node:
        node.name = ""
        for side in (node.input, node.output):
            side[:] = [
                each if each in weights or not each else names.setdefault(each, f"t{len(names)}") for each in side
            ]
    return model


def test_no_name_plays_a_part(shared, tmp_path):
    onnx.save(anonymous(shared, "yolov8_pose"), tmp_path / "resnet50.onnx")
    build = edgedeploy.build(tmp_path / "resnet50.onnx", "oak-d", tmp_path / "out", settings={"auto": True})
    assert_finds_the_same(build, expected_of(shared, "yolov8_pose"))


def test_without_metadata_the_preprocessing_is_asked_for_and_the_head_is_still_found(shared, tmp_path):
    model = anonymous(shared, "yolo11")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "net.onnx")
    (tmp_path / "labels.txt").write_bytes("\ufeffdisc\r\nsquare\r\ntriangle\r\n\r\n".encode())
    command = ["build", tmp_path / "net.onnx", "-t", "oak-d", "--auto", "--out", tmp_path / "out"]
    refused = cli(*command)
    assert refused.code == 2
    assert re.search(r"auto-unknown.*mean and scale.*\n.*--set 'inputs.t0.image=", refused.err)
    assert cli(*command, "--set", "inputs.t0.image={scale: 255, resize: letterbox, fill: 114}").code == 0
    build = edgedeploy.Build.open(tmp_path / "out")
    assert_finds_the_same(build, expected_of(shared, "yolo11"))
    assert proven_head(build, tmp_path)["metadata"]["subtype"] == "yolov8"


def test_init_writes_what_auto_assumes_and_a_plain_build_points_to_it(shared, tmp_path):
    model = shared / "cases/detectors/yolo11/model.onnx"
    assert cli("init", model, "--out", tmp_path).code == 0
    recipe = tmp_path / "recipe.yaml"
    assert "mean:" not in recipe.read_text()
    recipe.write_text(recipe.read_text().replace("auto: true", "auto: false"))
    assert_finds_the_same(edgedeploy.build(recipe, "oak-d", tmp_path / "out"), expected_of(shared, "yolo11"))
    assert "so --auto can fill in" in cli("build", model, "-t", "oak-d", "--out", tmp_path / "plain").out


def test_the_recipes_own_keys_win(shared, tmp_path):
    own = {"task.labels": ["a", "b", "c"], "task.nms_iou": 0.5, "inputs.images.image.resize": "stretch"}
    manifest = auto_build(shared, "yolo11", "oak-d", tmp_path, **own).manifest
    assert (manifest.task.labels, manifest.task.nms_iou, manifest.inputs[0].image.resize) == (
        ("a", "b", "c"),
        0.5,
        "stretch",
    )
    assert not any("assumed task.labels" in note for note in manifest.notes)


def test_a_head_that_the_user_wrote_is_held_against_the_whole_model(shared, tmp_path):
    source = shared / "cases/detectors/yolov5n/model.onnx"
    grids = [node.output[0] for node in onnx.load(source).graph.node if node.op_type == "Conv"][-3:]
    anchors = [[[10, 13], [16, 30], [33, 23]], [[30, 61], [62, 45], [59, 119]], [[116, 90], [156, 198], [373, 326]]]
    rename = {name: f"output{index}_yolov5" for index, name in enumerate(grids, 1)}
    settings = {"rename": rename, "outputs": list(rename.values()), "inputs.images.image": {"scale": 255}}
    settings |= {
        "samples": str(shared / "images/astronaut.png"),
        "head": {"parser": "yolo", "subtype": "yolov5", "anchors": anchors},
    }
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"(?s)head does not fit.*logits.*add --auto"):
        edgedeploy.build(source, "oak-d", tmp_path / "out", settings=settings)
    sigmoids = [node.output[0] for node in onnx.load(source).graph.node if node.op_type == "Sigmoid"][-3:]
    task = {"kind": "detection", "boxes": {"output": sigmoids}, "objectness": {"output": sigmoids, "first": 4}}
    task |= {"scores": {"output": sigmoids, "first": 5}, "axis": -1}
    grid = {"centre": "doubled", "size": "doubled_squared", "anchors": anchors[::-1]}
    settings |= {"rename": {}, "outputs": sigmoids, "head": None, "task": task | {"grid": grid}}
    with pytest.raises(edgedeploy.EdgeDeployError, match="other boxes than the YOLO head"):
        edgedeploy.build(source, "oak-d", tmp_path / "out", settings=settings)


def test_the_parser_may_keep_boxes_that_the_models_own_list_has_no_room_for(shared, tmp_path):
    settings = {"auto": True, "nms": {"max_results": 3}}
    build = edgedeploy.build(
        shared / "cases/detectors/yolo11_nms/model.onnx", "oak-d", tmp_path / "out", settings=settings
    )
    assert proven_head(build, tmp_path)["parser"] == "YOLO"


def test_wrong_anchors_in_a_head_are_found_out(shared, tmp_path):
    build = auto_build(shared, "yolov5n", "oak-d", tmp_path)
    head = build.manifest.settings["head"]
    settings = build.manifest.settings | {"head": head | {"anchors": head["anchors"][::-1]}}
    wrong = edgedeploy.Build(build.folder, build.manifest.model_copy(update={"settings": settings}))
    with pytest.raises(edgedeploy.EdgeDeployError, match="would decode this build wrongly"):
        package(wrong, "nn-archive", tmp_path / "net.tar.xz")


def test_an_object_detection_export_goes_to_an_archive_that_decodes(shared, tmp_path):
    source = shared / "cases/reports/object_detection_export/saved_model"
    assert (
        proven_head(edgedeploy.build(source, "oak-d", tmp_path / "out", settings={"auto": True}), tmp_path)["parser"]
        == "SSD"
    )


def test_so_does_tflites_detection_operator(shared, tmp_path):
    settings = {"auto": True, "outputs": [f"TFLite_Detection_PostProcess{port}" for port in ("", ":1", ":2", ":3")]}
    build = edgedeploy.build(
        shared / "cases/models/traffic_ssd_quantised/recipe.yaml", "oak-d", tmp_path / "out", settings=settings
    )
    assert proven_head(build, tmp_path)["parser"] == "SSD"


def test_a_task_that_the_user_wrote_gets_a_form_for_the_parser(shared, tmp_path):
    task = {"kind": "detection", "boxes": "boxes", "scores": {"output": "scores", "first": 1}, "box_units": "shares"}
    settings = {
        "auto": True,
        "task": task,
        "inputs.input.image": {"mean": 127, "scale": 128},
        "samples": str(shared / "images/astronaut.png"),
    }
    build = edgedeploy.build(shared / "cases/models/ultraface/model.onnx", "oak-d", tmp_path / "out", settings=settings)
    assert proven_head(build, tmp_path)["metadata"]["strides"] == [5, 8, 10]
