"""Finds the numbers that a task names in a model's outputs, as tables with a row for each candidate."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgedeploy.standalone.boxes import Array

if TYPE_CHECKING:
    from edgedeploy.graph.core import Tensors
    from edgedeploy.tasks.task import Columns, Task

    Field = str | Columns | None

FrameSize = tuple[int, int]  # width, height


class Misfit(ValueError):
    """The task does not describe these outputs."""


class UnknownOutput(Misfit):
    """Its argument is the name."""


class Whole(NamedTuple):
    """What a bare name stands for."""

    output: str | None
    first: int = 0
    count: int | None = None  # type: ignore[assignment]
    activation: str = "none"
    power: float = 1.0
    background_last: bool = False
    scale: float = 1.0
    zero_point: int = 0


class Cells(NamedTuple):
    """For each row, as (across, down)."""

    place: Array
    counts: Array  # of the cells in its grid
    unit: Array  # its anchor, or else its cell, as shares of the frame


def columns_of(given: "Field") -> "Columns | Whole":
    return Whole(given) if given is None or isinstance(given, str) else given


def names_of(given: "Field", names: Sequence[str]) -> list[str]:
    output = columns_of(given).output or names[0]
    wanted = [output] if isinstance(output, str) else list(output)
    for name in wanted:
        if name not in names:
            raise UnknownOutput(name)
    return wanted


def read(outputs: "Tensors", given: "Field") -> Array:
    return np.asarray(outputs[names_of(given, list(outputs))[0]])


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def column_span(given: "Field", width: int, count: int | None = None) -> tuple[range, range]:
    """The field's columns, and those that a softmax covers: a background class's too."""
    spec = columns_of(given)
    count = spec.count or count
    end = width - spec.background_last if count is None else spec.first + count
    if not spec.first < end <= width - spec.background_last:
        last = max(end, spec.first + 1) - 1 + spec.background_last
        raise Misfit(f"it reads column {last} of an output that has {width} along its axis")
    start = 0 if spec.first == 1 and end == width else spec.first
    return range(spec.first, end), range(start, end + spec.background_last)


def take(table: Array, given: "Field", count: int | None = None) -> Array:
    """The columns of a table whose last axis holds them, activated."""
    spec, (own, covered) = columns_of(given), column_span(given, table.shape[-1], count)
    span = covered if spec.activation == "softmax" else own
    part = (table[..., span.start : span.stop].astype("float64") - spec.zero_point) * spec.scale
    if spec.activation == "softmax":
        powers = np.exp(part - part.max(-1, keepdims=True))
        part = (powers / powers.sum(-1, keepdims=True))[..., own.start - span.start : own.stop - span.start]
    elif spec.activation == "sigmoid":
        part = sigmoid(part)
    return part if spec.power == 1 else np.maximum(part, 0) ** spec.power


def column_axis(task: "Task", shape: Sequence[int], planar: bool = False) -> int:
    """`planar` says that a rank-4 tensor is a picture, in either layout."""
    axis = task.axis
    if axis is None and planar and len(shape) == 4:
        square = (shape[1] == shape[2]) != (shape[2] == shape[3])
        return 1 if (shape[2] == shape[3] if square else shape[1] < shape[3]) else -1
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise Misfit(f"its axis is {axis}, and an output is {list(shape)}")
    return -1 if axis is None else axis


def columns_last(task: "Task", array: Array, planar: bool = False) -> Array:
    return np.moveaxis(array, column_axis(task, array.shape, planar), -1)


def _laid_out(task: "Task", array: Array, index: int) -> Array:
    """Output number `index` of a field, with its columns last, and an axis for its anchors where it has any."""
    table = columns_last(task, array, planar=bool(task.grid))
    if table.ndim != 4 or not task.grid or index >= len(task.grid.anchors):
        return table
    anchors = len(task.grid.anchors[index])
    if table.shape[-1] % anchors:
        raise Misfit(f"{anchors} anchors cannot share the {table.shape[-1]} channels of a grid")
    return np.moveaxis(table.reshape(*table.shape[:3], anchors, -1), 3, 1)


def box_parts(task: "Task", outputs: "Tensors") -> list[Array]:
    names = names_of(task.boxes, list(outputs))
    return [_laid_out(task, np.asarray(outputs[name]), index) for index, name in enumerate(names)]


def table_of(task: "Task", outputs: "Tensors", given: "Field", parts: Sequence[Array]) -> Array:
    """[images, rows, columns]. `parts` are the `box_parts`, whose rows it must have."""
    names, tables = names_of(given, list(outputs)), []
    if len(names) != len(parts):
        raise Misfit(f"its boxes are in {len(parts)} outputs, so each other key must name as many")
    for index, (name, boxes) in enumerate(zip(names, parts, strict=False)):
        images, count = boxes.shape[0] if boxes.ndim > 2 else 1, int(np.prod(boxes.shape[:-1]))
        array = np.asarray(outputs[name])
        table = array[..., None] if count and array.size == count else _laid_out(task, array, index)
        if table.size != count * table.shape[-1]:
            raise Misfit(f"there are {count // images} boxes, and '{name}' is {list(array.shape)}")
        tables.append(table.reshape(images, count // images, table.shape[-1]))
    if len({table.shape[-1] for table in tables}) > 1:
        raise Misfit(f"the outputs {', '.join(names)} differ in their number of columns")
    return np.concatenate(tables, 1)


def cells_of(task: "Task", parts: Sequence[Array], size: FrameSize | None) -> Cells:
    """Rows come grid by grid, then anchor by anchor, then line by line."""
    grid, rows = task.grid, sum(int(np.prod(part.shape[1:-1] or part.shape[:-1])) for part in parts)
    assert grid
    if size is None and (grid.strides or grid.anchors):
        raise Misfit("its grid counts in pixels, and no input is a picture")
    if grid.strides and size:
        grids = [(-(-size[0] // stride), -(-size[1] // stride)) for stride in grid.strides]
    elif all(part.ndim > 3 for part in parts):
        grids = [(part.shape[-2], part.shape[-3]) for part in parts]
    else:
        raise Misfit("its boxes are a list, so its grid needs 'strides'")
    if grid.anchors and len(grid.anchors) != len(grids):
        raise Misfit(f"it has anchors for {len(grid.anchors)} grids, and there are {len(grids)}")
    blocks = []
    for index, (across, down) in enumerate(grids):
        units = np.divide(grid.anchors[index], size or 1) if grid.anchors else [(1 / across, 1 / down)]
        place = np.indices((down, across)).reshape(2, -1)[::-1].T
        blocks += [np.hstack([place, np.tile([across, down, *unit], (len(place), 1))]) for unit in units]
    cells = np.vstack(blocks)
    if rows % len(cells):
        raise Misfit(f"its grids have {len(cells)} cells, and there are {rows} boxes")
    return Cells(*np.hsplit(np.tile(cells, (rows // len(cells), 1)), 3))
