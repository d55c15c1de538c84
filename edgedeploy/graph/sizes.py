"""Arithmetic on sizes that may be dynamic, and on the vectors that hold them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence

from edgedeploy.graph.core import Axis, Dim, Node, Value

SMALL = 64  # elements of a constant that inference may read


def items_of(value: Value) -> tuple[Dim | None, ...] | None:
    """The elements of a short integer scalar or vector, with None for each that only the run knows."""
    if value.dtype.kind != "i" or not value.is_static or value.rank > 1 or value.size > SMALL:
        return None
    if value.const is not None:
        return tuple(value.ints())
    return value.items or (None,) * value.size


def product(dims: Iterable[Dim | None]) -> Dim | None:
    """None unless the result is a number or a multiple of one axis."""
    sizes = list(dims)
    axes = [dim for dim in sizes if not isinstance(dim, int)]
    fixed = math.prod(dim for dim in sizes if isinstance(dim, int))
    if not axes or fixed == 0:
        return fixed
    if len(axes) > 1 or axes[0] is None or fixed < 0:
        return None
    return dataclasses.replace(axes[0], factor=axes[0].factor * fixed)


def quotient(whole: Sequence[Dim | None], part: Sequence[Dim | None]) -> Dim | None:
    """prod(whole) / prod(part), where that is a number or a multiple of one axis."""
    if None in whole or None in part:
        return None
    names = [dim for dim in whole if isinstance(dim, Axis)]
    for dim in part:
        if isinstance(dim, Axis):
            match = next((axis for axis in names if axis.name == dim.name), None)
            if match is None:
                return None
            names.remove(match)
    top, bottom = (math.prod(d.factor if isinstance(d, Axis) else d or 0 for d in side) for side in (whole, part))
    if bottom == 0 or top % bottom or len(names) > 1:
        return None
    return dataclasses.replace(names[0], factor=top // bottom) if names else top // bottom


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that Slice takes. Unlike Python, it clamps a backward start to the first element."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def infer_items(node: Node) -> tuple[Dim | None, ...] | None:
    """Follows shape vectors through the operators that exporters compute them with."""
    x = node.inputs[0] if node.inputs else None
    if x is None or items_of(node.output) is None:
        return None
    if node.op == "Shape":
        return x.dims[node.attrs["start"] : node.attribute("end")]
    if node.op == "Size":
        return None if x.known_dims is None else (product(x.dims),)
    lists = [items_of(value) for value in node.inputs]
    first = lists[0]
    if first is None or not any(value.items or value.const is not None for value in node.inputs):
        return None
    if node.op in ("Cast", "Reshape", "Squeeze", "Unsqueeze"):
        return first
    if node.op == "Concat":
        return tuple(item for each in lists for item in each or ())
    if node.op == "ReduceProd":
        return (product(first),)
    fixed = all(value.const is not None for value in node.inputs[1:])
    if node.op == "Gather" and fixed and all(-len(first) <= index < len(first) for index in node.inputs[1].ints()):
        return tuple(first[index] for index in node.inputs[1].ints())
    if node.op == "Slice" and fixed and len(node.inputs) == 5 and node.inputs[1].size == 1:
        start, end, _, step = (value.ints()[0] for value in node.inputs[1:])
        return tuple(first[index] for index in slice_range(len(first), start, end, step))
    if node.op in ("Mul", "Div") and (second := lists[1]):
        size = node.output.size
        pairs = zip(first * (size // len(first)), second * (size // len(second)), strict=True)
        return tuple(product([a, b]) if node.op == "Mul" else quotient([a], [b]) for a, b in pairs)
    return None
