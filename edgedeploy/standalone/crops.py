"""Cuts a detection out of a picture, and maps what a later model finds in it back."""

from typing import TYPE_CHECKING, Any, Dict, NamedTuple, Sequence

import numpy as np

from .boxes import Array
from .geometry import window
from .transform import Size

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_AFFINE: Any = 0  # Pillow's method and filters, whose names differ between its releases
_NEAREST: Any = 0
_BICUBIC: Any = 3


class Crop(NamedTuple):
    """A point p of the crop lies at `p @ axes + origin` in a picture of the size `source`."""

    source: Size
    size: Size
    axes: Array
    origin: Array
    fill: int

    @property
    def is_turned(self) -> bool:
        return bool(self.axes[0, 1] or self.axes[1, 0] or self.axes.min() < 0)

    def cut(self, picture: "Picture") -> "Picture":
        numbers = tuple(np.vstack([self.axes, self.origin]).T.ravel())
        return picture.transform(self.size, _AFFINE, numbers, _BICUBIC, fillcolor=(self.fill,) * 3)

    def in_picture(self, points: Array) -> Array:
        return (np.reshape(points, (-1, 2)) @ self.axes + self.origin).round(2)

    def plane_in_picture(self, plane: Array, corner: Array = (0, 0), box: Sequence[int] = ()) -> Array:
        """A mask or a map that starts at `corner` of the crop, for a box or the whole picture. NaN is outside."""
        from PIL import Image

        left, top, right, bottom = box or (0, 0, *self.source)
        if not plane.size or right <= left or bottom <= top:
            return np.full((bottom - top, right - left), np.nan, np.float32)
        back = np.linalg.pinv(self.axes)
        numbers = tuple(np.vstack([back, ((left, top) - self.origin) @ back - corner]).T.ravel())
        own = Image.fromarray(plane.astype(np.float32))
        return np.array(own.transform((right - left, bottom - top), _AFFINE, numbers, _NEAREST, fillcolor=np.nan))


def corners_of(detection: Dict[str, Any]) -> Array:
    """Clockwise from the top left."""
    left, top, right, bottom = detection["box"]
    return np.array(detection.get("outline") or [(left, top), (right, top), (right, bottom), (left, bottom)], float)


def crop_of(source: Size, detection: Dict[str, Any], keys: Any) -> Crop:
    """`keys` is any object with the keys of a recipe's `crops`. The crop keeps the picture's resolution."""
    size, *places = window(corners_of(detection).tolist(), detection.get("keypoints", ()), keys)
    origin, *sides = ((each.real, each.imag) for each in places)
    return Crop(source, size, np.divide(sides, np.reshape(size, (2, 1))), np.array(origin), keys.fill)
