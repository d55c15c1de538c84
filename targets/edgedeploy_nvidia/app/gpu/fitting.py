"""Fits and crops OpenCV's frames as `predict` does its pictures."""

from typing import Any

import cv2
import numpy as np
from PIL import Image
from standalone.application.sources import Frame
from standalone.geometry import placement
from standalone.transform import fit

_LEAST_SHRINKING = 2  # that is left to Pillow's filter, so that halving the picture before it hardly shows


def _warped(pixels: Any, axes: Any, origin: Any, size: Any, **keys: Any) -> Any:
    """The result's point p is the picture's `p @ axes + origin`. OpenCV counts from the centre of a pixel."""
    keys["flags"] |= cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, np.vstack([axes, origin + axes.sum(0) / 2 - 0.5]).T, tuple(size), **keys)


def cut(crop: Any, frame: Frame) -> Frame:
    fill = (crop.fill,) * 3
    return Frame(_warped(frame.pixels, crop.axes, crop.origin, crop.size, flags=cv2.INTER_CUBIC, borderValue=fill), {})


def fit_into(out: Any, frame: Frame, image: Any) -> None:
    """`out` is U8 BGR [height, width, 3], and `image` the input's contract."""
    (width, height), (left, top) = placement(frame.size, image)
    pixels, fill = frame.pixels, image.fill[::-1] if isinstance(image.fill, list) else image.fill
    if image.antialias or image.interpolation != "bilinear":  # OpenCV has no filter that is Pillow's
        whole = fit(frame.size, image)
        while image.interpolation != "nearest" and whole.scale.max() * 2 * _LEAST_SHRINKING <= 1:
            if whole.source[0] % 2 or whole.source[1] % 2:
                break
            whole = whole._replace(source=(whole.source[0] // 2, whole.source[1] // 2), scale=whole.scale * 2)
            pixels = cv2.resize(pixels, whole.source, interpolation=cv2.INTER_AREA)
        out[...] = whole._replace(fill=fill).warp(Image.fromarray(pixels))
        return
    rows, columns = slice(max(top, 0), top + height), slice(max(left, 0), left + width)
    for bar in (out[: rows.start], out[rows.stop :], out[rows, : columns.start], out[rows, columns.stop :]):
        bar[...] = fill
    inner = out[rows, columns]
    step = frame.size[0] // width
    if inner.shape[:2] == (height, width) and step in (3, 5) and frame.size == (width * step, height * step):
        # Each new pixel's centre is that of an old one, as from 1080p to 640, so there is nothing to mix.
        cv2.resize(pixels[step // 2 :, step // 2 :], (0, 0), inner, 1 / step, 1 / step, cv2.INTER_NEAREST)
    elif inner.shape[:2] == (height, width):
        cv2.resize(pixels, (width, height), inner)
    else:
        steps, start = np.divide(frame.size, (width, height)), np.maximum([-left, -top], 0)
        keys = {"flags": cv2.INTER_LINEAR, "borderMode": cv2.BORDER_REPLICATE}
        inner[...] = _warped(pixels, np.diag(steps), start * steps, inner.shape[1::-1], **keys)
