import configparser
import json

import numpy as np
import onnx
import pytest
from onnx import helper

from edgedeploy import EdgeDeployError
from edgedeploy.packaging.api import package
from edgedeploy_trt.scripts.build_engine import record_built
from tests.support.models import make_model, normal, reference
from tests.support.nvidia import build_model, dense_model
from tests.support.projects import parse
from tests.support.triton import triton_config

NAME = 'x "é"\\ }\n$(y)'


def test_triton_gets_the_batch_and_the_names_as_they_are(tmp_path):
    nodes = [helper.make_node("ReduceSum", [NAME, "axes"], ["total"], keepdims=0)]
    model = make_model(nodes, {NAME: normal(1, 4)}, ["total"], {"axes": np.int64([1])}, opset=17)
    built = build_model(tmp_path, model, "jetson-orin", name="my model", batch={"min": 1, "opt": 4, "max": 16})
    package(built, "triton", tmp_path / "repository")
    folder = tmp_path / "repository" / "my_model"
    config = triton_config(folder)
    assert (config.name, config.platform, config.max_batch_size) == ("my_model", "tensorrt_plan", 16)
    assert [(each.name, list(each.dims)) for each in config.input] == [(NAME, [4])]
    assert (list(config.output[0].dims), config.output[0].HasField("reshape")) == ([1], True)
    assert config.default_model_filename == "model.engine"
    assert (folder / "1" / "build_engine.py").is_file()
    assert "No engine exists yet" in (folder / "EDGEDEPLOY.txt").read_text()


def test_triton_gets_a_classic_engine_as_model_plan(tmp_path, this_machine):
    this_machine("10.3.0", 89)
    built = build_model(tmp_path, dense_model(), "desktop")
    package(built, "triton", tmp_path / "repository")
    folder = tmp_path / "repository" / "model"
    config = triton_config(folder)
    assert (config.max_batch_size, list(config.input[0].dims), config.default_model_filename) == (0, [1, 4], "")
    assert (folder / "1" / "model.plan").read_bytes() == built.artifact.read_bytes()


def test_packaging_again_keeps_the_users_files_and_drops_a_stale_engine(tmp_path):
    built, folder = build_model(tmp_path, dense_model(), "jetson-orin"), tmp_path / "repository" / "model"
    package(built, "triton", folder.parent)
    (folder / "labels.txt").write_text("cat")
    (folder / "1" / "model.engine").write_text("built from the earlier bundle")
    record_built(str(folder / "1"))
    package(built, "triton", folder.parent)
    assert (folder / "1" / "model.engine").exists()
    package(build_model(tmp_path, dense_model(), "jetson-orin", precision="fp32"), "triton", folder.parent)
    assert (folder / "labels.txt").read_text() == "cat"
    assert not (folder / "1" / "model.engine").exists()

    (folder / ".edgedeploy.json").unlink()
    with pytest.raises(EdgeDeployError, match="tells edgedeploy's files from yours"):
        package(built, "triton", folder.parent)


def test_deepstream_gets_an_engine_that_takes_its_float_frames(tmp_path):
    model = make_model([helper.make_node("Relu", ["x"], ["y"])], {"x": normal(1, 3, 8, 16)}, ["y"], opset=17)
    image = {"color": "rgb", "mean": [1, 2, 3], "scale": [4, 5, 6], "resize": "letterbox"}
    built = build_model(tmp_path, model, "jetson-orin", dla_core=1, **{"inputs.x.image": image})
    assert built.manifest.device_inputs[0].dtype == "uint8"
    package(built, "deepstream", tmp_path / "package")
    config = configparser.ConfigParser()
    config.read(tmp_path / "package" / "config_infer.txt")
    expected = {"net-scale-factor": "1", "model-color-format": "1", "network-input-order": "0", "infer-dims": "3;8;16"}
    expected |= {"network-mode": "2", "maintain-aspect-ratio": "1", "batch-size": "1", "use-dla-core": "1"}
    assert expected.items() <= dict(config["property"]).items()

    graph = onnx.load(tmp_path / "package" / "model.onnx")
    pixel = np.broadcast_to(np.float32([33, 22, 11]).reshape(1, 3, 1, 1), (1, 3, 8, 16))  # BGR
    assert graph.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    np.testing.assert_allclose(reference(graph, {"x": pixel})["y"][0, :, 0, 0], [10 / 4, 20 / 5, 30 / 6], rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "format_name", "text"),
    [
        ("rtx", "triton", "cannot load this build's TensorRT-RTX engine"),
        ("jetson-orin", "deepstream", "give the input an `image`"),
        ("jetson-orin", "superblob", "choose from triton, deepstream"),
        ("jetson-orin", "tritn", "did you mean 'triton'"),
    ],
)
def test_a_package_that_could_not_work_is_refused(tmp_path, target, format_name, text):
    with pytest.raises(EdgeDeployError, match=text) as raised:
        package(build_model(tmp_path, dense_model(), target), format_name, tmp_path / "out")
    assert raised.value.exit_code == 2
    assert not (tmp_path / "out").exists()


def detector(batch):
    """Its rows come with no batch axis, and their number depends on the data."""
    return parse(
        f"""net (float[{batch}, 3, 4, 4] x) => (float[n, 4] boxes, float[{12 * batch}, 4] table,
            float[{batch}] mean)
            <int64[3] rows = {{1, -1, 4}}, int64[2] flat = {{-1, 4}}, int64[3] row = {{1, 1, -1}},
             int64[1] most = {{5}}, float[1] iou = {{0.5}}, int64 column = {{2}}> {{
            table = Reshape(x, flat)
            corners = Reshape(x, rows)
            best = ReduceMean<axes = [2], keepdims = 0>(corners)
            scores = Reshape(best, row)
            kept = NonMaxSuppression(corners, scores, most, iou)
            index = Gather<axis = 1>(kept, column)
            boxes = Gather(table, index)
            mean = ReduceMean<axes = [1, 2, 3], keepdims = 0>(x)
        }}"""
    )


def test_deepstream_gets_fixed_outputs_that_start_with_the_batch(tmp_path):
    built = build_model(tmp_path, detector(1), "jetson-orin", **{"inputs.x.image": {"scale": 255, "layout": "nchw"}})
    package(built, "deepstream", tmp_path / "package")
    outputs = onnx.load(tmp_path / "package" / "model.onnx").graph.output
    shapes = {port.name: [dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in outputs}
    assert [shapes.pop(name) for name in ("boxes", "table", "mean")] == [[1, 5, 4], [1, 12, 4], [1, 1]]
    assert list(shapes.values()) == [[1, 1]]  # the number of boxes


def test_deepstream_refuses_an_output_that_mixes_the_frames_of_a_batch(tmp_path):
    settings = {"inputs.x.image": {"scale": 255, "layout": "nchw"}, "outputs": ["table"]}
    with pytest.raises(EdgeDeployError, match=r"axis 0 of each output for the batch.*'table' is float32\[24, 4\]"):
        package(build_model(tmp_path, detector(2), "jetson-orin", **settings), "deepstream", tmp_path / "package")


def test_triton_is_told_both_ways_to_load_a_plugin_library(tmp_path):
    (tmp_path / "mine.so").write_text("any")
    built = build_model(tmp_path, dense_model(), "jetson-orin", plugin_libraries=[str(tmp_path / "mine.so")])
    package(built, "triton", tmp_path / "repository")
    notes = (tmp_path / "repository/model/EDGEDEPLOY.txt").read_text()
    assert "22.10 or newer with --backend-config=tensorrt,plugins=REPOSITORY/model/1/plugin_libraries/mine.so" in notes
    assert "LD_PRELOAD=REPOSITORY/model/1/plugin_libraries/mine.so" in notes


def test_deepstream_gets_an_output_that_the_data_would_size_padded(tmp_path):
    model = make_model([helper.make_node("NonZero", ["x"], ["y"])], {"x": normal(1, 3, 2, 2)}, ["y"], opset=17)
    built = build_model(tmp_path, model, "jetson-orin", **{"inputs.x.image": {"scale": 255, "layout": "nchw"}})
    assert built.manifest.device_outputs[0].shape == (4, None)
    package(built, "deepstream", tmp_path / "package")
    ports = json.loads((tmp_path / "package" / "manifest.json").read_text())["device_outputs"]
    assert [port["shape"] for port in ports] == [[1, 4, 12], [1, 1]]
