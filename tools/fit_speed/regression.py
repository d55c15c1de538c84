"""A robust fit of positive coefficients to times, and its error on figures that were left out."""

from __future__ import annotations

import csv
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgedeploy.graph.core import Array

LEANING = 0.05  # a coefficient that is e times its prior costs as much as a figure that is off by 22%
OUTLIER = 0.25  # from this log ratio on, a figure weighs less: some were taken with settings that nobody states
COVERAGE = 0.85  # of figures yet to come, by the range
_STEPS, _NUDGE = 60, 1e-3


@dataclass(frozen=True)
class Data:
    priors: Mapping[str, float]  # so few figures cannot settle every coefficient, so the fit leans on these
    predicted: Callable[[Array], Array]  # from the coefficients to each figure's time
    ms: Array
    families: Array
    sources: Array


def rows_in(table: Path) -> list[dict[str, str]]:
    with table.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def fit(data: Data, used: Array) -> Array:
    """Gauss-Newton on the logarithms of the coefficients and the times, so those stay positive and errors relative."""
    priors, shifts, unit = np.array([*data.priors.values()]), np.zeros(len(data.priors)), np.eye(len(data.priors))
    for _ in range(_STEPS):
        here, *nudged = (
            np.log(data.predicted(priors * np.exp(each)))[used] for each in (shifts, *shifts + _NUDGE * unit)
        )
        misses, slopes = np.log(data.ms[used]) - here, (np.array(nudged) - here) / _NUDGE
        weighed = slopes / (1 + (misses / OUTLIER) ** 2)
        shifts += np.linalg.solve(weighed @ slopes.T + LEANING * unit, weighed @ misses - LEANING * shifts) / 2
    return priors * np.exp(shifts)


def left_out_ratios(data: Data, groups: Array) -> Array:
    """Each estimate over its published time, from a fit that saw none of its group."""
    ratios = np.zeros(len(data.ms))
    for group in set(groups):
        own = groups == group
        ratios[own] = (data.predicted(fit(data, ~own)) / data.ms)[own]
    return ratios


def spread(ratios: Array) -> float:
    """The smallest factor, in steps of 0.05, that conformal prediction gives for the coverage."""
    return math.ceil(20 * np.sort(np.maximum(ratios, 1 / ratios))[math.ceil(COVERAGE * (len(ratios) + 1)) - 1]) / 20
