"""The recipe's `head`: a detection head that the device's own parser can decode."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from edgedeploy.recipe.base import Section

ANCHORED = ("yolov3", "yolov3-tiny", "yolov5", "yolov7")
Subtype = Literal[
    "yolov3", "yolov3-tiny", "yolov5", "yolov7", "yolov6", "yolov6r1", "yolov6r2", "yolov8", "yolov10", "yolov11"
]


class Head(Section):
    """A detection head, for `package --format nn-archive`. Left out, it follows from the task."""

    main_key = "parser"

    parser: Literal["ssd", "yolo"]
    """ssd reads one output of [1, 1, N, 7]; yolo reads a raw grid for each stride."""
    subtype: Subtype | None = None
    """How a YOLO's grids are decoded."""
    classes: tuple[str, ...] = ()
    """The names of the classes."""
    outputs: tuple[str, ...] = ()
    """The outputs that the parser reads. All of them, if left out."""
    anchors: tuple[tuple[tuple[PositiveFloat, PositiveFloat], ...], ...] = ()
    """For each grid, the finest first: the width and height of each anchor, in pixels."""
    confidence: float = Field(default=0.5, ge=0, le=1)
    """The score from which a detection is reported."""
    iou: float = Field(default=0.5, gt=0, le=1)
    """Of two YOLO boxes that overlap by this much, the weaker is dropped."""

    @model_validator(mode="after")
    def _fits_its_parser(self) -> Self:
        if self.parser == "ssd" and (self.subtype or self.anchors):
            raise ValueError("the ssd parser has no subtype or anchors; remove them")
        if self.parser == "yolo" and self.subtype is None:
            raise ValueError("the yolo parser needs a subtype; add one, such as subtype: yolov8")
        if self.subtype in ANCHORED and not self.anchors:
            raise ValueError(
                f"{self.subtype} needs anchors; list [width, height] pairs for each grid, the finest first"
            )
        if self.anchors and self.subtype not in ANCHORED:
            raise ValueError(f"{self.subtype} is anchor-free; remove anchors")
        return self


class OakKeys(Section):
    head: Head | None = None

    @property
    def claims_detections(self) -> bool:
        return self.head is not None
