"""How far a float output is from the source's, as a whole and in its parts, over all samples."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from edgedeploy.graph.bounds import EXACT_IN_HALF
from edgedeploy.graph.core import Array
from edgedeploy.support.distance import relative_error
from edgedeploy.verify import policy
from edgedeploy.verify.parts import Kind, Parts

L2, SET, NOT_FINITE = "relative L2 error", "error as a set", "it is not finite"
_LONGEST_AXIS = 4096  # a longer one lists positions, and not fields
_PROBABILITIES = (Kind.PROBABILITY, Kind.DISTRIBUTION)
# The columns of a table of sums, which has a row for each part. The last is a maximum.
_COUNT, _SQUARES, _MAGNITUDES, _NONZERO, _PROBABLE, _ERROR_SQUARES, _LARGEST_ERROR = range(_COLUMNS := 7)
_SLICE = 1 << 14  # elements


def is_discrete(array: Array) -> bool:
    """Indices, counts and flags. Narrow integers are quantised magnitudes."""
    return array.dtype.kind == "b" or (array.dtype.kind in "iu" and array.dtype.itemsize >= 4)


def coarse_error(expected: Array, got: Array) -> float:
    """For where something else than the tensor sets the scale: it is taken to be at least of ordinary size."""
    return relative_error(expected, got, policy.SMALL_RMS)


class Rounding(Enum):
    """Whose rounding stands between the two sides."""

    NOBODYS = auto()  # so each sample is its own scale
    OURS = auto()  # so a sample may be small beside the others
    THE_SOURCES = auto()  # which swamps whatever is small


@dataclass(frozen=True)
class Measure:
    metric: str
    error: float
    allowed: float
    detail: str = ""

    @property
    def excess(self) -> float:
        """At most 1 passes."""
        return self.error / self.allowed if self.allowed else math.inf if self.error else 0.0


class _Piece:
    """The sums over the whole or a part of an output, with a row for each sample."""

    def __init__(self, sums: Array, rounding: Rounding) -> None:
        total = sums.sum(0)
        self.count, self.largest_error = total[_COUNT], sums[:, _LARGEST_ERROR].max()
        self.rms = math.sqrt(total[_SQUARES] / max(self.count, 1))
        self.is_probability = total[_PROBABLE] == self.count
        self.is_mostly_zero = 2 * total[_NONZERO] < self.count
        self.has_even_scale = total[_MAGNITUDES] >= 0.3 * self.rms * self.count > 0  # a normal variable has 0.8
        usual = 0 if rounding is Rounding.NOBODYS else self.rms**2 * sums[:, _COUNT]
        sizes = np.maximum(sums[:, _SQUARES], usual)
        self.error = math.sqrt(
            (sums[:, _ERROR_SQUARES] / np.where(sizes > 0, sizes, np.maximum(sums[:, _COUNT], 1))).max()
        )


def _joined(sums: Array, rows: Array) -> Array:
    """[samples, parts, columns] -> [samples, columns], over these parts."""
    chosen = sums[:, rows]
    return np.concatenate([chosen[..., :_LARGEST_ERROR].sum(1), chosen[..., _LARGEST_ERROR:].max(1)], -1)


def _bands(sums: Array) -> Iterator[Array]:
    """Groups the rows of an axis by their size. The group of the largest is left out: the whole speaks for it."""
    sizes = np.sqrt(sums[..., _SQUARES].sum(0))
    order = np.argsort(-sizes, kind="stable")
    starts, falling = [0], sizes[order].tolist()
    for place, (before, size) in enumerate(itertools.pairwise(falling), 1):
        if size * policy.SCALE_GAP < before or size * policy.SCALE_SPAN < falling[starts[-1]]:
            starts.append(place)
    yield from np.split(order, starts[1:])[1:]


def _shown(rows: Array) -> str:
    first, last = rows.min(), rows.max()
    if len(rows) == 1:
        return str(first)
    return f"{first} to {last}" if last - first + 1 == len(rows) else f"{first} and {len(rows) - 1} more"


def _terms(want: Array, have: Array, probable: Array | None) -> Array:
    """[columns, *shape]: what each element adds to a table of sums."""
    terms = np.empty((_COLUMNS, *want.shape))
    wide, error = terms[_MAGNITUDES], terms[_LARGEST_ERROR]
    terms[_COUNT], wide[...], error[...], terms[_NONZERO] = 1, want, have, want != 0
    terms[_PROBABLE] = (want >= 0) & (want <= 1) if probable is None else probable
    error -= wide
    np.square(np.abs(wide, out=wide), out=terms[_SQUARES])
    np.square(np.abs(error, out=error), out=terms[_ERROR_SQUARES])
    return terms


def _reduced(terms: Array, axes: Sequence[int]) -> Array:
    """Over these axes of the output, each of which keeps a size of 1."""
    inner = tuple(axis + 1 for axis in axes)
    return np.concatenate([terms[:-1].sum(inner, keepdims=True), terms[-1:].max(inner, keepdims=True)])


def _added(total: Array, terms: Array) -> Array:
    return np.concatenate([total[:-1] + terms[:-1], np.maximum(total[-1:], terms[-1:])])


def _by_label(terms: Array, labels: Array, count: int) -> Array:
    flat, largest = labels.ravel(), np.zeros(count)
    np.maximum.at(largest, flat, terms[-1].ravel())
    return np.stack([*(np.bincount(flat, each.ravel(), count) for each in terms[:-1]), largest])


class FloatOutput:
    """Takes the samples one at a time, and keeps only sums. Without `parts`, the data must tell all."""

    def __init__(self, parts: Parts | None, rounding: Rounding) -> None:
        self._parts, self._rounding = parts, rounding
        self._whole: list[Array] = []
        self._by_part: list[Array] = []
        self._by_axis: dict[tuple[int, int], list[Array]] = defaultdict(list)  # by the axis and its size
        self._coarse, self._peak = 0.0, 0.0
        self._large_ids, self._wrong_ids = 0, 0
        self._sums_to_one = True

    def add(self, expected: Array, got: Array) -> None:
        is_plain = expected.shape == got.shape and np.isfinite(expected).all() and np.isfinite(got).all()
        if not is_plain:
            self._coarse = max(self._coarse, coarse_error(expected, got))
        if not expected.size or math.isinf(self._coarse):
            return
        if not is_plain:  # what is not finite is equal on both sides
            expected, got = (np.where(np.isfinite(expected), side, 0) for side in (expected, got))
        self._peak = max(self._peak, float(expected.max()), -float(expected.min()))
        if self._sums_to_one and not self._parts:
            is_a_row = expected.ndim > 0 and expected.shape[-1] > 1
            self._sums_to_one = is_a_row and bool(np.allclose(expected.sum(-1, np.float64), 1, atol=1e-3))
        labels = self._labels(expected.shape)
        self._add_sums(np.atleast_1d(expected), np.atleast_1d(got), None if labels is None else np.atleast_1d(labels))
        if is_plain:
            count, squares, errors = self._whole[-1][[_COUNT, _SQUARES, _ERROR_SQUARES]]
            self._coarse = max(self._coarse, math.sqrt(errors / max(squares, policy.SMALL_RMS**2 * count)))
        if labels is not None and self._peak > EXACT_IN_HALF:
            self._add_ids(expected, got, labels)

    def _add_sums(self, want: Array, have: Array, labels: Array | None) -> None:
        """In slices along the longest axis, so that the terms of a large output stay in the CPU's cache."""
        shape, parts = want.shape, len(self._parts.kinds) if self._parts and labels is not None else 0
        along = int(np.argmax(shape))
        step, others = max(_SLICE * shape[along] // want.size, 1), [each for each in range(want.ndim) if each != along]
        judged = [axis for axis, length in enumerate(shape) if 1 < length <= _LONGEST_AXIS and length < want.size]
        across = np.zeros((_COLUMNS, *shape[:along], 1, *shape[along + 1 :]))
        rows, by_part = [], np.zeros((_COLUMNS, parts))
        for start in range(0, shape[along], step):
            place, own = (*[slice(None)] * along, slice(start, start + step)), None
            if labels is not None:
                first = labels[(*place[:-1], slice(start, start + 1))]
                own = first if (labels[place] == first).all() else labels[place]
            terms = _terms(want[place], have[place], None if own is None else self._of_kind(own, *_PROBABILITIES))
            across = _added(across, reduced := _reduced(terms, [along]))
            rows += [_reduced(terms, others).reshape(_COLUMNS, -1)] if along in judged else []
            if own is not None and parts > 1:
                by_part = _added(by_part, _by_label(reduced if own is first else terms, own, parts))
        self._whole.append(_reduced(across, others).ravel())
        for axis in judged:
            table = np.hstack(rows) if axis == along else _reduced(across, [each for each in others if each != axis])
            self._by_axis[axis, shape[axis]].append(table.reshape(_COLUMNS, -1).T)
        self._by_part += [by_part.T] * (parts > 1)

    def _labels(self, shape: tuple[int, ...]) -> Array | None:
        try:
            return np.broadcast_to(self._parts.labels, shape) if self._parts else None
        except ValueError:  # an open axis was merged with another
            return None

    def _of_kind(self, labels: Array, *kinds: Kind) -> Array:
        assert self._parts
        return np.array([kind in kinds for kind in self._parts.kinds])[labels]

    def _add_ids(self, want: Array, have: Array, labels: Array) -> None:
        copies = self._of_kind(labels, Kind.COPY)
        ids = self._of_kind(labels, Kind.ID) | (copies & (not (want[copies] % 1).any()))
        large = ids & (abs(want) > EXACT_IN_HALF) & (abs(want) <= 2**24)
        self._large_ids += int(large.sum())
        self._wrong_ids += int(np.count_nonzero(want[large] != have[large]))

    def worst(self, tolerance: float, wrong_ids: float = 0.0) -> Measure:
        """The measure that is nearest to its limit, or furthest past it. `wrong_ids` is the share that may be."""
        if math.isinf(self._coarse) or not self._whole:
            return Measure(L2, self._coarse, tolerance, NOT_FINITE * math.isinf(self._coarse))
        whole = _Piece(np.stack(self._whole), self._rounding)
        if self._rounding is Rounding.THE_SOURCES:
            if whole.error > tolerance >= self._coarse:
                return Measure(f"L2 error on a scale of {policy.SMALL_RMS}", self._coarse, tolerance)
            return Measure(L2, whole.error, tolerance)
        measures = [self._of_whole(whole, tolerance)]
        measures += filter(None, (_of_part(*part, whole, tolerance) for part in self._pieces(whole)))
        if self._wrong_ids:
            metric, why = (
                "share of values that differ",
                f"they are whole numbers, and FP16 counts only to {EXACT_IN_HALF}",
            )
            measures.append(Measure(metric, self._wrong_ids / self._large_ids, wrong_ids, why))
        return max(measures, key=lambda measure: measure.excess)

    @property
    def _is_distribution(self) -> bool:
        return set(self._parts.kinds) == {Kind.DISTRIBUTION} if self._parts else self._sums_to_one

    def _of_whole(self, whole: _Piece, tolerance: float) -> Measure:
        """Probabilities near 0 have large relative errors, which no reader sees."""
        relative = Measure(L2, whole.error, tolerance)
        absolute = Measure("largest change of a probability", whole.largest_error, tolerance * policy.VISIBLE)
        is_read_absolutely = whole.is_probability and not self._is_distribution and self._rounding is Rounding.OURS
        return absolute if is_read_absolutely and absolute.excess < min(relative.excess, 1) else relative

    def _pieces(self, whole: _Piece) -> Iterator[tuple[str, _Piece]]:
        if self._by_part and self._parts:
            sums = np.stack(self._by_part)
            for index, (kind, name) in enumerate(zip(self._parts.kinds, self._parts.names, strict=True)):
                if kind is not Kind.CONSTANT:
                    yield f"the part that '{name}' gives", _Piece(sums[:, index], self._rounding)
        for (axis, _), tables in self._by_axis.items():
            for rows in _bands(sums := np.stack(tables)):
                piece = _Piece(_joined(sums, rows), self._rounding)
                # A channel that a ReLU keeps near zero has the scale of the others, and only seems small.
                is_dead = max(piece.rms, piece.largest_error) <= whole.rms * policy.DEAD_SHARE
                if piece.count >= policy.FEW_NUMBERS and not piece.is_mostly_zero and not is_dead:
                    yield f"entries {_shown(rows)} of axis {axis}", piece


def _of_part(name: str, part: _Piece, whole: _Piece, tolerance: float) -> Measure | None:
    is_hidden = part.rms <= whole.rms * policy.HIDDEN_SHARE and part.count >= policy.FEW_NUMBERS
    allowed = tolerance if is_hidden else max(tolerance, min(tolerance * policy.PART_MARGIN, 0.5))
    if part.largest_error > tolerance * policy.VISIBLE * (1 if part.is_probability else min(whole.rms, 1)):
        return Measure(L2, part.error, allowed, f"in {name}")
    if part.has_even_scale and not part.is_probability and part.count >= policy.FEW_NUMBERS:
        return Measure(L2, part.error, max(allowed, policy.GROSS_ERROR), f"in {name}")
    return None
