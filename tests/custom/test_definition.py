import numpy as np
import pytest

from edgedeploy.custom import define, launcher_files, load_custom_ops
from edgedeploy.graph import Builder
from edgedeploy.graph.core import Axis, placeholder
from edgedeploy.support.errors import ModelError, UsageError

FILE = """
from edgedeploy.custom import Launcher, define
Twice = define(
    "{name}", inputs={{"x": "float32"}}, outputs={{"y": "float32"}},
    shapes=lambda x: x,
    reference=lambda x: {body},
    launcher=Launcher(["../cuda/twice.cu"], "void twice()", "twice()"),
)
"""
X = np.float32([1, 2])


def written(folder, name="Twice", body="x * 2"):
    folder.mkdir(exist_ok=True)
    (folder / "twice.py").write_text(FILE.format(name=name, body=body))
    return folder / "twice.py"


def test_an_edit_shows_at_once_and_a_file_replaces_a_built_in_op(tmp_path):
    for factor in (2, 3):
        op = load_custom_ops([written(tmp_path, "GroupPoint", f"x * {factor}")])["GroupPoint"]
        np.testing.assert_array_equal(op.reference([X], {}), [X * factor])


@pytest.mark.parametrize(
    ("body", "words"),
    [("x / missing", r"twice\.py:6: `reference` of Twice failed: NameError"), ("x[:1]", r"\[2\].*returns \[1\]")],
)
def test_a_faulty_reference_is_named(tmp_path, body, words):
    with pytest.raises(ModelError, match=words):
        load_custom_ops([written(tmp_path, body=body)])["Twice"].reference([X], {})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = (", r"ops\.py:1: SyntaxError"),
        ("x = 1", "defines no operator"),
        (FILE.format(name="a b", body="x"), r"ops\.py:3: .*letters"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, text, words):
    (tmp_path / "ops.py").write_text(text)
    with pytest.raises(UsageError, match=words):
        load_custom_ops([tmp_path / "ops.py"])


def test_an_op_is_defined_only_once(tmp_path):
    with pytest.raises(UsageError, match="defined twice"):
        load_custom_ops([written(tmp_path / "a"), written(tmp_path / "b")])


def test_a_launchers_files_are_also_found_beside_a_stored_definition(tmp_path):
    file = written(tmp_path / "ops")
    (tmp_path / "ops/twice.cu").touch()
    assert launcher_files(file) == [tmp_path / "ops/twice.cu"]


def test_shapes_follow_an_axis_that_is_a_range():
    op = define(
        "Spread",
        inputs={"x": "float32"},
        outputs={"y": "int32"},
        attributes={"times": int},
        shapes=lambda x, times: [(x[0], x[0] * times, x[1] // 2, x[0] + 1)],
        reference=print,
    )
    (y,) = Builder().node(op, [placeholder("x", "float32", (Axis("batch"), 7))], {"times": 3})
    assert (y.dtype, y.dims[:3]) == (np.int32, (Axis("batch"), Axis("batch", 3), 3))
    assert y.dims[3] not in y.dims[:3]
