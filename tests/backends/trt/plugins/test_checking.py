"""A bundle's launchers, compiled against their declarations by the real nvcc."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from edgedeploy.support.errors import UsageError
from tests.support.models import make_model, normal
from tests.support.nvidia import build_model, needs

EXAMPLE = Path(__file__).parents[4] / "recipes" / "pointnet"


def bundle(folder, definition=("", ""), source=("", "")):
    needs(shutil.which("nvcc"), "nvcc")
    for name, edit in (("gather_point.py", definition), ("gather_point.cu", source)):
        (folder / name).write_text((EXAMPLE / name).read_text().replace(*edit))
    node = helper.make_node("GatherPoint", ["x", "i"], ["y"], domain="mine")
    model = make_model([node], {"x": normal(1, 5, 3)}, ["y"], {"i": np.int32([[4, 0]])}, opset=17)
    return build_model(folder, model, "jetson-orin", custom_ops=[str(folder / "gather_point.py")])


def test_a_launcher_that_matches_is_bundled_without_a_word(tmp_path):
    assert not [text for text in bundle(tmp_path).manifest.warnings if "CUDA" in text]


@pytest.mark.parametrize(
    ("definition", "source", "cause"),
    [
        (("int b, int n", "long b, int n"), ("", ""), "undefined reference to .gatherPointLauncher"),
        (("inp, idx, out, stream", "idx, inp, out, stream"), ("", ""), "incompatible with parameter"),
        (
            ('"void gatherPointLauncher(int b', '"extern \\"C\\" void gatherPointLauncher(float b'),
            ("void gatherPointLauncher", 'extern "C" void gatherPointLauncher'),
            "more than one instance",
        ),
    ],
)
def test_a_declaration_that_does_not_match_its_source_is_refused(tmp_path, definition, source, cause):
    with pytest.raises(UsageError, match=f"launcher of GatherPoint does not match its CUDA source: .*{cause}"):
        bundle(tmp_path, definition, source)


def test_a_source_that_needs_the_boards_own_headers_is_bundled_with_a_warning(tmp_path):
    built = bundle(tmp_path, source=("<cuda_runtime.h>", "<only_on_the_board.h>"))
    assert any("only_on_the_board.h" in text for text in built.manifest.warnings)
