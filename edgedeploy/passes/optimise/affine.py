"""Folds scales, shifts and zero padding into the weights and attributes of their neighbours."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Node, Value, traits
from edgedeploy.graph.core import Array
from edgedeploy.passes.optimise.folding import Fold, Site

AFFINE = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
# Folded weights stay where FP16 keeps its precision, with room for a compiler to scale them up.
SMALLEST, LARGEST = 2.0**-11, 128.0
MOST_FLUSHED = 2.0**-8  # of the weights' norm: a compiler may turn FP16's subnormal numbers into zeros


@dataclass(frozen=True)
class Affine:
    """x * scale + shift, with a float64 scale and shift for each channel."""

    x: Value
    scale: Array
    shift: Array


def per_channel(constant: Value, x: Value) -> Array | None:
    """The constant's value for each channel of x, if it varies along no other axis."""
    if constant.const is None or x.rank < 2 or constant.rank > x.rank or not isinstance(x.dims[1], int):
        return None
    aligned = (1,) * (x.rank - constant.rank) + constant.shape
    if aligned[1] != constant.size or constant.size not in (1, x.dims[1]):
        return None
    return np.broadcast_to(constant.const.reshape(-1), x.dims[1]).astype(np.float64)


def as_affine(node: Node | None) -> Affine | None:
    if node is None or node.output.dtype != FLOAT or any(value.known_dims is None for value in node.inputs):
        return None
    x, *others = node.inputs
    with np.errstate(all="ignore"):
        if node.op == "BatchNormalization":
            if node.attrs["training_mode"] or any(value.const is None or value.rank != 1 for value in others):
                return None
            gain, bias, mean, variance = (value.array.astype(np.float64) for value in others)
            scale = gain / np.sqrt(variance + node.attrs["epsilon"])
            shift = bias - mean * scale
        else:
            swapped = x.const is not None
            x, constant = node.inputs[::-1] if swapped else node.inputs
            c = per_channel(constant, x)
            if c is None or (swapped and node.op == "Div"):
                return None
            one, zero = np.ones_like(c), np.zeros_like(c)
            forms = {
                "Add": (one, c),
                "Sub": (-one, c) if swapped else (one, -c),
                "Mul": (c, zero),
                "Div": (1 / c, zero),
            }
            scale, shift = forms[node.op]
    return Affine(x, scale, shift) if np.isfinite(scale).all() and np.isfinite(shift).all() else None


def has_fixed_weights(conv: Node) -> bool:
    weights = conv.inputs[1:]
    return conv.output.dtype == FLOAT and all(value.const is not None for value in weights) and weights[0].size > 0


def bias_of(conv: Node) -> Array:
    bias, weights = conv.optional(2), conv.inputs[1]
    channels = weights.shape[0] if conv.op == "Conv" else weights.shape[1] * conv.attrs["group"]
    return np.zeros(channels) if bias is None else bias.array.astype(np.float64)


def with_weights(op: Builder, conv: Node, x: Value, weights: Value | Array, bias: Array, **attrs: object) -> Value:
    """The convolution keeps its own name, so that reports speak of the user's layer."""
    with op.at(conv.origin):
        kept = bias.astype(FLOAT) if bias.any() or conv.optional(2) else None
        return op.node(conv.op, [x, weights, kept], {**conv.attrs, **attrs})[0]


def _flushed_share(weights: Array) -> float:
    lost = weights[np.abs(weights) < np.finfo("float16").smallest_normal]
    return float(np.linalg.norm(lost) / (np.linalg.norm(weights) or 1))


def _scaled(conv: Node, scale: Array, *, outputs: bool) -> Value | Array | None:
    """The weights with each output, or input, channel scaled. None if FP16 would then hold them worse."""
    weights, groups = conv.inputs[1], conv.attrs["group"]
    if (scale == 1).all():
        return weights
    blocks = weights.array.reshape(groups, weights.shape[0] // groups, weights.shape[1], -1)
    on_rows = outputs == (conv.op == "Conv")
    scaled = blocks * scale.astype(FLOAT).reshape((groups, -1, 1, 1) if on_rows else (groups, 1, -1, 1))
    before, after = (max(array.max(), -array.min()) for array in (blocks, scaled))
    in_range = min(before, SMALLEST) <= after <= max(before, LARGEST)
    is_kept = (share := _flushed_share(scaled)) <= MOST_FLUSHED or share <= _flushed_share(blocks)
    return scaled.reshape(weights.shape) if in_range and is_kept else None


def fold_into_producer(site: Site) -> Value | None:
    """the convolution before it can scale and shift each channel"""
    affine = as_affine(site.node)
    if affine is None:
        return None
    view = site.sole_source(affine.x, "Reshape")
    if view and not (affine.x.is_static and affine.x.dims[:2] == (view.inputs[0].known_dims or ())[:2]):
        return None
    conv = site.sole_source(view.inputs[0] if view else affine.x, *traits.CONVOLUTIONS)
    if not conv or not has_fixed_weights(conv):
        return None
    weights = _scaled(conv, affine.scale, outputs=True)
    bias = bias_of(conv) * affine.scale + affine.shift
    if weights is None:
        return None
    folded = with_weights(site.op, conv, conv.inputs[0], weights, bias)
    return site.op.reshape(folded, affine.x.shape) if view else folded


def _absorb_affine(site: Site, conv: Node) -> Value | None:
    affine = as_affine(site.sole_source(conv.inputs[0], *AFFINE))
    if affine is None:
        return None
    # Padding is added after the shift, so a padded convolution would shift its border too.
    if affine.shift.any() and (conv.op != "Conv" or conv.attrs["auto_pad"] != "NOTSET" or any(conv.attrs["pads"])):
        return None
    weights, bias = _scaled(conv, affine.scale, outputs=False), bias_of(conv)
    if weights is None:
        return None
    if affine.shift.any():
        old, groups = conv.inputs[1].array, conv.attrs["group"]
        sums = old.reshape(groups, len(old) // groups, old.shape[1], -1).sum(-1, np.float64)
        bias = bias + np.einsum("goi,gi->go", sums, affine.shift.reshape(groups, -1)).reshape(-1)
    return with_weights(site.op, conv, affine.x, weights, bias)


def _absorb_padding(site: Site, conv: Node) -> Value | None:
    pad = conv.inputs[0].made_by("Pad")
    if not pad or conv.op != "Conv" or conv.attrs["auto_pad"] != "NOTSET" or pad.attrs["mode"] != "constant":
        return None
    if len(pad.inputs) != 2 or pad.inputs[1].const is None:
        return None
    amounts = pad.inputs[1].array.reshape(2, -1)
    if amounts[:, :2].any() or (amounts < 0).any():
        return None
    pads = np.add(conv.attrs["pads"], amounts[:, 2:].reshape(-1)).tolist()
    return with_weights(site.op, conv, pad.inputs[0], conv.inputs[1], bias_of(conv), pads=pads)


def absorb_input(site: Site) -> Value | None:
    """it can pad, scale and shift its own input"""
    conv, result = site.node, None
    while has_fixed_weights(conv) and (folded := _absorb_padding(site, conv) or _absorb_affine(site, conv)):
        result = folded
        if not (made := folded.made_by(conv.op)):
            break
        conv = made
    return result


FOLDS: dict[str, tuple[Fold, ...]] = {
    **dict.fromkeys(AFFINE, (fold_into_producer,)),
    **dict.fromkeys(traits.CONVOLUTIONS, (absorb_input,)),
}
