"""The keypoints of the one object that fills the frame, as coordinates or as heatmaps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from edgedeploy.tasks.task import LARGEST_NORMALISED, Agreement, Misfit, Source, Task, unlike_probabilities

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Tensors, Value
    from edgedeploy.graph.core import Array
    from edgedeploy.standalone.results import Result
    from edgedeploy.tasks.outputs import Outputs

CLOSE = 0.05  # of the frame's side, as in PCK
MOST = 2000  # an output with more numbers than these keypoints would have is something else


class Keypoints(Task):
    keypoints: Source = None
    keypoint_format: str = Field(default="xy", pattern="^(xy|yx)[z_]*s?_*$")
    """A letter for each number of a keypoint: x, y, s for its score, and z or _ for what is not read."""
    keypoint_units: Literal["pixels", "shares"] | None = None
    """Shares are normalised coordinates. Left out, the samples show which."""
    heatmaps: Source = None
    """In place of `keypoints`: a map for each, whose peak is its place and its score."""
    score: Source = None
    """That the object is there at all."""
    min_score: float = 0.5

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        """`keypoints` [images, count, 2 or 3]: the normalised x and y, and any score. Perhaps `score` [images, 1]."""
        found = {"keypoints": self._peaks(op, outputs) if self.heatmaps else self._listed(op, outputs)}
        if self.score and (score := outputs.flat(self.score)).shape[1] > 1:
            raise Misfit(f"its score is one number, and there are {score.shape[1]}")
        return found | ({"score": score.value} if self.score else {})

    def _listed(self, op: Builder, outputs: Outputs) -> Value:
        numbers, letters = outputs.flat(self.keypoints), self.keypoint_format
        last = outputs.named(self.keypoints)[0].shape[-1]
        if numbers.shape[1] > MOST * len(letters):
            raise Misfit(
                f"it would have over {MOST:,} keypoints", "if the output is heatmaps, name it in task.heatmaps"
            )
        if numbers.shape[1] % len(letters) or (last <= 5 and last < numbers.shape[1] and last != len(letters)):
            cause = f"{numbers.shape[1]} numbers in rows of {last} are not keypoints of {len(letters)} numbers"
            raise Misfit(cause, "set task.keypoint_format, such as xys for x, y and a score")
        order = [letters.index(each) for each in "xys" if each in letters]
        table = op.Gather(op.Reshape(numbers.value, [0, -1, len(letters)]), order, axis=2)
        unit = outputs.size if self.keypoint_units == "pixels" and outputs.size else (1, 1)
        return table / [float(each) for each in (*unit, 1)[: len(order)]]

    def _peaks(self, op: Builder, outputs: Outputs) -> Value:
        """As in SimpleBaseline (Xiao et al., 2018), a peak moves a quarter of a cell towards its higher neighbour."""
        maps = outputs.planes(self.heatmaps, self.axis)
        (height, width), cells = maps.shape[2:], op.Reshape(maps.value, [0, 0, -1])
        peak, coordinates = op.ArgMax(cells, axis=2), []
        for step, size in ((1, width), (width, height)):
            place = op.Mod(op.Div(peak, step), size)
            inner = op.cast(op.And(op.Greater(place, 0), op.Less(place, size - 1)), "int64") * step
            slope = op.GatherElements(cells, peak + inner, axis=2) - op.GatherElements(cells, peak - inner, axis=2)
            coordinates.append((op.cast(place, "float32") + op.Sign(slope) * 0.25) / float(size))
        return op.Concat(*coordinates, op.ReduceMax(cells, [2]), axis=2)

    def settled(self, decode: Callable[[Task], Sequence[Tensors]]) -> Task:
        if self.heatmaps or self.keypoint_units:
            return self
        reach = max(abs(each["keypoints"][..., :2]).mean() for each in decode(self))
        return self.model_copy(update={"keypoint_units": "pixels" if reach > LARGEST_NORMALISED else "shares"})

    def contradiction(self, decoded: Tensors) -> str | None:
        table = decoded["keypoints"]
        if (abs(table[..., :2] - 0.5) > 1).any(-1).mean() > 0.5:
            return "most of its keypoints would lie outside the picture"
        scores = [decoded.get("score"), None if self.heatmaps else table[..., 2:]]
        return next(filter(None, (unlike_probabilities(each) for each in scores if each is not None)), None)

    def _confident(self, decoded: Tensors) -> Array:
        return (decoded["keypoints"][..., 2:].min(-1, initial=1) >= self.min_score) & (
            decoded.get("score", 1) >= self.min_score
        )

    def read(self, want: Tensors, have: Tensors) -> dict[str, tuple[Array, Array]]:
        rows = self._confident(want) | self._confident(have)
        found = {"keypoints": (want["keypoints"][rows][:, :2], have["keypoints"][rows][:, :2])}
        return found | ({"score": (want["score"], have["score"])} if self.score else {})

    def agree(self, pairs: Iterable[tuple[Result, Result]]) -> Agreement:
        """The share of the keypoints that either side is confident of, and that both put in one place."""
        points = (self.read(source.tensors, build.tensors)["keypoints"] for source, build in pairs)
        close = [gap <= CLOSE**2 for want, have in points for gap in ((want - have) ** 2).sum(1).tolist()]
        return Agreement("matched keypoints", sum(close) / len(close) if close else 1.0, len(close))
