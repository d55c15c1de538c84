"""The types and shapes of a node's outputs."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from edgedeploy.errors import ModelError
from edgedeploy.graph import schemas
from edgedeploy.graph.core import BOOL, FLOAT, Axis, Dim, Dims, DType, Node, TensorType, Value, show_dims

Sketch = tuple[DType, tuple[Dim | None, ...] | None]  # None where a size, or the rank, is still open

SMALL = 64  # elements of a constant that inference may read
DATA_DEPENDENT = frozenset(
    {
        "Compress",
        "If",
        "ImageDecoder",
        "Loop",
        "NonMaxSuppression",
        "NonZero",
        "Scan",
        "StringNormalizer",
        "StringSplit",
        "Unique",
    }
)
# The inputs whose values decide the outputs' shapes.
SHAPE_OPERANDS: dict[str, tuple[int, ...]] = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unpack": (1,),
    "Unsqueeze": (1,),
    **dict.fromkeys(schemas.REDUCTIONS, (1,)),
}

_serial = itertools.count()


def invalid(node: Node, cause: str) -> ModelError:
    given = ", ".join(f"{value.dtype}{show_dims(value.known_dims)}" for value in node.inputs[:6])
    return ModelError(
        "invalid-node",
        f"{node.label} cannot take its inputs ({given}): {cause}",
        "check the input shapes in the recipe; if they are right, export the model again",
    )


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
    dtype = BOOL if node.op in schemas.COMPARISONS or node.op in ("IsInf", "IsNaN") else data[0].dtype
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


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that Slice takes. Unlike Python, it clamps a backward start to the first element."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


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


_OWN: dict[str, Callable[[Node], list[Sketch] | None]] = {
    **dict.fromkeys(schemas.ELEMENTWISE, _elementwise),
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


def _by_onnx(node: Node, count: int, known: schemas.Schema) -> list[Sketch] | None:
    names = ["" if value is None else f"i{index}" for index, value in enumerate(node.operands)]
    given = {name: value for name, value in zip(names, node.operands, strict=True) if value is not None}
    results = [f"o{index}" for index in range(count)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            known.native,
            schemas.node_proto(node.op, names, results, node.attrs, known),
            {name: schemas.type_proto(value.dtype, value.known_dims) for name, value in given.items()},
            {n: numpy_helper.from_array(v.const) for n, v in given.items() if v.const is not None and v.size <= SMALL},
            opset_imports=[onnx.helper.make_opsetid("", schemas.NEWEST)],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise invalid(node, str(error).rpartition("Error] ")[2].strip().splitlines()[0]) from None
    if not all(name in inferred and inferred[name].tensor_type.elem_type for name in results):
        return None
    axes = {schemas.symbol(axis.name, axis.factor): axis for axis in _axes(node.inputs)}
    sketches: list[Sketch] = []
    for tensor in (inferred[name].tensor_type for name in results):
        dims = tuple(
            dim.dim_value if dim.HasField("dim_value") else axes.get(dim.dim_param) for dim in tensor.shape.dim
        )
        if any(isinstance(dim, int) and dim < 0 for dim in dims):
            raise invalid(node, "they are too small for it")
        sketches.append((schemas.numpy_type(tensor.elem_type), dims if tensor.HasField("shape") else None))
    return sketches


def _axes(values: Iterable[Value]) -> list[Axis]:
    return [dim for value in values for dim in value.known_dims or () if isinstance(dim, Axis)]


def _shape_operands(node: Node) -> list[Value]:
    operands = (node.optional(index) for index in SHAPE_OPERANDS.get(node.op, ()))
    return [value for value in operands if value is not None and value.const is None]


def _by_running(node: Node, count: int) -> list[Sketch] | None:
    """Where only the inputs' shapes decide the outputs' shapes, one run on zeros shows them."""
    if node.op in DATA_DEPENDENT or _shape_operands(node) or not all(value.is_static for value in node.inputs):
        return None
    from edgedeploy.graph.kernels import CannotRun, run_node

    arrays = [None if v is None else np.zeros(v.shape, v.dtype) if v.const is None else v.const for v in node.operands]
    try:
        return [(result.dtype, result.shape) for result in run_node(node, arrays, count)]
    except CannotRun:
        return None


def _new_axis(node: Node) -> Axis:
    """An axis that appears at this node, blamed on the place where sizes first stopped being known."""
    name = f"?{next(_serial)}"
    operands = _shape_operands(node)
    inherited = _axes(node.inputs) + [item for v in operands for item in v.items or () if isinstance(item, Axis)]
    inherited += [axis for value in operands if value.items is None for axis in _measured(value) or ()]
    if earlier := next((axis for axis in inherited if axis.from_data), None):
        return Axis(name, cause=earlier.cause, from_data=True)
    if inherited and node.op not in DATA_DEPENDENT and all(_measured(value) is not None for value in operands):
        return Axis(name, cause=inherited[0].cause)
    return Axis(name, cause=node.label, from_data=True)


def _measured(value: Value) -> list[Axis] | None:
    """The axes that a value is computed from, or None if it depends on the content of a tensor."""
    axes, stack, seen = [], [value], {value}
    while stack:
        node = stack.pop().node
        if node is None:
            return None
        if node.op in ("Shape", "Size"):
            axes += _axes(node.inputs)
            continue
        fresh = [operand for operand in node.inputs if operand.const is None and operand not in seen]
        seen.update(fresh)
        stack += fresh
    return axes


def infer(node: Node, count: int, declared: Sequence[Sketch | None] = ()) -> list[TensorType]:
    """`declared` is what the source says of the outputs, and serves only where nothing else can tell."""
    if node.custom:
        return list(node.custom.infer(node.inputs, node.attrs))
    own, known = _OWN.get(node.op), schemas.schema(node.op)
    sketches = own(node) if own else None
    if sketches is None and known and node.op not in ("If", "Loop", "Scan"):
        sketches = _by_onnx(node, count, known)
    if sketches is None or any(dims is None or None in dims for _, dims in sketches):
        sketches = _by_running(node, count) or sketches
    if sketches is None:
        fallback: Sketch = (node.inputs[0].dtype if node.inputs else FLOAT, None)
        sketches = [(declared[index] if index < len(declared) else None) or fallback for index in range(count)]
    return [(dtype, _named(node, dims)) for dtype, dims in sketches]


def _named(node: Node, dims: tuple[Dim | None, ...] | None) -> Dims | None:
    return None if dims is None else tuple(_new_axis(node) if dim is None else dim for dim in dims)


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
