"""Turns channel shuffles into a choice of channels, and folds that choice into convolutions."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import Node, Result, Value, traits
from edgedeploy.graph.core import Array
from edgedeploy.passes.optimise.affine import bias_of, has_fixed_weights, with_weights
from edgedeploy.passes.optimise.folding import Fold, Site

SHUFFLE_STEPS = traits.SLICING | {"Gather", "Reshape", "Transpose"}  # what exporters write a channel shuffle with
LONGEST_CHAIN = 5
LARGEST_TRACED = 1 << 23  # elements; a shuffle is recognised by moving their numbers


def _moved(value: Value, array: Array) -> Array:
    """`array` after the movement that makes `value`."""
    node = value.node
    assert node is not None
    if node.op == "Transpose":
        return array.transpose(node.attrs["perm"])
    if node.op == "Gather":
        return array.take(node.inputs[1].array, node.attrs["axis"])
    if node.op == "Split":
        return np.split(array, np.cumsum(node.inputs[1].array)[:-1], node.attrs["axis"])[value.index]
    if node.op == "Slice":
        index = [slice(None)] * array.ndim
        for start, end, axis, step in zip(*(bound.ints() for bound in node.inputs[1:]), strict=True):
            index[axis] = slice(start, end, step)
        return array[tuple(index)]
    return array.reshape(value.shape)


def as_channel_choice(value: Value) -> tuple[Value, Array] | None:
    """The earliest x, and its channels, such that a chain of movements makes `value` = x[:, channels]."""
    if not value.is_static or value.rank < 3 or value.size == 0:
        return None
    chain, found = [value], None
    while len(chain) <= LONGEST_CHAIN and (node := chain[-1].made_by(*SHUFFLE_STEPS)):
        x = node.inputs[0]
        if not x.is_static or x.size > LARGEST_TRACED or any(other.const is None for other in node.inputs[1:]):
            break
        if x.rank == value.rank and (x.shape[0], *x.shape[2:]) == (value.shape[0], *value.shape[2:]):
            numbers = moved = np.arange(x.size, dtype=np.int32).reshape(x.shape)
            for step in reversed(chain):
                moved = _moved(step, moved)
            channels = moved[0].reshape(value.shape[1], -1)[:, 0] // numbers[0, 0].size
            if channels.max() < x.shape[1] and np.array_equal(moved, numbers[:, channels]):
                found = x, channels.astype(np.int64)
        chain.append(x)
    return found


def _is_a_run(channels: Array) -> bool:
    return bool((np.diff(channels) == 1).all())


def shuffle_as_gather(site: Site) -> Result | None:
    """these reshapes and transposes only choose channels"""
    op, node = site.op, site.node
    if not node.inputs[0].made_by(*SHUFFLE_STEPS):
        return None
    if node.op == "Reshape" and site.readers(node.inputs[0]) > 1:  # those steps stay, and a reshape alone is free
        return None
    choices = [as_channel_choice(value) for value in op.copy(node)]
    if not all(choice and choice[0] is not node.inputs[0] for choice in choices):
        return None
    return [
        op.slice(x, 1, int(channels[0]), int(channels[-1]) + 1)
        if _is_a_run(channels)
        else op.Gather(x, channels, axis=1)
        for x, channels in filter(None, choices)
    ]


def chosen_channels(node: Node | None) -> Array | None:
    """Of a Gather that takes a constant list of channels."""
    if node is None or node.attrs["axis"] != 1 or node.inputs[1].const is None or node.inputs[1].rank != 1:
        return None
    x = node.inputs[0]
    return node.inputs[1].const if x.known_dims and isinstance(x.dims[1], int) else None


def choose_in_producer(site: Site) -> Value | None:
    """the convolution before it can make just these channels, in this order"""
    op, channels = site.op, chosen_channels(site.node)
    x = site.node.inputs[0]
    activation = site.sole_source(x, *traits.UNARY)
    conv = site.sole_source(activation.inputs[0] if activation else x, "Conv")
    if channels is None or not conv or conv.attrs["group"] != 1 or not has_fixed_weights(conv):
        return None
    if len(channels) > x.dim(1):
        return None
    y = with_weights(op, conv, conv.inputs[0], conv.inputs[1].array[channels], bias_of(conv)[channels])
    return op.node(activation.op, [y, *activation.operands[1:]], activation.attrs)[0] if activation else y


def _chosen_input(conv: Node) -> tuple[Value, Array] | None:
    gather = conv.inputs[0].made_by("Gather")
    channels = chosen_channels(gather)
    return (gather.inputs[0], channels) if gather and channels is not None and has_fixed_weights(conv) else None


def choose_in_consumer(site: Site) -> Value | None:
    """its weights can choose the channels of its input"""
    conv = site.node
    if conv.attrs["group"] != 1 or not (choice := _chosen_input(conv)):
        return None
    (x, channels), old = choice, conv.inputs[1].array
    # Channels that are left out get zero weights, which is worth it for a 1x1 kernel on at least half of them.
    if x.dim(1) > len(channels) * (2 if old[0, 0].size == 1 else 1):
        return None
    weights = np.zeros((len(old), x.dim(1), *old.shape[2:]), old.dtype)
    np.add.at(weights.swapaxes(0, 1), channels, old.swapaxes(0, 1))
    return with_weights(site.op, conv, x, weights, bias_of(conv))


def choose_after_depthwise(site: Site) -> Value | None:
    """a depthwise convolution can work before the shuffle, which the next convolution may then absorb"""
    conv = site.node
    if not (choice := _chosen_input(conv)):
        return None
    (x, channels), weights = choice, conv.inputs[1].array
    if not x.dim(1) == len(set(channels)) == len(channels) == conv.attrs["group"] == len(weights):
        return None
    back = np.argsort(channels)
    return site.op.Gather(with_weights(site.op, conv, x, weights[back], bias_of(conv)[back]), channels, axis=1)


SHUFFLES: dict[str, tuple[Fold, ...]] = dict.fromkeys(("Gather", "Reshape", "Slice", "Split"), (shuffle_as_gather,))
FOLDS: dict[str, tuple[Fold, ...]] = {
    "Gather": (choose_in_producer,),
    "Conv": (choose_in_consumer, choose_after_depthwise),
}
