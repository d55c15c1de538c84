"""Compares two lists of detections.

Rows are paired one to one. A row's error is the smallest change that explains it: the distance to its partner, or how
far its score is from a cut that would drop it. So a faint detection weighs little, and a confident one in full.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from edgedeploy.contracts.set_outputs import SetOutputs
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.standalone.boxes import overlaps
from edgedeploy.verify import policy
from edgedeploy.verify.metrics import coarse_error
from edgedeploy.verify.ranking import order_error

_MISMATCH = math.inf


@dataclass(frozen=True)
class _Rows:
    """One list. Its columns are scaled, so that a difference is a relative error."""

    labels: Array  # [R, columns that must be equal]
    numbers: Array  # [R, columns]
    wide: list[Array]
    scores: Array | None  # higher is better
    boxes: Array | None
    full: bool  # no row is padding

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def class_columns(self) -> list[bool]:
        """Of the labels. One that differs in most rows of a long list, as an anchor's index does, names the box."""
        return [len(self) < 2 * policy.FEW_ROWS or 2 * len(set(column)) <= len(self) for column in self.labels.T]

    def distances(self, row: int, other: _Rows, *, any_label: bool = False) -> Array:
        gaps = [np.abs(other.numbers - self.numbers[row]).max(axis=1, initial=0)]
        gaps += [np.linalg.norm(theirs - mine[row], axis=1) for mine, theirs in zip(self.wide, other.wide, strict=True)]
        return np.where(any_label | (other.labels == self.labels[row]).all(axis=1), np.max(gaps, axis=0), _MISMATCH)


def _whole(array: Array) -> bool:
    return bool((array == np.round(array)).all())


def _plain_error(expected: Array, got: Array) -> float:
    if expected.dtype.kind == "f":
        return coarse_error(expected, got)
    return 0.0 if np.array_equal(expected, got) else _MISMATCH


def _tables(group: SetOutputs, outputs: Tensors) -> dict[str, Array] | None:
    """Each output with rows as [lists, rows, columns], or None if they do not agree on the lists and rows."""
    tables = {}
    for name, axis in zip(group.outputs, group.row_axes, strict=True):
        shape = outputs[name].shape
        if axis is not None and axis < len(shape):
            sizes = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
            tables[name] = outputs[name].astype(np.float64).reshape(sizes)
    return tables if len({table.shape[:2] for table in tables.values()}) == 1 else None


class _Columns:
    """What each column holds, and its scale, as the expected outputs show it."""

    def __init__(self, group: SetOutputs, want: dict[str, Array], have: dict[str, Array], expected: Tensors) -> None:
        self.group = group
        self.labels: list[tuple[str, int]] = []
        self.numbers: dict[tuple[str, int], float] = {}
        self.wide: dict[str, float] = {}
        self.score = (group.score, group.score_column) if group.score and group.score in want else None
        for name, table in want.items():
            if table.shape[2] > policy.NARROW and name != group.score:
                self.wide[name] = max(
                    np.linalg.norm(table, axis=2).max(initial=0), policy.SMALL_RMS * table.shape[2] ** 0.5
                )
                continue
            # A table of four is a box, even where its corners are whole pixels.
            box = table.shape[2] == 4 and name != group.score and expected[name].ndim > 1
            for column in range(table.shape[2]):
                both = np.concatenate([table[..., column], have[name][..., column]], axis=None)
                if (name, column) != self.score and not box and _whole(both):
                    self.labels.append((name, column))
                else:
                    least = policy.SMALL_RMS if group.kind == "top" and (name, column) == self.score else 1.0
                    self.numbers[name, column] = np.abs(table if box else table[..., column]).max(initial=least)
        plain = [key for key in self.numbers if key != self.score]
        runs = ([(name, column + offset) for offset in range(4)] for name, column in plain)
        self.box = next((run for run in runs if set(run) <= set(plain)), None)
        self.scale = self.numbers[self.score] if self.score else 1.0
        self.padding = self._padding(want[self.score[0]][..., self.score[1]]) if self.score else None

    def _padding(self, scores: Array) -> float | None:
        """The score up to which a row only fills the list. None for scores of either sign, where only 0 does."""
        threshold = self.group.threshold or 0
        if threshold < 0 or scores.min(initial=0) < -1:
            return None
        return threshold if ((scores > 0) & (scores < threshold)).any() else 0  # some models pad with their first box

    def rows(self, tables: dict[str, Array], outputs: Tensors, index: int) -> _Rows:
        size = next(iter(tables.values())).shape[1]

        def pick(keys: list[tuple[str, int]]) -> Array:
            return np.array([tables[name][index, :, column] for name, column in keys]).reshape(len(keys), size).T

        live, scores = np.ones(size, bool), None
        if not self.score and self.group.kind in ("nms", "filter") and self.numbers:  # rows of zeros only fill a list
            live = np.any([table[index].any(axis=1) for table in tables.values()], axis=0)
        if self.group.count:
            live = np.arange(size) < outputs[self.group.count].reshape(-1)[index]
        if self.score:
            scores = tables[self.score[0]][index, :, self.score[1]]
            if self.group.kind in ("nms", "filter") and not self.group.count:
                live = scores != 0 if self.padding is None else scores > self.padding
            scores = scores[live] / (self.scale if self.group.largest else -self.scale)
        return _Rows(
            pick(self.labels)[live],
            (pick(list(self.numbers)) / np.array(list(self.numbers.values())))[live],
            [tables[name][index, live] / scale for name, scale in self.wide.items()],
            scores,
            pick(self.box)[live] if self.box else None,
            bool(live.all()),
        )


def _pair(want: _Rows, have: _Rows, slack: float) -> tuple[Array, Array]:
    """Each row's distance to its partner. Close pairs are made first, so that a stray row takes nobody's partner."""
    mine, theirs = np.full(len(want), _MISMATCH), np.full(len(have), _MISMATCH)
    order = np.arange(len(want)) if want.scores is None else np.argsort(-want.scores, kind="stable")
    for reach in (slack / 8, slack, np.finfo(float).max) if len(have) else ():
        for row in order[np.isinf(mine[order])]:
            distances = np.where(np.isinf(theirs), want.distances(row, have), _MISMATCH)
            nearest = distances.argmin()
            if distances[nearest] <= reach:
                mine[row] = theirs[nearest] = distances[nearest]
    return mine, theirs


def _lost_to_a_rival(own: _Rows, row: int, other: _Rows, unpaired: Array, iou: float, noise: float) -> bool:
    """Whether the other list has a box that suppresses this one: barely, or in place of it after a near tie."""
    if own.boxes is None or other.boxes is None or own.scores is None or other.scores is None:
        return False
    overlap = overlaps(own.boxes[row], other.boxes)
    same_class = (other.labels == own.labels[row])[:, own.class_columns].all(axis=1)
    rivals = same_class & (other.scores >= own.scores[row] - noise)
    replaces = overlap >= policy.SAME_BOX if own.scores[row] >= policy.SURE else True
    near_miss = np.where(unpaired, replaces, overlap < iou + policy.IOU_NOISE)
    return bool((rivals & (overlap > max(iou - policy.IOU_NOISE, 0)) & near_miss).any())


def _room(columns: _Columns, own: _Rows, other: _Rows, paired: int) -> Array:
    """How far each row's score is from dropping out: at the threshold, or past the end of a full list."""
    group, scores = columns.group, own.scores
    assert scores is not None and other.scores is not None
    cut = (group.threshold or 0) / columns.scale
    room = np.abs(scores - (max(cut, 0) if (scores >= 0).all() else cut))
    if group.kind == "top":
        room[:] = _MISMATCH
    at_limit = own.full and other.full and len(own) == len(other)
    if (at_limit or group.threshold is None) and policy.FEW_ROWS <= len(own) <= 2 * paired:
        last = min(scores.min(), other.scores.min())
        tied = np.sort(scores)[1] - last
        room = np.minimum(room, np.maximum(scores - last, min(tied, policy.UNPROVEN)))
    return room


def _side_error(columns: _Columns, own: _Rows, other: _Rows, apart: Array, theirs: Array, tolerance: float) -> float:
    """The worst error among one list's rows. `apart` and `theirs` are the two lists' distances to their partners."""
    group, errors = columns.group, apart.copy()
    if own.scores is None or other.scores is None:
        worst = np.argsort(-errors)[: int(policy.ODD_SHARE * len(own)) if len(own) >= 2 * policy.FEW_ROWS else 0]
        errors[worst] = np.minimum(errors[worst], policy.UNPROVEN)
        return float(errors.max(initial=0))
    room = _room(columns, own, other, (apart <= tolerance).sum())
    errors = np.minimum(errors, room)
    if group.kind == "top" or tolerance < policy.UNPROVEN:
        return float(errors.max(initial=0))
    if len(own) and own.scores.min() > 0:
        errors *= np.minimum(own.scores / min(own.scores.max(), policy.CONFIDENT), 1)
    unpaired, weighty = theirs > tolerance, int((room > tolerance).sum())
    for row in np.argsort(-errors)[: max(int(policy.ODD_SHARE * weighty), 1)]:
        # Two classes of one faint box can be nearly tied, but not on most boxes.
        faint = own.scores[row] < policy.CONFIDENT and len(own) >= policy.FEW_ROWS and own.boxes is not None
        relabelled = (
            faint and (own.distances(row, other, any_label=True)[unpaired] <= min(tolerance, policy.WIDEST_PAIR)).any()
        )
        if relabelled or (group.iou is not None and _lost_to_a_rival(own, row, other, unpaired, group.iou, tolerance)):
            errors[row] = min(errors[row], policy.UNPROVEN)
    return float(errors.max(initial=0))


def _grouped(rows: _Rows) -> bool:
    """Whether the rows may be listed class by class, so that falling scores are a coincidence."""
    return any(np.ptp(column) > 0 and (np.diff(column) >= 0).all() for column in rows.labels.T)


def _list_error(columns: _Columns, want: _Rows, have: _Rows, tolerance: float) -> tuple[float, int]:
    """The error, and the number of rows that have no partner."""
    slack = min(tolerance, policy.WIDEST_PAIR)
    stretch = tolerance / slack if slack else 1.0
    mine, theirs = (distances * stretch for distances in _pair(want, have, slack))
    error = max(
        _side_error(columns, want, have, mine, theirs, tolerance),
        _side_error(columns, have, want, theirs, mine, tolerance),
    )
    if want.scores is not None and have.scores is not None:
        if len(want) >= 3 and (np.diff(want.scores) <= 0).all() and (columns.group.kind == "top" or not _grouped(want)):
            error = max(error, float((have.scores - np.minimum.accumulate(have.scores)).max(initial=0)))
    elif len(want) < 2 * policy.FEW_ROWS and not np.array_equal(want.labels, have.labels):
        error = _MISMATCH
    return error, int((mine > tolerance).sum() + (theirs > tolerance).sum())


def _peak_error(columns: _Columns, want: dict[str, Array], have: dict[str, Array]) -> float:
    """Keypoints keep their order. A faint one may jump to another peak, so its position weighs by its score."""
    name, column = columns.group.score or "", columns.group.score_column
    weights = np.maximum(want[name][..., column], have[name][..., column]).clip(0, 1)[..., None]
    errors = [_plain_error(want[name][..., column], have[name][..., column])]
    errors += [_plain_error(table, table + (have[key] - table) * weights) for key, table in want.items()]
    return max(errors)


def _order_error(
    columns: _Columns, want: dict[str, Array], have: dict[str, Array], ranks: Array | None, tolerance: float
) -> float:
    def slack(name: str) -> Array:
        """Each column has its own, or scores and classes would be lost beside boxes in pixels."""
        largest = np.abs(want[name]).max((0, 1), initial=0)
        whole = max(largest.max(initial=0), policy.SMALL_RMS)
        if name in columns.wide:
            exact = _whole(want[name]) and _whole(have[name])
            sizes = np.maximum(largest, max(np.median(largest), min(whole, 1))) * (not exact)
        else:
            sizes = np.array([min(columns.numbers.get((name, column), 0), whole) for column in range(len(largest))])
        return min(tolerance, policy.WIDEST_PAIR) * sizes

    if ranks is not None and len(ranks) > len(next(iter(want.values()))):  # each column is a list of its own
        return max(order_error(want[name], have[name], slack(name), ranks, tolerance) for name in want)
    rows = (np.concatenate(list(side.values()), -1) for side in (want, have))
    return order_error(next(rows), next(rows), np.concatenate([*map(slack, want)]), ranks, tolerance)


def set_error(
    group: SetOutputs, expected: Tensors, got: Tensors, tolerance: float, ranks: Array | None = None
) -> float:
    """The worst error of a row, on the scale of `tolerance`. It is infinite where nothing can explain a difference.

    `ranks` are the source's, for a TopK.
    """
    plain = {name: _plain_error(expected[name], got[name]) for name in group.outputs}
    want, have = _tables(group, expected), _tables(group, got)
    if want is None or have is None or not any(plain.values()) or want.keys() != have.keys():
        return max(plain.values())
    resized = [name for name in want if want[name].shape != have[name].shape]
    if any(want[name].shape[::2] != have[name].shape[::2] or group.kind in ("top", "peak") for name in resized):
        return _MISMATCH
    if not all(np.isfinite(table).all() for table in (*want.values(), *have.values())):
        return max(plain.values())
    columns = _Columns(group, want, have, expected)
    if group.kind == "peak":
        return max([_peak_error(columns, want, have), *(plain[name] for name in plain.keys() - want.keys())])
    lists = [
        _list_error(columns, columns.rows(want, expected, index), columns.rows(have, got, index), tolerance)
        for index in range(len(next(iter(want.values()))))
    ]
    errors, unpaired = [error for error, _ in lists], sum(count for _, count in lists)
    if group.kind == "top" and group.ordered and not (group.score and columns.box):
        misplaced = _order_error(columns, want, have, ranks, tolerance)
        if not group.score:
            return max([misplaced, *(plain[name] for name in plain.keys() - want.keys())])
        errors.append(misplaced if ranks is not None else 0.0)
    for name in plain.keys() - want.keys():
        counts = expected[name].shape == got[name].shape and _whole(expected[name]) and _whole(got[name])
        if counts:
            errors.append(0.0 if np.abs(got[name] - expected[name].astype(float)).sum() <= unpaired else _MISMATCH)
        else:
            errors.append(plain[name])
    return max(errors) if group.score else min(max(errors), max(plain.values()))


def _lists(group: SetOutputs, outputs: Tensors) -> list[_Rows] | None:
    """Those of one side alone. None if the outputs do not agree on the lists and rows."""
    tables = _tables(group, outputs)
    if tables is None:
        return None
    columns = _Columns(group, tables, tables, outputs)
    return [columns.rows(tables, outputs, index) for index in range(len(next(iter(tables.values()))))]


def has_rows(group: SetOutputs, outputs: Tensors) -> bool:
    """Whether anything was detected. Two empty lists agree, and that shows nothing."""
    lists = _lists(group, outputs)
    return lists is None or any(map(len, lists))


def has_ties(group: SetOutputs, outputs: Tensors) -> bool:
    """Whether two rows of a list have one score, but for the last bits of FP32."""
    ordered = (np.sort(rows.scores) for rows in _lists(group, outputs) or () if rows.scores is not None)
    return any((np.diff(scores) <= policy.SCORE_TIE * np.abs(scores[1:])).any() for scores in ordered)
