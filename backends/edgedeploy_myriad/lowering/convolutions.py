"""Shapes convolutions for the neural compute engine.

The engine has only dense convolutions. The compiler cuts a depthwise one into at least two dense tiles, and each
tile, copy and addition is a stage with a fixed cost. A rewrite is made where the estimate of the time falls.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Graph, Node, Value, rewrite
from edgedeploy.graph.core import Array
from edgedeploy.passes.optimise.affine import LARGEST, bias_of, has_fixed_weights, with_weights
from edgedeploy.passes.optimise.channels import chosen_channels
from edgedeploy.passes.optimise.folding import Fold, Record, Site
from edgedeploy_myriad.speed.layer_speed import (
    LARGEST_KERNEL,
    TILE_ELEMENTS,
    conv_ms,
    copy_ms,
    dense_ms,
    pixels_of,
    shave_ms,
)

_ON_THE_SHAVES = ("Elu", "HardSwish", "Sigmoid", "Softplus", "Tanh")
WIDEST = 256  # channels; beyond this, dense weights cost more memory than the stages are worth
UNTILED_ELEMENTS = 90_000  # a larger result leaves the next layer no room beside 6 shaves, so it is copied out
WORTHWHILE = 0.95  # a form must be estimated at less than this share of the time


def on_engine(conv: Node | None, widest: float = WIDEST) -> bool:
    """Whether the compiler gives this node to the engine, and it is narrow enough to be rewritten."""
    if conv is None or conv.op != "Conv" or conv.output.rank != 4 or not has_fixed_weights(conv):
        return False
    (down, across), attrs = conv.attrs["strides"], conv.attrs
    narrow = max(conv.inputs[0].shape[1], conv.output.shape[1]) <= widest
    return (
        narrow
        and down == across <= 8
        and set(attrs["dilations"]) == {1}
        and max(attrs["kernel_shape"]) <= LARGEST_KERNEL
    )


def dense_weights(conv: Node, groups: int = 1) -> Array:
    """Its weights for this many groups, each of which holds several of its own along the diagonal."""
    weights, joined = conv.inputs[1].array, conv.attrs["group"] // groups
    outputs, inputs = len(weights) // conv.attrs["group"], weights.shape[1]
    dense = np.zeros((groups, joined, outputs, joined, *weights.shape[1:]), FLOAT)
    own = weights.reshape(groups, joined, outputs, *weights.shape[1:])
    dense[:, np.arange(joined), :, np.arange(joined)] = own.swapaxes(0, 1)
    return dense.reshape(len(weights), joined * inputs, *weights.shape[2:])


def _dense_ms_of(conv: Node, outputs: int) -> float:
    return dense_ms(conv.inputs[0].shape[1], outputs, math.prod(conv.attrs["kernel_shape"]), pixels_of(conv))


def groups_as_dense(site: Site) -> Value | None:
    """the neural compute engine runs these groups faster as fewer, dense convolutions"""
    conv = site.node
    if not on_engine(conv, widest=math.inf):
        return None
    inputs, outputs, own = conv.inputs[0].shape[1], conv.output.shape[1], conv.attrs["group"]
    times = {
        groups: groups
        * dense_ms(inputs // groups, outputs // groups, math.prod(conv.attrs["kernel_shape"]), pixels_of(conv))
        for groups in range(1, own)
        if own % groups == 0 and max(inputs, outputs) <= WIDEST * groups and (groups == 1 or conv.output.shape[0] == 1)
    }
    if not times or min(times.values()) >= conv_ms(conv) * WORTHWHILE:
        return None
    groups = min(times, key=times.__getitem__)
    return with_weights(site.op, conv, conv.inputs[0], dense_weights(conv, groups), bias_of(conv), group=groups)


def is_pointwise(conv: Node) -> bool:
    return conv.attrs["kernel_shape"] == conv.attrs["strides"] == (1, 1) and not any(conv.attrs["pads"])


def merge_pointwise(site: Site) -> Value | None:
    """with no activation between them, two convolutions are one"""
    second = site.node
    first = site.sole_source(second.inputs[0], "Conv")
    if not first or not on_engine(first) or not on_engine(second) or not is_pointwise(second):
        return None
    if _dense_ms_of(first, second.output.shape[1]) >= conv_ms(first) + conv_ms(second):
        return None
    mixing = dense_weights(second)[:, :, 0, 0].astype(np.float64)
    weights = np.tensordot(mixing, dense_weights(first), 1).astype(FLOAT)
    if np.abs(weights).max() > LARGEST:
        return None
    bias = mixing @ bias_of(first) + bias_of(second)
    return with_weights(site.op, first, first.inputs[0], weights, bias, group=1)


def _shortcut_offset(shortcut: Value, x: Value) -> int | None:
    """The channel at which `shortcut` holds x, if it is x with at most some channels of zeros around."""
    if shortcut is x:
        return 0
    pad = shortcut.made_by("Pad")
    if pad and pad.inputs[0] is x and pad.attrs["mode"] == "constant" and shortcut.shape[2:] == x.shape[2:]:
        return pad.inputs[1].ints()[1]
    return None


def absorb_shortcut(site: Site) -> Value | None:
    """a convolution adds its own input through a 1 in its weights"""
    for branch, shortcut in (site.node.inputs, site.node.inputs[::-1]):
        conv = site.sole_source(branch, "Conv")
        if not conv or not on_engine(conv) or conv.attrs["group"] != 1 or branch.shape != shortcut.shape:
            continue
        x, (top, left, *_), (height, width) = conv.inputs[0], conv.attrs["pads"], conv.attrs["kernel_shape"]
        offset = _shortcut_offset(shortcut, x)
        if offset is not None and conv.attrs["strides"] == (1, 1) and top < height and left < width:
            weights, channels = conv.inputs[1].array.copy(), np.arange(x.shape[1])
            weights[channels + offset, channels, top, left] += 1
            return with_weights(site.op, conv, x, weights, bias_of(conv))
    return None


def _is_made_by_the_engine(value: Value) -> bool:
    activation = value.made_by("Relu", "LeakyRelu", "Clip")
    return (activation.inputs[0] if activation else value).made_by("Conv") is not None


def add_on_the_engine(site: Site) -> Value | None:
    """a 1x1 convolution adds the shortcut as more input channels, faster than the shaves would"""
    is_rectified = site.node.op == "Relu"  # which is then one stage less, too
    add = site.sole_source(site.node.inputs[0], "Add") if is_rectified else site.node
    for branch, shortcut in (add.inputs, add.inputs[::-1]) if add else ():
        conv = site.sole_source(branch, "Conv")
        if not conv or not on_engine(conv, 2 * WIDEST) or not is_pointwise(conv) or conv.attrs["group"] != 1:
            continue
        x, (batch, channels, *_) = conv.inputs[0], branch.shape
        if batch != 1 or shortcut.shape != branch.shape or not _is_made_by_the_engine(shortcut):
            continue
        if x.size + shortcut.size > TILE_ELEMENTS:  # the compiler would split it, and add the parts on the shaves
            continue
        # Both operands must first be copied out of the engine's memory, to lie side by side.
        joined = dense_ms(x.shape[1] + channels, channels, 1, pixels_of(conv)) + copy_ms(x.size + shortcut.size)
        if joined < (conv_ms(conv) + shave_ms(3 * branch.size) + is_rectified * shave_ms(2 * branch.size)) * WORTHWHILE:
            weights = np.concatenate([conv.inputs[1].array, np.eye(channels, dtype=FLOAT)[..., None, None]], 1)
            y = with_weights(site.op, conv, site.op.Concat(x, shortcut, axis=1), weights, bias_of(conv))
            return site.op.Relu(y) if is_rectified else y
    return None


def _with_ones(site: Site, x: Value) -> Value | None:
    """x with a channel of ones after its own, if the convolution that makes it has that to spare."""
    relu = site.sole_source(x, "Relu")
    conv = site.sole_source(relu.inputs[0] if relu else x, "Conv")
    if not conv or not on_engine(conv) or conv.attrs["group"] != 1:
        return None
    if _dense_ms_of(conv, x.shape[1] + 1) * WORTHWHILE > _dense_ms_of(conv, x.shape[1]):
        return None
    weights = np.pad(conv.inputs[1].array, [(0, 1), (0, 0), (0, 0), (0, 0)])
    y = with_weights(site.op, conv, conv.inputs[0], weights, np.append(bias_of(conv), 1))
    with site.op.at((relu or conv).origin):
        return site.op.Relu(y) if relu else y


def merge_into_window(site: Site) -> Value | None:
    """with no activation between them, a 1x1 convolution and the next are one"""
    second = site.node
    first = site.sole_source(second.inputs[0], "Conv")
    if not first or not on_engine(first) or not on_engine(second) or not is_pointwise(first):
        return None
    # The padding holds no bias, so that must come from an input channel, which is padded too.
    needs_ones = any(second.attrs["pads"]) and bool(bias_of(first).any())
    x, taps = first.inputs[0], math.prod(second.attrs["kernel_shape"])
    merged = dense_ms(x.shape[1] + needs_ones, second.output.shape[1], taps, pixels_of(second))
    if merged >= (conv_ms(first) + conv_ms(second)) * WORTHWHILE:
        return None
    affine = np.column_stack([dense_weights(first)[:, :, 0, 0], bias_of(first)]).astype(np.float64)
    weights = np.einsum("omyx,mi->oiyx", dense_weights(second), affine).astype(FLOAT)
    if np.abs(weights).max() > LARGEST:
        return None
    if not needs_ones:
        return with_weights(site.op, second, x, weights[:, :-1], bias_of(second) + weights[:, -1].sum((1, 2)), group=1)
    wider = _with_ones(site, x)
    return wider and with_weights(site.op, second, wider, weights, bias_of(second), group=1)


def gather_as_conv(site: Site) -> Value | None:
    """a 1x1 convolution chooses channels on the neural compute engine"""
    x, channels = site.node.inputs[0], chosen_channels(site.node)
    if channels is None or x.rank != 4 or x.shape[0] != 1 or max(x.shape[1], len(channels)) > 2 * WIDEST:
        return None
    # A weight of 0 would turn another channel's infinity into NaN, so only the results of convolutions qualify.
    concat = x.made_by("Concat")
    for part in concat.inputs if concat else (x,):
        activation = part.made_by("Relu", "LeakyRelu", "Clip", "HardSwish", "PRelu")
        if not (activation.inputs[0] if activation else part).made_by("Conv"):
            return None
    return site.op.Conv(x, np.eye(x.shape[1], dtype=FLOAT)[channels][:, :, None, None])


MERGES: dict[str, tuple[Fold, ...]] = {"Conv": (merge_pointwise,), "Gather": (gather_as_conv,)}
DENSE: dict[str, tuple[Fold, ...]] = {
    "Conv": (merge_into_window, groups_as_dense),
    "Add": (absorb_shortcut, add_on_the_engine),
    "Relu": (add_on_the_engine,),
}


def _activation(graph: Graph, conv: Node) -> Node | None:
    reader = graph.only_use(conv.output)
    return reader if reader and reader.op == "Relu" else None


def _share_a_pass(graph: Graph, family: list[Node]) -> bool:
    """Whether they leave multipliers idle, and go on to the shaves, which read a part of a result where it lies."""
    joint = _dense_ms_of(family[0], sum(conv.output.shape[1] for conv in family))
    to_shaves = all(any(use.op in _ON_THE_SHAVES for use in graph.uses(conv.output)) for conv in family)
    return to_shaves and joint < 0.8 * sum(map(conv_ms, family))


def _siblings(graph: Graph) -> Iterator[list[Node]]:
    families: dict[Hashable, list[Node]] = defaultdict(list)
    for conv in graph.nodes:
        if on_engine(conv) and conv.attrs["group"] == 1 and conv.output.shape[0] == 1:
            result = (_activation(graph, conv) or conv).output
            # The compiler writes these in place, and would have to copy them out of a joint result.
            if not graph.is_output(result) and all(use.op not in ("Concat", "Reshape") for use in graph.uses(result)):
                window = (conv.attrs[key] for key in ("kernel_shape", "strides", "pads"))
                families[conv.inputs[0], result is conv.output, *window].append(conv)
    for family in families.values():
        if len(family) > 1 and (
            sum(conv.output.size for conv in family) <= UNTILED_ELEMENTS or _share_a_pass(graph, family)
        ):
            yield family


def merge_siblings(graph: Graph, record: Record) -> Graph:
    """Convolutions of one input with one window become one, whose result is read in parts."""
    families = {conv: family for family in _siblings(graph) for conv in family}
    ends = {_activation(graph, conv) or conv: conv for conv in families}
    sources: dict[Node, Value] = {}
    parts: dict[Node, Value] = {}

    def visit(op: Builder, node: Node) -> Value | None:
        old = node.output.node
        if old in families:
            sources[old] = node.inputs[0]
        if old not in ends:
            return None
        conv, family = ends[old], families[ends[old]]
        if conv not in parts:
            weights = np.concatenate([each.inputs[1].array for each in family])
            joint = with_weights(op, conv, sources[conv], weights, np.concatenate([*map(bias_of, family)]))
            sizes = [each.output.shape[1] for each in family]
            pieces = op.node("Split", [joint if old is conv else op.Relu(joint), sizes], {"axis": 1}, len(family))
            parts.update(zip(family, pieces, strict=True))
            record(conv, "merge_siblings", f"{len(family)} convolutions of one input are one stage")
        return parts[conv]

    return rewrite(graph, visit) if families else graph
