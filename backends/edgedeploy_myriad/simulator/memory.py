"""The device's memory as bytes, and a stage's tensors as views of them.

A reshape, a split or a concatenation has no stage: its tensors simply overlap. So nothing less than bytes will do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy_myriad.artifact.blob import Address, Blob, Buffer, Region
from edgedeploy_myriad.simulator.faults import StageFault
from edgedeploy_myriad.simulator.halves import WORTH_A_CALL, converted

CMX_SLICE_BYTES = 128 << 10
_TWICE_AS_WIDE = {"float16": "float32", "float32": "float64", "int32": "int64", "uint8": "uint16", "int8": "int16"}


class Memory:
    """With `unrounded`, every address and every element is twice as wide, so that FP16 tensors are held in FP32."""

    def __init__(self, blob: Blob, *, unrounded: bool) -> None:
        self._scale = 2 if unrounded else 1
        sizes = {
            Region.INPUT: blob.input_bytes,
            Region.OUTPUT: blob.output_bytes,
            Region.SCRATCH: blob.scratch_bytes,
            Region.CMX: blob.cmx_slices * CMX_SLICE_BYTES,
        }
        self._bytes: dict[Region, Array] = {key: np.zeros(size * self._scale, np.uint8) for key, size in sizes.items()}
        self._shadows = {region: np.zeros(len(data), np.uint8) for region, data in self._bytes.items()}
        self._bytes[Region.CONSTANTS] = np.frombuffer(blob.constants, np.uint8)

    def views(
        self, at: Address, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> tuple[Array, Array | None]:
        """The elements, and their shadow, which is all ones where they were written. Constants have none."""
        if at.region is Region.ABSENT:
            raise StageFault("lacks one of its tensors")
        data, shadow = self._bytes[at.region], self._shadows.get(at.region)
        scale = 1 if shadow is None else self._scale
        held = np.dtype(_TWICE_AS_WIDE[dtype] if scale == 2 else dtype)
        place = at.offset * scale, tuple(stride * scale for stride in strides)
        end = place[0] + sum((size - 1) * stride for size, stride in zip(shape, place[1], strict=True)) + held.itemsize
        if min(*shape, *strides) < 0 or max(end, math.prod(shape) * held.itemsize) > len(data):
            raise StageFault(f"has a tensor that lies outside the {at.region.name.lower()} memory")
        marks = None if shadow is None else np.ndarray(shape, f"u{held.itemsize}", shadow, *place)
        return np.ndarray(shape, held, data, *place), marks

    def words(self, at: Address, count: int) -> tuple[int, ...]:
        """A tensor's sizes or strides, the outermost first."""
        words, marks = self.views(at, "int32", (count,), (4,))
        if not _all_written(marks):
            raise StageFault("takes a tensor's shape from memory that nothing wrote")
        return tuple(words.tolist()[::-1])


@lru_cache(maxsize=32)
def _table(function: Callable[..., Array], parameters: tuple[float, ...]) -> Array:
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    return function(every, *parameters).astype(np.float16).view(np.uint16)


def _all_written(marks: Array | None) -> bool:
    return marks is None or not marks.size or marks.min() == np.iinfo(marks.dtype).max


class Tensor:
    """A stage's operand. Its axes are in their order in memory, the outermost first, unless a method says otherwise."""

    def __init__(self, memory: Memory, buffer: Buffer, shape: tuple[int, ...] | None = None) -> None:
        self._memory, self._buffer, self._given_shape = memory, buffer, shape

    def __bool__(self) -> bool:
        """An optional operand may be absent."""
        return self._buffer.data.region is not Region.ABSENT

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self._given_shape or self._memory.words(self._buffer.sizes, self.rank)

    @cached_property
    def _views(self) -> tuple[Array, Array | None]:
        strides = self._memory.words(self._buffer.strides, self.rank)
        return self._memory.views(self._buffer.data, self._buffer.dtype, self.shape, strides)

    @property
    def rank(self) -> int:
        return len(self._buffer.axes)

    @property
    def is_float(self) -> bool:
        return self._buffer.dtype.startswith("float")

    @property
    def channel_axis(self) -> int:
        return self._buffer.axes.index(3)

    def axis(self, from_innermost: int) -> int:
        if not 0 <= from_innermost < self.rank:
            raise StageFault(f"works along axis {from_innermost} of a tensor with {self.rank}")
        return self.rank - 1 - from_innermost

    def sized(self, shape: tuple[int, ...]) -> Tensor:
        """The same place, for a tensor whose sizes no stage has written yet."""
        return Tensor(self._memory, self._buffer, shape)

    def viewed(self, view: Any) -> Tensor:
        """A part of the tensor, as NumPy would index it."""
        data, marks = self._views
        return self._with(data[view], None if marks is None else marks[view])

    def _with(self, data: Array, marks: Array | None) -> Tensor:
        other = self.sized(data.shape)
        other._views = data, marks
        return other

    def transposed(self, order: list[int]) -> Tensor:
        data, marks = self._views
        return self._with(data.transpose(order), None if marks is None else marks.transpose(order))

    def in_model_order(self) -> Tensor:
        return self.transposed(self._buffer.to_model_order)

    def planes(self) -> Tensor:
        """As [batch, channels, height, width]."""
        missing = tuple(slice(None) if digit in self._buffer.axes else None for digit in (4, 3, 2, 1))
        return self.in_model_order().viewed(missing)

    def read(self) -> Array:
        """A copy, as float32 or int64, since a stage may write where it reads."""
        data, marks = self._views
        if not _all_written(marks):
            raise StageFault("reads memory that nothing wrote")
        return converted(data, np.dtype("float32" if self.is_float else "int64"))

    def write_function_of(self, x: Tensor, function: Callable[..., Array], *parameters: float) -> None:
        """Of each element alone. FP16 has so few values that a large tensor's results are quicker to look up."""
        (data, marks), (values, written) = self._views, x._views
        is_half = data.dtype == values.dtype == np.float16
        if marks is None or not is_half or not WORTH_A_CALL <= values.size == data.size or not _all_written(written):
            return self.write(function(x.read(), *parameters))
        data.view(np.uint16)[...] = _table(function, parameters).take(values.view(np.uint16)).reshape(self.shape)
        marks[...] = np.iinfo(marks.dtype).max
        return None

    def as_stored(self, values: Array) -> Array:
        """Floats, rounded as they would be in this tensor."""
        return values.astype(self._views[0].dtype).astype(np.float32)

    def ints(self) -> list[int]:
        return [int(item) for item in self.read().flat]

    def write(self, values: Array) -> None:
        """Floats are rounded to the nearest, integers wrap, and a float becomes an integer by dropping its fraction."""
        data, marks = self._views
        if marks is None:
            raise StageFault("writes into the blob's constants")
        if not self.is_float:
            values = values.astype(np.int64, copy=False).astype(self._buffer.dtype)
        elif values.dtype != data.dtype:
            values = converted(values, data.dtype)
        data[...] = values.reshape(self.shape) if values.size == data.size else values
        marks[...] = np.iinfo(marks.dtype).max

    def copy_from(self, source: Tensor) -> None:
        """Bit for bit. What nothing wrote there stays unwritten here."""
        (data, marks), (values, written) = self._views, source._views
        if marks is None or written is None or data.dtype != values.dtype:
            self.write(source.read())
        else:
            data[...], marks[...] = values.reshape(self.shape), written.reshape(self.shape)
