"""An archive's head for each kind of task, as depthai's parsers and depthai-nodes' own read it."""

import dataclasses
import json
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from filelock import FileLock

import edgedeploy
from edgedeploy.packaging.api import package
from edgedeploy.support.paths import environments_root
from edgedeploy.support.workers.pythons import uv_binary
from edgedeploy_oak.heads import detectors, other_kinds
from tests.support.cli import cli
from tests.support.detectors import auto_build
from tests.support.tasks import constant_model
from tests.tasks.test_kinds import KINDS, TEXT, heatmaps

HALVES = np.tile(np.repeat([0.2, 0.7], 8), (1, 1, 8, 1))
# The task, its output, the parser, and whether the build's own blob serves.
CASES = {
    "logits": (
        {"kind": "classification", "scores": {"activation": "softmax"}},
        [[1, 3, 2]],
        "ClassificationParser",
        True,
    ),
    "pooled": (
        {"kind": "classification", "labels": [*"abc"]},
        np.reshape([0.1, 0.7, 0.2], (1, 3, 1, 1)),
        "ClassificationParser",
        True,
    ),
    "one logit": (
        {"kind": "classification", "scores": {"activation": "sigmoid"}},
        [[2]],
        "ClassificationParser",
        False,
    ),
    "planes": ({"kind": "segmentation"}, np.concatenate([HALVES, 1 - HALVES], 1), "SegmentationParser", True),
    "one plane": ({"kind": "segmentation", "min_score": 0.6}, HALVES, "SegmentationParser", False),
    "keypoints": (*KINDS["keypoints"][:2], "KeypointParser", False),
    "heatmaps": ({"kind": "keypoints", "heatmaps": "y"}, heatmaps(), "KeypointParser", False),
    "depth": (*KINDS["depth"][:2], "MapOutputParser", True),
    "embedding": (*KINDS["embedding"][:2], "EmbeddingsParser", True),
    "text": (TEXT | {"scores": {"activation": "softmax"}}, 9 * KINDS["text"][1], "ClassificationSequenceParser", True),
    "text_regions": (
        {"kind": "text_regions"},
        np.pad(np.full((1, 1, 12, 30), 0.9), [(0, 0), (0, 0), (10, 10), (17, 17)]),
        "PPTextDetectionParser",
        True,
    ),
}
WITH_DEPTHAI_NODES = """
import datetime, sys, depthai as dai, numpy as np
from depthai_nodes.node import ParserGenerator
archive, tensors = dai.NNArchive(sys.argv[1]), np.load(sys.argv[2])
with dai.Pipeline(createImplicitDevice=False) as pipeline:
    generator = pipeline.create(ParserGenerator)
    head, inputs = archive.getHeadConfig(), archive.getConfigV1().model.inputs
    native = pipeline.create(generator._getNativeParserClass(head.parser))
    native.setNNArchiveHead(head)
    native.setRunOnHost(True)
    parsers = [native, generator._createHostParser(pipeline, head.parser, head, inputs)]
    queues = [(each.input.createInputQueue(), each.out.createOutputQueue()) for each in parsers]
    pipeline.start()
    for requests, answers in queues:
        message = dai.NNData()
        message.setTransformation(dai.ImgTransformation(*archive.getInputSize()))
        for name in tensors:
            message.addTensor(name, tensors[name])
        requests.send(message)
        assert answers.get(datetime.timedelta(seconds=20)) is not None
"""


@pytest.fixture(scope="module")
def with_depthai_nodes():
    """It pins an OpenCV of its own, and one that wants a display."""
    folder = environments_root() / "tests-depthai-nodes0.7"
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            subprocess.run(
                [
                    uv_binary(),
                    "pip",
                    "install",
                    "-q",
                    "--python",
                    sys.executable,
                    "--target",
                    folder,
                    "--no-deps",
                    "depthai-nodes==0.7.0",
                ],
                check=True,
            )
            (folder / "ready").touch()
    return {"PYTHONPATH": str(folder), "DEPTHAI_TELEMETRY": "0"}


def built(folder, task, output):
    model = constant_model(folder, {"y": np.array(output)})
    return edgedeploy.build(model, "oak-d", folder / "out", settings={"task": task, "inputs.x.image": {}})


def contents(archive):
    with tarfile.open(archive) as files:
        return json.load(files.extractfile("config.json"))["model"], {
            each.name: files.extractfile(each).read() for each in files
        }


@pytest.mark.parametrize("name", CASES)
def test_each_kind_gets_a_head_that_is_proved_and_that_depthai_nodes_can_use(tmp_path, with_depthai_nodes, name):
    (task, output, parser, is_own), archive = CASES[name], tmp_path / "a.tar.xz"
    build = built(tmp_path, task, output)
    done = cli("package", build.folder, "--format", "nn-archive", "--out", archive)
    assert "3 of 3" in done.err, done.err
    model, files = contents(archive)
    assert (model["heads"][0]["parser"], files["model.blob"] == build.artifact.read_bytes()) == (parser, is_own)
    assert ("keypoint_scores" in [each["name"] for each in model["outputs"]]) == (parser == "KeypointParser")
    np.savez(tmp_path / "in.npz", x=np.zeros((1, 3, 32, 64), "uint8"))
    assert cli("run", archive, "--inputs", tmp_path / "in.npz", "--out", tmp_path / "y.npz").code == 0
    command = [sys.executable, "-c", WITH_DEPTHAI_NODES, archive, tmp_path / "y.npz"]
    done = subprocess.run(command, env=with_depthai_nodes, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("logits", {"is_softmax": True}),
        ("pooled", {"classes": [*"bca"]}),
        ("planes", {"background_class": True}),
        ("keypoints", {"scale_factor": 2}),
        ("depth", {"min_max_scaling": True}),
        ("text", {"remove_duplicates": False, "ignored_indexes": [1]}),
        ("text_regions", {"mask_threshold": 0.95}),
    ],
)
def test_a_head_that_gives_other_results_is_left_out_with_the_cause(tmp_path, monkeypatch, name, wrong):
    task, output, _, _ = CASES[name]

    def seeded(*arguments, real=other_kinds.ENDINGS[task["kind"]]):
        return dataclasses.replace(ending := real(*arguments), metadata=ending.metadata | wrong)

    monkeypatch.setitem(other_kinds.ENDINGS, task["kind"], seeded)
    done = cli(
        "package", built(tmp_path, task, output).folder, "--format", "nn-archive", "--out", tmp_path / "a.tar.xz"
    )
    assert ("has no head, since" in done.err, contents(tmp_path / "a.tar.xz")[0]["heads"]) == (True, None), done.err


def test_a_parser_that_loses_an_object_to_one_of_another_class_is_found_out(shared, tmp_path, monkeypatch):
    picture = shared / "faults/packages/oak_head_ignores_classes/picture.png"
    build = auto_build(shared, "yolo11", "oak-d", tmp_path, samples=str(picture))
    monkeypatch.setattr("edgedeploy_oak.heads.parsed.needs_classes", lambda task, columns: False)
    with pytest.raises(edgedeploy.EdgeDeployError, match="it misses the source's class 1"):
        package(build, "nn-archive", tmp_path / "a.tar.xz")


def test_a_class_agnostic_task_keeps_the_builds_blob_and_depthais_own_nms(shared, tmp_path):
    build = auto_build(shared, "yolo11", "oak-d", tmp_path, **{"task.nms_agnostic": True})
    package(build, "nn-archive", tmp_path / "a.tar.xz")
    model, files = contents(tmp_path / "a.tar.xz")
    assert (files["model.blob"], model["heads"][0]["metadata"]["iou_threshold"]) == (build.artifact.read_bytes(), 0.7)


def test_a_blob_gives_its_models_outputs_or_the_parsers_and_never_both(shared, tmp_path):
    build = edgedeploy.build(shared / "results/families/ultraface/recipe.yaml", "oak-d", tmp_path / "out")
    package(build, "nn-archive", tmp_path / "a.tar.xz")
    model, files = contents(tmp_path / "a.tar.xz")
    assert {port.name for port in build.manifest.device_outputs} == {port.name for port in build.manifest.outputs}
    assert (sorted(each["name"] for each in model["outputs"]), len(files)) == (model["heads"][0]["outputs"], 2)


def test_keypoints_in_the_wrong_place_are_found_out(shared, tmp_path, monkeypatch):
    build = auto_build(shared, "yolov8_pose", "oak-d", tmp_path, samples=str(shared / "shapes/images/val"))
    real = detectors._keypoints
    monkeypatch.setattr(detectors, "_keypoints", lambda op, points, *rest: real(op, points * 0.9, *rest))
    with pytest.raises(edgedeploy.EdgeDeployError, match="misplaces the keypoints"):
        package(build, "nn-archive", tmp_path / "a.tar.xz")


def test_a_detector_that_no_parser_can_read_is_packed_whole_with_the_reason(tmp_path):
    task = {"kind": "detection", "boxes": {"count": 4}, "scores": {"first": 4, "count": 1}, "angle": {"first": 5}}
    build = built(tmp_path, task | {"box_units": "pixels"}, [[[8, 8, 30, 20, 0.9, 0.3]]])
    assert (
        "no oriented boxes"
        in cli("package", build.folder, "--format", "nn-archive", "--out", tmp_path / "a.tar.xz").err
    )
    assert contents(tmp_path / "a.tar.xz")[0]["heads"] is None
