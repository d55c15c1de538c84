import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.passes.rules import attention as rules
from tests.support.maths import check, check_open_axes, few, in_half, seeds
from tests.support.models import Const, normal

flags = st.integers(0, 1)
counts = st.integers(1, 3)
windows = st.sampled_from([-1, -1, 0, 2])


def packed(x):
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


@settings(max_examples=40)
@given(
    batch=st.integers(1, 2),
    heads=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    lengths=st.tuples(counts, counts),
    mask=st.sampled_from([None, "bool", "float", "short"]),
    cache=st.sampled_from([None, "past", "padded"]),
    flat=flags,
    seed=seeds,
    attrs=st.fixed_dictionaries(
        {"is_causal": flags, "left_window_size": windows, "qk_matmul_output_mode": st.integers(0, 3)},
        optional={"scale": st.just(0.3), "softcap": st.just(1.5), "right_window_size": st.just(0)},
    ),
)
def test_attention_takes_every_mask_cache_and_head_layout(batch, heads, lengths, mask, cache, flat, seed, attrs):
    (shared, group), (queries, keys) = heads, lengths
    q, k, v = (
        normal(batch, shared * group, queries, 4),
        normal(batch, shared, keys, 4, seed=1),
        normal(batch, shared, keys, 3),
    )
    extra = {"past": [normal(batch, shared, 2, 4, seed=2), normal(batch, shared, 2, 3, seed=3)]}.get(
        cache, [None, None]
    )
    extra += [np.random.default_rng(seed).integers(0, keys + 1, batch)] if cache == "padded" else []
    total = keys + 2 * (cache == "past")
    noise = normal(batch, 1, queries, max(total - (mask == "short"), 1), seed=seed)
    given_mask = mask and (noise > 0 if mask == "bool" else np.where(noise > 0, noise, -np.inf))
    if flat:
        q, k, v = map(packed, (q, k, v))
        attrs = {**attrs, "q_num_heads": shared * group, "kv_num_heads": shared}
    check(
        rules.attention_as_matmuls,
        "Attention",
        q,
        k,
        v,
        given_mask,
        *extra,
        outputs=4 if cache == "past" else 1,
        **attrs,
    )


@pytest.mark.parametrize("hidden", [False, -np.inf, -3e38])
def test_a_query_that_sees_nothing_gives_no_nan_in_fp16(hidden):
    mask = np.where([[True, False], [False, False]], True if hidden is False else np.float32(0), hidden)
    v = np.array([[[[1, 2], [3, 4]]]], "float32")
    np.testing.assert_array_equal(in_half("Attention", v, v, v, mask), [[[[1, 2], [0, 0]]]])


def test_causal_attention_takes_any_batch_and_length():
    x, axes = normal(2, 5, 8), {0: "n", 1: "t"}
    attrs = {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1}
    check_open_axes(rules.attention_as_matmuls, "Attention", x, x, x, axes=dict.fromkeys(range(3), axes), **attrs)


@few
@given(heads=counts, turned=st.sampled_from([0, 2, 4]), interleaved=flags, flat=flags, indexed=flags)
def test_a_rotary_embedding_turns_each_pair(heads, turned, interleaved, flat, indexed):
    x, pairs = normal(2, heads, 3, 6), (turned or 6) // 2
    tables = [Const(normal(*((9,) if indexed else (2, 3)), pairs, seed=seed)) for seed in (1, 2)]
    places = np.array([[8, 0, 3], [1, 1, 5]]) if indexed else None
    attrs = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": heads}
    check(rules.rotary_as_products, "RotaryEmbedding", packed(x) if flat else x, *tables, places, **attrs)


@given(
    update=st.sampled_from(["linear", "gated", "delta", "gated_delta"]),
    heads=st.sampled_from([(2, 2, 0), (4, 2, 0), (2, 1, 0), (2, 2, 4)]),
    steps=counts,
    past=flags,
    fine=flags,
    outputs=st.integers(2, 3),
)
def test_linear_attention_follows_each_update_rule(update, heads, steps, past, fine, outputs):
    (queries, keys, values), states = heads, heads[2] or heads[1]
    operands = [
        normal(2, steps, queries * 3),
        normal(2, steps, keys * 3, seed=1, scale=0.5),
        normal(2, steps, states * 2, seed=2),
        normal(2, states, 3, 2, seed=3) if past else None,
        -abs(normal(2, steps, states * (3 if fine else 1), seed=4)) if "gated" in update else None,
        abs(normal(2, steps, states if fine else 1, seed=5)) if "delta" in update else None,
    ]
    attrs = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": values, "update_rule": update}
    check(rules.linear_attention_unrolled, "LinearAttention", *operands, outputs=outputs, **attrs)
