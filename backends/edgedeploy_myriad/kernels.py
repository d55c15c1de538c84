"""Trades work on the shaves, and idle multipliers, for larger kernels with zeros in them.

The engine pads half a kernel or nothing, has no dilation, and computes up to 256 output channels at once.
The first line of a fold's docstring is the reason that the manifest gives.
"""

from __future__ import annotations

import math

import numpy as np

from edgedeploy.graph import FLOAT, Node, Value
from edgedeploy.graph.core import Array, ancestors
from edgedeploy.passes.optimise.affine import bias_of, has_fixed_weights, with_weights
from edgedeploy.passes.optimise.folding import Fold, Site
from edgedeploy_myriad.convolutions import WORTHWHILE, on_engine
from edgedeploy_myriad.layer_speed import LARGEST_KERNEL, conv_ms, dense_ms, pixels_of, shave_ms

_ACTIVATIONS = ("Clip", "HardSwish", "LeakyRelu", "Relu", "Sigmoid")
_THIN = 32  # output channels, up to which four pixels can share the multipliers


def has_the_engines_pads(node: Node) -> bool:
    """The engine pads half its kernel on every side, or nothing."""
    kernel, pads = node.attrs["kernel_shape"], tuple(node.attrs["pads"])
    return not any(pads) or pads == (*(size // 2 for size in kernel), *((size - 1) // 2 for size in kernel))


def _padding_ms(conv: Node) -> float:
    return 0 if has_the_engines_pads(conv) else shave_ms(2 * conv.inputs[0].size)


def _centred(weights: Array, before: tuple[int, ...]) -> tuple[Array, list[int]]:
    """The smallest kernel around these weights that has the engine's pads, where they had these pads `before`."""
    sizes = [max(2 * pad, 2 * (size - pad) - 1) for size, pad in zip(weights.shape[2:], before, strict=True)]
    zeros = [
        (new // 2 - pad, new - old - (new // 2 - pad))
        for new, old, pad in zip(sizes, weights.shape[2:], before, strict=True)
    ]
    return np.pad(weights, [(0, 0), (0, 0), *zeros]), [
        *(size // 2 for size in sizes),
        *((size - 1) // 2 for size in sizes),
    ]


def _keeps_its_size(conv: Node) -> bool:
    """Whether it has the outputs that the engine's pads give."""
    sizes = zip(conv.inputs[0].shape[2:], conv.attrs["strides"], strict=True)
    return conv.output.shape[2:] == tuple(math.ceil(size / stride) for size, stride in sizes)


def pads_into_kernel(site: Site) -> Value | None:
    """the engine pads a wider kernel by itself, faster than the shaves would pad its input"""
    conv = site.node
    if not on_engine(conv, widest=math.inf) or has_the_engines_pads(conv) or not _keeps_its_size(conv):
        return None
    weights, pads = _centred(conv.inputs[1].array, conv.attrs["pads"][:2])
    wider = conv_ms(conv, math.prod(weights.shape[2:]))
    if max(weights.shape[2:]) > LARGEST_KERNEL or wider >= (conv_ms(conv) + _padding_ms(conv)) * WORTHWHILE:
        return None
    return _with_kernel(site, conv, conv.inputs[0], weights, bias_of(conv), pads=pads)


def _with_kernel(site: Site, conv: Node, x: Value, weights: Array, bias: Array, **attrs: object) -> Value:
    return with_weights(site.op, conv, x, weights, bias, kernel_shape=weights.shape[2:], **attrs)


def dilation_into_kernel(site: Site) -> Value | None:
    """the engine takes this dilated kernel with its gaps filled by zeros, faster than the shaves take it as it is"""
    conv = site.node
    if conv.output.rank != 4 or not has_fixed_weights(conv) or set(conv.attrs["dilations"]) == {1}:
        return None
    own, (down, across) = conv.inputs[1].array, conv.attrs["dilations"]
    reach = (own.shape[2] - 1) * down + 1, (own.shape[3] - 1) * across + 1
    as_it_is = shave_ms(conv.inputs[0].size + conv.output.size, own.size * pixels_of(conv))
    if (
        max(reach) > LARGEST_KERNEL
        or len(set(conv.attrs["strides"])) > 1
        or conv_ms(conv, math.prod(reach)) >= as_it_is * WORTHWHILE
    ):
        return None
    weights = np.zeros((*own.shape[:2], *reach), FLOAT)
    weights[..., ::down, ::across] = own
    return _with_kernel(site, conv, conv.inputs[0], weights, bias_of(conv), dilations=(1, 1))


def average_as_conv(site: Site) -> Value | None:
    """the engine takes this average as a convolution, and the compiler would leave it to the shaves"""
    pool, x = site.node, site.node.inputs[0]
    kernel, strides, pads = (tuple(pool.attrs[key]) for key in ("kernel_shape", "strides", "pads"))
    if x.rank != 4 or x.shape[0] != 1 or (kernel, strides) != ((3, 3), (2, 2)):
        return None
    pad = x.made_by("Pad")
    if pad and pad.attrs["mode"] == "constant" and not any((edges := pad.inputs[1].ints())[1::4]) and not any(pads):
        x, pads = pad.inputs[0], (*edges[2:4], *edges[6:])
    channels = x.shape[1]
    y = site.op.Conv(x, np.full((channels, 1, 3, 3), 1 / 9, FLOAT), group=channels, strides=strides, pads=pads)
    as_it_is = shave_ms(x.size + y.size) + (shave_ms(2 * x.size) if x is not pool.inputs[0] else 0)
    return y if y.node and conv_ms(y.node) + _padding_ms(y.node) < as_it_is * WORTHWHILE else None


def _halves(conv: Node | None) -> bool:
    if conv is None or not on_engine(conv) or conv.attrs["group"] != 1 or conv.attrs["strides"] != (2, 2):
        return False
    return _keeps_its_size(conv)


def _activation_before(site: Site, y: Value) -> tuple[Node, list[Node]] | None:
    """The convolution whose result nothing but an activation takes to `y`, and that activation's nodes."""
    last = site.sole_source(y, "Mul", *_ACTIVATIONS)
    if last is None:
        return None
    if last.op != "Mul":
        conv = site.sole_source(last.inputs[0], "Conv")
        return (conv, [last]) if conv and all(value.const is not None for value in last.inputs[1:]) else None
    for x, gate in (last.inputs, last.inputs[::-1]):  # x * sigmoid(x)
        sigmoid, conv = site.sole_source(gate, "Sigmoid"), x.made_by("Conv")
        if conv and sigmoid and sigmoid.inputs[0] is x and site.readers(x) == 2:
            return conv, ancestors([y], stop=[x])
    return None


def _by_phase(weights: Array) -> Array:
    """Four filters for each, shifted by the stride of 2: one for each pixel of a square of the result."""
    shifted = [np.pad(weights, [(0, 0), (0, 0), (i, 2 - i), (j, 2 - j)]) for i in (0, 2) for j in (0, 2)]
    return np.concatenate(shifted)


def _from_phases(weights: Array, before: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """A kernel of stride 2 as one of stride 1 over such squares, and its leading pads."""
    aligned = [(pad % 2, (size + pad % 2) % 2) for size, pad in zip(weights.shape[2:], before, strict=True)]
    padded = np.pad(weights, [(0, 0), (0, 0), *aligned])
    phases = [padded[..., i::2, j::2] for i in (0, 1) for j in (0, 1)]
    return np.concatenate(phases, 1), tuple((pad + 1) // 2 for pad in before)


def four_pixels_at_once(site: Site) -> Value | None:
    """a thin layer leaves most multipliers idle, so four of its pixels become channels, which the next one reads"""
    second = site.node
    found = _activation_before(site, second.inputs[0]) if _halves(second) else None
    if found is None or not _halves(found[0]):
        return None
    first, activation = found
    if first.output.shape[1] > _THIN or any(size % 4 for size in first.inputs[0].shape[2:]):
        return None
    spread, pads = _centred(_by_phase(first.inputs[1].array), first.attrs["pads"][:2])
    gathered, later_pads = _centred(*_from_phases(second.inputs[1].array, second.attrs["pads"][:2]))
    folded = sum(dense_ms(w.shape[1], len(w), math.prod(w.shape[2:]), pixels_of(second)) for w in (spread, gathered))
    as_it_is = sum(conv_ms(conv) + _padding_ms(conv) for conv in (first, second))
    if max(spread.shape[2:]) > LARGEST_KERNEL or folded >= as_it_is * WORTHWHILE:
        return None
    with site.op.at(first.origin):
        bias = np.tile(bias_of(first), 4)
        new = {first.output: _with_kernel(site, first, first.inputs[0], spread, bias, pads=pads, strides=(4, 4))}
    for node in activation:
        with site.op.at(node.origin):
            new[node.output] = site.op.node(node.op, [v and new.get(v, v) for v in node.operands], node.attrs)[0]
    return _with_kernel(site, second, new[second.inputs[0]], gathered, bias_of(second), pads=later_pads, strides=(1, 1))


# In two sweeps, since the first looks back at a layer that the second would have changed.
PIXELS: dict[str, tuple[Fold, ...]] = {"Conv": (four_pixels_at_once,), "AveragePool": (average_as_conv,)}
WINDOWS: dict[str, tuple[Fold, ...]] = {"Conv": (dilation_into_kernel, pads_into_kernel)}
