"""A user's op, from a TensorFlow library with only a GPU kernel to a build."""

import json

import numpy as np
import pytest

import edgedeploy
from edgedeploy import sources
from edgedeploy.support.errors import ModelError, UsageError
from tests.support.cli import cli
from tests.support.sources import locate, made_once

BODIES = [
    "return [(x[0], x[1] * times)]",
    "return np.repeat(x, times, axis=1) * gain",
    "return op.reshape(op.Expand(op.Unsqueeze(x * gain, [2]), [times]), [x.shape[0], -1])",
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return made_once(tmp_path_factory, "gpu-only", "-m", "tests.support.gpu_only_model")


def recipe(model, folder, **keys):
    source = {"path": str(model / "saved_model"), "op_libraries": [str(model / "stretch.so")]}
    (folder / "recipe.yaml").write_text(json.dumps({"source": source, **keys}))
    return folder / "recipe.yaml"


def test_an_op_with_no_library_is_listed(shared, tmp_path):
    located = locate(shared / "cases/field/pointnet_custom_ops/saved_model")
    with pytest.raises(ModelError, match=r"(?s)GroupPoint, QueryBallPoint.*op_libraries"):
        sources.import_model(located, sources.Request(), tmp_path)


def test_an_op_with_no_definition_gives_the_command_that_scaffolds_one(model, tmp_path):
    with pytest.raises(ModelError, match=r"edgedeploy plugin new Stretch --library \S+stretch\.so"):
        edgedeploy.build(recipe(model, tmp_path), "myriad", tmp_path / "out")


def test_the_scaffold_filled_in_builds_and_verification_says_that_it_used_the_reference(model, tmp_path):
    command = ["plugin", "new", "--library", model / "stretch.so", "--out", tmp_path]
    assert cli(*command).code == 0
    path, definition = recipe(model, tmp_path, custom_ops=["stretch.py"]), tmp_path / "stretch.py"
    with pytest.raises(ModelError, match=r"stretch\.py:\d+: `shapes` of Stretch is still to be written"):
        edgedeploy.build(path, "trt", tmp_path / "out")

    text = definition.read_text().replace("# decompose=", "decompose=")
    for body in BODIES:
        text = text.replace("raise NotImplementedError", body, 1)
    definition.write_text(text)
    assert (cli(*command).code, definition.read_text()) == (2, text)

    build = edgedeploy.build(path, "trt", tmp_path / "out")
    np.testing.assert_allclose(build.run({"x": np.float32([[1, 3, 5]])})["y"], [[8] * 6 + [12] * 6 + [16] * 6])
    assert "NumPy reference of Stretch" in (build.folder / "manifest.json").read_text()


def test_the_scaffold_offers_the_librarys_own_names(model, tmp_path):
    outcome = cli("plugin", "new", "Strech", "--library", model / "stretch.so", "--out", tmp_path)
    assert (outcome.code, "did you mean 'Stretch'" in outcome.err) == (2, True)


def test_a_library_that_does_not_load_says_how_to_build_it(model, tmp_path):
    (tmp_path / "ops.so").write_text("not a library")
    with pytest.raises(UsageError, match=r"tf\.sysconfig"):
        sources.import_model(
            locate(model / "saved_model", op_libraries=[tmp_path / "ops.so"]), sources.Request(), tmp_path
        )
