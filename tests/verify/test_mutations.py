"""Seeded faults in real models. Each that changes what a user would read must fail verification."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import edgedeploy
from edgedeploy.graph.export import export
from edgedeploy.graph.load import load
from edgedeploy.passes import lower
from edgedeploy.passes.precision.emulate import emulate
from edgedeploy.pipeline import runner
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.verify import levels
from edgedeploy.verify.fidelity import Miscompilation, behind_decisions, differing
from edgedeploy.verify.fp32 import judge_in_fp32
from edgedeploy_myriad.compiling import local
from tests.support.mutations import Classes, Detections, Landmarks, Mask, Ranking, zeroed_column

SEEDS = 5
# The model, its reader, and how many of its faults change the reading. docs/verification.md gives the sum.
MODELS = {
    "models/keyword_spotting": (Classes("dense"), 22),
    "models/visual_wake_words": (Classes("dense"), 20),
    "ranked": (Ranking("best"), 30),
    "models/selfie_segmentation": (Mask("activation_10"), 6),
    "models/face_landmark": (Landmarks("conv2d_21", 192, 1404), 40),
    "detectors/yolo11": (Detections(), 38),
    "detectors/yolo11_seg": (Detections(), 18),
    "detectors/yolov8_pose": (Detections(keypoints=True), 32),
    "detectors/yolo11_nms": (Detections(kept=True), 38),
    "detectors/yolo26": (Detections(kept=True), 32),
}


def detector(shared, name):
    pictures = sorted((shared / "shapes/images/val").iterdir())[:2]
    settings = {
        "inputs.images.image": {"color": "rgb", "scale": 255, "resize": "stretch"},
        "samples": list(map(str, pictures)),
    }
    settings["nms.candidates"] = 40  # so that the tail is short
    return shared / "cases" / name / "model.onnx", settings


def with_top_five(shared, folder):
    """The keyword spotter, ending in the indices of its five best classes."""
    built = edgedeploy.build(shared / "cases/models/keyword_spotting/recipe.yaml", "jetson-nano", folder / "plain")
    model = onnx.load(built.folder / "model.onnx")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([5]), "five"))
    model.graph.node.append(onnx.helper.make_node("TopK", ["dense", "five"], ["values", "best"]))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("best", onnx.TensorProto.INT64, [1, 5]))
    onnx.save(model, folder / "ranked.onnx")
    return folder / "ranked.onnx", {"samples": str(built.folder / "samples/0.npz")}


def source_of(shared, name, folder):
    if name == "ranked":
        return with_top_five(shared, folder)
    return detector(shared, name) if name.startswith("detectors") else (shared / "cases" / name / "recipe.yaml", {})


def is_refused(check, *arguments):
    try:
        check(*arguments)
    except edgedeploy.EdgeDeployError as error:
        assert error.code == "mismatch"
        return True
    return False


def is_caught_in_the_artifact(subject, outputs, sound):
    """As in a backend, outputs behind no choice are also held closely to the `sound` ones."""
    suspect = set(differing(sound[0], outputs[0])) - behind_decisions(subject.lowered.device)
    run = levels.LevelRun("the blob", "emulated", outputs, fault=Miscompilation(None) if suspect else None)
    return is_refused(levels.check_artifact, subject, run, [])


@pytest.mark.parametrize("name", MODELS)
def test_every_fault_that_a_user_would_read_is_caught(shared, tmp_path, name):
    (reader, count), (source, settings) = MODELS[name], source_of(shared, name, tmp_path)
    with Session() as session:
        plan = session.plan(load_recipe(str(source), sets=settings), "myriad")
        rounded = runner.run(plan, session, "precision")["precision"]
    subject, sound = rounded.subject, rounded.result.graph
    right = subject.run_device(emulate(sound, "fp16", typed=False))
    assert not is_caught_in_the_artifact(subject, right, right)

    def is_read(outputs):
        return any(map(reader.differ, subject.reference.outputs, outputs))

    caught = {}
    for fault, seed in ((fault, seed) for fault in reader.faults for seed in range(SEEDS)):
        wrong = fault(subject.lowered.device, reader, np.random.default_rng(seed))
        rewritten = replace(subject, lowered=replace(subject.lowered, device=wrong))
        if is_read(outputs := levels.run_lowered(rewritten, [])):
            caught["rewrite", fault.__name__, seed] = is_refused(
                levels.check_lowered, rewritten, outputs, judge_in_fp32(rewritten, "", outputs), []
            )
        given = subject.run_device(emulate(fault(sound, reader, np.random.default_rng(seed)), "fp16", typed=False))
        if is_read(subject.finish(given)):
            caught["vendor", fault.__name__, seed] = is_caught_in_the_artifact(subject, given, right)
    assert [key for key, refused in caught.items() if not refused] == []
    assert len(caught) == count


def without_a_score(graph):
    class ScoreColumn:
        def integers(self, _):
            return 4

    return zeroed_column(graph, Detections(), ScoreColumn())


def test_a_build_whose_rewrite_zeroes_a_score_beside_pixel_boxes_is_refused(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(lower, "optimise", lambda graph, *_: without_a_score(graph))
    source, settings = detector(shared, "detectors/yolo11")
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"output 'output0'.*'legalise'"):
        edgedeploy.build(source, "myriad", tmp_path / "out", settings=settings, cache=False)


def test_a_build_whose_compiler_zeroes_a_score_beside_pixel_boxes_is_refused(shared, tmp_path, monkeypatch):
    def faulty(path, folder, deadline):
        graph = load(path, verbatim=True)
        if "output0" in graph.outputs:
            export(without_a_score(graph), 15).save(path := tmp_path / "faulty.onnx")
        return convert(path, folder, deadline)

    convert = local.convert
    monkeypatch.setattr(local, "convert", faulty)
    monkeypatch.setattr("edgedeploy_myriad.compiling.failures.SEARCH_SECONDS", 0)  # no node is to blame
    source, settings = detector(shared, "detectors/yolo11")
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"in the blob.*output 'output0'.*'compile'"):
        edgedeploy.build(source, "myriad", tmp_path / "out", settings=settings, cache=False)
