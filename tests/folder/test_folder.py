import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgedeploy
from edgedeploy.contracts.migration import migrated
from edgedeploy.packaging.api import package
from edgedeploy.support.errors import UsageError
from edgedeploy.verify.policy import Policy
from tests.support.models import assert_same, normal, reference
from tests.support.projects import parse, project, small_net, small_project

FIXTURES = Path(__file__).parent / "format_1"
X = {"x": normal(1, 3, 8, 8, seed=5)}


@pytest.fixture
def out(tmp_path):
    return edgedeploy.build(small_project(tmp_path / "source"), "myriad", tmp_path / "out").folder


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_a_format_1_folder_opens_and_runs(target):
    """Never regenerate these folders: they stand for the ones that users have stored."""
    build = edgedeploy.Build.open(FIXTURES / target)
    assert_same(build.run(X), reference(small_net(), X), 2e-3)
    inputs, expected = build.sample()
    assert [check.passed for check in build.judge(expected, build.run(inputs), "emulated")] == [True]


@pytest.mark.parametrize(
    ("stored", "quantised"),
    [
        ({}, False),
        ({"tolerance": 0.1}, True),
        ({"tolerance": 0.1, "settings": {"tolerance": 0.1}}, False),
        ({"tolerance": 0.1, "precision": "int8"}, False),
    ],
)
def test_the_policy_of_format_1_is_rebuilt_from_its_recipe(stored, quantised):
    old = json.loads((FIXTURES / "myriad" / "manifest.json").read_text()) | {"settings": {}, "tolerance": 0.02} | stored
    policy = Policy(**migrated(old)["policy"])
    assert (policy.tolerance, policy.quantised_source, policy.source_rounds) == (old["tolerance"], quantised, quantised)


def test_a_miss_that_format_1_let_through_is_a_doubt():
    old = json.loads((FIXTURES / "myriad" / "manifest.json").read_text())
    old["checks"][1]["passed"] = False
    assert "output 'y' misses its tolerance" in migrated(old)["doubts"][0]


def test_a_format_1_recipe_builds(tmp_path):
    build = edgedeploy.build(FIXTURES / "source" / "recipe.yaml", "myriad", tmp_path / "out")
    assert_same(build.run(X), reference(small_net(), X), 2e-3)


def test_a_newer_format_is_refused(out):
    (out / "manifest.json").write_text(json.dumps({"format_version": 3, "anything": "else"}))
    with pytest.raises(UsageError, match=r"has format 3.*\n.*upgrade edgedeploy"):
        edgedeploy.Build.open(out)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.blob", b"x", r"model\.blob has changed"),
        ("model.onnx", None, r"model\.onnx is missing"),
        ("manifest.json", b"{", "not a valid manifest"),
        ("manifest.json", b'{"format_version": 1}', "not a valid manifest"),
        ("manifest.json", None, "not a build folder"),
    ],
)
def test_a_changed_folder_is_refused(out, name, content, message):
    (out / name).unlink() if content is None else (out / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        edgedeploy.Build.open(out)


def test_a_rebuild_refuses_a_changed_file_until_it_is_gone_and_keeps_the_users_files(tmp_path, out):
    (out / "model.onnx").write_bytes(b"x")
    with pytest.raises(UsageError, match=r"model\.onnx would be lost.*\n.*move or delete it"):
        edgedeploy.build(tmp_path / "source" / "recipe.yaml", "trt", out)
    (out / "model.onnx").unlink()
    (out / "notes").mkdir()
    (out / "notes" / "mine.txt").write_text("keep")
    edgedeploy.build(tmp_path / "source" / "recipe.yaml", "trt", out)
    assert edgedeploy.Build.open(out).manifest.artifact == "engine"
    assert ((out / "notes" / "mine.txt").read_text(), (out / "model.blob").exists()) == ("keep", False)


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_out_never_replaces_a_folder_that_is_not_a_build(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text('{"name": "a web app"}')
    for out in (tmp_path / "out", tmp_path / "out" / name, tmp_path / "out" / name / "below"):
        with pytest.raises(UsageError, match="--out"):
            edgedeploy.build(small_project(tmp_path / "source"), "myriad", out)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [name]


def test_a_build_does_not_replace_its_own_source(out):
    with pytest.raises(UsageError, match="would replace it"):
        edgedeploy.build(out / "model.onnx", "myriad", out)


def test_out_may_be_an_empty_folder_or_a_link_to_a_build(tmp_path, out):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(out)
    for name in ("empty", "link"):
        edgedeploy.build(tmp_path / "source" / "recipe.yaml", "trt", tmp_path / name)
    assert (tmp_path / "link").is_symlink()
    assert (out / "model.engine").exists() and (tmp_path / "empty" / "model.engine").exists()


def test_run_needs_nothing_outside_the_folder(tmp_path, out):
    shutil.rmtree(tmp_path / "source")
    assert_same(edgedeploy.Build.open(out).run({"x:0": X["x"].astype("float64")}), reference(small_net(), X), 2e-3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"input 'ids' is missing.*\n.*int64\[2\]"),
        ({"idz": [1, 2]}, "did you mean 'ids'"),
        ({"ids": [1, 2, 3]}, r"is int64\[3\], and the build takes int64\[2\]"),
        ({"ids": [1.5, 2]}, "do not fit int64"),
        ({"ids": [2**40, 2]}, "do not fit int32"),
        ({"ids": [1, 2], "step": 4}, "was frozen to 3"),
    ],
)
def test_bad_inputs_say_what_was_expected(tmp_path, inputs, message):
    model = parse("g (int64[2] ids, int64 step) => (int64[2] y) { y = Add(ids, step) }")
    build = edgedeploy.build(project(tmp_path, model, inputs={"step": {"value": 3}}), "myriad", tmp_path / "out")
    assert build.run({"ids": np.array([1, 5000]), "step": 3})["y"].tolist() == [4, 5003]
    with pytest.raises(UsageError, match=message):
        build.run(inputs)


@pytest.mark.parametrize(
    ("name", "formats"),
    [
        ("auto-jetson-orin", ["app", "deepstream", "triton"]),
        ("auto-oak-d", ["app", "nn-archive"]),
        ("nms-myriad", ["nn-archive"]),
    ],
)
def test_a_stored_folder_opens_runs_predicts_and_is_packaged(shared, tmp_path, name, formats):
    build = edgedeploy.Build.open(shared / "stored" / name)
    inputs, expected = build.sample()
    assert all(check.passed for check in build.judge(expected, build.run(inputs), "emulated"))
    if build.manifest.task:
        (entry,) = build.predict(shared / "shapes/images/val/000.jpg")
        assert [each["label"] for each in entry["detections"]] == ["disc"]
    for kind in formats:
        package(build, kind, tmp_path / f"{kind}.tar.xz")
    assert not [*tmp_path.rglob("*.np[yz]")]
