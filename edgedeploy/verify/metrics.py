"""How far an output is from the source's."""

from __future__ import annotations

from edgedeploy.graph.core import Array
from edgedeploy.support.distance import relative_error
from edgedeploy.verify import policy


def output_error(expected: Array, got: Array) -> float:
    return relative_error(expected, got, policy.NOISE_FLOOR)


def is_discrete(array: Array) -> bool:
    """Indices, counts and flags. Narrow integers are quantised magnitudes."""
    return array.dtype.kind == "b" or (array.dtype.kind in "iu" and array.dtype.itemsize >= 4)
