"""What a build may get wrong. docs/verification.md states these bounds; a task's own are in tasks/kinds/."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from edgedeploy.recipe.schema import Precision

REWRITE_TOLERANCE = 1e-4  # an exact rewrite only reorders FP32's rounding
ROUNDED_TOLERANCE = 0.01  # where a result is rounded to an integer, the last bit of a float can move it by a step
DEFAULT_TOLERANCE = 0.02
QUANTISED_TOLERANCE = 0.1

# Outputs near zero.
FAINT_PEAK = 0.01  # an output that never passes this on the samples is not shown to work
FAINT_PROBABILITY = 0.001  # a probability keeps its digits for longer, and a quiet head of a detector is above this
SMALL_RMS = 0.05  # an error is small in itself if it is within the tolerance of an output of this size
CONSTANT_SPREAD = 1e-3  # an output that varies by less than this share of itself is one number in FP16
JITTER_MARGIN = 8  # a rewrite may move an output this many times as far as FP32's last bits do

# The parts of an output: what a Concat joined, and rows or columns of another scale.
HIDDEN_SHARE = 1 / 8  # a part with at most this share of the output's RMS is held to the tolerance itself
PART_MARGIN = 4  # others get this many times it, since the worst of many parts is worse than the whole
FEW_NUMBERS = 16  # so does a part with fewer numbers over all samples, which may be small by chance
VISIBLE = 0.5  # a number must move by this share of the tolerance for a reader to see it; less in outputs below 1
GROSS_ERROR = 0.25  # a part with a scale of its own is wrong from here on, however small it is
DEAD_SHARE = 1e-6  # a channel this far below the output is one that training switched off
SCALE_GAP, SCALE_SPAN = 4, 32  # rows form a part of their own past a gap of this factor, or once they span this one
FAR_OUTSIDE = 3  # `run` warns of an input that leaves the verified range by this many times its width

# Rankings.
ODD_PLACES = 5  # where the ranked values are not known, an entry may move by one place for this many in the list
TIED_ROW = 0.25  # the share of the tolerance that a row costs which an exact tie has moved
SMALLEST_RANKED = 1e-4  # FP16 cannot order probabilities below this

# What a vendor's tool made, against the graph that it was given, with rounding taken out of both.
FAITHFUL_ERROR = 0.005  # compilers fold constants before they round them, so not all rounding can be taken out
FAITHFUL_PEAK = 0.02  # of one element, against the largest, so that a wrong corner of a large picture shows
NOISE_MARGIN = 2  # a graph that amplifies rounding gets this many times the error that rounding gives it

# Lists of detections.
WIDEST_PAIR = 0.1  # rows further apart are different detections, whatever the tolerance
# The cost of a change that a near tie would explain, but that the outputs cannot prove. In FP32, a tie must be shown.
UNPROVEN = 0.01
SCORE_TIE = 2**-21  # scores that differ by this share are equal to FP32: four of its steps
ODD_SHARE = 0.2  # of the rows, that may need such an explanation
FEW_ROWS = 5  # a shorter list is too little evidence that only its end changed
IOU_NOISE = 0.05  # an overlap this near to the threshold may fall on either side
CONFIDENT = 0.5  # a detection weighs in full from this score on, and so does the best of its list
SURE, SAME_BOX = 0.9, 0.7  # after a tie, a detection with this score may only give way to a box with this IoU
NARROW = 16  # a wider field, such as a mask, is judged as a whole, not by its worst number


class Level(Enum):
    """What is compared with what."""

    REWRITES = auto()  # a graph of ours in FP32, with the source
    REWRITES_IN_FLOAT = auto()  # the same, with a source that rounds, computed without its rounding
    PRECISION = auto()  # model.onnx as the device rounds it, or what the vendor's tool made of it, with the source


@dataclass(frozen=True)
class Policy:
    """The facts about a build that decide its bounds."""

    precision: Precision = "fp16"
    recipe_tolerance: float | None = None
    has_task: bool = False
    quantised_source: bool = False  # it was quantised as a whole, and not in a node or two
    source_rounds: bool = False  # it has quantised tensors or narrow floats, and the build computes them in float
    integers_round: bool = False  # it rounds small integers in a way that runtimes differ on
    rounds_to_integers: bool = False  # it has a Round or a Floor
    by_reading: bool = False  # an output past its tolerance is judged by the numbers that the task reads
    rule_bound: float = 0.0  # the largest that a rule which was applied states

    @property
    def tolerance(self) -> float:
        coarse = self.precision == "int8" or self.quantised_source
        return self.recipe_tolerance or (QUANTISED_TOLERANCE if coarse else DEFAULT_TOLERANCE)

    @property
    def exact_integers(self) -> bool:
        """Otherwise the bound is the share of them that may differ."""
        return not self.has_task and self.recipe_tolerance is None

    @property
    def task_decides(self) -> bool:
        """Whether the task's result is the whole verdict on its outputs. Otherwise their errors must hold as well."""
        return self.has_task and self.precision == "int8"

    def bound(self, level: Level) -> float:
        of_rules = max(REWRITE_TOLERANCE, self.rule_bound)
        if level is Level.REWRITES:
            return max(of_rules, self.tolerance if self.source_rounds or self.integers_round else 0)
        if level is Level.REWRITES_IN_FLOAT:
            return max(of_rules, ROUNDED_TOLERANCE if self.rounds_to_integers else 0)
        return self.tolerance
