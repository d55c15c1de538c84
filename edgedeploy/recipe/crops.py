"""How a later model of a recipe gets its pictures from the detections of an earlier one."""

from __future__ import annotations

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from edgedeploy.support.section import Section


class Cut(Section):
    """The shape of a crop, which a preset may give."""

    scale: float = Field(default=1.0, gt=0, le=10)
    """Enlarges the box about its centre."""
    square: bool = False
    """Makes both sides as long as the longer one."""
    align: tuple[NonNegativeInt, ...] = ()
    """Two keypoints of the detection. The crop is turned until they are level, with the first on the left."""
    turn_from: NonNegativeFloat = 0.0
    """A crop that is this many times as high as wide is turned a quarter anticlockwise, as for vertical text."""
    fill: int = Field(default=0, ge=0, le=255)
    """The grey where a crop leaves the picture."""

    @field_validator("align")
    @classmethod
    def _is_a_line(cls, points: tuple[int, ...]) -> tuple[int, ...]:
        if points and (len(points) != 2 or points[0] == points[1]):
            raise ValueError("a line needs two different keypoints; give their numbers, as in [0, 1]")
        return points


class Crops(Cut):
    """The detections that a later model runs on."""

    main_key = "of"

    of: str
    """The model that finds them."""
    labels: tuple[str, ...] = ()
    """Only those of these labels, or class numbers."""
    max: PositiveInt | None = None
    """Only this many of each picture, the best first."""
