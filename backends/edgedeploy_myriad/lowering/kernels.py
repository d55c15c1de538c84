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
from edgedeploy_myriad.lowering.convolutions import UNTILED_ELEMENTS, WORTHWHILE, is_pointwise, on_engine
from edgedeploy_myriad.speed.layer_speed import LARGEST_KERNEL, conv_ms, copy_ms, dense_ms, pixels_of, shave_ms

_ACTIVATIONS = ("Clip", "HardSwish", "LeakyRelu", "Relu", "Sigmoid")
_ROW_ELEMENTS = 8  # the engine pads each row to a multiple of this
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


def _phases_of_transposed(conv: Node) -> tuple[Array, list[int]]:
    """A plain kernel for each pixel of a square of the result, as channels in DepthToSpace's order, and its pads.

    Pixel s * i + p is the sum over d of x[i - d] * w[p + pad + s * d], where s is the stride.
    """
    stride, groups, weights = conv.attrs["strides"][0], conv.attrs["group"], conv.inputs[1].array
    before: list[int] = []
    for axis, pad in zip((3, 2), conv.attrs["pads"][1::-1], strict=True):
        size = weights.shape[axis]
        shifts = np.arange(max((size - 1 - pad) // stride, 0), -((stride - 1 + pad) // stride) - 1, -1)
        taps = np.arange(stride)[:, None] + pad + stride * shifts
        padded = np.insert(weights, size, 0, axis)
        weights = padded.take(np.where((taps >= 0) & (taps < size), taps, size), axis)
        before.insert(0, int(shifts[0]))
    inputs, _, _, height, _, width = weights.shape
    grouped = weights.reshape(groups, inputs // groups, *weights.shape[1:]).transpose(0, 2, 3, 5, 1, 4, 6)
    return _centred(grouped.reshape(-1, inputs // groups, height, width), tuple(before))


def _transposed_ms(conv: Node) -> float:
    """The compiler spreads the input out with zeros for the engine, if it has one group and even pads."""
    (x, weights), y, pads = conv.inputs[:2], conv.output, conv.attrs["pads"]
    if conv.attrs["group"] > 1 or pads[:2] != pads[2:] or any(conv.attribute("output_padding", ())):
        return shave_ms(x.size + y.size, weights.size * math.prod(x.shape[2:])) + shave_ms(2 * y.size)  # and the bias
    spreading = shave_ms(x.size + x.shape[1] * pixels_of(conv))
    return spreading + dense_ms(x.shape[1], y.shape[1], math.prod(weights.shape[2:]), pixels_of(conv))


def transposed_as_phases(site: Site) -> Value | None:
    """the engine computes each phase of the stride as channels of its own, and multiplies no zeros between pixels"""
    op, conv, x = site.op, site.node, site.node.inputs[0]
    (stride, across), groups = conv.attrs["strides"], conv.attrs["group"]
    if stride != across or x.shape[0] != 1 or (np.multiply(x.shape[2:], stride) < conv.output.shape[2:]).any():
        return None
    weights, pads = _phases_of_transposed(conv)
    taps, pixels = math.prod(weights.shape[2:]), math.prod(x.shape[2:])
    plain = dense_ms(x.shape[1], len(weights), taps, pixels) + (
        shave_ms(2 * len(weights) * pixels) if stride > 1 else 0
    )
    if max(weights.shape[2:]) > LARGEST_KERNEL or plain >= _transposed_ms(conv) * WORTHWHILE:
        return None
    y = op.Conv(x, weights, np.repeat(bias_of(conv), stride**2).astype(FLOAT), group=groups, pads=pads)
    y = op.DepthToSpace(y, blocksize=stride, mode="CRD") if stride > 1 else y
    return op.Slice(y, [0, 0], conv.output.shape[2:], [2, 3])


def rectify_before_shuffle(site: Site) -> Value | None:
    """the engine applies this activation for nothing, if it comes straight after the convolution"""
    moves, x = [], site.node.inputs[0]
    while move := site.sole_source(x, "Slice", "DepthToSpace", "Reshape"):
        moves.append(move)
        x = move.inputs[0]
    if not moves or moves[-1].op == "Slice" or not site.sole_source(x, "Conv"):
        return None
    y = site.op.copy(site.node, [x, *site.node.operands[1:]])[0]
    for move in reversed(moves):
        with site.op.at(move.origin):
            y = site.op.copy(move, [y, *move.operands[1:]])[0]
    return y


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
    spread, before = _by_phase(first.inputs[1].array), first.attrs["pads"][:2]
    gathered, later_pads = _centred(*_from_phases(second.inputs[1].array, second.attrs["pads"][:2]))
    plain, wide, later = (
        dense_ms(w.shape[1], len(w), math.prod(w.shape[2:]), pixels_of(second))
        for w in (spread, _centred(spread, before)[0], gathered)
    )
    folded = min(plain + shave_ms(2 * first.inputs[0].size), wide) + later  # as pads_into_kernel will choose
    as_it_is = sum(conv_ms(conv) + _padding_ms(conv) for conv in (first, second))
    pads = [*before, *(size - pad - 4 for size, pad in zip(spread.shape[2:], before, strict=True))]
    if max(spread.shape[2:]) > LARGEST_KERNEL or min(pads) < 0 or folded >= as_it_is * WORTHWHILE:
        return None
    with site.op.at(first.origin):
        bias = np.tile(bias_of(first), 4)
        new = {first.output: _with_kernel(site, first, first.inputs[0], spread, bias, pads=pads, strides=(4, 4))}
    for node in activation:
        with site.op.at(node.origin):
            new[node.output] = site.op.node(node.op, [v and new.get(v, v) for v in node.operands], node.attrs)[0]
    return _with_kernel(site, second, new[second.inputs[0]], gathered, bias_of(second), pads=later_pads, strides=(1, 1))


def bands_as_channels(site: Site) -> Value | None:
    """a thin 1x1 layer leaves most multipliers idle, so bands of its rows become channels, which moves no byte"""
    conv, x = site.node, site.node.inputs[0]
    if not on_engine(conv) or not is_pointwise(conv) or conv.attrs["group"] != 1:
        return None
    (batch, inputs, height, width), outputs = x.shape, conv.output.shape[1]
    times = {n: dense_ms(inputs * n, outputs * n, 1, height * width // n) for n in (2, 4, 8) if not height % n}
    bands = min(times, key=times.__getitem__, default=1)
    # A reshape is free only where the rows have no padding, and where the tensor passes through main memory anyway.
    evicted = copy_ms(sum(each.size for each in (x, conv.output) if each.size <= UNTILED_ELEMENTS))
    if batch != 1 or width % _ROW_ELEMENTS or bands == 1 or times[bands] + evicted >= conv_ms(conv) * WORTHWHILE:
        return None
    weights = np.kron(conv.inputs[1].array[:, :, 0, 0], np.eye(bands, dtype=FLOAT))[..., None, None]
    banded = site.op.Reshape(x, [1, inputs * bands, height // bands, width])
    y = with_weights(site.op, conv, banded, weights, np.repeat(bias_of(conv), bands))
    return site.op.Reshape(y, conv.output.shape)


_RECTIFIERS: dict[str, tuple[Fold, ...]] = dict.fromkeys(("Clip", "LeakyRelu", "Relu"), (rectify_before_shuffle,))
BANDS: dict[str, tuple[Fold, ...]] = {"Conv": (bands_as_channels,), **_RECTIFIERS}
# In two sweeps, since the first looks back at a layer that the second would have changed.
PIXELS: dict[str, tuple[Fold, ...]] = {
    "AveragePool": (average_as_conv,),
    "Conv": (four_pixels_at_once,),
    "ConvTranspose": (transposed_as_phases,),
    **_RECTIFIERS,
}
WINDOWS: dict[str, tuple[Fold, ...]] = {"Conv": (dilation_into_kernel, pads_into_kernel)}
