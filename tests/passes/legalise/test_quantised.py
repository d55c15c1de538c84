import copy

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.helper import make_node

from edgedeploy.graph import ort
from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.legalise.integers import widen_small_integers
from edgedeploy.passes.legalise.quantised import dequantise
from edgedeploy.sources.onnx_models.unsigned import with_unsigned_weights
from edgedeploy.support.journal import Journal
from tests.support.models import Const, assert_same, make_model, normal, reference, single_node


def lowered(model):
    journal = Journal()
    graph = widen_small_integers(dequantise(load(model), journal), journal)
    assert not [node for node in graph.nodes if "Linear" in node.op or "Integer" in node.op or "::" in node.op]
    return graph, max(each.bound for each in journal.rewrites)


def codes(*shape, dtype="uint8", seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def by_runtime(model, feeds):
    exact = copy.deepcopy(model)
    with_unsigned_weights(exact.graph, {name: array.dtype for name, array in feeds.items()})
    session = ort.Session(exact.SerializeToString())
    return dict(zip(session.outputs, session.run(feeds), strict=True))


@given(
    dtype=st.sampled_from(["uint8", "int8", "int16", "uint16"]),
    axis=st.integers(-3, 2),
    form=st.sampled_from(["tensor", "axis", "block"]),
)
def test_integers_that_are_read_keep_their_rounding(dtype, axis, form):
    shape = {"tensor": [], "axis": [4], "block": [2 if index == axis % 3 else 4 for index in range(3)]}[form]
    parameters = Const(np.abs(normal(*shape)) / 40 + 0.01), Const(codes(*shape, dtype=dtype) // 2)
    for op, x in (("QuantizeLinear", normal(4, 4, 4, scale=3)), ("DequantizeLinear", codes(4, 4, 4, dtype=dtype))):
        model, feeds = single_node(op, x, *parameters, axis=axis, block_size=3 if form == "block" else 0)
        graph, bound = lowered(model)
        assert bound == 0
        assert_same(Runner(graph)(feeds), reference(model, feeds))


def test_a_pair_with_movement_between_becomes_a_clip():
    nodes = [
        make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        make_node("Transpose", ["q"], ["moved"]),
        make_node("Pad", ["moved", "pads", "zero"], ["padded"]),
        make_node("DequantizeLinear", ["padded", "scale", "zero"], ["y"]),
    ]
    feeds = {"x": normal(3, 5, scale=3)}
    weights = {"scale": np.float32(0.01), "zero": np.uint8(100), "pads": np.array([1, 0, 0, 0])}
    graph, bound = lowered(make_model(nodes, feeds, ["y"], weights))
    assert [node.op for node in graph.nodes] == ["Clip", "Transpose", "Pad"]
    assert bound == 0.5 / 255
    assert_same(Runner(graph)(feeds), {"y": np.pad(feeds["x"].clip(-1, 1.55).T, [(1, 0), (0, 0)])})


def test_a_four_bit_pair_keeps_its_steps():
    nodes = [
        make_node("QuantizeLinear", ["x", "scale"], ["q"], output_dtype=onnx.TensorProto.INT4),
        make_node("DequantizeLinear", ["q", "scale"], ["y"]),
    ]
    feeds = {"x": normal(20, scale=3)}
    graph, _ = lowered(make_model(nodes, feeds, ["y"], {"scale": np.float32(0.5)}))
    assert_same(Runner(graph)(feeds), {"y": np.rint(feeds["x"] * 2).clip(-8, 7) / 2})


def test_dynamic_quantisation_gives_its_three_outputs():
    model, feeds = single_node("DynamicQuantizeLinear", normal(3, 4), outputs=3)
    assert_same(Runner(lowered(model)[0])(feeds), reference(model, feeds))


@pytest.mark.parametrize(
    ("op", "a", "b"), [("MatMulInteger", (2, 3, 4), (4, 5)), ("ConvInteger", (1, 2, 5, 5), (3, 2, 2, 2))]
)
def test_integer_products_are_exact(op, a, b):
    model, feeds = single_node(op, codes(*a), Const(codes(*b)), Const(7, "uint8"), Const(130, "uint8"))
    assert_same(Runner(lowered(model)[0])(feeds), reference(model, feeds))


@pytest.mark.parametrize(
    ("op", "a", "b", "scales"),
    [("MatMulInteger", (2, 3, 4), (4, 5), (5,)), ("ConvInteger", (1, 2, 5, 5), (3, 2, 2, 2), (3, 1, 1))],
)
def test_a_dynamically_quantised_layer_becomes_one_float_layer(op, a, b, scales):
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        make_node(op, ["q", "w", "zero", "w_zero"], ["sum"]),
        make_node("Cast", ["sum"], ["real"], to=onnx.TensorProto.FLOAT),
        make_node("Mul", ["scale", "w_scale"], ["both"]),
        make_node("Mul", ["real", "both"], ["y"]),
    ]
    feeds = {"x": normal(*a)}
    model = make_model(nodes, feeds, ["y"], {"w": codes(*b), "w_zero": np.uint8(128), "w_scale": normal(*scales) ** 2})
    graph, bound = lowered(model)
    assert [node.op for node in graph.nodes] == [op.removesuffix("Integer")]
    assert bound > 0
    assert_same(Runner(graph)(feeds), reference(model, feeds), 0.02)


def triple(*shape, seed=0):
    return codes(*shape, seed=seed), Const(0.02), Const(120, "uint8")


def weights(*shape, channels):
    return Const(codes(*shape, dtype="int8")), Const(np.linspace(0.001, 0.003, channels)), Const([0] * channels, "int8")


OUT = Const(0.03), Const(110, "uint8")
BIAS = Const([500, -900, 40], "int32")
FUSED = {
    "QLinearConv": ([*triple(1, 2, 5, 5), *weights(3, 2, 3, 3, channels=3), *OUT, BIAS], {"pads": [1, 0, 1, 0]}),
    "QLinearMatMul": ([*triple(2, 4), *weights(4, 3, channels=3), *OUT], {}),
    "com.microsoft::QGemm": ([*triple(2, 4), *weights(3, 4, channels=3), BIAS, *OUT], {"transB": 1, "alpha": 0.5}),
    "com.microsoft::QLinearAdd": ([*triple(2, 4), *triple(4, seed=1), *OUT], {}),
    "com.microsoft::QLinearMul": ([*triple(2, 4), *triple(4, seed=1), *OUT], {}),
    "com.microsoft::QLinearSigmoid": ([*triple(2, 4), *OUT], {}),
    "com.microsoft::QLinearLeakyRelu": ([*triple(2, 4), *OUT], {"alpha": 0.2}),
    "com.microsoft::QLinearSoftmax": ([*triple(2, 4), Const(1 / 256), Const(0, "uint8")], {"axis": 1, "opset_": 13}),
    "com.microsoft::QLinearAveragePool": ([*triple(1, 2, 4, 4), *OUT], {"kernel_shape": [2, 2]}),
    "com.microsoft::QLinearGlobalAveragePool": ([*triple(1, 2, 4, 3), *OUT], {"channels_last": 1}),
    "com.microsoft::QLinearConcat": ([*OUT, *triple(2, 4), *triple(2, 1)], {"axis": 1}),
    "com.microsoft::QLinearWhere": ([normal(4) > 0, *triple(4), *triple(4, seed=1), *OUT], {}),
    "com.microsoft::DynamicQuantizeMatMul": ([normal(2, 4), *weights(4, 3, channels=3), Const(normal(3))], {}),
    "com.microsoft::MatMulIntegerToFloat": (
        [codes(2, 4), Const(codes(4, 3)), Const(0.02), Const(0.01), Const(9, "uint8"), Const(99, "uint8")],
        {},
    ),
    "com.microsoft::MatMulNBits": (
        [normal(2, 40), Const(codes(3, 3, 8)), Const(normal(3, 3)), Const(codes(3, 2))],
        {"K": 40, "N": 3, "bits": 4, "block_size": 16},
    ),
}


@pytest.mark.parametrize("op", FUSED)
def test_fused_operators_agree_with_onnx_runtime_to_one_step(op):
    operands, attrs = FUSED[op]
    model, feeds = single_node(op, *operands, opset=21, **attrs)
    for attribute in model.graph.node[0].attribute:
        attribute.name = attribute.name.rstrip("_")
    got, want = Runner(lowered(model)[0])(feeds)["y0"], by_runtime(model, feeds)["y0"]
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got.astype(float), want, atol=0.01 if want.dtype.kind == "f" else 1)


def test_a_float_graph_is_returned_as_it_is():
    graph = load(single_node("Relu", normal(3))[0])
    assert dequantise(graph, Journal()) is graph
    assert widen_small_integers(graph, Journal()) is graph
