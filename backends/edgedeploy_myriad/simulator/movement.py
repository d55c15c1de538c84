"""Stages that move data. An `axis` counts from the innermost in memory, unless a function says otherwise."""

from __future__ import annotations

import math
import struct
from typing import Any, Literal

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy_myriad.simulator.faults import BadIndex, StageFault, UnknownStage
from edgedeploy_myriad.simulator.memory import Tensor
from edgedeploy_myriad.simulator.registry import stage

_PAD_MODES: tuple[Literal["edge", "reflect", "symmetric"], ...] = ("edge", "reflect", "symmetric")  # from mode 1


def _require_size(y: Tensor, count: int) -> None:
    """Asked before a result is made, since damaged parameters could make it huge."""
    if math.prod(y.shape) != count:
        raise StageFault(f"makes {count:,} elements for a tensor of {math.prod(y.shape):,}")


def _indices(indices: Array, size: int | Array) -> Array:
    if ((indices < 0) | (indices >= size)).any():
        raise BadIndex("gets an index that is out of range")
    return indices


@stage("None")
def nothing(*tensors: Tensor) -> None:
    """The compiler puts it where a result has no reader."""


@stage("Copy")
def copy(x: Tensor, y: Tensor) -> None:
    y.copy_from(x)


@stage("Permute", None)
def permute(parameters: bytes, x: Tensor, y: Tensor) -> None:
    sources = struct.unpack_from(f"<{x.rank}i", parameters)
    y.copy_from(x.transposed([x.axis(source) for source in reversed(sources)]))


@stage("Pad", None)
def pad(parameters: bytes, x: Tensor, y: Tensor) -> None:
    *amounts, value, mode = struct.unpack("<8IfI", parameters)
    pads = np.reshape(amounts, (4, 2))[: x.rank][::-1]
    _require_size(y, math.prod((pads.sum(1) + x.shape).tolist()))
    y.write(np.pad(x.read(), pads, _PAD_MODES[mode - 1]) if mode else np.pad(x.read(), pads, constant_values=value))


@stage("Tile", "2i")
def tile(axis: int, count: int, x: Tensor, y: Tensor) -> None:
    _require_size(y, math.prod(x.shape) * count)
    y.write(np.tile(x.read(), [count if each == y.axis(axis) else 1 for each in range(y.rank)]))


@stage("Broadcast", "i")
def broadcast(mode: int, x: Tensor, shape: Tensor, y: Tensor) -> None:
    y.write(x.read())


@stage("Concat", "2i")
def concat(axis: int, count: int, *tensors: Tensor) -> None:
    parts, y = tensors[:count], tensors[count]
    y.write(np.concatenate([part.read() for part in parts], y.axis(axis)))


@stage("StridedSlice", "5I")
def strided_slice(has_begin: int, has_end: int, new: int, dropped: int, ellipsis: int, *tensors: Tensor) -> None:
    """The bounds are in the model's order, and each mask has a bit for each of them."""
    x, begins, ends, steps, y = tensors
    index: list[Any] = []
    for place, (begin, end) in enumerate(zip(begins.ints(), ends.ints(), strict=True)):
        bit, step = 1 << place, steps.ints()[place] if steps else 1
        bounded = slice(begin if has_begin & bit else None, end if has_end & bit else None, step)
        index.append(... if ellipsis & bit else None if new & bit else begin if dropped & bit else bounded)
    y.in_model_order().write(np.asarray(x.in_model_order().read()[tuple(index)]))


@stage("Gather", "i")
def gather(axis: int, x: Tensor, y: Tensor, indices: Tensor) -> None:
    along = x.axis(axis)
    _require_size(y, math.prod((*x.shape[:along], *indices.shape, *x.shape[along + 1 :])))
    chosen = _indices(indices.read().astype(np.int64), x.shape[along])
    y.write(x.viewed((slice(None),) * along + (chosen,)).read())


@stage("GatherND", "i")
def gather_nd(batch_axes: int, x: Tensor, y: Tensor, indices: Tensor) -> None:
    depth, batches = indices.shape[-1], math.prod(x.shape[:batch_axes])
    _require_size(y, math.prod((*indices.shape[:-1], *x.shape[batch_axes + depth :])))
    data = x.read().reshape(batches, *x.shape[batch_axes:])
    chosen = _indices(indices.read().reshape(batches, -1, depth), np.array(data.shape[1 : 1 + depth]))
    y.write(data[np.arange(batches)[:, None], *np.moveaxis(chosen, -1, 0)])


@stage("GatherElements", "2i")
def gather_elements(
    axis_from_outermost: int, by_rows: int, x: Tensor, y: Tensor, indices: Tensor, *rows: Tensor
) -> None:
    if by_rows:
        raise UnknownStage("gathers by rows, which the simulator lacks")
    y.write(np.take_along_axis(x.read(), _indices(indices.read(), x.shape[axis_from_outermost]), axis_from_outermost))


@stage("ScatterElements")
def scatter_elements(x: Tensor, y: Tensor, indices: Tensor, updates: Tensor, axis_from_outermost: Tensor) -> None:
    (axis,), result = axis_from_outermost.ints(), x.read()
    places = list(np.indices(indices.shape, sparse=True))
    places[axis] = _indices(indices.read(), x.shape[axis])
    result[tuple(places)] = updates.read()
    y.write(result)


@stage("OutShapeOfReshape", "i")
def shape_after_reshape(zero_copies: int, before: Tensor, pattern: Tensor, y: Tensor) -> None:
    old = before.ints()
    new = [old[axis] if size == 0 and zero_copies else size for axis, size in enumerate(pattern.ints())]
    known = math.prod(size for size in new if size != -1)
    y.write(np.array([(known and math.prod(old) // known) if size == -1 else size for size in new]))


@stage("Upsampling", None)
def insert_zeros(parameters: bytes, x: Tensor, y: Tensor) -> None:
    """Spreads the pixels out, for the convolution that stands for a transposed one."""
    step_x, step_y, step_channel, left, _, top, _, front, _ = struct.unpack("<9I", parameters)
    values, result = x.planes().read(), np.zeros(y.planes().shape, np.float32)
    _, channels, height, width = values.shape
    result[:, front::step_channel, top::step_y, left::step_x][:, :channels, :height, :width] = values
    y.planes().write(result)
