"""Einsum, as transposes, sums and matrix products."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Builder, Dim, Node, Value
from edgedeploy.passes.rules._formulas import merged
from edgedeploy.passes.rules.registry import rule


@dataclass(frozen=True)
class _Term:
    value: Value
    labels: list[str]  # a letter for each axis; the axes of an ellipsis are ".1", ".2"... from the right

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.dims[self.labels.index(label)] if label in self.labels else 1 for label in labels]

    def arranged(self, op: Builder, labels: Sequence[str]) -> Value:
        """With its axes in this order, and a size of 1 for each that it lacks."""
        perm = [self.labels.index(label) for label in labels if label in self.labels]
        value = op.Transpose(self.value, perm=perm) if len(perm) > 1 else self.value
        missing = [axis for axis, label in enumerate(labels) if label not in self.labels]
        return op.Unsqueeze(value, missing) if missing else value


def _labels(text: str, ellipsis: int) -> list[str]:
    before, dots, after = text.partition("...")
    return [*before, *(f".{axis}" for axis in range(ellipsis if dots else 0, 0, -1)), *after]


def _diagonals(op: Builder, term: _Term) -> _Term:
    """Takes the diagonal of each pair of axes with one label."""
    while repeated := [label for label in term.labels if term.labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(term.labels) if label == repeated[0]][:2]
        others = [axis for axis in range(term.value.rank) if axis not in pair]
        square, size = op.Transpose(term.value, perm=others + pair), term.value.dim(pair[0])
        flat = op.reshape(square, (*square.dims[:-2], size * size))
        labels = [*(term.labels[axis] for axis in others), repeated[0]]
        term = _Term(op.Gather(flat, np.arange(size) * (size + 1), axis=-1), labels)
    return term


def _summed(op: Builder, term: _Term, needed: Collection[str]) -> _Term:
    """Sums over the axes that nothing needs, and drops those of size 1, which broadcast anyway."""
    kept = [label for label in term.labels if label in needed and term.sizes([label]) != [1]]
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    if set(term.sizes([term.labels[axis] for axis in axes])) == {1}:
        return _Term(op.Squeeze(term.value, axes), kept)
    return _Term(op.ReduceSum(term.value, axes, keepdims=0), kept)


def _contracted(op: Builder, a: _Term, b: _Term, needed: Collection[str]) -> _Term:
    a, b = _summed(op, a, a.labels), _summed(op, b, b.labels)
    a, b = _summed(op, a, {*needed, *b.labels}), _summed(op, b, {*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    labels = batch + rows + columns
    if not inner:
        return _Term(a.arranged(op, labels) * b.arranged(op, labels), labels)
    right = op.reshape(
        b.arranged(op, batch + inner + columns), (*b.sizes(batch), merged(b.sizes(inner)), merged(b.sizes(columns)))
    )
    # Against a single matrix, the rows can stay as they are, and may then hold several dynamic axes.
    height = [merged(a.sizes(rows))] if batch or not rows else a.sizes(rows)
    left = op.reshape(a.arranged(op, batch + rows + inner), (*a.sizes(batch), *height, merged(a.sizes(inner))))
    return _Term(op.reshape(left @ right, (*a.sizes(batch + rows), *b.sizes(columns))), labels)


@rule("Einsum")
def einsum_as_matmuls(op: Builder, node: Node) -> Value:
    """Contracts the operands from left to right."""
    given, arrow, wanted = node.attrs["equation"].replace(" ", "").partition("->")
    terms = [
        _Term(x, _labels(text, x.rank - len(text) + 3)) for x, text in zip(node.inputs, given.split(","), strict=True)
    ]
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    result = _labels(wanted, max(sum(label.startswith(".") for label in term.labels) for term in terms))
    total, *rest = (_diagonals(op, term) for term in terms)
    for index, term in enumerate(rest):
        total = _contracted(op, total, term, {*result, *(label for each in rest[index + 1 :] for label in each.labels)})
    return _summed(op, total, result).arranged(op, result)
