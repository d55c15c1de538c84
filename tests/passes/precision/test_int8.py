import numpy as np
import pytest

from edgedeploy.graph.export import export
from edgedeploy.passes.precision.calibration import calibrate
from edgedeploy.support.errors import ModelError
from edgedeploy_trt.capabilities import TensorRtCapabilities
from edgedeploy_trt.options import Options
from tests.support.models import normal
from tests.support.precision import MYRIAD, RTX, TRT_8, graph_of, through

X = normal(1, 8, 6, 6)


def network(op, x):
    x = op.Relu(op.Conv(x, normal(8, 8, 3, 3), normal(8)))
    x = op.ConvTranspose(x, normal(8, 6, 2, 2, seed=1))
    return op.Gemm(op.reshape(x, [6, 25]) @ normal(25, 12), normal(5, 12), normal(5), transB=1)


@pytest.mark.parametrize("device", [RTX, TRT_8])
def test_each_kind_of_layer_gets_symmetric_pairs_with_a_scale_for_each_channel(device):
    result = through(device, network, precision="int8", tolerance=0.1, x=X)
    layers = [node for node in result.graph.nodes if node.op in ("Conv", "ConvTranspose", "MatMul", "Gemm")]
    for layer, axis in zip(layers, (0, 1, 1, 0), strict=True):
        data, weights = (value.made_by("DequantizeLinear").inputs[0].node for value in layer.inputs[:2])
        assert not data.inputs[2].array.any()
        assert not weights.inputs[2].array.any()
        peaks = np.abs(np.moveaxis(weights.inputs[0].array, axis, 0)).reshape(weights.inputs[1].size, -1).max(1)
        assert weights.attrs["axis"] == axis
        np.testing.assert_allclose(weights.inputs[1].array, peaks / 127, rtol=0.01)
    assert 1e-3 < result.error(x=X) < 0.1
    export(result.graph, device.opset)


def test_the_layer_that_int8_ruins_stays_in_float():
    def function(op, x):
        gains = np.array([3000] + [1] * 7, "float32").reshape(8, 1, 1, 1)
        with op.at("first"):
            x = op.Conv(x, normal(8, 8, 1, 1) * gains)
        with op.at("after an outlier"):
            x = op.Conv(x, normal(8, 8, 1, 1, seed=1) / gains.reshape(1, 8, 1, 1))
        return op.Conv(op.Relu(x), normal(8, 8, 1, 1, seed=2))

    result = through(RTX, function, precision="int8", tolerance=0.1, x=X)
    assert {node for node, rule in result.rules() if rule == "keep_float"} == {"after an outlier"}
    assert result.journal.notes[0].startswith("2 of 3 layers are in int8")


def test_a_block_returns_to_float_as_a_whole():
    def function(op, x):
        for index in range(8):
            gains = np.array([3000 if index == 4 else 1] + [1] * 7, "float32").reshape(8, 1, 1, 1)
            with op.at(f"{index} first"):
                inner = op.Relu(op.Conv(x, normal(8, 8, 1, 1, seed=index) * gains))
            with op.at(f"{index} second"):
                x = x + op.Conv(inner, normal(8, 8, 1, 1, seed=9 + index, scale=0.1) / gains.reshape(1, 8, 1, 1))
        return op.Conv(x, normal(8, 8, 1, 1))

    result = through(TRT_8, function, precision="int8", tolerance=0.1, x=X)
    assert {node for node, rule in result.rules() if rule == "keep_float"} == {"4 first", "4 second"}
    adds = [node for node in result.graph.nodes if node.op == "Add"]
    shortcuts = [[bool(value.made_by("DequantizeLinear")) for value in node.inputs] for node in adds]
    assert shortcuts == [[index != 4, False] for index in range(8)]


@pytest.mark.parametrize(("method", "low", "high"), [("max", 50, 50), ("percentile", 4, 5), ("entropy", 3, 6)])
def test_percentile_and_entropy_clip_an_outlier(method, low, high):
    x = np.random.default_rng(0).normal(size=400_000).astype("float32")
    x[0] = -50
    graph = graph_of(lambda op, x: -x, x=x)
    assert low <= calibrate(graph, [graph.outputs["y"]], [{"x": x}], method)[graph.outputs["y"]] <= high


@pytest.mark.parametrize(
    ("device", "options", "message"),
    [
        (RTX, {"real": False}, "calibrated on real inputs"),
        (RTX, {"tolerance": 1e-5}, "which suffers least"),
        (MYRIAD, {}, "only in FP16"),
        (TensorRtCapabilities((7, 1), Options()), {}, "only from 8.0"),
    ],
)
def test_int8_is_refused_with_the_reason(device, options, message):
    with pytest.raises(ModelError, match=message):
        through(device, lambda op, x: op.Conv(x, normal(8, 8, 1, 1)), precision="int8", x=X, **options)


def test_a_graph_without_layers_is_not_passed_off_as_int8():
    with pytest.raises(ModelError, match="nothing to quantise"):
        through(RTX, lambda op, x: op.Tanh(x), precision="int8", x=X)
