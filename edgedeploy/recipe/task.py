"""The recipe's `task`: what the outputs mean, so that results can be judged and drawn."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from edgedeploy.recipe.base import Section


class Columns(Section):
    """Some columns of an output. A bare name stands for all of them."""

    output: str | None = None
    """The first output, if left out."""
    first: NonNegativeInt = 0
    count: PositiveInt | None = None
    """Left out: 4 for boxes, 1 for objectness and classes, and all the rest for scores and masks."""
    activation: Literal["none", "sigmoid", "softmax"] = "none"
    """What turns the numbers into probabilities."""
    power: PositiveFloat = 1.0
    """The exponent of this factor of a detection's score."""


class Grid(Section):
    """Boxes as a centre's offset from its cell, then a width and a height."""

    centre: Literal["linear", "sigmoid", "tanh"] = "linear"
    """What turns the first two numbers into an offset in cells."""
    size: Literal["exp", "sigmoid"] = "exp"
    """exp gives a size in cells, and sigmoid a share of the image."""
    strides: tuple[PositiveInt, ...] = ()
    """Pixels per cell of each grid, where the output lists the cells of several in a row."""


_KEYS = {
    "classification": {"scores", "top_k"},
    "detection": {"boxes", "scores", "objectness", "classes", "count", "box_format", "grid", "min_score", "nms_iou"},
    "segmentation": {"mask", "min_score"},
}


class Task(Section):
    main_key = "kind"

    kind: Literal["classification", "detection", "segmentation"]
    agreement: float = Field(default=0.9, gt=0, le=1)
    """The least agreement with the source that a build must keep."""
    labels: tuple[str, ...] = ()
    """The names of the classes."""
    axis: int | None = None
    """The axis that holds the columns. The last by default; for a grid or a mask, 1 or the last, by its shape."""
    scores: str | Columns | None = None
    """A score for each class, or one for each detection."""
    top_k: PositiveInt = 1
    """How many of the best classes must agree."""
    boxes: str | Columns | None = None
    objectness: str | Columns | None = None
    """A factor of each detection's score."""
    classes: str | Columns | None = None
    """The class of each detection, where the model has chosen it."""
    count: str | None = None
    """The output that says how many rows are detections."""
    box_format: Literal["xyxy", "yxyx", "xywh", "cxcywh"] = "xyxy"
    grid: Grid | None = None
    min_score: float = 0.5
    """The score from which a detection, or a pixel of a one-channel mask, counts."""
    nms_iou: float = Field(default=0.45, gt=0, le=1)
    """Of two boxes of a class that overlap by more, the weaker is dropped."""
    mask: str | Columns | None = None
    """A score for each class, one score, or the class, of each pixel."""

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        foreign = set().union(*_KEYS.values()) - _KEYS[self.kind]
        for key in sorted(foreign):
            if getattr(self, key) != Task.model_fields[key].default:
                raise ValueError(f"'{key}' does not apply to {self.kind}")
        if self.kind == "detection" and (self.boxes is None or self.scores is None):
            raise ValueError("detection needs 'boxes' and 'scores', each an output's name or {output:, first:, count:}")
        return self
