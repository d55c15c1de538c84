import subprocess
import sys

import numpy as np
import pytest

from edgedeploy import __version__
from tests.support.cli import cli
from tests.support.models import assert_same, normal, reference
from tests.support.projects import parse, project, small_net, small_project


@pytest.fixture(autouse=True)
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return small_project(tmp_path / "net")


def test_help_imports_no_numerical_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "edgedeploy", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "compare" in done.stdout) == (0, True)
    assert not imported & {"numpy", "onnx", "onnxruntime", "tensorflow", "PIL"}


def test_version():
    assert cli("--version").out == f"edgedeploy {__version__}\n"


def test_build_then_run(tmp_path):
    built = cli("build", "net/model.onnx", "--target", "myriad")
    assert built.out.startswith("build/model/myriad/model.blob"), built
    assert "No device has run the blob" in built.out
    assert "compiling" in built.err
    x = {"x": normal(1, 3, 8, 8)}
    np.savez("in.npz", **x)
    ran = cli("run", "build/model/myriad", "--inputs", "in.npz", "--out", "out.npz")
    assert "Simulated the blob" in ran.out
    assert_same(dict(np.load("out.npz")), reference(small_net(), x), 2e-3)


def test_several_recipes_and_targets_build_side_by_side_and_one_failure_stops_none(tmp_path, recipe):
    other = project(tmp_path / "wide", small_net(1), precision="fp32")
    result = cli("build", recipe, other, "-t", "myriad", "-t", "trt", "--jobs", 2, "--out", "all", "--json")
    assert result.code == 1
    assert [each.get("artifact") or each["error"]["code"] for each in result.json] == [
        "blob", "engine", "unsupported-precision", "engine",
    ]  # fmt: skip
    assert (tmp_path / "all" / "wide" / "trt" / "model.engine").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("build absent.onnx -t trt", 2, "absent.onnx"),
        ("build net/model.onnx -t myraid", 2, "did you mean 'myriad'"),
        ("build net/model.onnx -t trt --set presision=fp16", 2, "did you mean 'precision'"),
        ("build net/model.onnx", 2, "--target"),
        ("build net/model.onnx -t myriad --set precision=int8", 1, "Myriad X cannot run int8"),
        ("run net", 2, "not a build folder"),
    ],
)
def test_an_error_has_its_exit_code_and_no_traceback(arguments, code, message):
    result = cli(*arguments.split())
    assert (result.code, message in result.err, "Traceback" in result.err, result.out) == (code, True, False, ""), (
        result
    )


def test_verbose_has_the_traceback_and_json_has_the_error():
    result = cli("build", "absent.onnx", "-t", "trt", "--verbose", "--json")
    assert "Traceback" in result.err
    assert result.json["error"]["exit_code"] == 2


def test_a_fault_of_our_own_points_to_a_log(monkeypatch, recipe):
    monkeypatch.setattr("edgedeploy.passes.lower.legalise", None)
    result = cli("check", recipe, "-t", "trt")
    assert (result.code, "error[internal]" in result.err, "Traceback" in result.err) == (1, True, False)


def test_control_characters_in_a_name_do_not_reach_the_terminal(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\x1b[2J[bold]"
    result = cli("inspect", project(tmp_path / "odd", model))
    assert r"x\x1b[2J[bold]" in result.out


def test_plan_lists_the_steps(recipe):
    steps = [step["name"] for step in cli("plan", recipe, "-t", "oak", "--json").json["steps"]]
    assert steps == [
        "import",
        "recognise",
        "normalise",
        "decode",
        "legalise",
        "split",
        "reference",
        "precision",
        "compile",
        "verify",
        "publish",
    ]
    assert "shaves: 4" in cli("plan", recipe, "-t", "myriad", "--set", "shaves=4").out


def test_inspect_reads_a_model_a_blob_and_a_build(recipe):
    facts = cli("inspect", "net/model.onnx", "--json").json
    assert facts["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1, 3, 8, 8]}]
    assert (facts["operators"]["Conv"], facts["weights"]) == (1, 4 * 3 * 3 * 3)
    cli("build", recipe, "-t", "myriad", "-o", "out")
    assert "shaves: 6" in cli("inspect", "out/model.blob").out
    assert "hard_sigmoid_as_clip" in cli("inspect", "out").out


def test_targets_lists_backends_and_devices():
    names = {each["name"]: each["backend"] for each in cli("targets", "--json").json}
    assert {"trt": "trt", "jetson-orin": "trt", "oak-d-poe": "myriad", "ncs2": "myriad"}.items() <= names.items()


def test_doctor_gives_the_install_command_for_what_is_missing(monkeypatch):
    from edgedeploy.support import extras

    real = extras.version
    monkeypatch.setattr(extras, "version", lambda name: None if name == "tf2onnx" else real(name))
    (finding,) = [each for each in cli("doctor", "--json").json if each["subject"] == "TensorFlow sources"]
    assert not finding["ok"]
    assert "pip install" in finding["hint"] and "tf2onnx" in finding["hint"]
