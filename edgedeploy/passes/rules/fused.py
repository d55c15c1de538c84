"""The fused operators that ONNX Runtime's optimisers write, in the domain com.microsoft."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from edgedeploy.graph import FLOAT, INT32, Builder, Decline, Node, Value
from edgedeploy.graph.builder import as_results
from edgedeploy.passes.rules._formulas import length, positions, unstack
from edgedeploy.passes.rules.normalisation import mean_and_deviation
from edgedeploy.passes.rules.registry import built_in, rule

RUNTIMES_OWN = ("com.microsoft::", "ai.onnx.ml::")  # the domains outside the standard that ONNX Runtime runs
_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


def _plus(x: Value, bias: Value | None) -> Value:
    return x + bias if bias else x


@rule("com.microsoft::Gelu", "com.microsoft::BiasGelu", "com.microsoft::FastGelu")
def fused_gelu(op: Builder, node: Node) -> Value:
    """gelu(x + bias)"""
    return op.Gelu(_plus(node.inputs[0], node.optional(1)), approximate="tanh" if "Fast" in node.op else "none")


@rule("com.microsoft::QuickGelu")
def quick_gelu(op: Builder, node: Node) -> Value:
    """x * sigmoid(alpha * x)"""
    (x,) = node.inputs
    return x * op.Sigmoid(x * node.attribute("alpha", 1.702))


@rule("com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization")
def skip_layer_norm(op: Builder, node: Node) -> Sequence[Value]:
    """norm(x + skip + bias) * gamma + beta"""
    x, skip, gamma = node.inputs[:3]
    simplified, epsilon = "Simplified" in node.op, node.attribute("epsilon", 1e-12)
    total = _plus(x + skip, node.optional(3 if simplified else 4))
    if simplified:
        y = op.RMSNormalization(total, gamma, epsilon=epsilon)
    else:
        y = op.LayerNormalization(total, gamma, node.optional(3), epsilon=epsilon)
    if len(node.outputs) == 1:
        return [y]
    _, mean, deviation = mean_and_deviation(op, total, [-1], epsilon, centre=not simplified)
    return [y, op.Expand(mean, op.Shape(deviation)), 1.0 / deviation, total]


@rule("com.microsoft::EmbedLayerNormalization")
def embed_layer_norm(op: Builder, node: Node) -> Sequence[Value]:
    """norm(words[ids] + places[0, 1, 2...] + segments[segment ids]), and the number of tokens in each mask"""
    ids, segment_ids, words, places, segments, gamma, beta, mask, place_ids = map(node.optional, range(9))
    assert ids is not None
    total = op.Gather(words, ids) + op.Gather(places, place_ids or positions(op, ids, 1))
    total = total + op.Gather(segments, segment_ids) if segments and segment_ids else total
    y = op.LayerNormalization(total, gamma, beta, epsilon=node.attribute("epsilon", 1e-12))
    return [y, op.ReduceSum(op.cast(op.Equal(mask, 1), INT32) if mask else ids * 0, [1], keepdims=0), total]


@rule("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul")
def fused_matmul(op: Builder, node: Node) -> Value:
    """alpha * A' @ B'"""
    sides = []
    for x, name in zip(node.inputs, "AB", strict=True):
        x = op.move_axis(x, 0, -2) if node.attribute(f"transBatch{name}") else x
        sides.append(op.move_axis(x, -1, -2) if node.attribute(f"trans{name}") and x.rank > 1 else x)
    return (sides[0] * node.attribute("alpha", 1.0)) @ sides[1]


def _activated(op: Builder, node: Node, x: Value, parameters: Sequence[float | None]) -> Value:
    name = node.attribute("activation", "")
    if name == "Clip":
        return op.Clip(x, *parameters)
    if name not in ("", "Relu", "Sigmoid", "Tanh", *_PARAMETERS):
        raise Decline(f"its activation {name} is not known")
    return op.node(name, [x], dict(zip(_PARAMETERS.get(name, ()), parameters, strict=False)))[0] if name else x


def _unfused(op: Builder, node: Node, name: str) -> Value:
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("activation")}
    return op.node(name, node.operands[:3], attrs)[0]


@rule("com.microsoft::FusedConv")
def fused_conv(op: Builder, node: Node) -> Value:
    """activation(conv(x) + z)"""
    total = _plus(_unfused(op, node, "Conv"), node.optional(3))
    return _activated(op, node, total, node.attribute("activation_params", ()))


@rule("com.microsoft::FusedGemm")
def fused_gemm(op: Builder, node: Node) -> Value:
    parameters = [node.attribute("activation_alpha"), node.attribute("activation_beta")]
    return _activated(op, node, _unfused(op, node, "Gemm"), parameters)


def _padding_bias(op: Builder, node: Node, mask: Value, keys: Value) -> Value:
    """From the length of each sequence, or from ones and zeros over its keys or over its queries and keys."""
    if mask.rank == 1 and mask.dims == keys.dims[:1]:
        mask = op.cast(op.Less(op.Range(0, length(op, keys, 1), 1), op.Unsqueeze(op.cast(mask, "int64"), [1])), INT32)
    if mask.rank not in (2, 3):
        raise Decline("its mask is not lengths, [batch, keys] or [batch, queries, keys]")
    hidden = op.cast(op.Equal(mask, 0), FLOAT) * node.attribute("mask_filter_value", -10000.0)
    return op.Unsqueeze(hidden, [1, 2] if mask.rank == 2 else [1])


def _attend(op: Builder, node: Node, qkv: Sequence[Value], mask: Value | None, bias: Value | None) -> Value:
    if mask:
        bias = _plus(_padding_bias(op, node, mask, qkv[1]), bias)
    heads, scale, causal = node.attrs["num_heads"], node.attribute("scale") or None, node.attribute("unidirectional")
    if causal and qkv[0].dims[1] != qkv[1].dims[1]:
        raise Decline("it is causal over keys that are not its queries")
    return op.Attention(*qkv, bias, q_num_heads=heads, kv_num_heads=heads, scale=scale, is_causal=causal)


@rule("com.microsoft::Attention")
def packed_attention(op: Builder, node: Node) -> Value:
    """Attention over the three parts of x @ weights + bias"""
    x, weights = node.inputs[:2]
    if node.optional(4) or node.attribute("do_rotary"):
        raise Decline("it has a cache or a rotary embedding")
    projected, sizes = _plus(x @ weights, node.optional(2)), node.attribute("qkv_hidden_sizes")
    qkv = op.node("Split", [projected, list(sizes)], {"axis": 2}, 3) if sizes else unstack(op, projected, 2, 3)
    return _attend(op, node, qkv, node.optional(3), node.optional(5))


@rule("com.microsoft::MultiHeadAttention")
def multi_head_attention(op: Builder, node: Node) -> Value:
    qkv, bias = [x for x in node.operands[:3] if x and x.rank == 3], node.optional(3)
    if len(qkv) < 3 or node.optional(6):
        raise Decline("it has packed inputs or a cache")
    if bias:
        parts = op.node("Split", [bias, [x.dim(2) for x in qkv]], {"axis": 0}, 3)
        qkv = [x + part for x, part in zip(qkv, parts, strict=True)]
    return _attend(op, node, qkv, node.optional(4), node.optional(5))


def translate(op: Builder, node: Node) -> Sequence[Value] | None:
    """By the first built-in rule that takes the node."""
    for each in built_in().get(node.op, ()):
        with contextlib.suppress(Decline):
            results = [result for result in as_results(node, each(op, node)) if result]
            if len(results) == len(node.outputs):
                return results
    return None


def unfuse(op: Builder, node: Node) -> Sequence[Value]:
    """For the tracer: nothing infers the open shapes of a fused operator, so its plain form stands in at once."""
    return (None if node.output.is_static else translate(op, node)) or node.outputs
