"""What the precision step is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgedeploy.graph import Graph, Node, Tensors
from edgedeploy.passes.precision.verified import Verified

if TYPE_CHECKING:
    from edgedeploy.recipe.schema import Calibration

# Shares of the room between FP32's own error and the tolerance. Unseen inputs need the rest.
ACCEPT = 0.8  # a first attempt below this is left alone
AIM = 0.6  # a search stops below this


@dataclass(frozen=True)
class Evidence:
    feeds: Sequence[Tensors]  # the samples, as the graph takes them
    real: bool  # False for generated data
    # From the outputs for each feed: the worst error over its tolerance, and what is wrong, with its remedy.
    error_over_tolerance: Callable[[Sequence[Tensors]], float]
    first_miss: Callable[[Sequence[Tensors]], tuple[str, str]] = lambda _: (
        "an output misses its tolerance",
        "raise `tolerance:`",
    )
    verified: Verified | None = None  # where a build is lowered again, what was chosen for it on all of its samples
    all_in_fp32: bool = False  # FP16 has held here, and then missed the tolerance in the vendor's own rounding
    calibration: Calibration = "max"
    calibrating: Sequence[int] | None = None  # the feeds that calibrate INT8, if not all
    held_out: int = 0  # how many others judge it alone


@dataclass(frozen=True)
class PrecisionResult:
    graph: Graph
    fp32_nodes: frozenset[Node] = frozenset()  # of an untyped graph; a typed one says so itself
    outputs: Sequence[Tensors] | None = None  # the emulated outputs for each feed, if they were computed
    before_rounding: Graph | None = None  # the repaired graph before its weights were rounded; it must hold in FP32
    fp16_beside_int8: bool = False  # what is not quantised is FP16


def goal(floor: float, share: float = AIM) -> float:
    """The error_over_tolerance to reach, where FP32 itself has an error_over_tolerance of `floor`."""
    return floor + (1 - floor) * share
