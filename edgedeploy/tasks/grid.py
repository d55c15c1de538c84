"""How a detector's raw numbers count from the cells of its grids."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from edgedeploy.support.section import Section

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Value
    from edgedeploy.graph.core import Array
    from edgedeploy.tasks.outputs import Rows

Sizes = tuple[tuple[tuple[PositiveFloat, PositiveFloat], ...], ...]


class Grid(Section):
    """Boxes as a centre's offset from its cell, then a width and a height; or as the distances to their sides."""

    centre: Literal["linear", "sigmoid", "tanh", "doubled"] = "linear"
    """What turns the first two numbers into an offset in cells. doubled is 2x - 0.5."""
    size: Literal["exp", "linear", "sigmoid", "doubled_squared"] = "exp"
    """exp, linear and doubled_squared, (2x)^2, give a size in cells or in anchors, and sigmoid a normalised one."""
    trained_size: tuple[PositiveInt, PositiveInt] | None = None
    """For size: sigmoid, the width and height that the model learned to normalise by, if its frame has others."""
    anchors: Sizes = ()
    """For each grid: the width and height of each anchor, in pixels."""
    priors: Sizes = ()
    """Likewise for an SSD's prior boxes. Offsets and distances count in their sizes, and a list goes cell by cell."""
    variances: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    """The factors of the offsets and of the sizes."""
    origin: Literal["corner", "centre"] | None = None
    """The point of its cell that a box counts from: the centre for priors and for ltrb, and otherwise the corner."""
    bins: int = Field(default=1, ge=1)
    """For DFL: each distance of ltrb is the mean of a softmax over this many columns."""
    keypoints: Literal["linear", "doubled"] = "linear"
    """doubled is YOLOv8's: 2x from the cell's corner, and a sigmoid for the score."""
    finest_first: bool = False
    """The anchors start with those of the finest grid. Otherwise they follow the order of the outputs."""
    strides: tuple[PositiveInt, ...] = ()
    """Pixels per cell of each grid, where the output lists the cells of several in a row."""

    @model_validator(mode="after")
    def _has_one_kind_of_sizes(self) -> Self:
        if self.anchors and self.priors:
            raise ValueError("it has both anchors and priors; remove one")
        return self

    def _layout(self, rows: Rows, is_ltrb: bool) -> tuple[Array, Array, Array]:
        """For each row, normalised: the point that it counts from, the unit of its offsets, and that of its size."""
        place, cell, anchor = rows.cells(self.strides, is_interleaved=bool(self.priors))
        is_centred = self.origin == "centre" or (self.origin is None and (is_ltrb or bool(self.priors)))
        return (place + is_centred / 2) * cell, (anchor if self.priors else cell) * self.variances[0], anchor

    def corners(self, op: Builder, rows: Rows, numbers: Value, is_ltrb: bool) -> Value:
        origin, step, anchor = self._layout(rows, is_ltrb)
        if self.bins > 1:
            weights = op.Softmax(op.Reshape(numbers, [0, -1, self.bins]), axis=2)
            numbers = op.Reshape(op.MatMul(weights, [[float(each)] for each in range(self.bins)]), [0, -1, 4])
        a, b = op.slice(numbers, 2, 0, 2), op.slice(numbers, 2, 2, 4)
        if is_ltrb:
            return op.Concat(a * -step + origin, b * step + origin, axis=2)
        offset = {"linear": a, "doubled": a * 2.0 - 0.5, "sigmoid": op.Sigmoid(a), "tanh": op.Tanh(a)}[self.centre]
        b, half = b * float(self.variances[1]), anchor / 2
        shares = [own / (2 * now) for own, now in zip(self.trained_size or (), rows.frame or (), strict=False)]
        halves = {"sigmoid": op.Sigmoid(b) * (shares or 0.5), "exp": op.Exp(b) * half, "linear": b * half}
        centre, reach = offset * step + origin, halves.get(self.size) or b * b * (4 * half)
        return op.Concat(centre - reach, centre + reach, axis=2)

    def points(self, op: Builder, rows: Rows, numbers: Value, size: int, is_ltrb: bool) -> Value:
        """`numbers` are keypoints of `size` columns each, which count as the boxes do."""
        import numpy as np

        is_doubled, count = self.keypoints == "doubled", numbers.dim(2) // size
        origin, step, _ = (self.model_copy(update={"origin": "corner"}) if is_doubled else self)._layout(rows, is_ltrb)
        factors, terms = (
            np.tile(np.pad(each, [(0, 0), (0, size - 2)], constant_values=rest), count)
            for each, rest in ((step * (1 + is_doubled), 1), (origin, 0))
        )
        placed, is_score = numbers * factors + terms, np.arange(count * size) % size == 2
        return op.Where(is_score, op.Sigmoid(numbers), placed) if is_doubled and size > 2 else placed
