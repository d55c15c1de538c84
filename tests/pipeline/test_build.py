import json

import numpy as np
import onnx
import pytest

import edgedeploy
from edgedeploy.api import relower
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.hashing import tree_hashes
from tests.support.models import assert_same, normal, reference
from tests.support.projects import parse, project, small_net, small_project

TARGETS = pytest.mark.parametrize("target", ["myriad", "trt"])
X = {"x": normal(1, 3, 8, 8, seed=5)}


@TARGETS
def test_a_build_holds_the_artifact_and_its_evidence_and_can_be_moved(tmp_path, target):
    edgedeploy.build(small_project(tmp_path / "source"), target, tmp_path / "out")
    build = edgedeploy.Build.open((tmp_path / "out").rename(tmp_path / "moved"))
    manifest = build.manifest
    assert build.artifact.name == {"myriad": "model.blob", "trt": "model.engine"}[target]
    assert {check.label for check in manifest.checks} == {"emulated", "not run"}
    assert str(tmp_path) not in (build.folder / "manifest.json").read_text()
    assert (build.folder / "portable.onnx").exists() == (target == "trt")
    onnx.checker.check_model(build.folder / "model.onnx", full_check=True)
    assert_same(build.run(X), reference(small_net(), X), 2e-3)


@TARGETS
def test_run_rounds_to_fp16(tmp_path, target):
    model = parse("g (float[2] x) => (float[2] y) <float one = {1}> { y = Add(x, one) }")
    build = edgedeploy.build(project(tmp_path, model), target, tmp_path / "out")
    assert build.run({"x": [1e-4, 0.5]})["y"].tolist() == [1.0, 1.5]


def test_renamed_and_cut_tensors_keep_the_recipes_names(tmp_path):
    recipe = project(tmp_path, small_net(), rename={"x": "image", "gated": "map"}, outputs=["map", "y"])
    outputs = edgedeploy.build(recipe, "myriad", tmp_path / "out").run({"image": X["x"]})
    assert list(outputs) == ["map", "y"]
    np.testing.assert_allclose(outputs["map"].mean((2, 3)), reference(small_net(), X)["y"], atol=2e-3)


@TARGETS
def test_scalar_repeated_constant_and_passed_through_outputs_all_come_back(tmp_path, target):
    model = parse("""g (float[3] x, float gain, int64[2] ids, float[2] unused)
        => (float total, float[3] a, float[3] b, int64[1] size, int64[2] same, bool[3] flags) {
        a = Mul(x, gain)
        b = Identity(a)
        total = ReduceSum<keepdims = 0>(a)
        size = Shape(x)
        same = Identity(ids)
        flags = Greater(x, gain)
    }""")
    feeds = {"x": np.array([1, 2, 4], "float32"), "gain": np.array(2, "float32"), "ids": np.array([5000, 7])}
    feeds["unused"] = normal(2)
    outputs = edgedeploy.build(project(tmp_path, model, feeds), target, tmp_path / "out").run(feeds)
    expected = reference(model, feeds)
    assert_same(outputs, expected, 0)
    assert [array.dtype for array in outputs.values()] == [array.dtype for array in expected.values()]


def test_a_source_in_fp16_keeps_its_types_at_the_ports(tmp_path):
    model = parse("g (float16[4] x) => (float16[4] y) { a = Sigmoid(x) y = Mul(a, x) }")
    x = normal(4).astype("float16")
    y = edgedeploy.build(project(tmp_path, model, {"x": x}), "myriad", tmp_path / "out").run({"x": x})["y"]
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, x / (1 + np.exp(-x)), atol=2e-3)


def test_the_recipes_opset_is_a_ceiling_for_the_saved_graph(tmp_path):
    build = edgedeploy.build(small_project(tmp_path, opset=9), "trt", tmp_path / "out")
    saved = onnx.load(build.folder / "model.onnx")
    assert saved.opset_import[0].version == 9
    onnx.checker.check_model(saved, full_check=True)


RULE = """
from edgedeploy.rules import rule

@rule("HardSigmoid")
def my_gate(op, node):
    return op.Clip(node.inputs[0] * {slope} + 0.5, 0.0, 1.0)
"""


def test_a_rule_of_the_users_comes_first(tmp_path):
    (tmp_path / "mine.py").write_text(RULE.format(slope=0.2))
    build = edgedeploy.build(small_project(tmp_path, rules=["mine.py"]), "myriad", tmp_path / "out")
    assert ("gate", "my_gate") in [(each.node, each.rule) for each in build.manifest.rewrites]


def test_a_broken_rewrite_fails_verification_and_leaves_the_earlier_build(tmp_path):
    recipe = small_project(tmp_path, rules=["mine.py"])
    (tmp_path / "mine.py").write_text(RULE.format(slope=0.2))
    before = tree_hashes(edgedeploy.build(recipe, "myriad", tmp_path / "out").folder)
    (tmp_path / "mine.py").write_text(RULE.format(slope=0.3))
    with pytest.raises(
        ModelError, match=r"step 'legalise' introduced it, at node 'gate' \(HardSigmoid\), which my_gate"
    ):
        edgedeploy.build(recipe, "myriad", tmp_path / "out")
    assert tree_hashes(tmp_path / "out") == before


def test_a_broken_rewrite_cannot_hide_in_a_quantised_sources_tolerance(tmp_path):
    model = parse("""g (float[64] x) => (float[64] y) <float step = {0.05}, int8 zero = {0}> {
        q = QuantizeLinear(x, step, zero)
        d = DequantizeLinear(q, step, zero)
        [gate] y = HardSigmoid(d)
    }""")
    (tmp_path / "mine.py").write_text(RULE.format(slope=0.22))
    recipe = project(tmp_path, model, {"x": normal(64)}, rules=["mine.py"], tolerance=0.25)
    with pytest.raises(ModelError, match=r"over the 0\.0001 allowed.*my_gate"):
        edgedeploy.build(recipe, "myriad", tmp_path / "out")


def test_a_broken_pass_is_named_as_the_first_that_went_wrong(tmp_path, monkeypatch):
    from edgedeploy.graph import rewrite

    def wrong(graph, *others):
        return rewrite(graph, lambda op, node: op.Sigmoid(node.inputs[0]) if node.op == "HardSigmoid" else None)

    monkeypatch.setattr("edgedeploy.passes.lower.optimise", wrong)
    with pytest.raises(ModelError, match=r"introduced it while optimising, at node 'gate'"):
        edgedeploy.build(small_project(tmp_path), "trt", tmp_path / "out", cache=False)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("def (", UsageError, r"mine\.py:1: SyntaxError"),
        ("x = 1", UsageError, "defines no rule"),
        (RULE.format(slope="slope"), ModelError, r"mine\.py:6: the rule my_gate failed on node 'gate'"),
        (RULE.replace("op.Clip(", "op.Flatten(op.Clip(").format(slope=1).replace("1.0)", "1.0))"), ModelError, "shape"),
    ],
)
def test_a_faulty_rule_file_is_explained(tmp_path, text, error, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(error, match=message):
        edgedeploy.build(small_project(tmp_path, rules=["mine.py"]), "myriad", tmp_path / "out")


def test_a_source_that_gives_only_nan_is_not_called_verified(tmp_path):
    model = parse("g (float[3] x) => (float[3] y) { y = Sqrt(x) }")
    with pytest.raises(ModelError, match="only NaN"):
        edgedeploy.build(project(tmp_path, model, {"x": -np.ones(3, "float32")}), "trt", tmp_path / "out")


def test_portable_onnx_is_lowered_again_without_changing_its_folder(tmp_path):
    build = edgedeploy.build(
        small_project(tmp_path / "source", batch={"min": 1, "opt": 2, "max": 4}), "trt", tmp_path / "a"
    )
    before = tree_hashes(build.folder)
    again = relower(build, "jetson-nano", {"tensorrt": "7.1"}, tmp_path / "b")
    assert (again.manifest.artifact, again.manifest.opset) == ("bundle", 11)
    assert again.manifest.inputs == build.manifest.inputs
    assert_same(again.run(X), reference(small_net(), X), 2e-3)
    assert tree_hashes(build.folder) == before


def test_the_manifest_has_the_keys_of_the_contract(tmp_path):
    folder = edgedeploy.build(small_project(tmp_path), "myriad", tmp_path / "out").folder
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["artifact"]) == (2, "blob")
    assert manifest["files"] == {
        name: digest for name, digest in tree_hashes(folder).items() if name != "manifest.json"
    }
    assert all(rewrite["reason"] for rewrite in manifest["rewrites"])
    assert {"edgedeploy", "onnxruntime"} <= set(manifest["tools"])


def test_a_norm_over_a_large_plane_is_not_refused_for_the_rounding_of_its_sums(tmp_path):
    model = parse(
        "g (float[1, 2, 600, 600] x) => (float[1, 2, 600, 600] y) { r = Relu(x) y = InstanceNormalization(r, a, b) }",
        weights={"a": np.ones(2, "float32"), "b": np.zeros(2, "float32")},
    )
    x = np.float32(0.7) + (normal(1, 2, 600, 600) > 0).astype("float32")
    build = edgedeploy.build(project(tmp_path, model, {"x": x}), "myriad", tmp_path / "out")
    exact = (x - x.mean((2, 3), "float64", keepdims=True)) / x.std((2, 3), "float64", keepdims=True)
    assert_same(build.run({"x": x}), {"y": exact.astype("float32")}, 2e-3)
