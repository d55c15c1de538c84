"""The geometry of a convolution's or a pool's sliding window."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgedeploy.graph import Builder, Decline, Node, Value
from edgedeploy.graph.core import Array

WINDOW_ATTRIBUTES = ("kernel_shape", "strides", "dilations")


@dataclass(frozen=True)
class Window:
    """Along one axis."""

    size: int
    length: int  # of the output
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def indices(self) -> Array:
        """[length, kernel]: what each output reads. Those in the padding are outside 0..size."""
        return np.arange(self.length)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before

    @property
    def inside(self) -> Array:
        return (self.indices >= 0) & (self.indices < self.size)

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the end."""
        return max(int(self.indices[-1, -1]) + 1 - self.size, 0)


def pads_of(node: Node) -> tuple[list[int], list[int]]:
    if node.attribute("auto_pad", "NOTSET") != "NOTSET":
        raise Decline("its padding depends on a size that only the run knows")
    spatial = node.inputs[0].rank - 2
    pads = list(node.attribute("pads", [0] * 2 * spatial))
    return pads[:spatial], pads[spatial:]


def windows(node: Node) -> list[Window]:
    x, (before, after) = node.inputs[0], pads_of(node)
    ones = [1] * len(before)
    kernel = node.attribute("kernel_shape") or node.inputs[1].shape[2:]
    columns = zip(
        kernel, node.attribute("strides", ones), node.attribute("dilations", ones), before, after, strict=True
    )
    return [Window(x.dim(axis), node.output.dim(axis), *column) for axis, column in enumerate(columns, start=2)]


def as_two_dimensional(op: Builder, node: Node) -> list[Value]:
    """A 1-D convolution or pool, run on an image of one row."""
    if node.inputs[0].rank != 3:
        raise Decline("it is not 1-D")
    attrs: dict[str, Any] = {
        key: (1, *node.attrs[key]) for key in (*WINDOW_ATTRIBUTES, "output_shape") if key in node.attrs
    }
    if "pads" in node.attrs:
        attrs["pads"] = (0, node.attrs["pads"][0], 0, node.attrs["pads"][1])
    if "output_padding" in node.attrs:
        attrs["output_padding"] = (0, *node.attrs["output_padding"])
    operands = [op.Unsqueeze(value, [2]) if value.rank == 3 else value for value in node.inputs]
    return [op.Squeeze(result, [2]) for result in op.copy(node, operands, **attrs)]
