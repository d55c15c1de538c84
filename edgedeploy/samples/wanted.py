"""What a model wants of an image: the recipe's `image`, held against the input's shape and type."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgedeploy.graph.core import Array, Dim, Dims, DType, Value, show_dims
from edgedeploy.recipe.schema import Color, Image, Layout
from edgedeploy.samples.frames import as_pictures
from edgedeploy.standalone.transform import arrange
from edgedeploy.support.errors import UsageError

Reading = tuple[Layout, tuple[int, ...], Dims]  # the layout, the axes left out, and all four sizes


@dataclass(frozen=True)
class Wanted:
    color: Color
    layout: Layout
    batch: Dim
    height: int
    width: int
    missing: tuple[int, ...]  # the axes of the layout that the model leaves out, such as the batch
    dtype: DType
    mean: Array  # these two broadcast over the layout
    scale: Array

    @property
    def channel_axis(self) -> int:
        return 1 if self.layout == "nchw" else 3

    @property
    def normalises(self) -> bool:
        return bool(self.mean.any() or (self.scale != 1).any())

    def pixels(self, pictures: Array) -> Array:
        """Pictures as U8 in the model's own shape and channel order."""
        return arrange(pictures, self.color, self.layout).squeeze(self.missing)

    def pictures(self, pixels: Array) -> Array:
        return as_pictures(np.expand_dims(pixels, self.missing), self.color, self.layout)

    def normalise(self, pixels: Array) -> Array:
        values = ((np.expand_dims(pixels, self.missing) - self.mean) / self.scale).squeeze(self.missing)
        if self.dtype.kind in "iu":
            values = np.clip(np.rint(values), np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return values.astype(self.dtype)

    def denormalise(self, values: Array) -> Array:
        return (np.expand_dims(values, self.missing) * self.scale + self.mean).squeeze(self.missing)


def wanted_by(name: str, value: Value, image: Image) -> Wanted:
    key, dims = f"inputs.{name}", value.known_dims

    def refuse(cause: str, hint: str) -> UsageError:
        return UsageError("bad-image-input", f"input '{name}' is {value.dtype} {show_dims(dims)}, {cause}", hint)

    if dims is None or not 2 <= len(dims) <= 4 or value.dtype.kind not in "fiu":
        raise refuse("which is not an image", f"remove {key}.image")
    stated = image.color if "color" in image.model_fields_set else None
    readings = _readings(dims, stated, image.layout)
    if not readings:
        count = {None: "1 or 3 channels", "gray": "1 channel"}.get(stated, "3 channels")
        where = f" in {image.layout} order" if image.layout else ""
        raise refuse(f"but the recipe's image has {count}{where}", f"correct {key}.image.color, layout or {key}.shape")
    if len(readings) > 1:
        raise refuse("so its channels may come first or last", f"set {key}.image.layout to nchw or nhwc")
    layout, missing, (batch, *rest) = readings[0]
    channels, height, width = rest if layout == "nchw" else (rest[2], *rest[:2])
    if not isinstance(height, int) or not isinstance(width, int):
        raise refuse("but a frame has one size", f"give {key}.shape a fixed height and width")
    shape = (1, -1, 1, 1) if layout == "nchw" else (1, 1, 1, -1)
    mean, scale = (np.array(each, np.float32).reshape(shape) for each in (image.mean, image.scale))
    if channels == 1 and max(mean.size, scale.size) > 1:
        raise refuse("with one channel", f"give one number for {key}.image.mean and scale")
    color = "gray" if channels == 1 else image.color
    return Wanted(color, layout, batch, height, width, missing, value.dtype, mean, scale)


def _readings(dims: Dims, color: Color | None, layout: Layout | None) -> list[Reading]:
    """The ways to see `dims` as a batch of images."""
    counts = {None: (1, 3), "gray": (1,)}.get(color, (3,))
    layouts: list[Layout] = [layout] if layout else ["nchw", "nhwc"]
    if len(dims) > 2:
        missing, full = ((), dims) if len(dims) == 4 else ((0,), (1, *dims))
        found: list[Reading] = [(each, missing, full) for each in layouts if full[1 if each == "nchw" else 3] in counts]
        if found or len(dims) == 4:
            return found
    if 1 not in counts:
        return []
    return [("nchw", (0, 1), (1, 1, *dims)) if len(dims) == 2 else ("nchw", (1,), (dims[0], 1, *dims[1:]))]
