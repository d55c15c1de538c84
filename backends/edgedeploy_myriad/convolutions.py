"""Shapes convolutions for the neural compute engine.

The engine has only dense convolutions. The compiler cuts a depthwise one into at least two dense tiles, and each
tile, copy and addition is a stage with a fixed cost. A rewrite is made where an estimate of the cycles falls.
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
from edgedeploy_myriad.workload import SHARING_CYCLES

MULTIPLIERS = 256
STAGE_CYCLES = 10_000  # an assumption, for starting a stage and moving its weights
WIDEST = 256  # channels; beyond this, dense weights cost more memory than the stages are worth
UNTILED_ELEMENTS = 90_000  # a larger result does not fit beside 6 shaves, so it is made in tiles and copied
_BLOCKS = {2**sharing: extra for sharing, extra in enumerate(SHARING_CYCLES)}


def dense_cycles(inputs: int, outputs: int, taps: int, pixels: int) -> int:
    per_pixel = min(
        math.ceil(outputs * blocks / MULTIPLIERS) * (math.ceil(inputs / blocks) * taps + extra)
        for blocks, extra in _BLOCKS.items()
    )
    return per_pixel * pixels + STAGE_CYCLES


def pixels_of(conv: Node) -> int:
    return math.prod(conv.output.shape[2:])


def cycles(conv: Node) -> int:
    (outputs, inputs, *kernel), groups = conv.inputs[1].shape, conv.attrs["group"]
    taps, pixels = math.prod(kernel), pixels_of(conv)
    if groups == outputs > 1 == inputs:
        sizes = {math.ceil(groups / tiles) for tiles in range(2, 17)}
        return min(math.ceil(groups / size) * dense_cycles(size, size, taps, pixels) for size in sizes)
    return groups * dense_cycles(inputs, outputs // groups, taps, pixels)


def on_engine(conv: Node | None) -> bool:
    """Whether the compiler gives this node to the engine, and it is narrow enough to be rewritten."""
    if conv is None or conv.op != "Conv" or conv.output.rank != 4 or not has_fixed_weights(conv):
        return False
    (down, across), attrs = conv.attrs["strides"], conv.attrs
    narrow = max(conv.inputs[0].shape[1], conv.output.shape[1]) <= WIDEST
    return narrow and down == across <= 8 and set(attrs["dilations"]) == {1} and max(attrs["kernel_shape"]) <= 15


def dense_weights(conv: Node) -> Array:
    weights, groups = conv.inputs[1].array, conv.attrs["group"]
    outputs, inputs = len(weights) // groups, weights.shape[1]
    dense = np.zeros((groups, outputs, groups, *weights.shape[1:]), FLOAT)
    dense[np.arange(groups), :, np.arange(groups)] = weights.reshape(groups, outputs, *weights.shape[1:])
    return dense.reshape(len(weights), groups * inputs, *weights.shape[2:])


def _dense_cycles_of(conv: Node, outputs: int) -> int:
    return dense_cycles(conv.inputs[0].shape[1], outputs, math.prod(conv.attrs["kernel_shape"]), pixels_of(conv))


def groups_as_dense(site: Site) -> Value | None:
    """the neural compute engine runs this few groups faster as one dense convolution"""
    conv = site.node
    if not on_engine(conv) or _dense_cycles_of(conv, conv.output.shape[1]) >= cycles(conv):
        return None
    return with_weights(site.op, conv, conv.inputs[0], dense_weights(conv), bias_of(conv), group=1)


def _is_pointwise(conv: Node) -> bool:
    return conv.attrs["kernel_shape"] == conv.attrs["strides"] == (1, 1) and not any(conv.attrs["pads"])


def merge_pointwise(site: Site) -> Value | None:
    """with no activation between them, two convolutions are one"""
    second = site.node
    first = site.sole_source(second.inputs[0], "Conv")
    if not first or not on_engine(first) or not on_engine(second) or not _is_pointwise(second):
        return None
    if _dense_cycles_of(first, second.output.shape[1]) >= cycles(first) + cycles(second):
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
DENSE: dict[str, tuple[Fold, ...]] = {"Conv": (groups_as_dense,), "Add": (absorb_shortcut,)}


def _activation(graph: Graph, conv: Node) -> Node | None:
    reader = graph.only_use(conv.output)
    return reader if reader and reader.op == "Relu" else None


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
        if len(family) > 1 and sum(conv.output.size for conv in family) <= UNTILED_ELEMENTS:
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
