"""CropAndResize without a loop over the boxes, whose number a detector only knows at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import formulas
from ..emit import Emitter, Tensor


def _grid(op: Emitter, image: Tensor, boxes: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Along one axis of each box: the first position, the step, all positions, and which of them are in the image."""
    last = op.cast(op.Shape(image, start=1 + axis, end=2 + axis) - 1, "float32")
    low, high = (op.Gather(boxes, [column], axis=1) for column in (axis, axis + 2))
    first, step = (low * last, (high - low) * last / (count - 1)) if count > 1 else ((low + high) * 0.5 * last, low * 0)
    positions = first + step * np.arange(count, dtype="float32")
    return first, step, positions, op.And(op.GreaterOrEqual(positions, 0), op.LessOrEqual(positions, last))


def crop_and_resize(op: Emitter, node: Any, image: Tensor, boxes: Tensor, batches: Tensor, size: Tensor) -> Tensor:
    height, width = size.ints()
    image, batches = op.cast(image, "float32"), op.cast(batches, "int64")
    top, down, ys, rows = _grid(op, image, boxes, 0, height)
    left, across, xs, columns = _grid(op, image, boxes, 1, width)
    if node.get_attr("method") == b"nearest":
        y, x = (op.cast(op.Floor(op.Where(inside, at, 0) + 0.5), "int64") for at, inside in ((ys, rows), (xs, columns)))
        parts = op.Unsqueeze(batches, [1, 2, 3]), op.Unsqueeze(y, [2, 3]), op.Unsqueeze(x, [1, 3])
        indices = [op.Expand(part, [1, height, width, 1]) for part in parts]
        crops = op.GatherND(image, op.Concat(*indices, axis=3))
    else:
        # RoiAlign samples the middle of each bin, and counts from the image's corner, not from its first pixel.
        x, y = left - across * 0.5 + 0.5, top - down * 0.5 + 0.5
        regions = op.Concat(x, y, x + across * width, y + down * height, axis=1)
        options = {"output_height": height, "output_width": width, "sampling_ratio": 1}
        crops = formulas.channels_last(op, op.RoiAlign(formulas.channels_first(op, image), regions, batches, **options))
    inside = op.And(op.Unsqueeze(rows, [2, 3]), op.Unsqueeze(columns, [1, 3]))
    return op.Where(inside, crops, node.get_attr("extrapolation_value"))
