"""The recipe's score threshold and number of results, and what a split sends."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph.core import descendants
from edgedeploy.passes.split import with_less_to_send
from tests.support.detection import by_runtime, crowd, distinct, nms_model
from tests.support.myriad import Sketch
from tests.support.projects import project, small_project


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-orin"])
def test_the_limits_give_what_a_model_exported_with_them_gives(tmp_path, target):
    feeds = {"boxes": crowd(0, 1, 60), "scores": distinct(1, 1, 2, 60)}
    recipe = project(tmp_path, nms_model(1, 2, 60, 50, threshold=1e-8), feeds, nms={"min_score": 0.8, "max_results": 4})
    build = edgedeploy.build(recipe, target, tmp_path / "out")
    expected = by_runtime(nms_model(1, 2, 60, 4, threshold=0.8), feeds)["rows"]
    np.testing.assert_array_equal(build.run(feeds)["rows"], expected)
    assert build.manifest.reference.endswith("with nms.min_score 0.8 and nms.max_results 4")


@pytest.mark.parametrize(
    ("case", "count"),
    [("field/ssd_combined_nms", "num_detections"), ("models/traffic_ssd_quantised", "TFLite_Detection_PostProcess:3")],
)
def test_a_fused_operator_keeps_its_ports(shared, tmp_path, case, count):
    recipe = shared / "cases" / case / "recipe.yaml"
    plain = edgedeploy.build(recipe, "jetson-orin", tmp_path / "plain")
    limited = edgedeploy.build(recipe, "jetson-orin", tmp_path / "limited", settings={"nms.max_results": 2})
    assert limited.manifest.device_outputs == plain.manifest.device_outputs
    assert [each.run(plain.sample()[0])[count].item() > 2 for each in (plain, limited)] == [True, False]


def test_a_limit_for_a_model_with_no_nms_is_refused(tmp_path):
    with pytest.raises(edgedeploy.EdgeDeployError, match="has no NMS"):
        edgedeploy.build(small_project(tmp_path, nms={"min_score": 0.5}), "myriad", tmp_path / "out")


def crossing(draw):
    graph = Sketch(lambda op, s: draw(op, s, op.Conv(s.f(1, 3, 32, 32), s.w(20, 3, 1, 1)))).graph
    tail = with_less_to_send(graph, descendants(graph, [node for node in graph.nodes if node.op == "NonZero"]))
    sent = {value for node in tail for value in node.inputs if value.node and value.node not in tail}
    return sorted((value.node.op, value.size) for value in sent)


def test_one_tensor_crosses_in_place_of_the_many_that_are_made_from_it():
    def draw(op, s, x):
        return [op.NonZero(op.Greater(op.Sigmoid(op.slice(x, 1, index, index + 1)), 0.5)) for index in range(20)]

    assert crossing(draw) == [("Conv", 20 * 1024)]


def test_work_that_shrinks_a_tensor_stays_on_the_device():
    assert crossing(lambda op, s, x: op.NonZero(op.Relu(op.ReduceMax(op.Sigmoid(x), [1])))) == [("Relu", 1024)]


def test_work_that_grows_a_tensor_moves_to_the_host():
    assert crossing(lambda op, s, x: op.NonZero(op.Tile(op.Relu(x), [4, 1, 1, 1]))) == [("Relu", 20 * 1024)]
