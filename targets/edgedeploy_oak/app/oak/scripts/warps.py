"""Fits a picture or a crop to a model's frame, in one ImageManip or a few.

ImageManip's own resizing reads each pixel half a pixel to the top left, and filters nothing. So each step here is a
matrix. For a model that was trained with antialiasing, the first makes a larger frame, and the others halve it.
"""

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Size = tuple[int, int]
    Row = tuple[float, float, float]
    Warp = tuple[Row, Row, Size, Any]  # x and y of the result, from x, y and 1; its size; its fill

MOST_SAMPLES = 8  # along each side of a pixel
_NUDGE = 1 / 256  # pixels. With a matrix that changes nothing, depthai takes a shortcut that leaves the frame unwritten


def samples(source: "Size", inner: "Size", image: "Any") -> "list[int]":
    """Along each side of a pixel, where a picture is resized to `inner`."""
    if not image.antialias or image.interpolation == "nearest":
        return [1, 1]
    return [min(2 ** max(round(math.log2(whole / part)), 0), MOST_SAMPLES) for whole, part in zip(source, inner)]


def warps(
    window: "Any", placed: "tuple[Size, Size]", image: "Any", counts: "list[int]", outside: "Any"
) -> "list[Warp]":
    """`window` is a corner and two sides, to be `placed` in the frame. A crop shows `outside` past the picture."""
    (origin, top, left), (inner, corner), frame = window, placed, (image.width, image.height)
    start = [max(each, 0) for each in corner]
    shown = [min(corner[axis] + inner[axis], frame[axis]) - start[axis] for axis in (0, 1)]
    area = (top.conjugate() * left).imag or 1.0
    rows = []
    for axis, normal in enumerate((left * -1j, top * 1j)):
        slope = normal * inner[axis] * counts[axis] / area
        offset = (corner[axis] - start[axis]) * counts[axis] - (slope.conjugate() * origin).real
        rows.append((slope.real, slope.imag, offset))
    steps = [
        (rows[0], rows[1], (shown[0] * counts[0], shown[1] * counts[1]), image.fill if outside is None else outside)
    ]
    # Padding needs a step of its own behind a crop, or it would show what lies around that.
    while max(counts) > 1 or (len(steps) == 1 and outside is not None and image.resize != "stretch"):
        across, down = (0.5 if each > 1 else 1.0 for each in counts)
        counts = [max(each // 2, 1) for each in counts]
        steps.append(((across, 0.0, 0.0), (0.0, down, 0.0), (shown[0] * counts[0], shown[1] * counts[1]), image.fill))
    x, y, _, fill = steps.pop()
    return [*steps, ((x[0], x[1], x[2] + start[0]), (y[0], y[1], y[2] + start[1]), frame, fill)]


def configure(config: "Any", warp: "Warp") -> "Any":
    """An ImageManipConfig. Its matrix counts from the centre of the first pixel, and ours from its corner."""
    x, y, size, fill = warp
    rows = [number for a, b, c in (x, y) for number in (a, b, c + (a + b - 1) / 2 + _NUDGE)]
    config.addTransformPerspective([*rows, 0, 0, 1])
    config.addCrop(0, 0, size[0], size[1])
    config.setBackgroundColor(*([fill] * 3 if isinstance(fill, int) else fill))
    return config
