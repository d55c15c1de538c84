"""Pools over regions of interest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import FLOAT, INT32, Builder, Decline, Node, Value, constant
from edgedeploy.passes.rules._indexing import along, check_table
from edgedeploy.passes.rules.registry import rule
from edgedeploy.passes.rules.sampling import spatial_sizes

# Adaptive samples are more than half a pixel apart, so no more than this many lie within a pixel of one.
_NEARBY_SAMPLES = 6
_LINES = ((2, [0, -1, 1]), (3, [0, 1, -1]))  # each axis, and the shape in which its places meet the other's


@dataclass(frozen=True)
class _Bins:
    """One axis of RoiAlign. Each tensor broadcasts to [regions, bins, 1, 1]."""

    size: int
    start: Value
    step: Value
    count: Value  # of the samples in a bin

    def places(self, op: Builder, samples: Value) -> tuple[Value, Value]:
        """Where these samples read, and 0 for those that are too far outside or do not exist."""
        where = self.start + (samples + 0.5) * self.step
        near = op.cast(op.Equal(op.Clip(where, -1.0, float(self.size)), where), FLOAT)
        return op.Clip(where, 0.0, self.size - 1.0), near * op.Clip(self.count - samples, 0.0, 1.0)


def _column(op: Builder, rois: Value, index: int) -> Value:
    return op.Reshape(op.slice(rois, 1, index, index + 1), [-1, 1, 1, 1])


def _bins(op: Builder, node: Node, axis: int) -> _Bins:
    x, rois = node.inputs[:2]
    bins, ratio = node.output.dim(axis), node.attrs["sampling_ratio"]
    low, high = (_column(op, rois, 3 - axis + side) * node.attrs["spatial_scale"] for side in (0, 2))
    shifted = node.attrs["coordinate_transformation_mode"] == "half_pixel"
    width = (high - low if shifted else op.Max(high - low, 1.0)) / float(bins)
    count = constant(float(ratio)) if ratio > 0 else op.Ceil(width)
    start = low + width * along(np.arange(bins), 1, 4) - (0.5 if shifted else 0.0)
    return _Bins(spatial_sizes(x)[axis - 2], start, width / op.Max(count, 1.0), count)


def _average_weights(op: Builder, bins: _Bins, ratio: int) -> Value:
    """[regions, bins, size]: each pixel's share of each bin."""
    pixels = along(np.arange(bins.size), 2, 4)
    samples = constant(along(np.arange(ratio if ratio > 0 else _NEARBY_SAMPLES), 3, 4), FLOAT)
    if ratio <= 0:
        first = op.Floor((pixels - 1 - bins.start) / op.Max(bins.step, 0.5) - 0.5)
        samples = samples + op.Max(op.Min(first, bins.count - 1.0), 0.0)
    where, present = bins.places(op, samples)
    shares = op.Relu(1.0 - op.Abs(where - pixels)) * (present / op.Max(bins.count, 1.0))
    return op.ReduceSum(shares, [3], keepdims=0)


@rule("RoiAlign")
def roi_average_as_matmuls(op: Builder, node: Node) -> Value:
    """Bilinear samples on a grid are separable: rows @ image @ columns."""
    if node.attrs["mode"] != "avg":
        raise Decline("it takes the maximum")
    x, _, images = node.inputs
    (batch, channels, height, width), (_, _, tall, wide) = x.shape, node.output.dims
    rows, columns = (_average_weights(op, _bins(op, node, axis), node.attrs["sampling_ratio"]) for axis in (2, 3))
    if batch > 1:
        chosen = op.cast(op.Equal(op.Reshape(images, [-1, 1, 1, 1]), along(np.arange(batch), 2, 4)), FLOAT)
        rows = op.Unsqueeze(rows, [2]) * chosen
    picture = op.reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [batch * height, channels * width])
    bands = op.Reshape(op.Reshape(rows, [-1, batch * height]) @ picture, [-1, node.output.dim(2) * channels, width])
    y = op.Reshape(bands @ op.Transpose(columns, perm=[0, 2, 1]), [-1, tall, channels, wide])
    return op.Transpose(y, perm=[0, 2, 1, 3])


def _pixels(op: Builder, x: Value, images: Value, rows: Value, columns: Value) -> Value:
    """[regions, A, B, C] from rows of [regions, A, 1] and columns of [regions, 1, B]."""
    _, channels, height, width = x.shape
    check_table(*rows.dims[:2], columns.dims[2], channels)
    first = op.Max(op.Reshape(op.cast(images, INT32), [-1, 1, 1]), 0) * height
    flat = (first + op.cast(rows, INT32)) * width + op.cast(columns, INT32)
    return op.Gather(op.Reshape(op.move_axis(x, 1, -1), [-1, channels]), flat)


def _bin_maxima(op: Builder, values: Value, node: Node) -> Value:
    """[regions, tall * a, wide * b, C] to [regions, C, tall, wide]."""
    (rows, columns, channels), (tall, wide) = map(values.dim, (1, 2, 3)), map(node.output.dim, (2, 3))
    values = op.ReduceMax(op.Reshape(values, [-1, rows // tall, columns * channels]), [1])
    values = op.ReduceMax(op.Reshape(values, [-1, columns // wide, channels]), [1])
    return op.move_axis(op.Reshape(values, [-1, tall, wide, channels]), -1, 1)


@rule("RoiAlign")
def roi_maximum_as_gather(op: Builder, node: Node) -> Value:
    """The largest weighted corner of any sample, as the standard defines it."""
    if node.attrs["mode"] != "max":
        raise Decline("it takes the average")
    x, _, images = node.inputs
    places, weights = [], []
    for axis, shape in _LINES:
        bins = _bins(op, node, axis)
        if bins.count.const is None:
            raise Decline("its number of samples depends on the regions; set sampling_ratio")
        samples = op.Max(op.Min(bins.count - 1.0, along(np.arange(max(bins.count.const.max(), 1)), 2, 4)), 0.0)
        where, present = bins.places(op, samples)
        corners = op.Floor(where) + np.arange(2)
        places.append(op.Reshape(op.Clip(corners, 0.0, bins.size - 1.0), shape))
        weights.append(op.Reshape((1.0 - op.Abs(where - corners)) * present, [*shape, 1]))
    return _bin_maxima(op, _pixels(op, x, images, *places) * weights[0] * weights[1], node)


@rule("MaxRoiPool")
def roi_pool_as_gather(op: Builder, node: Node) -> Value:
    """Each bin reads as many pixels as the largest can have, repeating its last. An empty bin is 0."""
    x, rois = node.inputs
    places, filled = [], constant(1.0)
    for axis, shape in _LINES:
        size, bins = spatial_sizes(x)[axis - 2], node.output.dim(axis)
        scaled = [_column(op, rois, 4 - axis + side) * node.attrs["spatial_scale"] for side in (0, 2)]
        low, high = (op.Sign(each) * op.Floor(op.Abs(each) + 0.5) for each in scaled)
        extent, steps = op.Max(high - low + 1.0, 1.0), along(np.arange(bins), 1, 4)
        # The half keeps an exact quotient from rounding to the wrong side.
        start = op.Clip(low + op.Floor((extent * steps + 0.5) / float(bins)), 0.0, float(size))
        end = op.Clip(low + op.Ceil((extent * (steps + 1) - 0.5) / float(bins)), 0.0, float(size))
        longest = size if rois.const is None else max(int((end - start).array.max()), 1)
        read = op.Min(start + along(np.arange(longest), 2, 4), end - 1.0)
        places.append(op.Reshape(op.Clip(read, 0.0, size - 1.0), shape))
        filled = filled * op.Reshape(op.Clip(end - start, 0.0, 1.0), [0, 1, *shape[1:]])
    return _bin_maxima(op, _pixels(op, x, _column(op, rois, 0), *places), node) * filled
