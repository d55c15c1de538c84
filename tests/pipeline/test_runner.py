import dataclasses
import threading

import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph import Graph, rewrite
from edgedeploy.pipeline import runner
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.support.errors import ModelError
from edgedeploy_myriad.capabilities import MyriadCapabilities
from tests.support.cli import cli
from tests.support.projects import small_project


@pytest.fixture
def executed(monkeypatch):
    names = []
    for name, real in runner.FUNCTIONS.items():
        monkeypatch.setitem(runner.FUNCTIONS, name, lambda *a, name=name, real=real: names.append(name) or real(*a))
    return names


def test_a_build_executes_exactly_the_steps_that_plan_prints(tmp_path, executed):
    recipe = small_project(tmp_path)
    printed = [step["name"] for step in cli("plan", recipe, "-t", "myriad", "--json").json["steps"]]
    assert executed == []
    edgedeploy.build(recipe, "myriad", tmp_path / "out", cache=False)
    assert sorted(executed) == sorted(printed)
    assert [name for name in executed if name != "reference"] == [name for name in printed if name != "reference"]


def test_check_runs_the_plan_once_as_far_as_the_split(tmp_path, executed):
    assert cli("check", small_project(tmp_path), "-t", "myriad").code == 0
    assert executed == ["import", "recognise", "normalise", "decode", "legalise", "split"]


def test_targets_share_the_steps_that_no_target_bears_on(tmp_path, executed):
    result = cli("build", small_project(tmp_path), "-t", "myriad", "-t", "trt", "-o", tmp_path / "out", "--no-cache")
    assert result.code == 0
    assert [executed.count(name) for name in ("import", "normalise", "legalise")] == [1, 1, 2]


def test_no_result_of_a_step_can_be_changed(tmp_path):
    with Session() as session:
        results = run(session.plan(load_recipe(small_project(tmp_path)), "myriad"), session, "compile")
    assert len(results) == 9
    for value in results.values():
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(value, dataclasses.fields(value)[0].name, None)


def with_a_sine(graph):
    return rewrite(graph, lambda op, node: op.Sin(op.copy(node)[0]) if node.op == "Conv" else None)


def with_another_output(graph):
    return Graph(graph.inputs, {"y": graph.nodes[0].output})


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (with_a_sine, "made node 'conv' .Sin. illegal: Myriad X has no Sin"),
        (with_another_output, "changed the outputs"),
    ],
)
def test_a_pass_that_breaks_its_promise_is_refused(tmp_path, monkeypatch, fault, message):
    monkeypatch.setattr(MyriadCapabilities, "polish", lambda self, graph, journal: fault(graph))
    with pytest.raises(ModelError, match=f"polishing for Myriad X {message}"):
        edgedeploy.build(small_project(tmp_path), "myriad", tmp_path / "out", cache=False)


def test_the_source_runs_while_the_model_is_lowered(tmp_path, monkeypatch):
    both = threading.Barrier(2, timeout=60)
    for name in ("reference", "legalise"):
        real = runner.FUNCTIONS[name]
        monkeypatch.setitem(runner.FUNCTIONS, name, lambda *needs, real=real: (both.wait(), real(*needs))[1])
    assert edgedeploy.build(small_project(tmp_path), "myriad", tmp_path / "out", cache=False).manifest.checks


@pytest.mark.parametrize(("code", "compiles"), [("compile-timeout", 1), ("precision-loss", 2)])
def test_only_a_fallback_of_the_plan_runs_a_step_again(tmp_path, monkeypatch, executed, code, compiles):
    def fail(*needs):
        raise ModelError(code, "it failed")

    monkeypatch.setitem(runner.FUNCTIONS, "verify", fail)
    steps = cli("plan", recipe := small_project(tmp_path), "-t", "myriad", "--json").json["steps"]
    assert [step["fallbacks"] for step in steps if step["name"] == "compile"] == [["search_every_sample"]]
    with pytest.raises(ModelError, match="it failed"):
        edgedeploy.build(recipe, "myriad", tmp_path / "out", cache=False)
    assert [executed.count(name) for name in ("reference", "precision", "compile")] == [1, 1, compiles]


def test_plan_runs_no_step_under_auto(tmp_path, executed):
    assert cli("plan", small_project(tmp_path), "-t", "oak-d", "--auto").code == 0
    assert executed == []


PLUG_IN = """
import numpy as np
from edgedeploy.sources import Imported, Reference
from onnx import helper, numpy_helper, save

claims = lambda path: path.read_bytes().startswith(b"GAIN ")
gain = lambda located: np.float32(located.path.read_text().split()[1])
tool_versions, warm = lambda located: {}, lambda located: None

def import_model(located, request, folder):
    x, y = (helper.make_tensor_value_info(name, 1, [1, 8]) for name in "xy")
    weight = numpy_helper.from_array(np.array(gain(located)), "gain")
    graph = helper.make_graph([helper.make_node("Mul", ["x", "gain"], ["y"])], "gain", [x], [y], [weight])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "model.onnx")
    return Imported("model.onnx", ("y",))

def reference_outputs(located, request, feeds):
    return Reference("the plug-in's runtime", [{"y": feed["x"] * gain(located)} for feed in feeds])
"""


def test_a_plug_in_adds_a_source_format(tmp_path, monkeypatch):
    (info := tmp_path / "gains-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: gains\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[edgedeploy.sources]\ngain = gains\n")
    (tmp_path / "gains.py").write_text(PLUG_IN)
    (tmp_path / "model.gain").write_text("GAIN 3")
    monkeypatch.syspath_prepend(tmp_path)
    build = edgedeploy.build(tmp_path / "model.gain", "jetson-orin", tmp_path / "out")
    assert build.manifest.reference == "the plug-in's runtime"
    assert build.run({"x": np.ones((1, 8), "float32")})["y"].tolist() == [[3] * 8]
