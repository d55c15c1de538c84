"""The built-in grouping ops against the TensorFlow library."""

import numpy as np
import onnx
import pytest
from onnx import helper

import edgedeploy
from edgedeploy.custom.pointnet import GROUP_POINT, QUERY_BALL_POINT
from edgedeploy.graph import Builder, Graph, rewrite
from edgedeploy.graph.core import Axis, placeholder
from edgedeploy.graph.runner import Runner
from tests.support.models import assert_same, make_model
from tests.support.pointnet import CLOUDS, cloud, library_results


@pytest.fixture(scope="module")
def expected(tmp_path_factory, shared):
    return library_results(tmp_path_factory, shared)


@pytest.mark.parametrize("form", ["reference", "decomposition", "decomposition with an open batch"])
@pytest.mark.parametrize("name", CLOUDS)
def test_each_form_equals_the_library(expected, name, form):
    *arrays, attrs = cloud(name)
    feeds = dict(zip(("xyz1", "xyz2", "features"), arrays, strict=True))
    inputs = {
        key: placeholder(key, x.dtype, (Axis("batch") if "open" in form else len(x), *x.shape[1:]))
        for key, x in feeds.items()
    }
    op = Builder()
    idx, counts = op.node(QUERY_BALL_POINT, [inputs["xyz1"], inputs["xyz2"]], attrs, 2)
    (out,) = op.node(GROUP_POINT, [inputs["features"], idx])
    graph = Graph(inputs, {"idx": idx, "pts_cnt": counts, "out": out})
    if form != "reference":
        graph = rewrite(graph, lambda op, node: node.custom.decompose(op, node))
        assert not any(node.custom for node in graph.nodes)
    assert_same(Runner(graph)(feeds), expected[name], 0)


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_indices_stay_exact_in_fp16_for_16384_points(expected, tmp_path, target):
    xyz1, xyz2, _, attrs = cloud("largest")
    feeds, want = {"xyz1": xyz1, "xyz2": xyz2}, {key: expected["largest"][key] for key in ("idx", "pts_cnt")}
    assert (want["idx"][want["idx"] > 8192] % 2).any()
    node = helper.make_node("QueryBallPoint", list(feeds), list(want), domain="pointnet", **attrs)
    onnx.save(make_model([node], feeds, list(want), opset=17), tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", **feeds)
    build = edgedeploy.build(
        tmp_path / "model.onnx", target, tmp_path / "out", settings={"samples": str(tmp_path / "sample.npz")}
    )
    assert not (build.folder / "host.onnx").exists()
    assert_same(build.run(feeds), want)
