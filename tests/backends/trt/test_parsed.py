"""The network that the real parser makes, executed on the CPU."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph import downgrade
from edgedeploy.runtime.emulation import device_runner
from edgedeploy.support.errors import ModelError
from edgedeploy_trt.parsed import level
from tests.support.models import Const, normal, single_node
from tests.support.nvidia import build_model
from tests.support.projects import parse, project, small_net

HASH = parse(
    """hash (int64[1, 4] ids) => (float[1, 4] y) <int64 half = {40503}, int64 size = {1000}> {
        [mix] mixed = Mul(ids, half)
        bucket = Mod(mixed, size)
        y = Cast<to = 1>(bucket)
    }"""
)


def parsed_checks(build):
    return [check for check in build.manifest.checks if "parsed it" in check.level]


@pytest.mark.parametrize("target", ["rtx", "jetson-nano"])
def test_the_level_is_judged_and_says_whose_parser_it_was(target, tmp_path):
    build = build_model(tmp_path, small_net(), target)
    (check,) = parsed_checks(build)
    assert (check.label, check.passed, "TensorRT-RTX" in check.level) == ("emulated", True, True)
    assert any("stood in for that of TensorRT 8.2" in note for note in build.manifest.notes) == (target != "rtx")


def test_a_default_that_the_parser_reads_otherwise_is_written_and_would_be_caught(tmp_path, monkeypatch):
    model, _ = single_node("Trilu", normal(1, 6, 6), opset=17)
    assert parsed_checks(build_model(tmp_path, model, "rtx", precision="fp32"))[0].error == 0
    monkeypatch.setattr(downgrade, "_ALWAYS_WRITTEN", ())
    with pytest.raises(ModelError, match=r"parsed it, output 'y0'.*at node 'node' \(Trilu\), in layer"):
        build_model(tmp_path, model, "rtx", name="again", precision="fp32")


@pytest.mark.parametrize(
    "model",
    [
        single_node(
            "LSTM",
            normal(5, 1, 3),
            Const(normal(2, 8, 3)),
            Const(normal(2, 8, 2)),
            hidden_size=2,
            direction="bidirectional",
            opset=17,
        )[0],
        single_node("Selu", normal(2, 5), opset=17)[0],
        single_node("CumSum", normal(2, 5), Const(1), reverse=1, opset=17)[0],
    ],
)
def test_loops_and_defaults_are_executed_exactly(model, tmp_path):
    checks = parsed_checks(build_model(tmp_path, model, "rtx", precision="fp32"))
    assert checks and all(check.error < 1e-6 for check in checks)


@pytest.mark.parametrize("settings", [{"precision": "int8"}, {"batch": {"min": 1, "opt": 2, "max": 4}}])
def test_int8_and_ranges_are_executed(settings, tmp_path):
    recipe = project(tmp_path, small_net(), {"x": normal(1, 3, 8, 8)}, **settings)
    assert [check.passed for check in parsed_checks(edgedeploy.build(recipe, "rtx", tmp_path / "out"))] == [True]


def test_a_plugin_is_filled_in_by_its_reference(shared, tmp_path):
    build = edgedeploy.build(shared / "cases/field/ssd_nms/recipe.yaml", "jetson-nano", tmp_path / "out")
    assert b"NMS_TRT" in (build.folder / "model.onnx").read_bytes()
    assert {check.passed for check in parsed_checks(build)} == {True}


@pytest.mark.parametrize("has_parser", [True, False])
def test_integers_have_the_width_that_the_target_has(has_parser, tmp_path, monkeypatch):
    if not has_parser:
        monkeypatch.setattr(level, "parser_for", lambda library: None)
    small, large = ({"ids": np.int64([[1, 2, 3, last]])} for last in (4, 100_000))
    with pytest.raises(ModelError, match=r"node 'mix' \(Mul\) reaches 4,050,300,000, and TensorRT 8.5 computes"):
        edgedeploy.build(project(tmp_path, HASH, large), "jetson-xavier", tmp_path / "out")
    wide = edgedeploy.build(project(tmp_path, HASH, large), "jetson-orin", tmp_path / "wide")
    assert wide.run(large)["y"].tolist() == [[503, 6, 509, 0]]
    narrow = edgedeploy.build(project(tmp_path, HASH, small), "jetson-xavier", tmp_path / "narrow")
    wrapped = device_runner(narrow.folder, narrow.manifest, False)(narrow.prepare(large))
    assert wrapped["y"].tolist() == [[503, 6, 509, (4_050_300_000 - 2**32) % 1000]]
    with pytest.raises(ModelError, match="out-of-range"):
        narrow.run(large)
