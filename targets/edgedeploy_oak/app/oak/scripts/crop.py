"""Sends a frame to ImageManip once for each crop, with that crop's configuration."""

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:  # the camera gets these files' text before this one's, and has depthai's classes already
    from collections.abc import Iterator
    from typing import Any

    from depthai import ImageManipConfig
    from standalone.geometry import placement, window

    from .warps import configure, warps

WINDOW = struct.Struct("<2i6f")  # as the host sends one: its size, its corner, its top side and its left side


class Keys:
    def __init__(self, keys: "dict[str, Any]") -> None:
        self.__dict__.update(keys)


def from_host(message: "Any") -> "Iterator[Any]":
    for width, height, *numbers in WINDOW.iter_unpack(bytes(message.getData())):
        yield (width, height), *map(complex, numbers[::2], numbers[1::2])


def around_detections(message: "Any", view: "Any", detector: "Any", crops: "Any") -> "Iterator[Any]":
    """The best first. A detection's coordinates are normalised to the frame of its `detector`."""
    (inner, corner), frame = placement(view, detector), (detector.width, detector.height)

    def in_view(*point: float) -> "list[float]":
        return [min(max((point[i] * frame[i] - corner[i]) / inner[i], 0), 1) * view[i] for i in (0, 1)]

    wanted = [each for each in message.detections if crops.labels is None or each.label in crops.labels]
    for each in sorted(wanted, key=lambda each: -each.confidence)[: crops.max]:
        (left, top), (right, bottom) = in_view(each.xmin, each.ymin), in_view(each.xmax, each.ymax)
        points = [in_view(point.x, point.y) for point in each.getKeypoints2f()] if crops.align else []
        yield window([(left, top), (right, top), (right, bottom), (left, bottom)], points, crops)


def send_crops(node: "Any", view: "Any", counts: "list[int]", image: "Any", crops: "Any", detector: "Any") -> None:
    """With no `detector`, the host has found the objects, and sends each frame's windows."""
    image, crops, detector = Keys(image), Keys(crops), detector and Keys(detector)
    while True:
        message, frame = node.inputs["objects"].get(), node.inputs["frames"].get()
        for size, *sides in around_detections(message, view, detector, crops) if detector else from_host(message):
            for index, warp in enumerate(warps(sides, placement(size, image), image, counts, crops.fill)):
                node.outputs[f"config{index}"].send(configure(ImageManipConfig(), warp))
            node.outputs["copies"].send(frame)
