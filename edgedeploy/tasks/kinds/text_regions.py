"""Lines of text, as a map of the probability that each pixel lies in one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat

from edgedeploy.support import extras
from edgedeploy.tasks.kinds import detection
from edgedeploy.tasks.task import Agreement, Source, Task, unlike_probabilities

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Tensors, Value
    from edgedeploy.standalone.results.detection import Detections
    from edgedeploy.tasks.outputs import Outputs


class TextRegions(Task):
    has_boxes = True

    map: Source = None
    labels: tuple[str, ...] = ("text",)
    """The names of the classes."""
    threshold: float = Field(default=0.3, gt=0, lt=1)
    """The probability above which a pixel belongs to a region."""
    min_score: float = 0.6
    """The mean probability that a region's smallest rectangle needs."""
    unclip_ratio: NonNegativeFloat = 1.5
    """Each side of a rectangle moves out by this many times its area over its perimeter."""

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        extras.require("cv2", "video", "finding text regions")
        return {"map": outputs.one_map(self.map, self.axis)}

    def contradiction(self, decoded: Tensors) -> str | None:
        return unlike_probabilities(decoded["map"])

    @property
    def confident_from(self) -> float:
        return self.min_score

    def agree(self, pairs: Iterable[tuple[Detections, Detections]]) -> Agreement:
        return detection.matched_boxes(pairs, self.min_score)
