"""The geometry of the page's plots. The template turns it into SVG."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgedeploy.compare.results import Comparison
from edgedeploy.passes.precision.layers import Layer
from edgedeploy.passes.precision.ranges import HALF_MAX, HALF_NORMAL

WIDTH, HEIGHT = 520, 220
SCATTER_WIDTH, SCATTER_HEIGHT = 1040, 360
LEFT, RIGHT, TOP, BOTTOM = 46, 8, 10, 26
MOST_MARKS = 240  # a longer graph shows the worst layer of each stretch
_ERROR_FLOOR, _ERROR_CEILING = 1e-6, 10.0
_SIZE_FLOOR, _SIZE_CEILING = 1e-6, 1e7


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str
    kind: str = ""  # a CSS class


@dataclass(frozen=True)
class Plot:
    marks: Sequence[Mark]
    step: float  # the distance between marks
    ticks: Sequence[Mark]
    limits: Sequence[Mark]
    caption: str


def _axis(low: float, high: float) -> tuple[Callable[[float], float], list[Mark]]:
    """A logarithmic axis over whole decades, and its ticks."""
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))

    def place(number: float) -> float:
        share = (math.log10(min(max(number, 10.0**first), 10.0**last)) - first) / (last - first)
        return round(HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM), 1)

    powers = range(first, last + 1, 1 if last - first < 9 else 2)
    names = [f"{10.0**power:g}" if -2 <= power <= 3 else f"1e{power}" for power in powers]
    return place, [Mark(LEFT, place(10.0**power), name) for power, name in zip(powers, names, strict=True)]


def _thinned(layers: Sequence[Layer], key: Callable[[Layer], float]) -> tuple[list[tuple[float, Layer]], float]:
    size = math.ceil(len(layers) / MOST_MARKS)
    worst = [max(layers[start : start + size], key=key) for start in range(0, len(layers), size)]
    step = (WIDTH - LEFT - RIGHT) / len(worst)
    return [(round(LEFT + (index + 0.5) * step, 1), layer) for index, layer in enumerate(worst)], step


def error_ceiling(layers: Sequence[Layer]) -> float:
    return min(max([0.05, *(layer.error for layer in layers)]), _ERROR_CEILING)


def error_plot(layers: Sequence[Layer], ceiling: float, tolerance: float) -> Plot:
    place, ticks = _axis(_ERROR_FLOOR, max(ceiling, tolerance))
    placed, step = _thinned(layers, lambda layer: layer.error)
    marks = [Mark(x, place(layer.error), f"{layer.node.origin}: {layer.error:.2g}") for x, layer in placed]
    worst = max(layers, key=lambda layer: layer.error)
    limit = Mark(LEFT, place(tolerance), f"tolerance {tolerance:g}")
    return Plot(marks, step, ticks, [limit], f"Largest: {worst.error:.2g}, at {worst.node.origin}")


def _danger(layer: Layer) -> float:
    """How near its peak is to either end of FP16's range, in octaves from the middle."""
    peak = layer.span.extreme
    return abs(math.log2(peak / math.sqrt(HALF_MAX * HALF_NORMAL))) if peak else 0.0


def range_plot(layers: Sequence[Layer]) -> Plot:
    place, ticks = _axis(_SIZE_FLOOR, _SIZE_CEILING)
    placed, step = _thinned(layers, _danger)
    marks = []
    for x, layer in placed:
        peak = layer.span.extreme
        kind = "outside" if peak > HALF_MAX or 0 < peak < HALF_NORMAL else ""
        marks.append(Mark(x, place(peak), f"{layer.node.origin}: {layer.span}", kind))
    top = max(layers, key=lambda layer: layer.span.extreme)
    limits = [
        Mark(LEFT, place(HALF_MAX), "FP16 overflows: 65504"),
        Mark(LEFT, place(HALF_NORMAL), "FP16 loses digits: 6.1e-5"),
    ]
    return Plot(marks, step, ticks, limits, f"Widest: {top.span}, at {top.node.origin}")


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    low: float  # the ends of its range, along x
    high: float
    number: int  # of its entry
    is_best: bool


@dataclass(frozen=True)
class Scatter:
    dots: Sequence[Dot]
    x_ticks: Sequence[Mark]
    y_ticks: Sequence[Mark]
    goal: float | None  # where the frame rate to reach lies
    y_title: str


def _linear_axis(values: Sequence[float]) -> tuple[Callable[[float], float], list[Mark]]:
    span = max(max(values) - min(values), max(values) / 50, 0.01)
    step = next(s for s in (f * 10 ** math.floor(math.log10(span / 4)) for f in (1, 2, 5, 10)) if span / s <= 4)
    first, last = math.ceil(min(values) / step) - 1, math.floor(max(values) / step) + 1

    def place(number: float) -> float:
        return round(
            SCATTER_HEIGHT - BOTTOM - (number / step - first) / (last - first) * (SCATTER_HEIGHT - TOP - BOTTOM), 1
        )

    return place, [Mark(LEFT, place(each * step), f"{each * step:.4g}") for each in range(max(first, 0), last + 1)]


def choice_plot(comparison: Comparison) -> Scatter | None:
    """Accuracy, or with no data the frame's height, against the frame rate on a logarithmic axis."""
    score = next((each.score for each in comparison.candidates if each.score), None)
    scores = {each.name: each.score.value for each in comparison.candidates if each.score}
    heights = scores or {each.name: each.input_size[1] for each in comparison.candidates if each.input_size}
    shown = [(n, each, y) for n, each in enumerate(comparison.entries) if (y := heights.get(each.name)) is not None]
    if not shown:
        return None
    rates = [
        [rate or each.frame_rate.value or 1 for rate in (None, each.frame_rate.low, each.frame_rate.high)]
        for _, each, _ in shown
    ]
    every = [*itertools.chain(*rates), *filter(None, [comparison.fps])]
    low, high = math.log(min(every) / 1.15), math.log(max(every) * 1.15)

    def across(rate: float) -> float:
        return round(LEFT + (math.log(rate) - low) / (high - low) * (SCATTER_WIDTH - LEFT - RIGHT), 1)

    round_rates = [factor * 10.0**power for power in range(-2, 6) for factor in (1, 2, 3, 5)]
    x_ticks = [Mark(across(rate), 0, f"{rate:,g}") for rate in round_rates if low <= math.log(rate) <= high]
    up, y_ticks = _linear_axis([y for _, _, y in shown])
    dots = [
        Dot(across(rate), up(y), across(least), across(most), number, entry is comparison.best)
        for (number, entry, y), (rate, least, most) in zip(shown, rates, strict=True)
    ]
    goal = across(comparison.fps) if comparison.fps else None
    return Scatter(dots, x_ticks, y_ticks, goal, score.metric if score else "Input height")
