"""One spelling for each node, and no node that does nothing. Every step here is exact.

After it, and as far as shapes and constants are known: axes are not negative; Squeeze, Unsqueeze and Flatten are
Reshape; reductions, Slice, Split and Pad spell out their axes, bounds and sizes; convolutions and pools have explicit
pads, strides, dilations and kernel_shape; and Resize has no empty operand.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from edgedeploy.graph import traits
from edgedeploy.graph.core import INT64, Axis, Dim, Node, Value, constant
from edgedeploy.graph.shape_rules import invalid
from edgedeploy.graph.sizes import items_of, slice_range

if TYPE_CHECKING:
    from edgedeploy.graph.builder import Builder

Operands = list[Value | None]
Attrs = dict[str, Any]

# Operators whose `axis` counts along the first input.
_AXIS_OPS = frozenset(
    """ArgMax ArgMin Compress Concat Flatten Gather GatherElements Hardmax LayerNormalization LogCumSumExp LogSoftmax
    LpNormalization RMSNormalization ScatterElements Softmax Split TopK Unique""".split()  # noqa: SIM905
)
_WINDOWED = frozenset({"AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool"})


def _ints(values: Sequence[int]) -> Value:
    return constant(list(values), INT64)


def _spell_window(op: str, x: Value, operands: Operands, attrs: Attrs) -> None:
    spatial = x.rank - 2
    weights = operands[1] if op.startswith("Conv") else None
    if weights is not None and weights.is_static:
        attrs["kernel_shape"] = weights.shape[2:]
    if "kernel_shape" not in attrs:
        return
    attrs.setdefault("strides", (1,) * spatial)
    attrs.setdefault("dilations", (1,) * spatial)
    mode = attrs["auto_pad"] or "NOTSET"
    if mode == "VALID" and attrs.get("ceil_mode"):
        attrs["ceil_mode"] = 0  # by the standard's formula, a VALID window never hangs over the edge
    if mode in ("NOTSET", "VALID"):
        if "output_shape" not in attrs:
            attrs.update(auto_pad="NOTSET", pads=(mode == "NOTSET" and attrs.get("pads")) or (0,) * 2 * spatial)
        return
    axes = list(zip(x.dims[2:], attrs["kernel_shape"], attrs["strides"], attrs["dilations"], strict=False))
    if op == "ConvTranspose" or any(isinstance(size, Axis) and stride > 1 for size, _, stride, _ in axes):
        return
    totals = [
        max((kernel - 1) * dilation + 1 - ((size % stride if isinstance(size, int) else 0) or stride), 0)
        for size, kernel, stride, dilation in axes
    ]
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    attrs.update(auto_pad="NOTSET", pads=tuple(small + large if mode == "SAME_UPPER" else large + small))
    if "ceil_mode" in attrs:
        attrs["ceil_mode"] = 0


def _cut_overhang(x: Value, attrs: Attrs) -> None:
    """A pool whose window is larger than its input, as EfficientNet writes a global one, reads only what is there."""
    spatial, kernel = x.rank - 2, list(attrs["kernel_shape"])
    for axis, (size, stride) in enumerate(zip(x.dims[2:], attrs["strides"], strict=False)):
        room = size + sum(attrs["pads"][axis::spatial]) if isinstance(size, int) else kernel[axis]
        if kernel[axis] - stride < room < kernel[axis]:
            kernel[axis] = room
    attrs["kernel_shape"] = tuple(kernel)


def _spell_slice(x: Value, operands: Operands) -> None:
    operands += [None] * (5 - len(operands))
    first = operands[1]
    if first is None or not first.is_static:
        return
    operands[3] = operands[3] or constant(np.arange(first.size), first.dtype)
    operands[4] = operands[4] or constant(np.ones(first.size), first.dtype)
    bounds = [value.ints() for value in operands[1:] if value and value.const is not None]
    if len(bounds) < 4 or len(set(map(len, bounds))) > 1 or any(not -x.rank <= axis < x.rank for axis in bounds[2]):
        return
    rows = []
    for start, end, axis, step in zip(*bounds, strict=True):
        size = x.dims[axis]
        if isinstance(size, int) and step:
            taken = slice_range(size, start, end, step)
            if taken == range(size):
                continue
            if len(taken) <= 1:
                start, end, step = (taken[0], taken[0] + 1, 1) if taken else (0, 0, 1)
            else:
                start, end = taken[0], taken[-1] + (1 if step > 0 else -1)
                end = end if end >= 0 else -size - 1
        elif start == 0 and step == 1 and end >= 2**31 - 1:
            continue
        rows.append((axis % x.rank, start, end, step))
    rows.sort()
    operands[1:] = [_ints([row[column] for row in rows]) for column in (1, 2, 0, 3)]


def _spell_pad(x: Value, operands: Operands, attrs: Attrs) -> None:
    operands += [None] * (4 - len(operands))
    _, pads, fill, axes = operands
    if fill is not None and fill.const is not None:
        unused = attrs["mode"] != "constant" or not fill.const.any()
        operands[2] = None if unused else constant(fill.const.reshape(()))
    if axes is not None and axes.const is not None and pads is not None and pads.const is not None:
        full = np.zeros((2, x.rank), INT64)
        full[:, axes.ints()] = pads.const.reshape(2, -1)
        operands[1], operands[3] = constant(full.reshape(-1)), None


def _spell_split(x: Value, operands: Operands, attrs: Attrs, count: int) -> None:
    if len(operands) > 1:
        attrs.pop("num_outputs", None)
    elif isinstance(size := x.dims[attrs["axis"]], int):
        attrs.pop("num_outputs", None)
        part = math.ceil(size / count)
        operands.append(_ints([max(min(part, size - index * part), 0) for index in range(count)]))
    else:
        attrs["num_outputs"] = count


def _is_a_list(x: Value) -> bool:
    return any(isinstance(size, Axis) and size.from_data for size in x.known_dims or ())


def spell(op: str, operands: Operands, attrs: Attrs, count: int) -> None:
    """Respells the operands and attributes of a node that is about to be made."""
    x = operands[0] if operands else None
    if x is None or x.known_dims is None:
        return
    if op in _AXIS_OPS and -x.rank <= attrs.get("axis", 0) < 0:
        attrs["axis"] += x.rank
    second = operands[1] if len(operands) > 1 else None
    if op in _WINDOWED:
        _spell_window(op, x, operands, attrs)
        if attrs.get("ceil_mode") and {"kernel_shape", "pads"} <= attrs.keys() and set(attrs["dilations"]) == {1}:
            _cut_overhang(x, attrs)
    elif op in traits.REDUCTIONS and (second is None or second.const is not None):
        axes = [axis + x.rank if axis < 0 else axis for axis in second.ints()] if second else []
        if not axes and not attrs["noop_with_empty_axes"]:
            axes = list(range(x.rank))
        operands[1:] = [_ints(sorted(set(axes)))]
        attrs["noop_with_empty_axes"] = int(not axes)
    elif op == "Squeeze" and second is None and _is_a_list(x):
        # Paddle writes this behind NMS. Taken at its word, the rank would change whenever one box is left.
        if axes := [axis for axis, size in enumerate(x.dims) if size == 1]:
            operands[1:] = [_ints(axes)]
    elif op == "Slice":
        _spell_slice(x, operands)
    elif op == "Pad":
        _spell_pad(x, operands, attrs)
    elif op == "Split" and attrs["axis"] < x.rank:
        _spell_split(x, operands, attrs, count)
    elif op == "Transpose":
        attrs.setdefault("perm", tuple(reversed(range(x.rank))))
    elif op == "Resize":
        operands[1:] = [None if value is None or value.known_dims == (0,) else value for value in operands[1:]]
        if attrs["coordinate_transformation_mode"] != "tf_crop_and_resize" and len(operands) > 1:
            operands[1] = None
    elif op in ("Gather", "GatherElements", "ScatterElements") and second and second.const is not None:
        size = x.dims[attrs["axis"]] if 0 <= attrs["axis"] < x.rank else None
        if isinstance(size, int) and (second.const < 0).any():
            operands[1] = constant(np.where(second.const < 0, second.const + size, second.const), second.dtype)
    elif op == "Clip":
        operands[1:] = [constant(v.const.reshape(())) if v and v.const is not None else v for v in operands[1:]]


def shape_vector(source: Sequence[Dim] | None, target: Sequence[Dim]) -> list[int] | None:
    """Reshape's constant operand, with 0 for an axis that stays and -1 for one that is left over."""
    vector = [
        size if isinstance(size, int) else 0 if source and axis < len(source) and source[axis] == size else -1
        for axis, size in enumerate(target)
    ]
    return vector if vector.count(-1) <= 1 and 0 not in target else None


def _reshape(op: Builder, node: Node) -> Value | None:
    if node.op == "Squeeze" and not node.optional(1) and _is_a_list(node.inputs[0]):
        return node.inputs[0]
    x, dims = node.inputs[0], node.output.known_dims
    if dims is None:
        return None
    if dims == x.known_dims:
        return x
    # A size that only the run knows may be 0, and then 0 and -1 mean something else.
    if any(isinstance(size, Axis) and size.from_data for size in (*dims, *(x.known_dims or ()))):
        return None
    if (earlier := x.made_by("Reshape")) and earlier.inputs[0].is_static and node.output.is_static:
        return op.Reshape(earlier.inputs[0], list(dims))
    vector = shape_vector(x.known_dims, dims)
    if vector is None or (node.op == "Reshape" and node.inputs[1].const is not None and not node.output.is_static):
        return None
    if node.op == "Reshape" and items_of(node.inputs[1]) == tuple(vector) and not node.attrs["allowzero"]:
        return None
    if node.op != "Reshape" and -1 in vector:
        return None  # Squeeze, Unsqueeze and Flatten say where the open axis goes, which -1 does not
    return op.Reshape(x, vector)


def _transpose(op: Builder, node: Node) -> Value | None:
    (x,), perm = node.inputs, node.attribute("perm")
    if perm is None or x.known_dims is None:
        return None
    if earlier := x.made_by("Transpose"):
        if "perm" not in earlier.attrs:
            return None
        return op.Transpose(earlier.inputs[0], perm=[earlier.attrs["perm"][axis] for axis in perm])
    moved = [axis for axis in perm if x.dims[axis] != 1]
    if moved == sorted(moved) and (x.is_static or list(perm) == sorted(perm)):
        return op.reshape(x, node.output.dims)
    return None


def _cast(op: Builder, node: Node) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype == dtype:
        return x
    if earlier := x.made_by("Cast"):
        first = earlier.inputs[0]
        # Only integers and booleans pass through: a float's widening is how FP16 rounding is written.
        if first.dtype.kind in "iub" and x.dtype.kind in "iuf" and np.can_cast(first.dtype, x.dtype):
            return op.Cast(first, to=dtype)
    return None


def _all_equal(value: Value, number: int) -> bool:
    return value.const is not None and value.const.flat[0] == number and bool((value.const == number).all())


def _neutral(op: Builder, node: Node) -> Value | None:
    a, b = node.inputs
    unit = 0 if node.op in ("Add", "Sub") else 1
    if a.known_dims is not None and a.dims == node.output.known_dims and _all_equal(b, unit):
        return a
    commutes = node.op in ("Add", "Mul") and b.known_dims is not None
    return b if commutes and b.dims == node.output.known_dims and _all_equal(a, unit) else None


def _concat(op: Builder, node: Node) -> Value | None:
    axis = node.attrs["axis"]
    parts = [value for value in node.inputs if value.known_dims is None or value.dims[axis] != 0]
    if len(parts) == 1:
        return parts[0]
    return op.Concat(*parts, axis=axis) if 0 < len(parts) < len(node.inputs) else None


def _where(op: Builder, node: Node) -> Value | None:
    condition, yes, no = node.inputs
    chosen = yes if _all_equal(condition, 1) else no if _all_equal(condition, 0) else None
    return op.Expand(chosen, list(node.output.shape)) if chosen and node.output.is_static else None


def _unchanged(op: Builder, node: Node) -> Value | None:
    """Expand and Tile that add nothing, and Slice and Pad that touch no axis."""
    x, amounts = node.inputs[:2]
    if node.op in ("Slice", "Pad"):
        return (
            x
            if amounts.const is not None and (amounts.size == 0 if node.op == "Slice" else not amounts.const.any())
            else None
        )
    if x.is_static and node.output.is_static and x.size == node.output.size:
        return op.reshape(x, node.output.shape)
    return x if x.known_dims is not None and x.dims == node.output.known_dims else None


def _reduction(op: Builder, node: Node) -> Value | None:
    x, axes = node.inputs[0], node.optional(1)
    if axes is None or axes.const is None or x.known_dims is None or any(x.dims[axis] != 1 for axis in axes.ints()):
        return None
    if axes.size and not x.is_static:
        return None
    if node.op in ("ReduceL1", "ReduceL2"):
        x = op.Abs(x)
    elif node.op == "ReduceSumSquare":
        x = op.Mul(x, x)
    elif node.op == "ReduceLogSum":
        x = op.Log(x)
    return op.reshape(x, node.output.dims)


def _gather(op: Builder, node: Node) -> Value | None:
    x, indices = node.inputs
    if indices.const is None or x.known_dims is None:
        return None
    size = x.dims[node.attrs["axis"]]
    if isinstance(size, int) and not 0 <= indices.const.min() <= indices.const.max() < size:
        raise invalid(node, f"an index is outside the axis of {size}")
    if x.is_static and indices.size == size and np.array_equal(indices.const.reshape(-1), np.arange(indices.size)):
        return op.reshape(x, node.output.shape)
    return None


def _only_input(op: Builder, node: Node) -> Value | None:
    return node.inputs[0] if len(node.inputs) == 1 else None


def _split(op: Builder, node: Node) -> Value | None:
    return node.inputs[0] if len(node.outputs) == 1 else None


_SIMPLIFIERS: dict[str, Callable[[Builder, Node], Value | None]] = {
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Flatten"), _reshape),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow"), _neutral),
    **dict.fromkeys(("Expand", "Tile", "Slice", "Pad"), _unchanged),
    **dict.fromkeys(("Identity", "Clip", "Max", "Min", "Sum", "Mean"), _only_input),
    **dict.fromkeys(traits.REDUCTIONS, _reduction),
    "Cast": _cast,
    "CastLike": lambda op, node: op.Cast(node.inputs[0], to=node.inputs[1].dtype),
    "Concat": _concat,
    "Gather": _gather,
    "Split": _split,
    "Transpose": _transpose,
    "Where": _where,
}


def simplify(op: Builder, node: Node) -> Value | None:
    """A value that equals the node's one output, where a simpler one exists."""
    simplifier = _SIMPLIFIERS.get(node.op)
    return simplifier(op, node) if simplifier else None
