"""How far one tensor is from another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import numpy.typing as npt


def relative_error(expected: npt.NDArray[Any], got: npt.NDArray[Any], floor: float = 0.0) -> float:
    """The relative L2 error. A value that is not finite must be so, in the same way, on both sides.

    A tensor whose RMS is below `floor` is taken to be that large. Against zeros and no floor, the error is absolute.
    """
    if expected.shape != got.shape:
        return math.inf
    want, have = expected.astype(np.float64).reshape(-1), got.astype(np.float64).reshape(-1)
    finite = np.isfinite(want)
    if not finite.all():
        if not np.array_equal(want[~finite], have[~finite], equal_nan=True):
            return math.inf
        want, have = want[finite], have[finite]
    if not np.isfinite(have).all():
        return math.inf
    return _norm(have - want) / (max(_norm(want), floor * want.size**0.5) or 1)


def _norm(values: npt.NDArray[np.float64]) -> float:
    return math.sqrt(np.einsum("i,i", values, values))  # BLAS would start its threads for this
