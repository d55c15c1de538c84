import numpy as np
import pytest

from edgedeploy.graph import FLOAT, HALF, CustomOp
from edgedeploy.graph.export import export
from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision import ranges
from edgedeploy.passes.precision.emulate import emulate
from edgedeploy.passes.precision.layers import layer_errors
from edgedeploy.passes.precision.typed import write_half
from tests.support.models import normal
from tests.support.precision import graph_of

X = np.array([300, 1.0001, 128.06, 1e-5, 3e-3], "float32")


def chain(op, x):
    return op.Sqrt(x * x) + 0.001


def by_numpy():
    with np.errstate(over="ignore"):
        half = X.astype(HALF)
        return (np.sqrt(half * half) + HALF.type(0.001)).astype(FLOAT)


def test_every_result_is_rounded_and_overflows_as_in_numpys_float16():
    got = Runner(emulate(graph_of(chain, x=X), "fp16", typed=False))({"x": X})["y"]
    assert np.isinf(got[0])
    np.testing.assert_array_equal(got, by_numpy())


def test_a_typed_graph_rounds_by_its_types_after_a_trip_through_onnx():
    model = export(write_half(graph_of(chain, x=X), ()), 13).model()
    graph = load(model, verbatim=True)
    assert [value.dtype for value in (*graph.inputs.values(), *graph.outputs.values())] == [FLOAT, FLOAT]
    np.testing.assert_array_equal(Runner(emulate(graph, "fp16", typed=True))({"x": X})["y"], by_numpy())


def test_nodes_kept_in_fp32_round_nothing():
    graph = graph_of(chain, x=X)
    got = Runner(emulate(graph, "fp16", typed=False, fp32_nodes=graph.nodes))({"x": X})["y"]
    np.testing.assert_array_equal(got, np.sqrt(X * X) + np.float32(0.001))


@pytest.mark.parametrize("typed", [False, True])
def test_large_weights_are_rounded_too(typed):
    weights, x = normal(300, 300), np.eye(300, dtype="float32")
    graph = graph_of(lambda op, x: x @ weights, x=x)
    got = Runner(emulate(write_half(graph, ()) if typed else graph, "fp16", typed=typed))({"x": x})["y"]
    np.testing.assert_array_equal(got, weights.astype(HALF))


@pytest.mark.parametrize("typed", [False, True])
def test_the_scales_of_a_resize_stay_exact(typed):
    x = normal(1, 1, 1, 3000)
    graph = graph_of(lambda op, x: op.Resize(x, None, np.array([1, 1, 1, 1.0004], "float32")), x=x)
    got = Runner(emulate(write_half(graph, ()) if typed else graph, "fp16", typed=typed))({"x": x})["y"]
    assert got.shape == (1, 1, 1, 3001)


def test_a_plugin_node_runs_its_reference_on_rounded_operands():
    third = CustomOp("Third", lambda xs, _: [(FLOAT, xs[0].dims)], lambda xs, _: [xs[0] / 3])
    graph = graph_of(lambda op, x: op.node(third, [x])[0], x=X)
    got = Runner(emulate(graph, "fp16", typed=False))({"x": X})["y"]
    np.testing.assert_array_equal(got, X.astype(HALF) / HALF.type(3))


def test_ranges_are_the_same_when_the_graph_is_measured_in_stretches(monkeypatch):
    monkeypatch.setattr(ranges, "STRETCH_BYTES", 1)
    graph = graph_of(lambda op, x: op.Relu(x * 3) + x, x=X[:2])
    feeds = [{"x": np.array(pair, "float32")} for pair in ([-2, 1], [0, 5])]
    spans, outputs = ranges.measure(graph, feeds)
    assert [(spans[node.output].low, spans[node.output].high) for node in graph.nodes] == [(-6, 15), (0, 15), (-2, 20)]
    assert [each["y"].tolist() for each in outputs] == [[-2, 4], [0, 20]]


def test_the_error_along_the_layers_jumps_where_digits_cancel():
    x = 1000 + normal(64)
    graph = graph_of(lambda op, x: x * 2 - 2000, x=x)
    doubled, centred = layer_errors(graph, [{"x": x}], "fp16", typed=False)
    want = np.linalg.norm(x.astype(HALF) - x) / np.linalg.norm(x - 1000)
    assert doubled.error < 2**-11
    assert centred.error == pytest.approx(want, rel=1e-3)
