"""A build is verified, or unproven with a reason that each later command repeats."""

import numpy as np
import pytest

import edgedeploy
from tests.support.cli import cli
from tests.support.models import normal
from tests.support.projects import parse, project, small_project


def built(folder, text, samples=None, target="myriad", weights=None, **recipe):
    recipe = project(folder, parse(text, weights=weights), samples, **recipe)
    return edgedeploy.build(recipe, target, folder / "out")


def run(build, **inputs):
    np.savez(build.folder.parent / "in.npz", **inputs)
    done = cli("run", build.folder, "-i", build.folder.parent / "in.npz")
    assert done.code == 0, done.err
    return done.err


def test_a_sound_build_is_verified_and_runs_in_silence(tmp_path):
    done = cli("build", small_project(tmp_path), "-t", "myriad", "-o", tmp_path / "out")
    assert "\nVerified against" in done.out
    assert run(edgedeploy.Build.open(tmp_path / "out"), x=normal(1, 3, 8, 8)) == ""


def test_each_command_repeats_a_doubt(tmp_path):
    model = parse(
        "g (float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Mul(x, k) }", weights={"k": np.float32(-2e-5)}
    )
    recipe, out = project(tmp_path, model, inputs={"x": {"image": {"color": "rgb"}}}), tmp_path / "out"
    done = cli("build", recipe, "-t", "oak-d", "-o", out)
    assert (done.code, "\nUnproven" in done.out, "Verified" in done.out) == (0, True, False)
    for command in (
        ["run", out, "-i", out / "samples/0.npz"],
        ["package", out, "--format", "nn-archive", "-o", tmp_path / "a.tar.xz"],
        ["flash", out, "--dry-run"],
    ):
        done = cli(*command)
        assert done.code == 0, done.err
        assert "this build is unproven: on generated pictures, output 'y' is faint" in done.err


def test_an_output_that_the_samples_leave_constant_proves_nothing(tmp_path):
    build = built(tmp_path, "g (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }", {"x": -1 - abs(normal(1, 8))})
    assert "output 'y' is constant, at 0" in build.manifest.doubts[0]


def test_an_onnx_model_of_constants_is_unproven(tmp_path):
    build = built(tmp_path, "g (float[1, 8] x) => (int64[2] y) { y = Shape(x) }")
    assert "only returns constants: 'y'" in build.manifest.doubts[0]


def test_a_task_decides_in_fp16_too(tmp_path):
    text = "g (float[1, 2, 16, 16] x) => (float[1, 2, 16, 16] y) { y = Add(x, k) }"
    sample, weights = {"x": normal(1, 2, 16, 16) * 0.1}, {"k": np.float32(1000)}
    assert built(tmp_path / "plain", text, sample, weights=weights).artifact
    with pytest.raises(edgedeploy.EdgeDeployError, match="segmentation task's mask IoU"):
        built(tmp_path / "task", text, sample, weights=weights, task="segmentation")


def test_a_build_prints_its_tasks_result(tmp_path):
    done = cli("build", small_project(tmp_path, task="classification"), "-t", "myriad", "-o", tmp_path / "out")
    assert "top-1 agreement 100.0%, at least 90% (the classification task)" in done.out


SQUARED = "g (float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { [square] s = Mul(x, x) [cube] c = Mul(s, x) y = Sqrt(c) }"


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-nano"])
def test_run_warns_of_an_input_unlike_the_evidence_and_refuses_an_overflow(tmp_path, target):
    x = 1 + abs(normal(1, 3, 8, 8))
    build = built(tmp_path, SQUARED, {"x": x}, target)
    assert build.manifest.covered["x"] == pytest.approx((x.min(), x.max()))
    assert run(build, x=2 * x) == ""
    assert "input 'x' ranges from" in run(build, x=6 * x)
    with pytest.raises(
        edgedeploy.EdgeDeployError, match=r"'cube/Mul' \(Mul\) reaches .* overflows FP16, so output 'y'"
    ):
        build.run({"x": 30 * x})
    assert built(tmp_path / "again", SQUARED, {"x": 30 * x}, target).run({"x": 30 * x})["y"] == pytest.approx(
        (30 * x) ** 1.5, rel=0.01
    )


HASH = "g (int64[1, 4] id) => (float[1, 4, 2] y) { [hash] h = Mul(id, prime) r = Mod(h, size) y = Gather(table, r) }"
HASH_WEIGHTS = {"prime": np.int64(1_000_003), "size": np.int64(1000), "table": normal(1000, 2)}


def test_run_refuses_when_an_integer_wraps(tmp_path):
    build = built(tmp_path, HASH, {"id": np.array([[1, 20, 300, 2000]])}, weights=HASH_WEIGHTS)
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"'hash/Mul' \(Mul\) reaches 4,000,012,000, which wraps"):
        build.run({"id": np.array([[1, 2, 3, 4000]])})


def test_without_samples_ids_are_tried_across_their_range(tmp_path):
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"integer-overflow.*on generated data.*\n.*set `samples:`"):
        built(tmp_path, HASH, weights=HASH_WEIGHTS)
    assert built(tmp_path, HASH, target="trt", weights=HASH_WEIGHTS).manifest.covered["id"][1] == 2**31 - 1


def test_indices_that_a_model_holds_in_floats_are_carried_exactly(tmp_path):
    text = """g (float[1, 5000] x) => (float[1, 1] y) { best = ArgMax<axis = 1>(x) y = Cast<to = 1>(best) }"""
    x = np.zeros((1, 5000), "float32")
    x[0, 4099] = 1
    assert built(tmp_path, text, weights={}).run({"x": x})["y"].tolist() == [[4099]]


def test_yolox_in_int8_keeps_its_best_score(shared, tmp_path):
    case, name = shared / "cases/models/yolox_nms", "main01_grid_output"
    settings = {"outputs": [name], "precision": "int8"}
    build = edgedeploy.build(case / "recipe.yaml", "jetson-orin", tmp_path, settings=settings)
    table = build.run(build.sample()[0])[name][0]
    assert (table[:, 4] * table[:, 5:].max(1)).max() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_nms_inside_an_if_stays_on_the_device_with_a_cap_that_the_recipe_asks_for(shared, tmp_path, target):
    case = shared / "cases/traps/nms_inside_if"
    build = edgedeploy.build(
        case / "recipe.yaml", target, tmp_path, settings={"nms": {"mode": "tensor", "candidates": 1024}}
    )
    assert not build.manifest.host_ops
    assert build.manifest.sets[0].score == "d"
    assert [cap.candidates for cap in build.manifest.nms_caps] == [1024]
