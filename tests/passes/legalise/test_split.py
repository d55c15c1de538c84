import numpy as np
import onnx
import pytest

import edgedeploy
from edgedeploy.support.errors import ModelError
from tests.support.cli import cli
from tests.support.models import assert_same, normal
from tests.support.projects import by_ort, parse, project

FEEDS = {"x": normal(1, 2, 4, 4)}
# How often this loop runs depends on the data, so no device can take it.
HALVE = """[halve] small = Loop(trips, go, a) <body = b (int64 i, bool c, float[1, 2, 4, 4] s) => (bool d, float[] t) {
    t = Mul(s, half)
    most = ReduceMax<keepdims = 0>(t)
    d = Greater(most, half)
}>"""


def model_of(before, after):
    text = f"""g (float[1, 2, 4, 4] x) => (float[] y, float[] a)
        <int64 trips = {{99}}, bool go = {{1}}, float half = {{0.5}}> {{
        {before} {HALVE} {after}
    }}"""
    return parse(text, weights={"w": normal(2, 2, 1, 1, seed=1, scale=3)})


TAIL = model_of("a = Conv(x, w)", "y = Add(small, x)")


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_an_illegal_tail_moves_to_the_host_and_is_announced(tmp_path, target):
    build = edgedeploy.build(project(tmp_path, TAIL, FEEDS), target, tmp_path / "out")
    assert build.manifest.host_ops == {"Loop": 1, "Add": 1}
    assert any("host.onnx" in warning and "'halve'" in warning for warning in build.manifest.warnings)
    onnx.checker.check_model(build.folder / "host.onnx")
    other = {"x": FEEDS["x"] * np.float32(9)}
    assert_same(build.run(other), by_ort(TAIL, other), 2e-3)


@pytest.mark.parametrize(
    ("model", "recipe", "reason"),
    [
        (TAIL, {"split": False}, "the recipe has `split: false`"),
        (model_of("a = Relu(x)", "[late] y = Conv(small, w)"), {}, "node 'late' .* convolutions stay on the device"),
        (
            model_of("a = Identity(x)", "y = Identity(small)"),
            {"outputs": ["y"]},
            "nothing would be left for the device",
        ),
    ],
)
def test_a_split_that_is_not_allowed_is_a_refusal(tmp_path, model, recipe, reason):
    with pytest.raises(ModelError, match=rf"(?s)node 'halve' \(Loop\).*{reason}"):
        edgedeploy.build(project(tmp_path, model, FEEDS, **recipe), "myriad", tmp_path / "out")


def test_check_lists_every_obstacle_and_repair_at_once(tmp_path):
    model = parse(
        """g (float[1, 2, 4, 4] x) => (float[] y, float[] z) {
            [gate] a = HardSigmoid(x)
            [first] b = acme.Magic(a)
            y = Conv(b, w)
            [second] z = acme.Other(x)
        }""",
        weights={"w": normal(2, 2, 1, 1)},
        domains=["acme"],
    )
    result = cli("check", project(tmp_path, model), "--target", "myriad", "--json")
    assert result.code == 1
    assert [each["node"] for each in result.json["repairs"]] == ["gate"]
    actions = {each["node"]: each["action"] for each in result.json["blockers"]}
    assert set(actions) == {"first", "second"}
    assert "edgedeploy.custom.define" in actions["first"]


def test_check_names_the_node_where_an_axis_became_dynamic(tmp_path):
    model = parse("""g (float[4] x, int64[1] n) => (float[] y) {
        [fill] ones = ConstantOfShape(n)
        longer = Concat<axis = 0>(x, ones)
        y = Softmax(longer)
    }""")
    result = cli("check", project(tmp_path, model, split=False), "--target", "myriad")
    assert result.code == 1
    assert "became dynamic at node 'fill' (ConstantOfShape)" in result.out


def test_check_looks_past_an_open_axis(tmp_path):
    model = parse("g (float[1, 3, h, w] x) => (float[] y) { [gate] y = HardSigmoid(x) }")
    result = cli("check", project(tmp_path, model), "--target", "myriad")
    assert result.code == 1
    assert "--input x=1x3xHxW" in result.out
    assert "HardSigmoid at 'gate'" in result.out


def test_check_passes_when_every_obstacle_has_a_repair_and_starts_no_vendor_tool(tmp_path, monkeypatch):
    monkeypatch.setattr("edgedeploy.support.workers.client._Process", None)
    monkeypatch.setenv("EDGEDEPLOY_ENVS", str(tmp_path / "envs"))
    for target in ("myriad", "trt", "jetson-nano"):
        result = cli("check", project(tmp_path, TAIL), "--target", target)
        assert (result.code, "moved_to_host" in result.out) == (0, True), result
    assert not (tmp_path / "envs").exists()
