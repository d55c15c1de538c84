"""The recipe's `task`: what the outputs mean, so that results can be judged and drawn."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from edgedeploy.recipe.base import Section


class Columns(Section):
    """Some columns of an output. A bare name stands for all of them."""

    output: str | tuple[str, ...] | None = None
    """The first output, if left out. The rows of several, such as one for each grid, are taken in turn."""
    first: NonNegativeInt = 0
    count: PositiveInt | None = None
    """Left out: 4 for boxes, 1 for objectness and classes, and all the rest for scores and masks."""
    activation: Literal["none", "sigmoid", "softmax"] = "none"
    """What turns the numbers into probabilities."""
    power: PositiveFloat = 1.0
    """The exponent of this factor of a detection's score."""
    background_last: bool = False
    """The softmax also covers the column after these, which stands for no object."""
    scale: PositiveFloat = 1.0
    """A quantised output means (number - zero_point) * scale."""
    zero_point: int = 0


class Grid(Section):
    """Boxes as a centre's offset from its cell, then a width and a height."""

    centre: Literal["linear", "sigmoid", "tanh", "doubled"] = "linear"
    """What turns the first two numbers into an offset in cells. doubled is 2x - 0.5."""
    size: Literal["exp", "sigmoid", "doubled_squared"] = "exp"
    """exp and doubled_squared, (2x)^2, give a size in cells or in anchors, and sigmoid a share of the image."""
    anchors: tuple[tuple[tuple[PositiveFloat, PositiveFloat], ...], ...] = ()
    """For each grid: the width and height of each anchor, in pixels."""
    strides: tuple[PositiveInt, ...] = ()
    """Pixels per cell of each grid, where the output lists the cells of several in a row."""


_KEYS = {
    "classification": {"scores", "top_k"},
    "detection": {"boxes", "scores", "objectness", "classes", "count", "box_format", "grid", "min_score", "nms_iou"}
    | {"box_units", "angle", "keypoints", "keypoint_size", "mask_weights", "prototypes"},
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
    box_format: Literal["xyxy", "yxyx", "xywh", "cxcywh", "ltrb"] = "xyxy"
    """ltrb is the distance of each side from the centre of a grid's cell, in cells."""
    box_units: Literal["pixels", "shares"] | None = None
    """Of boxes and keypoints. Left out, numbers past 4 are taken for pixels."""
    angle: str | Columns | None = None
    """Of an oriented box about its centre, in radians, clockwise."""
    keypoints: str | Columns | None = None
    keypoint_size: Literal[2, 3] = 3
    """The numbers of a keypoint: x, y, and perhaps a score."""
    mask_weights: str | Columns | None = None
    """A detection's mask is where the sum of the prototypes, with these weights, is positive."""
    prototypes: str | None = None
    grid: Grid | None = None
    min_score: float = 0.5
    """The score from which a detection, or a pixel of a one-channel mask, counts."""
    nms_iou: float = Field(default=0.45, gt=0, le=1)
    """Of two boxes of a class that overlap by more, the weaker is dropped. 1 keeps them all."""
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
        if (self.mask_weights is None) != (self.prototypes is None):
            raise ValueError("masks need both 'mask_weights' and 'prototypes'; add the other")
        if self.grid and self.keypoints:
            raise ValueError("keypoints cannot be read from a raw grid; export the model with their decoding")
        if self.box_format == "ltrb" and self.grid is None:
            raise ValueError("box_format ltrb counts from a grid's cells; add grid: {}, with strides if it is flat")
        return self
