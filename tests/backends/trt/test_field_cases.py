"""The field cases as bundles for every Jetson. One cache serves them all, so TensorFlow converts each case once."""

import importlib.util
import json
import re

import numpy as np
import onnx
import pytest

import edgedeploy

PROFILES = {
    "jetson-nano": "8.2",
    "jetson-tx2": "8.2",
    "jetson-xavier": "8.5",
    "jetson-orin": "10.3",
    "jetson-thor": "10.13",
}
OPSETS = {"7.1": 11, "8.2": 13, "8.5": 17, "10.3": 20, "10.13": 21}
NMS_PLUGINS = {"7.1": {"BatchedNMS_TRT"}, "8.2": {"BatchedNMS_TRT", "EfficientNMS_TRT"}}
CASES = ["denorm_loop", "frozen_batch_int32", "keras_h5_opset9", "pointnet_custom_ops", "ssd_combined_nms", "ssd_nms"]


@pytest.fixture(scope="module")
def checker(shared):
    spec = importlib.util.spec_from_file_location("check_cases", shared / "tools" / "check_cases.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def check_bundle(built, version, case, shared, checker):
    model = onnx.load(built.folder / "model.onnx")
    accepted = set(json.loads((shared / "facts" / "tensorrt-ops.json").read_text())[version])
    sources = "".join(path.read_text() for path in built.folder.glob("plugins/*.cu"))
    assert built.manifest.artifact == "bundle"
    assert not (built.folder / "host.onnx").exists()
    assert next(each.version for each in model.opset_import if not each.domain) <= OPSETS[version]
    for node in model.graph.node:
        is_stock = node.op_type in NMS_PLUGINS.get(version, NMS_PLUGINS["8.2"])
        assert (is_stock or re.search(rf"\b{node.op_type}\b", sources)) if node.domain else node.op_type in accepted

    if version in ("7.1", "8.2"):
        types = {each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.value_info)}
        assert onnx.TensorProto.UINT8 not in types
        assert "NonMaxSuppression" not in {node.op_type for node in model.graph.node}
    if version in ("7.1", "8.2", "8.5"):
        assert "int64" not in {port.dtype for port in (*built.manifest.device_inputs, *built.manifest.device_outputs)}

    check = json.loads((case / "check.json").read_text())
    for prefix in ("", "unseen_"):
        got = built.run(dict(np.load(case / f"{prefix}inputs.npz")))
        assert checker.output_fault(got, dict(np.load(case / f"{prefix}expected.npz")), check) is None
    return model


@pytest.mark.parametrize("name", CASES)
def test_each_jetsons_bundle_holds_only_what_its_tensorrt_takes_and_is_right(name, shared, checker, tmp_path):
    case = shared / "cases" / "field" / name
    targets = [(profile, version, {}) for profile, version in PROFILES.items()]
    targets += [("jetson-nano", "7.1", {"tensorrt": "7.1"})] * name.startswith("ssd")
    for profile, version, settings in targets:
        built = edgedeploy.build(case / "recipe.yaml", target=profile, out=tmp_path / "out", settings=settings)
        model = check_bundle(built, version, case, shared, checker)
        if name.startswith("ssd") and version in NMS_PLUGINS:
            plugins = [node for node in model.graph.node if node.domain]
            assert plugins
            for limits in ({each.name: each.i for each in node.attribute} for node in plugins):
                assert 0 < limits.get("keepTopK", limits.get("max_output_boxes")) <= limits.get("topK", 4096) <= 4096
        if name == "pointnet_custom_ops":
            assert {node.op_type for node in model.graph.node if node.domain} == {"QueryBallPoint", "GroupPoint"}
