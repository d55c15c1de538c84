"""What the samples cannot show: about outputs that they leave faint, constant or empty."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal
from edgedeploy.verify import policy
from edgedeploy.verify.matching import has_rows
from edgedeploy.verify.parts import Kind
from edgedeploy.verify.subject import Subject

_FEWEST_NUMBERS = 4  # that must be alike for an output to count as constant


class _Extent:
    """Of one output over all samples."""

    def __init__(self) -> None:
        self.low, self.high, self.count, self.is_all_nan = math.inf, -math.inf, 0, True

    def add(self, array: Array) -> None:
        finite = array[np.isfinite(array)].astype(np.float32)
        self.low, self.high = min(self.low, finite.min(initial=np.inf)), max(self.high, finite.max(initial=-np.inf))
        self.count += array.size
        self.is_all_nan &= bool(np.isnan(array).all())

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


def _weakness(extent: _Extent, kinds: Iterable[Kind]) -> str | None:
    if extent.low > extent.high or set(kinds) == {Kind.CONSTANT}:
        return None
    if extent.count >= _FEWEST_NUMBERS and extent.high - extent.low <= policy.CONSTANT_SPREAD * extent.peak:
        return f"constant, at {extent.high:.3g}"
    least = policy.FAINT_PROBABILITY if set(kinds) == {Kind.PROBABILITY} else policy.FAINT_PEAK
    if extent.peak < least and set(kinds) != {Kind.DISTRIBUTION}:
        return f"faint, at most {abs(extent.peak):.2g}"
    return None


def require_evidence(subject: Subject, journal: Journal) -> None:
    """Refuses a reference that nothing can be held against, and doubts one that shows little."""
    reference, samples = subject.reference.outputs, subject.samples.description
    if all(value.const is not None for value in subject.source.outputs.values()):
        names = ", ".join(f"'{name}'" for name in subject.source.outputs)
        journal.doubt(f"no output depends on the values of an input, so the artifact only returns constants: {names}")
    extents = {name: _Extent() for name, array in reference[0].items() if array.dtype.kind == "f"}
    empty = list(subject.judge.sets)
    for outputs in reference:
        empty = [group for group in empty if not has_rows(group, outputs)]
        for name, extent in extents.items():
            extent.add(outputs[name])
    for name, extent in extents.items():
        if extent.count and extent.is_all_nan:
            message = f"the source gives only NaN for output '{name}' on {samples}, so nothing can be verified"
            raise ModelError("no-reference", message, "set `samples:` to inputs that the model is meant for")
    for group in empty:
        journal.doubt(
            f"the source detects nothing on {samples}, which says little about "
            f"{', '.join(map(repr, group.outputs))}; set `samples:` to inputs with objects in them"
        )
    in_sets = {name for group in subject.judge.sets for name in group.outputs}
    for name, parts in subject.judge.parts.items():
        if name in extents and name not in in_sets and (weak := _weakness(extents[name], parts.kinds)):
            journal.doubt(
                f"on {samples}, output '{name}' is {weak}, which proves nothing about it; "
                "set `samples:` to inputs on which it responds"
            )
