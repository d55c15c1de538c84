"""Attention and rotary embeddings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import BOOL, Builder, Decline, Node, Value, constant
from edgedeploy.passes.rules._formulas import afford, filled, length, positions, unstack
from edgedeploy.passes.rules.registry import rule
from edgedeploy.support import limits


def split_heads(op: Builder, x: Value, heads: int) -> Value:
    """[batch, sequence, heads * size] -> [batch, heads, sequence, size]"""
    return op.Transpose(op.reshape(x, (*x.dims[:2], heads, x.dim(2) // heads)), perm=[0, 2, 1, 3])


def join_heads(op: Builder, x: Value) -> Value:
    x = op.Transpose(x, perm=[0, 2, 1, 3])
    return op.reshape(x, (*x.dims[:2], x.dim(2) * x.dim(3)))


def _repeat_heads(op: Builder, x: Value, heads: int) -> Value:
    return op.Gather(x, np.arange(heads) // (heads // x.dim(1)), axis=1)


def _visible_by_position(op: Builder, node: Node, q: Value, k: Value) -> list[Value]:
    """The conditions from padding, causality and windows, each broadcasting to [batch, heads, queries, keys]."""
    past, lengths = node.optional(4), node.optional(6)
    behind = node.attrs["left_window_size"]
    ahead = 0 if node.attrs["is_causal"] else node.attrs["right_window_size"]
    if lengths is None and max(behind, ahead) < 0:
        return []
    keys, conditions = op.Squeeze(positions(op, k, 2), [1]), []
    offset = length(op, past, 2) if past else constant(0)
    if lengths:
        lengths = op.Unsqueeze(lengths, [1, 2, 3])
        offset = lengths - length(op, q, 2)
        conditions.append(op.Less(keys, lengths))
    if max(behind, ahead) >= 0:
        afford(math.prod(size for size in (q.dims[2], k.dims[2]) if isinstance(size, int)), "the causal mask")
        queries = positions(op, q, 2) + offset
        conditions += [op.Less(keys, queries + (ahead + 1))] if ahead >= 0 else []
        conditions += [op.Greater(keys, queries - (behind + 1))] if behind >= 0 else []
    return conditions


def _bias(op: Builder, node: Node, q: Value, k: Value) -> tuple[Value, Value] | None:
    """Which keys a query sees, and what is added to the scores of those."""
    conditions, mask, bias = _visible_by_position(op, node, q, k), node.optional(3), constant(0, q.dtype)
    if mask:
        short = k.dim(2) - mask.dim(-1) if isinstance(k.dims[2], int) and isinstance(mask.dims[-1], int) else 0
        if short > 0:
            hidden = filled(op, op.slice(mask, -1, 0, 1), 0 if mask.dtype == BOOL else -math.inf)
            mask = op.Concat(mask, op.Expand(hidden, [short]), axis=-1)
        conditions.append(mask if mask.dtype == BOOL else op.Not(op.IsInf(mask, detect_positive=0)))
        bias = bias if mask.dtype == BOOL else mask
    return (functools.reduce(op.And, conditions), bias) if conditions else None


@rule("Attention")
def attention_as_matmuls(op: Builder, node: Node) -> Sequence[Value | None]:
    """softmax(cap(scale * Q @ K') + bias) @ V. A query that sees no key gives zeros."""
    q, k, v = node.inputs[:3]
    if packed := q.rank == 3:
        q, k, v = (
            split_heads(op, x, node.attrs["kv_num_heads" if i else "q_num_heads"]) for i, x in enumerate((q, k, v))
        )
    k, v = (op.Concat(past, x, axis=2) if past else x for past, x in ((node.optional(4), k), (node.optional(5), v)))
    heads, cap = q.dim(1), node.attrs["softcap"]
    scale = node.attrs["scale"] if "scale" in node.attrs else q.dim(3) ** -0.5
    raw = (q * scale) @ op.Transpose(_repeat_heads(op, k, heads), perm=[0, 1, 3, 2])
    capped = biased = op.Tanh(raw / cap) * cap if cap > 0 else raw
    if masking := _bias(op, node, q, k):
        visible, bias = masking
        sees_any = op.ReduceMax(op.cast(visible, q.dtype), [-1])
        # A row of nothing but -inf would give NaN, so it is left unmasked, and zeroed afterwards.
        hidden = op.Where(op.Greater(sees_any, 0.5), constant(-math.inf, q.dtype), 0.0)
        weights = op.Softmax(capped + op.Where(visible, bias, hidden), axis=-1) * sees_any
        if len(node.outputs) > 3 and node.attrs["qk_matmul_output_mode"] == 2:
            biased = capped + op.Where(visible, bias, -math.inf)
    else:
        weights = op.Softmax(capped, axis=-1)
    y = weights @ _repeat_heads(op, v, heads)
    return [
        join_heads(op, y) if packed else y,
        k,
        v,
        (raw, capped, biased, weights)[node.attrs["qk_matmul_output_mode"]],
    ]


@rule("RotaryEmbedding")
def rotary_as_products(op: Builder, node: Node) -> Value:
    """x * cos + partner(x) * sin, where the pair (a, b) has the partners (-b, a)"""
    (x, cos, sin), places = node.inputs[:3], node.optional(3)
    heads = (
        x if x.rank == 4 else op.reshape(x, (*x.dims[:2], node.attrs["num_heads"], x.dim(2) // node.attrs["num_heads"]))
    )
    size = node.attribute("rotary_embedding_dim") or heads.dim(3)
    lanes = np.arange(size)
    pair, second = (lanes // 2, lanes % 2) if node.attrs["interleaved"] else (lanes % (size // 2), lanes // (size // 2))
    cos, sin = op.Gather(cos, pair, axis=-1), op.Gather(sin, pair, axis=-1) * (2.0 * second - 1)
    cos, sin = (op.Unsqueeze(op.Gather(t, places) if places else t, [1 if x.rank == 4 else 2]) for t in (cos, sin))
    turned = op.slice(heads, 3, 0, size)
    if node.attrs["interleaved"]:
        partners = op.Gather(turned, lanes ^ 1, axis=3)
    else:
        partners = op.Concat(*reversed(unstack(op, turned, 3, 2)), axis=3)
    return op.reshape(op.Concat(turned * cos + partners * sin, op.slice(heads, 3, size), axis=3), x.dims)


@rule("LinearAttention")
def linear_attention_unrolled(op: Builder, node: Node) -> Sequence[Value | None]:
    """For each token: S = exp(decay) * S; S += k' @ (beta * (v - k @ S)); output = scale * q @ S"""
    (query, key, value), (state, decay, beta) = node.inputs[:3], map(node.optional, (3, 4, 5))
    steps, heads = query.dim(1), node.attrs["v_num_heads"] or node.attrs["kv_num_heads"]
    if not 0 < steps <= limits.LOOP_TRIPS:
        raise Decline(f"it has {steps:,} steps to unroll; the limit is {limits.LOOP_TRIPS:,}")
    q = split_heads(op, query, node.attrs["q_num_heads"])
    q = _repeat_heads(op, q, max(heads, q.dim(1))) * (node.attrs["scale"] or q.dim(3) ** -0.5)
    k, v = _repeat_heads(op, split_heads(op, key, node.attrs["kv_num_heads"]), heads), split_heads(op, value, heads)
    gates = decay and op.move_axis(op.Exp(split_heads(op, decay, heads)), 2, 3)
    rates = beta and split_heads(op, beta, beta.dim(2))
    outputs, states = [], []
    for t in range(steps):
        q_t, k_t, update = (op.slice(x, 2, t, t + 1) for x in (q, k, v))
        state = state * op.slice(gates, 3, t, t + 1) if state and gates else state
        if rates:
            update = (update - k_t @ state if state else update) * op.slice(rates, 2, t, t + 1)
        written = op.move_axis(k_t, 2, 3) * update
        state = state + written if state else written
        grouped = op.reshape(q_t, (q.dims[0], heads, q.dim(1) // heads, q.dim(3)))  # the queries that share a state
        outputs.append(op.reshape(grouped @ state, (q.dims[0], 1, q.dim(1) * v.dim(3))))
        states.append(state)
    return [op.Concat(*outputs, axis=1), state, op.stack(states, 1) if len(node.outputs) > 2 else None]
