"""A model's outputs, as a task's `decode` finds its numbers in them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgedeploy.graph import FLOAT, Axis, Builder, Value, placeholder
from edgedeploy.graph.core import Array
from edgedeploy.standalone.transform import Size
from edgedeploy.tasks.task import Misfit, Source, columns_of, names_of

Shape = tuple[int, ...]
Anchors = Sequence[Sequence[tuple[float, float]]]


@dataclass(frozen=True)
class Table:
    """A tensor, and the shape that it had in one run. That shows the sizes which the graph leaves open."""

    value: Value
    shape: Shape

    def reshaped(self, op: Builder, sizes: Shape) -> Table:
        """As in ONNX, 0 keeps an axis and -1 takes the rest."""
        shape = tuple(size or self.shape[axis] for axis, size in enumerate(sizes))
        return Table(op.Reshape(self.value, sizes), shape)


@dataclass(frozen=True)
class Outputs:
    op: Builder
    tables: Mapping[str, Table]
    size: Size | None  # of the frame
    read: dict[str, None] = field(default_factory=dict)  # the names of those that were asked for

    @staticmethod
    def like(op: Builder, ports: Iterable[tuple[str, np.dtype[Any], Shape]], size: Size | None) -> Outputs:
        """Placeholders with every axis open, since a batch or a list of detections may differ in the next run."""
        tables = {
            name: Table(placeholder(name, dtype, [Axis(f"{name}:{axis}") for axis in range(len(shape))]), shape)
            for name, dtype, shape in ports
        }
        return Outputs(op, tables, size)

    def named(self, given: Source) -> list[Table]:
        names = names_of(given, list(self.tables))
        self.read.update(dict.fromkeys(names))
        return [self.tables[name] for name in names]

    @staticmethod
    def axis_of(shape: Shape, axis: int | None, is_picture: bool) -> int | None:
        """That of the columns. Where no `axis` says so, that of a picture is told by its shape."""
        if axis is None and is_picture and len(shape) == 4:
            is_square = (shape[1] == shape[2]) != (shape[2] == shape[3])
            return 1 if (shape[2] == shape[3] if is_square else shape[1] < shape[3]) else -1
        return axis

    def moved(self, table: Table, axis: int | None, *, is_picture: bool = False) -> Table:
        """With its columns last."""
        shape, axis = table.shape, self.axis_of(table.shape, axis, is_picture)
        if axis is None:
            return table
        if not -len(shape) <= axis < len(shape):
            raise Misfit(f"its axis is {axis}, and an output is {list(shape)}")
        rest = [size for index, size in enumerate(shape) if index != axis % len(shape)]
        return Table(self.op.move_axis(table.value, axis, -1), (*rest, shape[axis]))

    def planes(self, given: Source, axis: int | None, count: int | None = None) -> Table:
        """[images, columns, height, width], of an output that is a map or several."""
        table = self.named(given)[0]
        if not 2 <= len(table.shape) <= 4:
            raise Misfit(f"a map needs a height and a width, and the output is {list(table.shape)}")
        if len(table.shape) > 3 or axis is not None:
            table = self.moved(table, axis, is_picture=True)
        else:
            table = table.reshaped(self.op, (*[0] * len(table.shape), 1))
        if len(table.shape) < 3:
            raise Misfit(f"beside its axis {axis}, the output has no height and width")
        found = self.columns(table, given, count)
        batched = found if len(found.shape) == 4 else Table(self.op.Unsqueeze(found.value, [0]), (1, *found.shape))
        images, height, width, columns = batched.shape
        return Table(self.op.move_axis(batched.value, 3, 1), (images, columns, height, width))

    def one_map(self, given: Source, axis: int | None) -> Value:
        """[images, height, width]"""
        planes = self.planes(given, axis)
        if planes.shape[1] > 1:
            raise Misfit(f"its output holds {planes.shape[1]} maps", "choose one, as in map: {first: 0, count: 1}")
        return self.op.Squeeze(planes.value, [1])

    def flat(self, given: Source) -> Table:
        """[images, numbers]. Its columns count along all that one image has."""
        table = self.named(given)[0]
        images, *rest = table.shape if len(table.shape) > 1 else (1, *table.shape)
        value = self.op.Reshape(table.value, [-1, math.prod(rest)])
        return self.columns(Table(value, (images, math.prod(rest))), given)

    def columns(self, table: Table, given: Source, count: int | None = None) -> Table:
        """Those that a field names, as floats, activated. A softmax covers a background class too."""
        op, spec, width = self.op, columns_of(given), table.shape[-1]
        count = spec.count or count
        end = width - spec.background_last if count is None else spec.first + count
        if not spec.first < end <= width - spec.background_last:
            last = max(end, spec.first + 1) - 1 + spec.background_last
            raise Misfit(f"it reads column {last} of an output that has {width} along its axis")
        start, stop = spec.first, end
        if spec.activation == "softmax":
            start, stop = 0 if spec.first == 1 and end == width else spec.first, end + spec.background_last
        x = (op.cast(op.slice(table.value, -1, start, stop), FLOAT) - float(spec.zero_point)) * spec.scale
        if spec.activation == "softmax" and stop - start > 1:
            x = op.slice(op.Softmax(x, axis=-1), -1, spec.first - start, end - start)
        elif spec.activation != "none":  # a single logit is one against 0
            x = op.Sigmoid(x)
        return Table(x if spec.power == 1 else op.Pow(op.Relu(x), spec.power), (*table.shape[:-1], end - spec.first))


class Rows:
    """A detector's outputs, with a row for each candidate: grid by grid, then anchor by anchor, then line by line.

    `anchors` is None where the outputs are no grids.
    """

    def __init__(self, outputs: Outputs, boxes: Source, axis: int | None, anchors: Anchors | None) -> None:
        self._outputs, self._axis, self._anchors = outputs, axis, anchors
        self.frame = outputs.size
        self._boxes = [self._laid_out(table, index).shape for index, table in enumerate(outputs.named(boxes))]

    def _laid_out(self, table: Table, index: int) -> Table:
        op, table = self._outputs.op, self._outputs.moved(table, self._axis, is_picture=self._anchors is not None)
        if len(table.shape) != 4 or index >= len(self._anchors or ()):
            return table
        (images, down, across, channels), anchors = table.shape, len((self._anchors or ())[index])
        if channels % anchors:
            raise Misfit(f"{anchors} anchors cannot share the {channels} channels of a grid")
        apart = op.Reshape(table.value, [0, down, across, anchors, channels // anchors])
        return Table(op.move_axis(apart, 3, 1), (images, anchors, down, across, channels // anchors))

    def field(self, given: Source, count: int | None = None) -> Value:
        """[images, rows, columns]"""
        op, tables, parts = self._outputs.op, self._outputs.named(given), []
        if len(tables) != len(self._boxes):
            raise Misfit(f"its boxes are in {len(self._boxes)} outputs, so each other key must name as many")
        for index, (table, boxes) in enumerate(zip(tables, self._boxes, strict=True)):
            images, rows = boxes[0] if len(boxes) > 2 else 1, math.prod(boxes[:-1])
            is_one_column = math.prod(table.shape) == rows if rows else len(table.shape) < len(boxes)
            laid = table if is_one_column else self._laid_out(table, index)
            width = 1 if is_one_column else laid.shape[-1]
            if math.prod(laid.shape) != rows * width:
                name = names_of(given, list(self._outputs.tables))[index]
                raise Misfit(f"there are {rows // images} boxes, and '{name}' is {list(table.shape)}")
            has_batch = len(boxes) > 2 and len(laid.shape) > 1 and laid.shape[0] == images
            parts.append(Table(op.Reshape(laid.value, [0 if has_batch else images, -1, width]), (width,)))
        if len({part.shape for part in parts}) > 1:
            raise Misfit("the outputs of its grids differ in their number of columns")
        return self._outputs.columns(
            Table(op.Concat(*(p.value for p in parts), axis=1), parts[0].shape), given, count
        ).value

    def layouts(self, given: Source) -> dict[str, tuple[int, int]]:
        """For each output of a field: the axis that holds the columns, and how many a row has."""
        found = {}
        for index, name in enumerate(names_of(given, list(self._outputs.tables))):
            table = self._outputs.tables[name]
            axis = self._outputs.axis_of(table.shape, self._axis, self._anchors is not None)
            found[name] = (-1 if axis is None else axis) % len(table.shape), self._laid_out(table, index).shape[-1]
        return found

    def columns_from_boxes(self, boxes: Source, others: Iterable[Source]) -> int:
        """How many columns lie from the first of the boxes to the next field, or to the end."""
        names, first = list(self._outputs.tables), columns_of(boxes).first
        starts = (columns_of(each).first for each in others if each and names_of(each, names) == names_of(boxes, names))
        return min((each for each in starts if each > first), default=self._boxes[0][-1]) - first

    def cells(self, strides: Sequence[int], is_interleaved: bool) -> list[Array]:
        """For each row, as (across, down): its cell, and the normalised sizes of a cell and of its anchor.

        Where there are no anchors, the cell stands for one. `is_interleaved` says that a list goes cell by cell.
        """
        size, anchors = self._outputs.size, self._anchors
        rows, is_list = sum(math.prod(shape[1:-1] or shape[:-1]) for shape in self._boxes), len(self._boxes[0]) < 4
        if size is None and (strides or anchors):
            raise Misfit("its grid counts in pixels, and no input is a picture")
        if strides and size:
            grids = [(-(-size[0] // stride), -(-size[1] // stride)) for stride in strides]
        elif all(len(shape) > 3 for shape in self._boxes):
            grids = [(shape[-2], shape[-3]) for shape in self._boxes]
        else:
            raise Misfit("its boxes are a list, so its grid needs 'strides'")
        if anchors and len(anchors) != len(grids):
            raise Misfit(f"it has anchors for {len(anchors)} grids, and there are {len(grids)}")
        blocks = []
        for index, (across, down) in enumerate(grids):
            cell = np.divide(strides[index], size) if strides and size else (1 / across, 1 / down)
            units = np.divide(anchors[index], size or 1) if anchors else [cell]
            place = np.indices((down, across)).reshape(2, -1)[::-1].T
            parts = [np.hstack([place, np.tile([*cell, *unit], (len(place), 1))]) for unit in units]
            blocks.append(np.stack(parts, int(is_interleaved and is_list)).reshape(-1, 6))
        cells = np.vstack(blocks).astype(FLOAT)
        if rows % len(cells) or (is_interleaved and rows != len(cells)):
            raise Misfit(f"its grids have {len(cells)} cells, and there are {rows} boxes")
        return np.hsplit(np.tile(cells, (rows // len(cells), 1)), 3)
