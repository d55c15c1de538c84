"""The position of a detection in metres, from a depth map that is aligned with the picture."""

from typing import Any, Dict, Optional, Sequence

import numpy as np

from .boxes import Array
from .transform import Size

LEAST_MEASURED = 1 / 3  # of the pixels that are read. With fewer, those few are mostly the background at a hole's rim
_STEPS = 48  # along each side of a box, at which the depth is read
_SHARES = np.stack(np.meshgrid(*[(np.arange(_STEPS) + 0.5) / _STEPS] * 2), -1).reshape(-1, 2)


def _pixels(detection: Dict[str, Any]) -> Array:
    """Points of the object: of its mask, or else of the middle of its box, since the corners show the background."""
    low, high = np.reshape(detection["box"], (2, 2))
    mask = detection.get("mask")
    if mask is not None and mask.size:
        columns, rows = (_SHARES * mask.shape[::-1]).astype(int).T
        if mask[rows, columns].any():
            return low + _SHARES[mask[rows, columns]] * (high - low)
    return low + (0.25 + _SHARES / 2) * (high - low)


def locate(detections: Sequence[Dict[str, Any]], millimetres: Array, size: Size, fov: Optional[float]) -> None:
    """Adds `position`: x to the right, y down and z ahead. `fov` is in degrees, across a picture of this size.

    Without it, x and y are None. In the map, 0 and 65535 mean that nothing was measured.
    """
    cells = np.array(millimetres.shape[::-1])
    for each in detections:
        columns, rows = (_pixels(each) * cells / size).astype(int).clip(0, cells - 1).T
        read = millimetres[rows, columns]
        measured = np.sort(read[(read > 0) & (read < 65535)])
        if len(measured) >= LEAST_MEASURED * len(read):
            z = float(measured[(len(measured) - 1) // 2]) / 1000  # a median that lies on one of the surfaces
            offset = np.reshape(each["box"], (2, 2)).mean(0) - np.divide(size, 2)
            across = (offset * z * np.tan(np.radians(fov) / 2) / (size[0] / 2)).round(3).tolist() if fov else [None] * 2
            each["position"] = [*across, z]
