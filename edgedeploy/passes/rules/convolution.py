"""Convolutions of other ranks, transposed ones, and those whose weights only the run knows."""

from __future__ import annotations

import math

import numpy as np

from edgedeploy.graph import Builder, Decline, Node, Value, constant
from edgedeploy.passes.rules._indexing import MOST_TAPS, check_table, merged, pad_spatial, replaced, strides_of, take
from edgedeploy.passes.rules._windows import WINDOW_ATTRIBUTES, as_two_dimensional, pads_of, windows
from edgedeploy.passes.rules.registry import rule


def add_bias(op: Builder, y: Value, bias: Value | None) -> Value:
    return y + op.Reshape(bias, [1, -1] + [1] * (y.rank - 2)) if bias else y


def _crops(node: Node) -> tuple[list[int], list[int]]:
    """What a ConvTranspose cuts from each end of its full result. output_padding may make that negative."""
    x, attrs = node.inputs[0], node.attrs
    extras = node.attribute("output_padding", [0] * (x.rank - 2))
    if attrs["auto_pad"] == "NOTSET" and "output_shape" not in attrs:
        before, after = pads_of(node)
        return before, [pad - extra for pad, extra in zip(after, extras, strict=True)]
    before, after = [], []
    for axis, (kernel, stride, dilation) in enumerate(zip(*(attrs[key] for key in WINDOW_ATTRIBUTES), strict=True)):
        grown = node.output.dim(axis + 2) - x.dim(axis + 2) * stride if "output_shape" in attrs else 0
        excess = (kernel - 1) * dilation + 1 - stride - grown
        padding = max(excess + extras[axis], 0)
        before.append(padding // 2 if attrs["auto_pad"] == "SAME_UPPER" else padding - padding // 2)
        after.append(excess - before[-1])
    return before, after


@rule("Conv", "ConvTranspose")
def conv_with_bias_apart(op: Builder, node: Node) -> Value:
    """conv(x, w) + b, for a bias that only the run knows."""
    bias = node.optional(2)
    if bias is None or bias.const is not None:
        raise Decline("it has no run-time bias")
    return add_bias(op, op.copy(node, node.inputs[:2])[0], bias)


@rule("Conv", "ConvTranspose")
def conv_1d_as_2d(op: Builder, node: Node) -> list[Value]:
    """On an image of one row."""
    return as_two_dimensional(op, node)


@rule("Conv")
def conv_volume_as_planes(op: Builder, node: Node) -> Value:
    """Depth joins the batch, and each tap along it becomes more input channels."""
    x, w = node.inputs[:2]
    if x.rank < 5 or w.dim(2) > MOST_TAPS:
        raise Decline("it is not a volume with a shallow kernel")
    (before, after), depth, out = pads_of(node), windows(node)[0], node.output.dims
    edges = [0] * (x.rank - 3)
    padded = op.move_axis(pad_spatial(op, x, [before[0], *edges], [after[0], *edges]), 2, 1)
    flat = op.reshape(padded, [*padded.dims[:3], merged(x.dims[3:])])
    stacked = op.Concat(*(take(op, flat, 1, column + depth.before) for column in depth.indices.T), axis=3)
    planes = op.Reshape(stacked, [-1, x.dim(1) * depth.kernel, *(x.dim(axis) for axis in range(3, x.rank))])
    weights = op.reshape(w, [w.dim(0), w.dim(1) * depth.kernel, *w.shape[3:]])
    attrs = {key: node.attrs[key][1:] for key in WINDOW_ATTRIBUTES}
    (y,) = op.copy(node, [planes, weights, node.optional(2)], **attrs, pads=[*before[1:], *after[1:]])
    return op.move_axis(op.reshape(y, [out[0], depth.length, out[1], *out[3:]]), 1, 2)


@rule("Conv")
def conv_after_padding(op: Builder, node: Node) -> Value:
    """The padding as a node of its own."""
    before, after = pads_of(node)
    if not any(before) and not any(after):
        raise Decline("it has no padding")
    return op.copy(node, [pad_spatial(op, node.inputs[0], before, after), *node.inputs[1:]], pads=None)[0]


def weigh_patches(op: Builder, patches: Value, w: Value, group: int) -> Value:
    """[N, C * K, P] patches and [M, C / group, *kernel] weights give [N, M, P]."""
    batch, _, places = patches.dims
    rows = op.reshape(w, [1, group, w.dim(0) // group, w.size // w.dim(0)])
    return op.reshape(rows @ op.reshape(patches, [batch, group, rows.dim(3), places]), [batch, w.dim(0), places])


@rule("Conv", cost=1)
def conv_as_matmul(op: Builder, node: Node) -> Value:
    """Gathers each output's patch, and multiplies the patches by the weights."""
    (x, w), found = node.inputs[:2], windows(node)
    x = pad_spatial(op, x, *pads_of(node))
    batch, channels, *sizes = x.dims[0], *(x.dim(axis) for axis in range(1, x.rank))
    kernel, places = math.prod(each.kernel for each in found), math.prod(each.length for each in found)
    check_table(kernel, places)
    table = np.zeros((1, 1), np.int64)
    for window, step in zip(found, strides_of(sizes), strict=True):
        offsets = (window.indices.T + window.before) * step
        table = (table[:, None, :, None] + offsets[None, :, None, :]).reshape(len(table) * window.kernel, -1)
    patches = take(op, op.reshape(x, [batch, channels, math.prod(sizes)]), 2, table.reshape(-1))
    y = weigh_patches(op, op.reshape(patches, [batch, channels * kernel, places]), w, node.attrs["group"])
    return add_bias(op, op.reshape(y, node.output.dims), node.optional(2))


@rule("ConvTranspose")
def transposed_conv_then_crop(op: Builder, node: Node) -> Value:
    """Keeps the padding that both ends share, and cuts or extends the result by the rest."""
    (x, w), bias, (before, after) = node.inputs[:2], node.optional(2), _crops(node)
    shared = [max(min(pair), 0) for pair in zip(before, after, strict=True)]
    spelled = node.attrs["auto_pad"] == "NOTSET" and not {"output_shape", "output_padding"} & node.attrs.keys()
    if spelled and before == after:
        raise Decline("its padding is plain already")
    extends = min(after) < 0
    plain = {"pads": shared * 2, "auto_pad": "NOTSET", "output_shape": None, "output_padding": None}
    (y,) = op.copy(node, [x, w, None if extends else bias], **plain)
    y = pad_spatial(op, y, np.subtract(shared, before).tolist(), np.subtract(shared, after).tolist())
    return add_bias(op, y, bias if extends else None)


def _phases(op: Builder, w: Value, axis: int, stride: int, dilation: int) -> Value:
    """Splits a kernel axis into [phase, tap], the taps reversed, with zeros where the kernel has no element."""
    kernel = w.dim(axis)
    taps = math.ceil(((kernel - 1) * dilation + 1) / stride)
    places = np.arange(stride)[:, None] + np.arange(taps)[::-1] * stride
    sources = np.where((places % dilation == 0) & (places < kernel * dilation), places // dilation, kernel)
    zero = constant(np.zeros(replaced(w.shape, axis, 1), w.dtype))
    return op.Gather(op.Concat(w, zero, axis=axis) if (sources == kernel).any() else w, sources, axis=axis)


@rule("ConvTranspose", cost=1)
def transposed_conv_as_conv(op: Builder, node: Node) -> Value:
    """One plain convolution gives each phase of the stride as its own channels, which are then interleaved."""
    (x, w), (before, after) = node.inputs[:2], _crops(node)
    kernel, strides, dilations = (node.attrs[key] for key in WINDOW_ATTRIBUTES)
    group, spatial, channels = node.attrs["group"], x.rank - 2, node.output.dim(1)
    w = op.Transpose(op.reshape(w, [group, -1, channels // group, math.prod(kernel)]), perm=[0, 2, 1, 3])
    w = op.reshape(w, [channels, -1, *kernel])
    for axis in reversed(range(spatial)):
        w = _phases(op, w, 2 + axis, strides[axis], dilations[axis])
    taps = w.shape[3::2]
    w = op.Transpose(w, perm=[0, *range(2, w.rank, 2), 1, *range(3, w.rank, 2)])
    w = op.reshape(w, [channels * math.prod(strides), x.dim(1) // group, *taps])
    y = op.Conv(x, w, group=group, pads=[count - 1 for count in taps] * 2)
    sizes = [y.dim(axis) for axis in range(2, y.rank)]
    y = op.reshape(y, [y.dims[0], channels, *strides, *sizes])
    y = op.Transpose(y, perm=[0, 1, *(2 + axis + side for axis in range(spatial) for side in (spatial, 0))])
    y = op.reshape(y, [*y.dims[:2], *np.multiply(sizes, strides).tolist()])
    spare = np.multiply(taps, strides) - (np.subtract(kernel, 1) * dilations + 1)
    return add_bias(op, pad_spatial(op, y, [-n for n in before], (-spare - after).tolist()), node.optional(2))


@rule("Col2Im")
def col2im_as_transposed_conv(op: Builder, node: Node) -> Value:
    """Each element of a block has a kernel that holds one 1, at its own place."""
    x, image, block = node.inputs[0], np.array(node.inputs[1].ints()), node.inputs[2].ints()
    ones, count = [1] * len(block), math.prod(block)
    strides, dilations = node.attribute("strides", ones), node.attribute("dilations", ones)
    pads = np.reshape(node.attribute("pads", [0] * 2 * len(block)), (2, -1))
    places, spare = np.divmod(image + pads.sum(axis=0) - np.subtract(block, 1) * dilations - 1, strides)
    check_table(count, count)
    blocks = op.Reshape(x, [-1, count, *(places + 1).tolist()])
    y = op.ConvTranspose(blocks, np.eye(count).reshape(count, 1, *block), strides=strides, dilations=dilations)
    return op.reshape(pad_spatial(op, y, (-pads[0]).tolist(), (spare - pads[1]).tolist()), node.output.dims)


@rule("CausalConvWithState")
def causal_conv_as_conv(op: Builder, node: Node) -> list[Value]:
    """A depthwise convolution of the state followed by the input, whose tail is the next state."""
    x, w, past = node.inputs[0], node.inputs[1], node.optional(3)
    history = (w.dim(2) - 1) * node.attrs["dilation"]
    joined = op.Concat(past, x, axis=2) if past else pad_spatial(op, x, [history], [0])
    y = op.Conv(joined, w, node.optional(2), group=w.dim(0), dilations=[node.attrs["dilation"]])
    state = op.slice(joined, 2, -history) if history else op.slice(joined, 2, 0, 0)
    return [y if node.attrs["activation"] == "none" else y * op.Sigmoid(y), state]
