"""Imports point one way: targets -> backends -> core. Vendor SDKs are imported only by standalone files."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BACKENDS = {path.name for path in (ROOT / "backends").iterdir()}
TARGETS = {path.name for path in (ROOT / "targets").iterdir()}
OURS = BACKENDS | TARGETS | {"edgedeploy"}
SDKS = {
    "tensorflow",
    "tf2onnx",
    "keras",
    "ai_edge_litert",
    "openvino",
    "tensorrt",
    "tensorrt_rtx",
    "depthai",
    "blobconverter",
}


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    # What only the type checker imports does not count.
    typing = [node for node in nodes if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
    skipped = {inner for node in typing for statement in node.body for inner in ast.walk(statement)}
    names = set()
    for node in set(nodes) - skipped:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


@pytest.mark.parametrize(("folder", "forbidden"), [("edgedeploy", BACKENDS | TARGETS), ("backends", TARGETS)])
def test_no_layer_imports_one_above_it(folder, forbidden):
    assert [path for path in (ROOT / folder).rglob("*.py") if imports(path) & forbidden] == []


def test_a_file_that_imports_a_vendors_sdk_is_standalone():
    files = [path for folder in ("edgedeploy", "backends", "targets") for path in (ROOT / folder).rglob("*.py")]
    with_sdk = [path for path in files if imports(path) & SDKS]
    assert with_sdk
    assert [path for path in with_sdk if imports(path) & OURS] == []
