"""Gives a convolutional network another input size, where its exporter has baked the old one into constants."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import Builder, Decline, Graph, Node, Result, Value, placeholder, rewrite, traits
from edgedeploy.graph.core import Array

Grid = tuple[int, int]  # the height and the width of a feature map
_WINDOWS = ("AveragePool", "Conv", "ConvTranspose", "MaxPool")
# These take any size as they are. GatherElements reads only as far as its indices go.
_INDIFFERENT = traits.UNARY | traits.REORDERING | traits.REDUCTIONS | traits.NORMALISING | {*_WINDOWS}
_INDIFFERENT |= {"ArgMax", "BatchNormalization", "Concat", "Gather", "GatherElements", "GlobalAveragePool"}
_INDIFFERENT |= {"GlobalMaxPool", "MatMul", "Pad", "Softmax", "TopK"}


def _continued(table: Array, new: Grid) -> Array:
    """Over its last two axes, for a table in which each step along an axis adds the same."""
    corner = table[..., :1, :1]
    down, across = table[..., 1:2, :1] - corner, table[..., :1, 1:2] - corner

    def at(grid: Sequence[int]) -> Array:
        return corner + down * np.arange(grid[0])[:, None] + across * np.arange(grid[1])

    if min(table.shape[-2:]) < 2 or not np.array_equal(at(table.shape[-2:]), table):
        raise Decline("it has a constant for each place, such as a position embedding or prior boxes")
    return at(new).astype(table.dtype)


class _Resizer:
    """`levels` are the grids whose cells a head lists in a row. Only with `may_count` may constants count cells."""

    def __init__(self, levels: Sequence[Grid], may_count: bool) -> None:
        self._levels, self._may_count = levels, may_count
        self._grids: dict[Grid, Grid] = {}  # old -> new

    def visit(self, op: Builder, node: Node) -> Result | None:
        old = node.output.node
        assert old
        if all(a.known_dims == b.known_dims for a, b in zip(old.inputs, node.inputs, strict=True)):
            return None
        try:
            results = self._resized(op, old, node)
            if node.op in _WINDOWS and node.output.rank == 4:
                before, after = ((each.dim(2), each.dim(3)) for each in (node.output, results[0]))
                self._grids[before] = after
        except Decline as reason:
            raise Decline(f"{node.label} depends on the size: {reason}") from None
        return results

    def _resized(self, op: Builder, old: Node, node: Node) -> Sequence[Value]:
        (x, *others), before = node.inputs, old.inputs[0].shape
        if node.op == "Reshape":
            return [op.Reshape(x, self._reshaped(before, x.shape, node.output.shape))]
        if node.op == "Resize":
            if node.optional(3) is None:
                return op.copy(node)
            sizes = [new * out // size for size, new, out in zip(before, x.shape, node.output.shape, strict=True)]
            sizes[-2:] = self._grids.get((node.output.dim(-2), node.output.dim(-1)), sizes[-2:])
            return op.copy(node, [x, node.optional(1), None, sizes], axes=None)
        if node.op == "Slice":
            starts, ends, axes, steps = (each.ints() for each in others)
            for index, axis in enumerate(axes):
                if before[axis] != x.shape[axis]:  # it must take every n-th element, as YOLOv5's Focus does
                    if not starts[index] < steps[index] or ends[index] + steps[index] <= before[axis]:
                        raise Decline("it takes a part of the picture")
                    ends[index] = x.shape[axis]
            return op.copy(node, [x, starts, ends, axes, steps])
        if node.op in traits.BROADCASTING:
            return op.copy(node, [self._broadcast(old, node, each) for each in node.inputs])
        is_whole_map = node.op in _WINDOWS and math.prod(node.output.shape[2:]) == 1
        is_along_others = node.op == "Split" and before[node.attrs["axis"]] == x.shape[node.attrs["axis"]]
        picks_places = node.op == "Gather" and others[0].const is not None
        if picks_places and before[node.attrs["axis"]] != x.shape[node.attrs["axis"]]:
            raise Decline("it picks fixed places")
        if is_whole_map or not (is_along_others or node.op in _INDIFFERENT):
            raise Decline("its window is the whole feature map" if is_whole_map else "no rule resizes that operator")
        return op.copy(node)

    def _reshaped(self, before: Sequence[int], after: Sequence[int], result: Sequence[int]) -> list[int]:
        """Each axis that has changed lies, in memory, within one axis of the result, which grows with it."""
        edges, sizes = [1, *itertools.accumulate(result, lambda a, b: a * b)], list(result)

        def grow(outer: int, old: int, new: int) -> bool:
            for axis, (start, end) in enumerate(itertools.pairwise(edges)):
                if old > 1 and not outer % start and not end % (outer * old):
                    sizes[axis] = sizes[axis] * new // old
                    return True
            return False

        for axis, (old, new) in enumerate(zip(before, after, strict=True)):
            outer = math.prod(before[:axis])
            if old != new and not grow(outer, old, new):  # then it is a grid's cells, which become the grid again
                grids = [(a, b) for a, b in self._grids.items() if (math.prod(a), math.prod(b)) == (old, new)]
                if not any(grow(outer, a[0], b[0]) and grow(outer * a[0], a[1], b[1]) for a, b in grids[:1]):
                    raise Decline("it cuts the picture into parts")
        return sizes

    def _broadcast(self, old: Node, node: Node, value: Value) -> Value | Array:
        if value.const is None:
            return value
        rank, table = node.output.rank, value.array
        table = table.reshape((1,) * (rank - table.ndim) + table.shape)
        varying = [(a.shape, b.shape) for a, b in zip(old.inputs, node.inputs, strict=True) if a.const is None]
        before, after = (np.broadcast_shapes((1,) * rank, *shapes) for shapes in zip(*varying, strict=True))
        axes = [axis for axis in range(rank) if before[axis] != after[axis] and table.shape[axis] > 1]
        first = table[tuple(slice(0, 1) if axis in axes else slice(None) for axis in range(rank))]
        if (table == first).all():
            return first if axes else value
        if (
            not self._may_count
            or len(axes) > 2
            or (len(axes) == 1 and sum(map(math.prod, self._levels)) != before[axes[0]])
        ):
            raise Decline("it has a constant for each place, such as a position embedding or prior boxes")
        last = range(-len(axes), 0)
        table = np.moveaxis(table, axes, last)
        if len(axes) == 2:
            return np.moveaxis(_continued(table, (after[axes[0]], after[axes[1]])), last, axes)
        parts = np.split(table, list(itertools.accumulate(map(math.prod, self._levels)))[:-1], -1)
        rest = table.shape[:-1]
        grids = (
            _continued(part.reshape(*rest, *grid), self._grids[grid])
            for part, grid in zip(parts, self._levels, strict=True)
        )
        return np.moveaxis(np.concatenate([each.reshape(*rest, -1) for each in grids], -1), last, axes)


def resized(graph: Graph, name: str, shape: Sequence[int], levels: Sequence[Grid], *, may_count: bool) -> Graph:
    """With that shape for the input `name`. Raises Decline, or ModelError where the size does not suit a node."""
    new = placeholder(name, graph.inputs[name].dtype, shape)
    visit = _Resizer(levels, may_count).visit
    return rewrite(graph, visit, replace={graph.inputs[name]: new}, inputs={**graph.inputs, name: new})
