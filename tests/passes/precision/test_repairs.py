"""Graphs that plain FP16 gets wrong, on a device with no FP32, a typed one and an untyped one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import FLOAT, HALF, traits
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision.bands import Bands, Policy
from edgedeploy.passes.precision.ranges import measure
from edgedeploy.passes.precision.scaling import rescale
from edgedeploy.support.errors import ModelError
from tests.support.models import assert_same, normal
from tests.support.precision import DEVICES, MYRIAD, RTX, TOLERANCE, TRT_8, error_of, graph_of, naive_error, through

on_each_device = pytest.mark.parametrize("device", DEVICES.values(), ids=DEVICES)
ONES = np.ones(32, "float32")


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0, 255, shape).astype("float32")


def dense(op, x):
    with op.at("wide"):
        hidden = op.Relu(x @ np.abs(normal(1024, 16)) + normal(16, scale=1e4))
    return hidden @ normal(16, 4, scale=1e-4)


def residual(op, x):
    first = op.LeakyRelu(op.Conv(x, normal(8, 3, 3, 3, scale=200), normal(8, scale=1e3)))
    second = first + op.Conv(first, normal(8, 8, 1, 1, scale=0.3))
    pooled = op.MaxPool(op.Concat(second, op.Clip(first, 0.0, 5e4), axis=1), kernel_shape=[2, 2])
    return op.Tanh(op.Conv(pooled, normal(4, 16, 1, 1, scale=1e-6)))


def layer_norm(square, epsilon=1e-5):
    def function(op, x):
        deviation = x - op.ReduceMean(x, [1])
        return deviation / op.Sqrt(op.ReduceMean(square(op, deviation), [1]) + epsilon) * normal(32) + normal(32)

    return function


def moments(op, x):
    mean = op.ReduceMean(x, [1])
    return (x - mean) * op.Reciprocal(op.Sqrt(op.ReduceMean(x * x, [1]) - mean * mean + 1e-3))


def batch_norm(op, x):
    return op.BatchNormalization(x, ONES, 0 * ONES, 0 * ONES, 1e6 * ONES)


def large(seed):
    return 1000 + normal(4, 32, seed=seed, scale=500)


def with_a_zero_row(seed):
    return normal(4, 32, seed=seed) * np.array([[1], [0], [1], [1]], "float32")


def spread(scale):
    return lambda seed: normal(4, 32, seed=seed, scale=scale)


CASES = {
    "pixels into a dense layer": (dense, lambda seed: pixels(1, 1024, seed=seed)),
    "residual convolutions": (residual, lambda seed: pixels(1, 3, 8, 8, seed=seed)),
    "layer norm by Pow": (layer_norm(lambda op, d: op.Pow(d, 2.0)), large),
    "layer norm by Mul": (layer_norm(lambda op, d: d * d), large),
    "layer norm of faint values": (layer_norm(lambda op, d: d * d, 1e-12), spread(1e-4)),
    "layer norm of a zero row": (layer_norm(lambda op, d: d * d, 1e-12), with_a_zero_row),
    "variance by moments": (moments, lambda seed: 1000 + normal(4, 32, seed=seed, scale=60)),
    "rms norm": (lambda op, x: x * op.Pow(op.ReduceMean(x * x, [1]) + 1e-6, -0.5), large),
    "unit length": (lambda op, x: x / op.Max(op.Sqrt(op.ReduceSum(x * x, [1])), 1e-12), with_a_zero_row),
    "batch norm with a huge variance": (batch_norm, spread(1000)),
    "log with an epsilon": (lambda op, x: op.Log(op.Relu(x) + 1e-10), spread(1)),
    "log of a power spectrum": (lambda op, x: op.Log(x * x + 1.0), spread(300)),
    "log of softmax": (lambda op, x: op.Log(op.Softmax(x, axis=1)), spread(8)),
    "softplus spelled out": (lambda op, x: op.Log(op.Exp(x) + 1.0), spread(10)),
    "log-sum-exp spelled out": (lambda op, x: op.Log(op.ReduceSum(op.Exp(x), [1])), spread(10)),
    "softmax spelled out": (lambda op, x: op.Exp(x) / op.ReduceSum(op.Exp(x), [1]), spread(8)),
    "attention scores before their scaling": (lambda op, x: x @ op.Transpose(x) / 4096.0, spread(100)),
    "swish between two layers": (lambda op, x: (h := x @ normal(32, 8, scale=99)) * op.Sigmoid(h) * 1e-3, spread(300)),
    "tiny weights and then large ones": (
        lambda op, x: op.Relu(x @ normal(32, 8, scale=1e-8)) @ normal(8, 4, scale=1e7),
        spread(1),
    ),
}


@on_each_device
@pytest.mark.parametrize("case", CASES)
def test_what_plain_fp16_breaks_holds_after_the_repair_on_unseen_inputs(device, case):
    function, data = CASES[case]
    result = through(device, function, x=data(0))
    assert naive_error(result.source, {"x": data(0)}) > TOLERANCE
    assert max(result.error(x=data(0)), result.error(x=data(1))) <= TOLERANCE
    if not device.has_fp32:
        assert error_of(result.graph, result.source, {"x": data(2)}) <= 1e-4


@on_each_device
def test_the_first_tensor_that_overflows_is_named_with_its_range(device):
    x = pixels(1, 1024)
    first = through(device, dense, x=x).journal.rewrites[0]
    assert (first.step, first.node) == ("precision", "wide")
    assert f"{(x @ np.abs(normal(1024, 16))).max():.3g}" in first.reason


@on_each_device
@pytest.mark.parametrize("factor", [0.02, 4])
def test_a_normalisation_has_room_for_inputs_unlike_the_samples(device, factor):
    result = through(device, layer_norm(lambda op, d: d * d), x=large(0))
    assert result.error(x=large(1) * factor) <= TOLERANCE


@on_each_device
def test_a_graph_that_just_works_is_run_once_and_left_alone(device):
    result = through(device, lambda op, x: op.Relu(op.Conv(x, normal(4, 3, 3, 3))), x=normal(1, 3, 8, 8))
    assert (result.judged, result.journal.rewrites, result.journal.warnings) == (1, [], [])
    assert not result.fp32_nodes
    assert {node.output.dtype for node in result.graph.nodes if node.op == "Conv"} == {HALF if device.typed else FLOAT}


def test_the_log_of_a_sigmoid_holds_far_beyond_the_samples():
    result = through(MYRIAD, lambda op, x: op.Log(op.Sigmoid(x)), x=normal(4))
    x = np.array([-40, -18, 0, 20], "float32")
    np.testing.assert_allclose(Runner(result.emulation)({"x": x})["y"], -np.logaddexp(0, -x), atol=1e-3)


def test_a_layer_leaves_room_for_the_compilers_own_scaling():
    # Weights near 2 ** -9 are scaled up 512 times, and the layer reaches 400.
    weights, x = np.full((4, 1024, 1, 1), 0.003, "float32"), pixels(1, 1024, 2, 2)
    result = through(MYRIAD, lambda op, x: op.Conv(x, weights), x=x)
    layers = [node.output for node in result.graph.nodes if node.op in traits.HEAVY]
    held = Runner(result.graph, layers).values({"x": x})
    assert max(np.abs(held[layer]).max() for layer in layers) * 512 < 65504
    assert result.error(x=x) < 2e-3


def test_a_native_normalisation_gets_an_input_whose_squares_fit():
    x = normal(1, 4, 8, 8, scale=1000)
    result = through(MYRIAD, lambda op, x: op.InstanceNormalization(x, ONES[:4], ONES[:4], epsilon=1e4), x=x)
    spans, _ = measure(result.graph, [{"x": x}])
    assert all(spans[n.inputs[0]].peak ** 2 < 65504 for n in result.graph.nodes if n.op == "InstanceNormalization")
    assert error_of(result.graph, result.source, {"x": x / 50}) < 1e-5


def test_a_divisor_is_lifted_to_where_its_reciprocal_fits():
    x = np.linspace(8e-6, 1e-2, 64, dtype="float32")
    result = through(MYRIAD, lambda op, x: op.Sqrt(x) / x, x=x)
    spans, _ = measure(result.graph, [{"x": x}])
    assert all(1 / spans[node.inputs[1]].low < 65504 for node in result.graph.nodes if node.op == "Div")


MASKS = {
    "product": lambda op, x, keep: x + (1.0 - op.cast(keep, FLOAT)) * float(np.finfo("float32").min),
    "billion": lambda op, x, keep: x - (1.0 - op.cast(keep, FLOAT)) * 1e9,
    "two masks": lambda op, x, keep: x + (op.cast(keep, FLOAT) - 1.0) * 1e9 + np.triu(np.full((4, 8), -np.inf), 3),
}


@on_each_device
@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_is_clamped_and_needs_neither_fp32_nor_scaling(device, mask):
    feed = {"x": normal(4, 8), "keep": np.array([1, 1, 0, 1, 1, 0, 0, 0], "int32")}
    result = through(device, lambda op, x, keep: op.Softmax(MASKS[mask](op, x, keep), axis=1), **feed)
    assert naive_error(result.source, feed) == np.inf
    assert result.rules() == {("node", "clamp_mask")}
    assert result.error(x=normal(4, 8, seed=1, scale=3), keep=np.array([1, 0] * 4, "int32")) < 5e-3


@on_each_device
def test_a_selected_mask_before_a_maximum_is_clamped_below_any_data(device):
    def pooled(op, x, keep):
        return op.ReduceMax(op.Where(op.Equal(keep, 1), x, -3e38), [1])

    result = through(device, pooled, x=normal(2, 3), keep=np.array([1, 0, 1], "int32"))
    assert ("node", "clamp_mask") in result.rules()
    assert result.error(x=np.full((2, 3), -49152, "float32"), keep=np.array([0, 0, 1], "int32")) == 0


@on_each_device
def test_a_large_gain_before_a_softmax_is_not_taken_for_a_mask(device):
    result = through(device, lambda op, x: op.Softmax(x * 1e5, axis=1), x=normal(4, 8))
    assert ("node", "clamp_mask") not in result.rules()
    assert result.error(x=normal(4, 8, seed=1)) <= TOLERANCE


def too_large(op, x):
    with op.at("area"):
        return x * x


@pytest.mark.parametrize("real", [True, False])
def test_an_output_past_fp16_is_refused_with_its_node_and_range(real):
    with pytest.raises(ModelError, match=r"node 'area' \(Mul\) overflows.*from 1 to 1e\+06"):
        through(MYRIAD, too_large, real=real, x=np.array([1, 1000], "float32"))


def test_an_input_that_vanishes_is_refused_by_name():
    with pytest.raises(ModelError, match=r"vanishes: the input 'x' ranges from 1e-09 to 2e-09"):
        through(MYRIAD, lambda op, x: op.Log(x), x=np.array([1e-9, 2e-9], "float32"))


def test_a_faint_output_stays_in_fp32_or_is_warned_of():
    x = np.array([1e-4, 2e-4], "float32")
    assert (
        "node 'area' (Mul): its result ranges from 1e-08 to 4e-08"
        in through(MYRIAD, too_large, x=x).journal.warnings[0]
    )
    np.testing.assert_array_equal(Runner(through(RTX, too_large, x=x).emulation)({"x": x})["y"], x * x)


def cancelling(op, x):
    with op.at("centre"):
        centred = x - 1000.0
    with op.at("layer"):
        return op.Relu(centred @ normal(32, 256)) @ normal(256, 4)


def test_drift_is_refused_at_the_node_where_it_arises():
    with pytest.raises(ModelError, match="grows most at node 'centre'"):
        through(MYRIAD, cancelling, x=1000 + normal(1, 32))


def test_drift_on_generated_data_is_repaired_or_refused_too():
    assert through(TRT_8, cancelling, real=False, x=1000 + normal(1, 32)).fp32_nodes
    with pytest.raises(ModelError, match="fp16-drift"):
        through(MYRIAD, cancelling, real=False, x=1000 + normal(1, 32))


@pytest.mark.parametrize("device", [RTX, TRT_8])
def test_the_search_keeps_only_the_node_that_drifts_in_fp32(device):
    result = through(device, cancelling, x=1000 + normal(1, 32))
    assert result.rules() == {("centre", "keep_fp32")}
    assert result.error(x=1000 + normal(1, 32, seed=1)) < 5e-3
    assert result.journal.notes[0].startswith("1 of 4 float operators stay in FP32")


def test_fp16_that_turns_out_mostly_fp32_warns():
    result = through(RTX, too_large, x=np.array([1, 1000], "float32"))
    assert "FP16 was asked for, but 1 of 1" in result.journal.warnings[0]


@pytest.mark.parametrize("device", [RTX, TRT_8])
def test_index_arithmetic_stays_exact_for_inputs_that_the_samples_lack(device):
    result = through(device, lambda op, x: op.Floor(x / 7.0), x=np.array([1, 8], "float32"))
    assert result.error(x=np.array([6.9999, 7 * 4099], "float32")) == 0


STEPS = [
    lambda op, x, y: op.Relu(x) - y,
    lambda op, x, y: op.Gemm(x, normal(4, 4, scale=300), normal(4), alpha=0.5),
    lambda op, x, y: normal(4, 4, scale=1e-4) @ x,
    lambda op, x, y: x * y,
    lambda op, x, y: x / (op.Abs(y) + 3.0),
    lambda op, x, y: op.Sqrt(x * x + 2.0),
    lambda op, x, y: op.Where(op.Greater(x, y), x, op.Max(y, 7.0)),
    lambda op, x, y: op.Gelu(x) + op.Tanh(y),
    lambda op, x, y: op.Log(op.Abs(x) + 1.5),
    lambda op, x, y: op.Softmax(x, axis=0) + op.ReduceL2(y, [1]),
    lambda op, x, y: op.LayerNormalization(x + y, ONES[:4], epsilon=10.0),
    lambda op, x, y: op.BatchNormalization(x, normal(4), normal(4, seed=1), normal(4, seed=2), 2 * ONES[:4]),
    lambda op, x, y: op.Pad(op.TopK(x, [3]), [0, 0, 0, 1], 5.0),
    lambda op, x, y: op.Pow(op.Abs(x) + 1.0, 0.75),
]


@given(
    steps=st.lists(st.sampled_from(STEPS), min_size=2, max_size=4),
    size=st.sampled_from([1e-3, 300, 1e5]),
    lift=st.booleans(),
)
def test_rescaling_changes_nothing_in_fp32_whatever_the_samples_were(steps, size, lift):
    def function(op, x):
        values = [x, op.Transpose(x)]
        for step in steps:
            values.append(step(op, values[-1], values[-2]))
        return values[-1]

    graph = graph_of(function, x=normal(4, 4))
    spans, _ = measure(graph, [{"x": normal(4, 4, scale=size)}])
    scaled = rescale(graph, spans, Bands(graph, spans, (), 512, Policy(256, lift)))
    for scale in (size, size / 30):
        unseen = {"x": normal(4, 4, seed=5, scale=scale)}
        assert_same(Runner(scaled)(unseen), Runner(graph)(unseen), 1e-4)
