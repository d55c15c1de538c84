"""The recipe's `head`: a detection head that the device's own parser can decode."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from edgedeploy.support.section import Section
from edgedeploy.tasks.task import EVERY_OUTPUT

ANCHORED = ("yolov3", "yolov3-tiny", "yolov5", "yolov7")
Subtype = Literal[
    "yolov3", "yolov3-tiny", "yolov5", "yolov7", "yolov6", "yolov6r1", "yolov6r2", "yolov8", "yolov10", "yolov11"
]


class Head(Section):
    """A detection head, for `package --format nn-archive`. It and the task follow from each other."""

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

    def as_task(self) -> dict[str, Any] | None:
        """What depthai's parser reads, as the keys of a task. No task decodes YOLOv6's first release."""

        def columns(first: int, **more: Any) -> dict[str, Any]:
            return {"output": list(self.outputs) or EVERY_OUTPUT, "first": first, **more}

        task = {"kind": "detection", "labels": list(self.classes), "min_score": self.confidence}
        if self.parser == "ssd":
            return task | {
                "classes": columns(1),
                "scores": columns(2),
                "boxes": columns(3),
                "box_units": "shares",
                "nms_iou": 1,
            }
        task |= {"boxes": columns(0), "scores": columns(5), "axis": 1, "nms_iou": self.iou}
        if not self.anchors:
            return None if self.subtype == "yolov6r1" else task | {"box_format": "ltrb", "grid": {"centre": "linear"}}
        grid = {"anchors": self.model_dump(mode="json")["anchors"], "finest_first": True}
        if self.subtype in ("yolov5", "yolov7"):
            return task | {"objectness": columns(4), "grid": grid | {"centre": "doubled", "size": "doubled_squared"}}
        raw = {"objectness": columns(4, activation="sigmoid"), "scores": columns(5, activation="sigmoid")}
        return task | raw | {"grid": grid | {"centre": "sigmoid"}}


class OakKeys(Section):
    head: Head | None = None

    def implied_keys(self) -> dict[str, Any]:
        return {"task": task} if (task := self.head and self.head.as_task()) else {}
