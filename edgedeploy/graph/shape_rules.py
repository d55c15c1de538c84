"""Shape inference for the operators where ONNX's own is slow, or forgets what is known."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from edgedeploy.graph import schemas, traits
from edgedeploy.graph.core import BOOL, FLOAT, Axis, Dim, DType, Node, show_dims
from edgedeploy.graph.sizes import items_of, product, quotient, slice_range
from edgedeploy.support.errors import ModelError

Sketch = tuple[DType, tuple[Dim | None, ...] | None]  # None where a size, or the rank, is still open


def invalid(node: Node, cause: str) -> ModelError:
    given = ", ".join(f"{value.dtype}{show_dims(value.known_dims)}" for value in node.inputs[:6])
    return ModelError(
        "invalid-node",
        f"{node.label} cannot take its inputs ({given}): {cause}",
        "check the input shapes in the recipe; if they are right, export the model again",
    )


def _broadcast(node: Node, shapes: Sequence[Sequence[Dim | None] | None]) -> tuple[Dim | None, ...] | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result: list[Dim | None] = []
    for sizes in itertools.zip_longest(*map(reversed, known), fillvalue=1):
        wide = {size for size in sizes if size != 1}
        fixed = [size for size in wide if isinstance(size, int)]
        if len(fixed) > 1:
            raise invalid(node, "their shapes do not broadcast")
        result.append(fixed[0] if fixed else 1 if not wide else wide.pop() if len(wide) == 1 else None)
    return tuple(reversed(result))


def _elementwise(node: Node) -> list[Sketch]:
    inputs = node.inputs
    data = inputs[1:] if node.op == "Where" else inputs[:1] if node.op == "Pow" else inputs
    if any(value.dtype != data[0].dtype for value in data):
        raise invalid(node, "their types differ")
    dtype = BOOL if node.op in traits.COMPARISONS or node.op in ("IsInf", "IsNaN") else data[0].dtype
    if node.op == "Cast":
        dtype = schemas.numpy_type(node.attrs["to"])
    if len(inputs) == 1 or node.op == "Clip":
        return [(dtype, inputs[0].known_dims)]
    return [(dtype, _broadcast(node, [value.known_dims for value in inputs]))]


def _reshape(node: Node) -> list[Sketch]:
    x, shape = node.inputs
    wanted = items_of(shape)
    if wanted is None:
        return [(x.dtype, None)]
    dims = list(wanted)
    for axis, size in enumerate(wanted):
        if size == 0 and not node.attrs["allowzero"]:
            if x.known_dims is not None and axis >= x.rank:
                raise invalid(node, f"there is no axis {axis} to copy")
            dims[axis] = None if x.known_dims is None else x.dims[axis]
    open_axes = [axis for axis, size in enumerate(dims) if size is None or size == -1]
    dims = [None if axis in open_axes else size for axis, size in enumerate(dims)]
    if len(open_axes) == 1 and x.known_dims is not None:
        dims[open_axes[0]] = quotient(x.dims, [size for size in dims if size is not None])
    if x.is_static and all(isinstance(size, int) for size in wanted) and product(dims) != x.size:
        raise invalid(node, f"{x.size} values do not fill the shape {show_dims(wanted)}")
    return [(x.dtype, tuple(dims))]


def _expand(node: Node) -> list[Sketch]:
    x, shape = node.inputs
    return [(x.dtype, _broadcast(node, [x.known_dims, items_of(shape)]))]


def _constant_of_shape(node: Node) -> list[Sketch]:
    fill = node.attribute("value")
    return [(FLOAT if fill is None else fill.dtype, items_of(node.inputs[0]))]


def _tile(node: Node) -> list[Sketch]:
    x, repeats = node.inputs
    times = items_of(repeats)
    if times is None or x.known_dims is None:
        return [(x.dtype, None if x.known_dims is None else (None,) * x.rank)]
    if len(times) != x.rank:
        raise invalid(node, "it needs one repeat count for each axis")
    return [(x.dtype, tuple(product(pair) for pair in zip(x.dims, times, strict=True)))]


def _range(node: Node) -> list[Sketch] | None:
    start, limit, step = (items_of(value) for value in node.inputs)
    if start == (0,) and step == (1,) and limit and isinstance(limit[0], Axis):
        return [(node.inputs[0].dtype, limit)]
    if all(value.const is not None for value in node.inputs):
        first, last, delta = (value.array.item() for value in node.inputs)
        if delta == 0:
            raise invalid(node, "its step is 0")
        span = node.inputs[0].dtype.type(last - first).item()
        return [(node.inputs[0].dtype, (max(math.ceil(span / delta), 0),))]
    return [(node.inputs[0].dtype, (None,))]


def _slice(node: Node) -> list[Sketch] | None:
    """ONNX's own inference forgets every size as soon as one bound is unknown."""
    x = node.inputs[0]
    if x.known_dims is None:
        return [(x.dtype, None)]
    starts, ends = items_of(node.inputs[1]), items_of(node.inputs[2])
    given_axes, given_steps = node.optional(3), node.optional(4)
    if starts is None or ends is None or (given_axes is not None and given_axes.const is None):
        return [(x.dtype, (None,) * x.rank)]
    axes = given_axes.ints() if given_axes else range(len(starts))
    steps = (items_of(given_steps) if given_steps else None) or (1,) * len(starts)
    dims: list[Dim | None] = list(x.dims)
    if not len(axes) == len(starts) == len(ends) == len(steps) or any(not -x.rank <= axis < x.rank for axis in axes):
        raise invalid(node, "its starts, ends, axes and steps do not fit")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = dims[axis]
        if isinstance(size, int) and isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
            dims[axis] = len(slice_range(size, start, end, step))
        elif start == 0 and step == 1 and (end == size or (isinstance(end, int) and end >= 2**31 - 1)):
            dims[axis] = size
        else:
            dims[axis] = None
    return [(x.dtype, tuple(dims))]


def _resize(node: Node) -> list[Sketch] | None:
    x, sizes = node.inputs[0], node.optional(3)
    if x.known_dims is None or "axes" in node.attrs or node.attrs["keep_aspect_ratio_policy"] != "stretch":
        return None
    if sizes is not None:
        return [(x.dtype, items_of(sizes) or (None,) * x.rank)]
    scales = node.optional(2)
    if scales is None or scales.const is None or x.is_static or scales.size != x.rank:
        return None
    dims = [
        int(np.float32(dim) * scale) if isinstance(dim, int) else product([dim, int(scale)]) if scale % 1 == 0 else None
        for dim, scale in zip(x.dims, scales.const, strict=True)
    ]
    return [(x.dtype, tuple(dims))]


def _concat(node: Node) -> list[Sketch] | None:
    """Keeps the axes that are not joined, even where the inputs call them by different names."""
    if all(value.is_static for value in node.inputs) or any(value.known_dims is None for value in node.inputs):
        return None
    if len({value.rank for value in node.inputs}) > 1:
        raise invalid(node, "their ranks differ")
    columns = list(zip(*(value.dims for value in node.inputs), strict=True))
    dims: list[Dim | None] = [next((d for d in column if isinstance(d, int)), column[0]) for column in columns]
    joined = columns[node.attrs["axis"]]
    fixed = [size for size in joined if isinstance(size, int)]
    dims[node.attrs["axis"]] = sum(fixed) if len(fixed) == len(joined) else None
    return [(node.inputs[0].dtype, tuple(dims))]


def _conv_transpose(node: Node) -> list[Sketch] | None:
    """ONNX's own inference drops the axes that `output_shape` makes smaller than the input."""
    x, weights = node.inputs[:2]
    if "output_shape" not in node.attrs or x.known_dims is None or not weights.is_static:
        return None
    return [(x.dtype, (x.dims[0], weights.dim(1) * node.attrs["group"], *node.attrs["output_shape"][2 - x.rank :]))]


SHAPE_RULES: dict[str, Callable[[Node], list[Sketch] | None]] = {
    **dict.fromkeys(traits.ELEMENTWISE, _elementwise),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "ConvTranspose": _conv_transpose,
    "Expand": _expand,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Tile": _tile,
}
