"""Where a picture lies in a frame, and a crop in a picture. In plain Python, since a camera's own runs it too."""

import math

TYPE_CHECKING = False  # a camera has only a part of the standard library
if TYPE_CHECKING:
    from typing import Any, Sequence, Tuple

    Pair = Tuple[float, float]
    Size = Tuple[int, int]

ZOOMING = ("crop", "squash", "border")  # the ways to resize that follow `crop_share`
LONGEST = 4096  # pixels of a crop's side. Only a wild outline gives more, and is then cut coarsely
_SLACK = 0.02  # pixels, for a `crop_share` that is written with a few digits


def placement(source: "Size", image: "Any") -> "Tuple[Size, Size]":
    """The size that a picture is resized to, and its top left corner in the frame. `image` is the input's contract.

    As in the trainers' own code, the picture is resized to whole pixels, and then cut or padded by whole pixels.
    """
    frame = [image.width, image.height]
    inner = [math.floor(side / image.crop_share + _SLACK) for side in frame] if image.resize in ZOOMING else frame
    ratios = [inner[0] / source[0], inner[1] / source[1]]
    if image.resize == "crop":
        inner = [math.floor(side * max(ratios) + 1e-6) for side in source]
    elif image.resize in ("letterbox", "border"):
        inner = [round(side * min(ratios)) for side in source]
    elif image.resize == "fit_height":
        inner = [min(math.ceil(side * ratios[1] - 1e-6), most) for side, most in zip(source, frame)]
    size = max(inner[0], 1), max(inner[1], 1)
    if image.resize == "fit_height" or (image.resize == "letterbox" and image.anchor == "top_left"):
        return size, (0, 0)
    left, top = (room // 2 if room >= 0 else round(room / 2) for room in (frame[0] - size[0], frame[1] - size[1]))
    return size, (left, top)


def window(
    corners: "Sequence[Pair]", keypoints: "Sequence[Pair]", keys: "Any"
) -> "Tuple[Size, complex, complex, complex]":
    """A crop's size, and in the picture as x + iy: its top left corner, its top side and its left side.

    `corners` run clockwise from the detection's top left. `keys` are those of a recipe's `crops`.
    """
    points = [complex(*each) for each in corners]
    top, left = points[1] - points[0], points[3] - points[0]
    width, height = abs(top), abs(left)
    right, down = (top / width, left / height) if width and height else (1 + 0j, 1j)
    if keys.align or keys.square:
        line = complex(*keypoints[keys.align[1]]) - complex(*keypoints[keys.align[0]]) if keys.align else top
        right = line / abs(line) if line else 1 + 0j
        down = right * 1j
    width, height = (max((max(width, height) if keys.square else side) * keys.scale, 1) for side in (width, height))
    if keys.turn_from and height >= keys.turn_from * width - 1e-6:
        right, down, width, height = down, -right, height, width
    share = min(LONGEST / max(width, height), 1)
    size = max(round(width * share), 1), max(round(height * share), 1)
    return size, sum(points) / 4 - (right * width + down * height) / 2, right * width, down * height
