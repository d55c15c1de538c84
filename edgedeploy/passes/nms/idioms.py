"""What exporters write around NonMaxSuppression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from edgedeploy.custom.detection import NMS_OPS
from edgedeploy.graph import Graph, Node, Value, traits
from edgedeploy.graph.core import with_subgraphs

_ROW_MOVES = traits.RESHAPING | traits.GATHERING | {"Expand", "Slice", "Transpose"}


@dataclass(frozen=True)
class ClassShift:
    """`boxes + labels * step`, which moves each class's boxes so far apart that one NMS serves all the classes.

    FP16 cannot hold the sum: at 80 classes of 640 pixels, it is only good to 32 pixels.
    """

    boxes: Value
    labels: Value
    integers: Value  # the tensor whose numbers the labels hold
    nodes: tuple[Node, ...]  # those that compute the large numbers


def _before(value: Value, *ops: str) -> Value:
    while node := value.made_by(*ops):
        value = node.inputs[0]
    return value


def width(value: Value) -> int | None:
    last = value.known_dims[-1] if value.known_dims else None
    return last if isinstance(last, int) else None


def column_taken(node: Node) -> int | None:
    """The one column of a table that a node takes."""
    if node.op not in ("Gather", "Slice") or any(each.const is None for each in node.inputs[1:]):
        return None
    table = node.inputs[0]
    if not width(table):
        return None
    if node.op == "Gather":
        takes_one = node.attrs["axis"] == table.rank - 1 and node.inputs[1].size == 1
        return node.inputs[1].ints()[0] if takes_one else None
    starts = dict(zip(node.inputs[3].ints(), node.inputs[1].ints(), strict=True))
    return starts.get(table.rank - 1) if width(node.output) == 1 else None


def _integers(value: Value) -> Value | None:
    """The integer tensor whose numbers a float tensor holds, even as one column of a table."""
    column = None
    while value.is_float:
        node = value.node
        if node is None or node.op not in (*_ROW_MOVES, "Cast", "Concat"):
            return None
        if node.op != "Concat":
            column = column_taken(node) if column is None else column
            value = node.inputs[0]
            continue
        if column is None or value.known_dims is None or node.attrs["axis"] != value.rank - 1:
            return None
        for value in node.inputs:
            if column < (width(value) or 0):
                break
            column -= width(value) or 0
        column = None if width(value) == 1 else column
    return value


def _labels(shift: Value) -> tuple[Value, tuple[Node, ...]]:
    """`shift` without its factor, and the node that applies that."""
    shift = _before(shift, *traits.RESHAPING, "Expand", "Tile")
    if product := shift.made_by("Mul"):
        for labels, factor in (product.inputs, product.inputs[::-1]):
            if factor.is_static and factor.size == 1 and (factor.const is None or factor.const.item() >= 1):
                return _before(labels, "Expand", "Tile"), (product,)
    return shift, ()


def class_shift(node: Node) -> ClassShift | None:
    total = _before(node.inputs[0], *traits.RESHAPING).made_by("Add")
    if total is None or node.attrs["center_point_box"]:
        return None
    for boxes, shift in (total.inputs, total.inputs[::-1]):
        labels, nodes = _labels(shift)
        if width(boxes) != 4 or labels.known_dims is None or not (source := _integers(labels)):
            continue
        rows, own = (
            [size if isinstance(size, int) else None for size in dims if size != 1]
            for dims in (boxes.dims[:-1], labels.dims)
        )
        if rows == own:
            return ClassShift(boxes, labels, source, (*nodes, total))
    return None


def suppresses(node: Node) -> bool:
    """Whether it is NMS, or has NMS in a branch: torchvision skips it with an If when there are no boxes."""
    return any(each.op in NMS_OPS for each in with_subgraphs([node]))


def rows_read(graph: Graph, value: Value, outside: Mapping[Value, int | None]) -> int | None:
    """The `n` of `keep[:n]`, if nothing else reads the result. PyTorch's NMS has no limit of its own.

    `outside` holds the answer for the results of a branch.
    """
    while (user := graph.only_use(value)) and all(each.const is not None for each in user.inputs[1:]):
        if user.op == "Slice" and len(user.inputs) == 5 and user.inputs[3].ints() == [0]:
            start, end, _, stride = (each.ints()[0] for each in user.inputs[1:])
            return end if start == 0 and stride == 1 and end > 0 else None
        keeps_rows = user.op in ("Cast", *traits.RESHAPING) or (
            user.op in ("Gather", "Slice") and column_taken(user) is not None
        )
        dims = user.output.known_dims
        if (
            not keeps_rows
            or not dims
            or isinstance(dims[0], int)
            or (user.op in traits.RESHAPING and value.dims[1:] not in ((), (1,)))
        ):
            return None
        value = user.output
    return None if graph.uses(value) else outside.get(value)
