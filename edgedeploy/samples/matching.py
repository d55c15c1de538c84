"""Holds a file's arrays against the model's inputs, and says what was expected where they differ."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgedeploy.graph.core import Array, Axis, DType, Tensors, Value, show_dims
from edgedeploy.recipe.schema import Range
from edgedeploy.samples.frames import as_pictures
from edgedeploy.samples.npz import UNNAMED
from edgedeploy.samples.wanted import Wanted
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.support.journal import Journal


@dataclass(frozen=True)
class Slot:
    """An input that samples fill. Until the very end, an image is held as U8 pixels in the model's shape."""

    name: str
    value: Value
    aliases: tuple[str, ...]  # what a file may call it, the best first
    row_axis: int | None  # along which samples are pooled
    image: Wanted | None


def spellings(name: str) -> tuple[str, str]:
    return name, name.removesuffix(":0") if name.endswith(":0") else f"{name}:0"


def are_pixels(values: Array) -> bool:
    """Cubic resizing overshoots 0 and 255 a little."""
    return bool(((values > -32) & (values < 288)).all())


@dataclass(frozen=True)
class Matcher:
    slots: Collection[Slot]
    ranges: Mapping[str, Range]
    frozen: Collection[str]
    journal: Journal

    def match(self, path: Path, arrays: Tensors) -> Tensors:
        names = {}
        own = {slot.name for slot in self.slots}
        for slot in self.slots:
            aliases = [slot.name, *(alias for alias in slot.aliases if alias not in own)]
            if len(self.slots) == len(arrays) == 1:
                aliases.append(UNNAMED)
            name = next((alias for alias in aliases if alias in arrays), None)
            if name is None:
                raise self._missing(path, slot, arrays)
            names[slot.name] = name
        if spare := [name for name in arrays if name not in names.values() and name not in self.frozen]:
            self.journal.note(f"the samples also hold {', '.join(map(repr, spare))}, which the model does not take")
        matched = {slot.name: self._tensor(path, slot, arrays[names[slot.name]]) for slot in self.slots}
        rows = {slot.name: matched[slot.name].shape[slot.row_axis] for slot in self.slots if slot.row_axis is not None}
        if len(set(rows.values())) > 1:
            counts = ", ".join(f"'{name}' has {count}" for name, count in rows.items())
            raise UsageError("sample-shape", f"{path}: the inputs differ in rows: {counts}", "give each the same batch")
        return matched

    def _missing(self, path: Path, slot: Slot, arrays: Tensors) -> UsageError:
        held = ", ".join(map(repr, arrays)) or "nothing"
        expected = ", ".join(f"'{each.name}' ({each.value.dtype} {self._dims(each)})" for each in self.slots)
        close = next((name for name in arrays if did_you_mean(name, [slot.name]).startswith("did")), None)
        hint = f"rename '{close}' to '{slot.name}'" if close else "save each array under its input's name"
        return UsageError(
            "sample-name", f"{path} has no '{slot.name}': it holds {held}, and the model takes {expected}", hint
        )

    def _tensor(self, path: Path, slot: Slot, array: Array) -> Array:
        image = slot.image
        if image and array.dtype == np.uint8 and not (image.dtype == np.uint8 and self._fits(slot, array)):
            return self._shaped(path, slot, _as_model_pixels(array, image))
        array = self._shaped(path, slot, array)
        converted = _converted(array, slot.value.dtype)
        if converted is None:
            hint = f"save it as {slot.value.dtype}"
            if array.dtype == np.uint8 and array.ndim > 2:
                hint += f", or set inputs.{slot.name}.image if these are raw pixels"
            held = f"{array.dtype}{' with values that do not fit' if array.dtype.kind == slot.value.dtype.kind else ''}"
            raise UsageError(
                "sample-type", f"{path}: '{slot.name}' is {held}, but the model takes {slot.value.dtype}", hint
            )
        if image is None:
            return converted
        pixels = np.rint(image.denormalise(converted))
        if not are_pixels(pixels):
            raise UsageError(
                "sample-range",
                f"{path}: by the recipe's mean and scale, '{slot.name}' would come from pixels of {pixels.min():g} to "
                f"{pixels.max():g}, not of 0 to 255",
                f"correct inputs.{slot.name}.image: the model gets (pixel - mean) / scale. Save raw pixels as uint8",
            )
        return np.clip(pixels, 0, 255).astype(np.uint8)

    def _shaped(self, path: Path, slot: Slot, array: Array) -> Array:
        dims = slot.value.known_dims
        if dims in ((), (1,)) and array.size == 1:
            array = array.reshape((1,) * len(dims or ()))
        if self._fits(slot, array):
            return array
        hint = f"save it in that shape, or set inputs.{slot.name}.shape in the recipe"
        if self._fits(slot, array[None]):
            hint = "add the batch axis, with array[None]"
        elif array.ndim == 4 and any(self._fits(slot, np.moveaxis(array, *move)) for move in ((1, 3), (3, 1))):
            hint = "the channels are on another axis: transpose the sample"
        elif array.ndim and self._fits(slot, array[:1]):
            hint = "save one sample in each file, or set batch: 1 in the recipe to take its rows one at a time"
        message = f"{path}: '{slot.name}' has shape {show_dims(array.shape)}, but the model takes {self._dims(slot)}"
        raise UsageError("sample-shape", message, hint)

    def _fits(self, slot: Slot, array: Array) -> bool:
        dims = slot.value.known_dims
        if dims is None:
            return True
        limits = [self._limits(slot, axis) for axis in range(len(dims))]
        return array.ndim == len(dims) and all(a <= size <= b for size, (a, b) in zip(array.shape, limits, strict=True))

    def _limits(self, slot: Slot, axis: int) -> tuple[int, float]:
        dim = slot.value.dims[axis]
        if axis == slot.row_axis or (isinstance(dim, Axis) and dim.name not in self.ranges):
            return 1, float("inf")
        if isinstance(dim, Axis):
            return self.ranges[dim.name].min * dim.factor, self.ranges[dim.name].max * dim.factor
        return dim, dim

    def _dims(self, slot: Slot) -> str:
        limits = (self._limits(slot, axis) for axis in range(len(slot.value.known_dims or ())))
        return show_dims(a if a == b else "any" if b == float("inf") else f"{a} to {b}" for a, b in limits)


def _as_model_pixels(array: Array, image: Wanted) -> Array:
    """Raw pixels in either layout, with or without a batch, in the model's shape. Others stay as they are."""
    frames = array[None] if array.ndim == 3 else array
    channels, size = 1 if image.color == "gray" else 3, (image.height, image.width)
    shapes = {"nchw": (channels, *size), "nhwc": (*size, channels)}
    for layout in (image.layout, "nchw", "nhwc"):
        if frames.shape[1:] == shapes[layout] and (len(frames) == 1 or 0 not in image.missing):
            return image.pixels(as_pictures(frames, image.color, layout))
    return array


def _converted(array: Array, dtype: DType) -> Array | None:
    """Allows another width of the same kind, since NumPy's defaults are 64 bits wide."""
    if array.dtype == dtype:
        return array
    if dtype.kind in "OUS":
        return array if array.dtype.kind in "US" else None
    if dtype.kind in "fV":
        exotic = dtype.isbuiltin != 1 and array.dtype.kind in "iu"
        return array.astype(dtype) if array.dtype.kind == "f" or exotic else None
    if array.dtype.kind not in "iub":
        return None
    converted = array.astype(dtype)
    return converted if np.array_equal(converted, array) else None
