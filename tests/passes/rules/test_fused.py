import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Axis, Builder, placeholder
from edgedeploy.passes.rules import fused as rules
from edgedeploy.passes.rules.normalisation import rms_norm_as_mean
from tests.support.maths import by_runtime, check, check_open_axes, few, seeds, shapes
from tests.support.models import Const, normal

flags = st.integers(0, 1)


def check_fused(rule, name, *operands, **attrs):
    op = f"com.microsoft::{name}"
    check(rule, op, *operands, expected=by_runtime(op, *operands, **attrs), **attrs)


def vector(size, seed):
    return Const(normal(size, seed=seed))


@few
@given(shape=shapes(), seed=seeds)
def test_the_gelus_equal_onnx_runtime(shape, seed):
    x, bias = normal(*shape, seed=seed, scale=3), vector(shape[-1], 1)
    check_fused(rules.fused_gelu, "Gelu", x)
    check_fused(rules.fused_gelu, "BiasGelu", x, bias)
    check_fused(rules.fused_gelu, "FastGelu", x, bias if seed % 2 else None)
    check_fused(rules.quick_gelu, "QuickGelu", x, alpha=1.5)


@few
@given(lead=shapes(2, 2), biased=flags, outputs=st.sampled_from([1, 4]), simplified=flags)
def test_skip_norms_equal_onnx_runtime(lead, biased, outputs, simplified):
    op = f"com.microsoft::Skip{'Simplified' * simplified}LayerNormalization"
    scales = [vector(6, seed) for seed in range(2 - simplified + biased)]
    operands, attrs = [normal(*lead, 6), normal(*lead, 6, seed=9), *scales], {"epsilon": 0.01, "outputs": outputs}
    check(rules.skip_layer_norm, op, *operands, expected=by_runtime(op, *operands, **attrs), **attrs)


def test_simplified_layer_norm_is_rms_norm():
    op, operands = "SimplifiedLayerNormalization", [normal(2, 3, 6), vector(6, 1)]
    expected = by_runtime(op, *operands)
    check_open_axes(rms_norm_as_mean, op, *operands, axes={}, expected=expected)


@given(segmented=flags, masked=flags)
def test_embeddings_are_summed_and_normalised(segmented, masked):
    ids, mask = np.array([[3, 0, 4], [1, 1, 2]], "int32"), np.array([[1, 1, 0], [1, 0, 0]], "int32")
    words, places, segments = (Const(normal(rows, 4, seed=rows)) for rows in (5, 7, 2))
    operands = [ids, mask if segmented else None, words, places, segments if segmented else None]
    operands += [vector(4, 1), vector(4, 2), mask if masked else None]
    check_fused(rules.embed_layer_norm, "EmbedLayerNormalization", *operands, outputs=2)


@few
@given(attrs=st.fixed_dictionaries(dict.fromkeys(["transA", "transB", "transBatchA", "transBatchB"], flags)))
def test_a_fused_matmul_transposes_either_side(attrs):
    check_fused(rules.fused_matmul, "FusedMatMul", normal(3, 3, 3, 3), normal(3, 3, 3, 3, seed=1), alpha=0.5, **attrs)


@pytest.mark.parametrize(
    ("name", "parameters"), [("Relu", []), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])]
)
def test_a_fused_convolution_adds_before_it_activates(name, parameters):
    operands = [normal(1, 2, 4, 4), Const(normal(3, 2, 3, 3, seed=1)), vector(3, 2), normal(1, 3, 4, 4, seed=3)]
    attrs = {"activation": name, "pads": [1] * 4, **({"activation_params": parameters} if parameters else {})}
    check_fused(rules.fused_conv, "FusedConv", *operands, **attrs)


def test_a_fused_gemm_activates():
    operands = [normal(2, 3), Const(normal(4, 3, seed=1)), vector(4, 2)]
    check_fused(rules.fused_gemm, "FusedGemm", *operands, transB=1, activation="LeakyRelu", activation_alpha=0.2)


@given(rank=st.integers(0, 3), causal=flags, biased=flags)
@few
def test_fused_attention_takes_each_kind_of_mask(rank, causal, biased):
    lengths = np.array([3, 2], "int32")
    keys = (np.arange(3) < lengths[:, None]).astype("int32")
    mask = [None, lengths, keys, np.repeat(keys[:, None], 3, 1)][rank]
    x, bias, attrs = (
        normal(2, 3, 4),
        normal(2, 2, 3, 3, seed=3) if biased else None,
        {"num_heads": 2, "unidirectional": causal},
    )
    check_fused(
        rules.packed_attention, "Attention", x, Const(normal(4, 12, seed=1)), vector(12, 2), mask, None, bias, **attrs
    )
    check_fused(rules.multi_head_attention, "MultiHeadAttention", x, x * 2, -x, vector(12, 2), mask, bias, **attrs)


def test_an_unfused_operator_has_its_open_shape():
    op, batch = Builder(), Axis("n")
    with op.at("node"):
        (y,) = op.node(
            "com.microsoft::FusedMatMul", [placeholder("x", "float32", (batch, 3)), normal(5, 3)], {"transB": 1}
        )
        assert rules.unfuse(op, y.node)[0].dims == (batch, 5)
