import numpy as np
from onnx.helper import make_node

from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.legalise.ranks import HIGHEST_RANK, lower_ranks
from edgedeploy.support.journal import Journal
from tests.support.models import assert_same, make_model, normal, reference


def test_a_patch_shuffle_of_nine_axes_runs_at_lower_ranks():
    nodes = [
        make_node("Reshape", ["x", "nine"], ["split"]),
        make_node("Transpose", ["split"], ["moved"], perm=[0, 3, 6, 4, 7, 2, 1, 5, 8]),
        make_node("Mul", ["moved", "scale"], ["scaled"]),
        make_node("ReduceMax", ["scaled", "axes"], ["pooled"]),
        make_node("Flatten", ["pooled"], ["y"]),
    ]
    feeds = {"x": normal(16, 48)}
    weights = {"nine": np.array([2, 2, 3, 2, 2, 2, 2, 2, 2]), "scale": normal(2, 1), "axes": np.array([1, 4])}
    model = make_model(nodes, feeds, ["y"], weights)
    graph = lower_ranks(load(model), Journal())
    assert max(value.rank for node in graph.nodes for value in node.outputs) <= HIGHEST_RANK
    assert_same(Runner(graph)(feeds), reference(model, feeds))
