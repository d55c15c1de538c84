import json

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import edgedeploy
from edgedeploy.packaging.api import package
from edgedeploy.standalone.transform import frames_of
from edgedeploy.support.errors import UsageError
from edgedeploy_nvidia.deepstream.bars import CORNER
from tests.support.deepstream import read_config
from tests.support.models import make_model, normal, reference
from tests.support.nvidia import build_model


@pytest.mark.parametrize(
    ("target", "more"),
    [("jetson-orin", {"fill": [10, 20, 30]}), ("jetson-nano", {"anchor": "top_left", "frame": {"layout": "nhwc"}})],
)
def test_the_engine_gives_black_bars_the_recipes_fill_and_leaves_black_in_the_picture(tmp_path, target, more):
    model = make_model([helper.make_node("Relu", ["x"], ["y"])], {"x": normal(1, 3, 12, 16)}, ["y"], opset=17)
    keys = {"inputs.x.image": {"resize": "letterbox", "fill": 114, **more}, "batch": {"min": 1, "opt": 2, "max": 4}}
    build = build_model(tmp_path, model, target, precision="fp32", **keys)
    package(build, "deepstream", tmp_path / "package")
    image, pictures = build.manifest.inputs[0].image, [np.full((*size, 3), 7, np.uint8) for size in ((5, 16), (12, 9))]
    for each in pictures:
        each[2] = each[:, 3] = 0
    pictures.append(np.pad(np.full((9, 16, 3), 7, np.uint8), [(3, 0), (0, 0), (0, 0)]))  # a night sky is no bar
    black, filled = (
        np.concatenate([frames_of(Image.fromarray(each), contract) for each in pictures])
        for contract in (image.model_copy(update={"fill": 0}), image)
    )
    got = reference(onnx.load(tmp_path / "package/model.onnx"), {"x": black.astype("float32")})
    np.testing.assert_array_equal(got["y"], build.run({"x": filled})["y"])
    assert got[CORNER].reshape(3, 2).tolist() == ([[0, 0]] * 3 if "anchor" in more else [[0, 3], [3, 0], [0, 0]])


def two_models(shared, folder, first=None, crops=None):
    nodes = [helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)]
    onnx.save(make_model(nodes, {"x": normal(1, 3, 8, 8)}, ["y"], opset=17), folder / "model.onnx")
    later = {
        "source": "model.onnx",
        "inputs": {"x": {"image": {"scale": 255}}},
        "batch": {"min": 1, "opt": 2, "max": 8},
    }
    later |= {"task": {"kind": "classification", "scores": {"activation": "softmax"}}}
    models = {
        "shapes": {"source": str(shared / "cases/detectors/yolo11/model.onnx"), "auto": True, **(first or {})},
        "kinds": later | {"crops": {"of": "shapes", **(crops or {})}},
    }
    (folder / "both.yaml").write_text(json.dumps({"models": models}))
    return edgedeploy.build(folder / "both.yaml", "jetson-orin", folder / "both")


def test_the_application_has_a_source_for_each_frame_a_tracker_and_a_secondary_network(shared, tmp_path):
    build = two_models(shared, tmp_path, {"batch": 4, "track": True}, {"labels": ["square", "2"]})
    package(build, "deepstream", out := tmp_path / "package")
    for file, is_live in (("deepstream_app.txt", False), ("deepstream_live.txt", True)):
        app = read_config(out / file)
        assert [name for name in app if name.startswith("source")] == [f"source{index}" for index in range(4)]
        assert (app["streammux"]["batch-size"], app["streammux"].getboolean("live-source")) == ("4", is_live)
        assert ("rtsp-reconnect-interval-sec" in app["source3"], app["tracker"]["enable"]) == (is_live, "1")
    first, later = (
        read_config(out / app[name]["config-file"])["property"] for name in ("primary-gie", "secondary-gie0")
    )
    assert (first["process-mode"], first["batch-size"], later["process-mode"], later["batch-size"]) == (
        "1",
        "4",
        "2",
        "8",
    )
    for keys in (later, app["secondary-gie0"]):
        assert (keys["operate-on-gie-id"], keys["operate-on-class-ids"]) == (first["gie-unique-id"], "1;2")
        assert keys["gie-unique-id"] != first["gie-unique-id"]
    assert all((out / "models" / name / "parser.cpp").is_file() for name in ("shapes", "kinds"))


def test_what_deepstream_cannot_do_is_refused_by_name(shared, tmp_path):
    build = two_models(shared, tmp_path, {"locate": True}, {"scale": 1.5, "square": True})
    with pytest.raises(UsageError, match=r"`locate` of shapes.*kinds has `crops\.scale`, `crops\.square`"):
        package(build, "deepstream", tmp_path / "package")
    assert not (tmp_path / "package").exists()
