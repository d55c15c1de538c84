"""Each case gives the results of its model's own code, as ../shared/tools/check_results.py judges them."""

import importlib
import os

import pytest

from tests.support.cli import cli

TARGETS = ["oak-d", "jetson-orin"]
# An application for every family on both targets would take a fifth of the suite's time. These have every kind of task.
SIMULATED = {
    "oak-d": ["embedding", "fastestdet", "omz-ssd-person", "ppocr-rec", "selfie", "yunet"],
    "jetson-orin": ["blazeface", "depth", "movenet", "ppocr-det"],
}


@pytest.fixture
def judge(shared, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(shared / "tools")
    checker = importlib.import_module("check_results")
    in_a_process = checker.cli

    def printed_by(*words):
        if words[0] == "simulate":  # the application writes to the process's own output
            return in_a_process(*words)
        done = cli(*words)
        assert done.code == 0, done.err
        return done.out

    def wrong(cases, target, via):
        verdicts = {}
        for case in cases:
            os.makedirs(scratch := tmp_path / via / case.name)
            verdicts[case.name] = checker.judge(case, target, via, scratch / "built")
        return {name: detail for name, (verdict, detail) in verdicts.items() if verdict != "right"}

    monkeypatch.setattr(checker, "cli", printed_by)
    return wrong


@pytest.mark.parametrize("target", TARGETS)
def test_the_families(shared, judge, target):
    cases = sorted((shared / "results/families").iterdir())
    assert (len(cases), judge(cases, target, "predict")) == (17, {})
    assert judge([shared / "results/families" / name for name in SIMULATED[target]], target, "simulate") == {}


@pytest.mark.parametrize("target", TARGETS)
def test_the_recipes_of_several_models(shared, judge, target):
    cases = sorted((shared / "results/pipelines").iterdir())
    assert (len(cases), judge(cases, target, "predict"), judge(cases, target, "simulate")) == (3, {}, {})
