"""Fits a picture to the frame that a model takes, and maps points between the two."""

from typing import TYPE_CHECKING, Any, NamedTuple, Tuple

import numpy as np

from .boxes import Array
from .geometry import placement

if TYPE_CHECKING:  # a server that gets frames has no Pillow, and needs none
    from PIL.Image import Image as Picture

LUMA = (0.299, 0.587, 0.114)  # of R, G and B, by ITU-R BT.601
_EXTENT: Any = 1  # Pillow's method, whose name differs between its releases
Size = Tuple[int, int]  # width, height


class Transform(NamedTuple):
    """A point p of a picture of the size `source` lies at `p * scale + offset` in one of the size `size`."""

    source: Size
    size: Size
    scale: Array
    offset: Array
    interpolation: str = "bilinear"
    antialias: bool = False
    fill: Any = 0  # where the source does not reach: a number, or one for each channel

    def forward(self, points: Array) -> Array:
        return points * self.scale + self.offset

    def inverse(self) -> "Transform":
        return self._replace(source=self.size, size=self.source, scale=1 / self.scale, offset=-self.offset / self.scale)

    def then(self, later: "Transform") -> "Transform":
        """Both in one resampling, with the later one's filter and fill."""
        return later._replace(source=self.source, scale=self.scale * later.scale, offset=later.forward(self.offset))

    def for_maps(self) -> "Transform":
        return self._replace(interpolation="bilinear", antialias=False, fill=np.nan)

    def warp_map(self, plane: Array) -> Array:
        from PIL import Image

        return self.warp(Image.fromarray(plane.astype(np.float32)))

    def warp(self, picture: "Picture") -> Array:
        """The pixels of the result, in the picture's own type."""
        from PIL import Image

        corners = self.forward(np.array([(0, 0), self.source])).clip(0, self.size)
        box = tuple(self.inverse().forward(corners).round(6).clip(0, self.source).ravel())
        (left, top), (right, bottom) = np.rint(corners).astype(int).tolist()
        size, example = (right - left, bottom - top), np.asarray(picture.crop((0, 0, 1, 1)))
        pixels = np.full((*self.size[::-1], *example.shape[2:]), self.fill, example.dtype)
        resample = getattr(Image, self.interpolation.upper())
        if min(size) <= 0:
            return pixels
        if self.antialias or self.interpolation == "nearest":
            pixels[top:bottom, left:right] = np.asarray(picture.resize(size, resample, box))
            return pixels
        # Pillow's `transform` does not antialias. It would truncate bytes, so it gets floats.
        planes = [each.convert("F").transform(size, _EXTENT, box, resample) for each in picture.split()]
        mixed = np.stack(list(map(np.asarray, planes)), -1).reshape(pixels[top:bottom, left:right].shape)
        pixels[top:bottom, left:right] = mixed if example.dtype.kind == "f" else np.rint(mixed)
        return pixels


def stretch(source: Size, size: Size) -> Transform:
    return Transform(source, size, np.divide(size, source), np.zeros(2))


def crop(source: Size, box: Array) -> Transform:
    """To a box of whole pixels: left, top, right and bottom."""
    left, top, right, bottom = map(int, box)
    return Transform(source, (right - left, bottom - top), np.ones(2), -np.array([left, top], float))


def fit(source: Size, image: Any) -> Transform:
    """`image` is the input's contract: any object with its attributes."""
    inner, corner = placement(source, image)
    scale, offset = np.divide(inner, source), np.array(corner, float)
    return Transform(
        source, (image.width, image.height), scale, offset, image.interpolation, image.antialias, image.fill
    )


def fitted(picture: "Picture", image: Any) -> Array:
    """An RGB picture at the frame's size, as U8 [height, width, 3]."""
    return fit(picture.size, image).warp(picture)


def arrange(pictures: Array, color: str, layout: str) -> Array:
    """A batch of pictures in this channel order and layout."""
    if color == "gray":
        pictures = np.rint(pictures @ np.array(LUMA)).astype(np.uint8)[..., None]
    elif color == "bgr":
        pictures = pictures[..., ::-1]
    return np.ascontiguousarray(pictures.transpose(0, 3, 1, 2) if layout == "nchw" else pictures)


def frames_of(picture: "Picture", image: Any, rows: int = 1) -> Array:
    """The U8 tensor that the model takes. The picture fills every row of a batch."""
    return arrange(np.repeat(fitted(picture, image)[None], rows, axis=0), image.color, image.layout)
