import dataclasses

import pytest

import edgedeploy
from edgedeploy.graph import Graph, rewrite
from edgedeploy.pipeline import steps
from edgedeploy.pipeline.recipes import load_recipe
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.session import Session
from edgedeploy.support.errors import ModelError
from edgedeploy_myriad.capabilities import MyriadCapabilities
from tests.support.cli import cli
from tests.support.projects import small_project


@pytest.fixture
def executed(monkeypatch):
    names = []
    for name, real in steps.FUNCTIONS.items():
        monkeypatch.setitem(steps.FUNCTIONS, name, lambda *a, name=name, real=real: names.append(name) or real(*a))
    return names


def test_a_build_executes_exactly_the_steps_that_plan_prints(tmp_path, executed):
    recipe = small_project(tmp_path)
    printed = [step["name"] for step in cli("plan", recipe, "-t", "myriad", "--json").json["steps"]]
    assert executed == []
    edgedeploy.build(recipe, "myriad", tmp_path / "out", cache=False)
    assert executed == printed


def test_check_runs_the_plan_once_as_far_as_the_split(tmp_path, executed):
    assert cli("check", small_project(tmp_path), "-t", "myriad").code == 0
    assert executed == ["import", "normalise", "legalise", "split"]


def test_targets_share_the_steps_that_no_target_bears_on(tmp_path, executed):
    result = cli("build", small_project(tmp_path), "-t", "myriad", "-t", "trt", "-o", tmp_path / "out", "--no-cache")
    assert result.code == 0
    assert [executed.count(name) for name in ("import", "normalise", "legalise")] == [1, 1, 2]


def test_no_result_of_a_step_can_be_changed(tmp_path):
    with Session() as session:
        results = run(session.plan(load_recipe(small_project(tmp_path)), "myriad"), session, "compile")
    assert len(results) == 6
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
