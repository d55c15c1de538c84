"""Fits a picture to the frame that a model takes, and says where it lies there."""

from typing import TYPE_CHECKING, Sequence, Tuple

import numpy as np

from .boxes import Array

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

    from edgedeploy.contracts.manifest import ImageContract

LUMA = (0.299, 0.587, 0.114)  # of R, G and B, by ITU-R BT.601
Pair = Tuple[int, int]  # across, down


def placement(size: Pair, contract: "ImageContract") -> Tuple[Array, Array]:
    """A picture's point p lies at `p * scale + offset` in the frame. Gives the scale and the offset."""
    picture, frame = np.array(size), np.array([contract.width, contract.height])
    if contract.resize == "stretch":
        return frame / picture, np.zeros(2)
    if contract.resize == "crop":
        scale = np.full(2, (frame / picture).max() / contract.crop_share)
        return scale, (frame - picture * scale) / 2
    inner = np.maximum(np.rint(picture * (frame / picture).min()), 1)
    return inner / picture, (frame - inner) // 2


def bilinear(array: Array, box: Sequence[float], size: Pair) -> Array:
    """That box of an array of [height, width, channels], at this size. Each pixel mixes its four neighbours."""
    for axis, low, high, count in ((0, box[1], box[3], size[1]), (1, box[0], box[2], size[0])):
        places = np.clip(low + (np.arange(count) + 0.5) * (high - low) / max(count, 1) - 0.5, 0, array.shape[axis] - 1)
        before = places.astype(int)
        weights = (places - before).astype("float32").reshape((-1, 1, 1)[: 3 - axis])
        array = array.take(before, axis) * (1 - weights) + array.take(before + 1, axis, mode="clip") * weights
    return array


def fitted(picture: "Picture", contract: "ImageContract") -> Array:
    """An RGB picture at the frame's size, as U8 [height, width, 3]."""
    from PIL import Image

    scale, offset = placement(picture.size, contract)
    frame = np.full((contract.height, contract.width, 3), contract.fill, "uint8")
    start = np.maximum(offset, 0)
    end = np.minimum(offset + picture.size * scale, (contract.width, contract.height))
    box = tuple(np.clip(((np.array([start, end]) - offset) / scale).round(6), 0, picture.size).ravel())
    (left, top), (right, bottom) = np.rint([start, end]).astype(int).tolist()
    size = (right - left, bottom - top)
    if contract.antialias:
        frame[top:bottom, left:right] = np.asarray(picture.resize(size, Image.BILINEAR, box))  # type: ignore[attr-defined]
    else:
        frame[top:bottom, left:right] = bilinear(np.asarray(picture), box, size) + 0.5
    return frame


def arrange(pictures: Array, color: str, layout: str) -> Array:
    """A batch of pictures in this channel order and layout."""
    if color == "gray":
        pictures = np.rint(pictures @ np.array(LUMA)).astype(np.uint8)[..., None]
    elif color == "bgr":
        pictures = pictures[..., ::-1]
    return np.ascontiguousarray(pictures.transpose(0, 3, 1, 2) if layout == "nchw" else pictures)


def frames_of(picture: "Picture", contract: "ImageContract", rows: int = 1) -> Array:
    """The U8 tensor that the model takes. The picture fills every row of a batch."""
    return arrange(np.repeat(fitted(picture, contract)[None], rows, axis=0), contract.color, contract.layout)
