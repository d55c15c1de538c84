"""Outputs that list things picked by score, as the manifest records them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SetOutputs:
    """Outputs whose rows belong together, and may come in another order, or come and go near a cut."""

    outputs: tuple[str, ...]
    row_axes: tuple[int | None, ...] = ()  # of each output; None for one without rows, such as a count
    kind: str = "nms"  # what picks the rows: "nms", "top" (TopK), "filter" (a threshold) or "peak" (ArgMax)
    score: str | None = None  # the output that holds the scores
    score_column: int = 0
    largest: bool = True  # whether a higher score is better
    threshold: float | None = None  # the score that a row needs
    iou: float | None = None
    ordered: bool = True  # whether a "top" list is sorted
    count: str | None = None  # the output after whose number of rows the content is undefined
