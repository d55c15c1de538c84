"""ONNX for the operators that TensorFlow and TFLite share. Images are channels-last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .emit import Emitter, Shape, Tensor, Unsupported

END, BEFORE_START = 2**31 - 1, -(2**31)


def channels_first(op: Emitter, x: Tensor, rank: int = 4) -> Tensor:
    return op.Transpose(x, perm=[0, rank - 1, *range(1, rank - 1)])


def channels_last(op: Emitter, x: Tensor, rank: int = 4) -> Tensor:
    return op.Transpose(x, perm=[0, *range(2, rank), 1])


def fill(op: Emitter, shape: Tensor, value: Tensor) -> Tensor:
    return op.Expand(value, op.vector(shape))


def pad(op: Emitter, x: Tensor, paddings: Tensor, value: Tensor | None = None) -> Tensor:
    return op.Pad(x, op.vector(op.Transpose(paddings, perm=[1, 0])), value and op.Reshape(value, []))


def mirror_pad(op: Emitter, x: Tensor, paddings: Tensor, *, symmetric: bool) -> Tensor:
    if not symmetric:
        return op.Pad(x, op.vector(op.Transpose(paddings, perm=[1, 0])), mode="reflect")
    for axis, (before, after) in enumerate(paddings.array.tolist()):
        head = [op.Slice(x, [before - 1], [BEFORE_START], [axis], [-1])] if before else []
        tail = [op.Slice(x, [-1], [-after - 1], [axis], [-1])] if after else []
        x = op.Concat(*head, x, *tail, axis=axis) if head or tail else x
    return x


def reverse(op: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    count = len(axes)
    return op.Slice(x, [-1] * count, [BEFORE_START] * count, list(axes), [-1] * count) if count else x


class Masks(NamedTuple):
    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink: int


def strided_slice(op: Emitter, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, masks: Masks) -> Tensor:
    steps = strides.ints()
    kinds = [
        "..." if masks.ellipsis >> i & 1 else "new" if masks.new_axis >> i & 1 else masks.shrink >> i & 1 and "drop"
        for i in range(len(steps))
    ]

    def axis_of(index: int, absent: str) -> int:
        """Past an ellipsis, axes count from the end, so the rank is never needed."""
        if "..." in kinds[:index]:
            return -sum(kind != absent for kind in kinds[index:])
        return sum(kind != absent for kind in kinds[:index])

    def item(vector: Tensor, index: int) -> Tensor | list[int]:
        return op.Gather(vector, [index]) if vector.const is None else [vector.ints()[index]]

    cuts: list[tuple[Tensor | list[int], Tensor | list[int], int, int]] = []
    for index, (kind, step) in enumerate(zip(kinds, steps, strict=True)):
        open_begin, open_end = masks.begin >> index & 1, masks.end >> index & 1
        if kind == "drop" and begin.const is not None:
            start = begin.ints()[index]
            cuts.append(([start], [start + 1 or END], axis_of(index, "new"), 1))
        elif not kind and not (open_begin and open_end and step == 1):
            first = [0 if step > 0 else -1] if open_begin else item(begin, index)
            last = [END if step > 0 else BEFORE_START] if open_end else item(end, index)
            cuts.append((first, last, axis_of(index, "new"), step))
    if cuts:
        starts, ends, axes, by = zip(*cuts, strict=True)
        x = op.Slice(x, op.vector(*starts), op.vector(*ends), axes, by)
    dropped = {axis_of(index, "new"): index for index, kind in enumerate(kinds) if kind == "drop"}
    if dropped and begin.const is not None:
        x = op.Squeeze(x, list(dropped))
    else:  # a Gather keeps the shape fixed, where a Slice at a run-time position would not
        for axis in sorted(dropped, key=abs, reverse=True):
            x = op.Gather(x, op.Gather(begin, np.int64(dropped[axis])), axis=axis)
    added = [axis_of(index, "drop") for index, kind in enumerate(kinds) if kind == "new"]
    return op.Unsqueeze(x, added) if added else x


def split(op: Emitter, x: Tensor, sizes: Tensor, axis: int, count: int) -> list[Tensor]:
    """One size may be -1, for whatever is left."""
    parts = op.vector(sizes)
    rest = op.Gather(op.Shape(x), [axis]) - op.ReduceSum(op.Max(parts, 0))
    return op.node("Split", [x, op.Where(op.Less(parts, 0), rest, parts)], count, axis=axis)


def gather(op: Emitter, x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Tensor:
    if not batch_dims:
        return op.Gather(x, indices, axis=axis)
    axis, batch = axis % x.rank, batch_dims % indices.rank if batch_dims < 0 else batch_dims
    positions = op.Unsqueeze(op.cast(indices, "int64"), [-1])
    if axis == batch:
        return op.GatherND(x, positions, batch_dims=batch)
    front = op.Transpose(x, perm=[*range(batch), axis, *range(batch, axis), *range(axis + 1, x.rank)])
    picked, skipped = indices.rank, indices.rank + axis - batch
    perm = [*range(batch), *range(picked, skipped), *range(batch, picked), *range(skipped, picked + x.rank - batch - 1)]
    return op.Transpose(op.GatherND(front, positions, batch_dims=batch), perm=perm)


def scatter_nd(op: Emitter, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    """Repeated indices add up."""
    zeros = fill(op, shape, op.constant(0, updates.dtype))
    return op.ScatterND(zeros, op.cast(indices, "int64"), updates, reduction="add")


def select(op: Emitter, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """The old form, in which a vector chooses whole rows."""
    if condition.shape is not None and condition.rank == 1 and yes.rank > 1:
        condition = op.Unsqueeze(condition, list(range(1, yes.rank)))
    return op.Where(condition, yes, no)


def one_hot(op: Emitter, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, axis: int) -> Tensor:
    """An index out of range, a negative one included, gives a row of `off`."""
    indices = op.cast(indices, "int32")
    classes = op.Range(np.int32(0), op.Reshape(op.cast(depth, "int32"), []), np.int32(1))
    if axis != -1 and axis < indices.rank:
        classes = op.Reshape(classes, [-1] + [1] * (indices.rank - axis))
    return op.Where(op.Equal(op.Unsqueeze(indices, [axis]), classes), on, off)


def floor_div(op: Emitter, a: Tensor, b: Tensor) -> Tensor:
    return op.Floor(a / b) if a.dtype.kind == "f" else (a - op.Mod(a, b)) / b


def floor_mod(op: Emitter, a: Tensor, b: Tensor) -> Tensor:
    return a - op.Floor(a / b) * b if a.dtype.kind == "f" else op.Mod(a, b)


def atan2(op: Emitter, y: Tensor, x: Tensor) -> Tensor:
    """The ratio is of the smaller to the larger, so it never overflows."""
    across, up = op.Abs(x), op.Abs(y)
    larger = op.Max(across, up)
    angle = op.Atan(op.Min(across, up) / op.Where(op.Equal(larger, 0), 1, larger))
    angle = op.Where(op.Greater(up, across), math.pi / 2 - angle, angle)
    angle = op.Where(op.Less(x, 0), math.pi - angle, angle)
    return op.Where(op.Less(y, 0), op.Neg(angle), angle)


def broadcast_shape(op: Emitter, a: Tensor, b: Tensor) -> Tensor:
    return op.cast(op.Shape(op.Expand(op.Expand(np.False_, op.vector(a)), op.vector(b))), a.dtype)


def bucketize(op: Emitter, x: Tensor, boundaries: Sequence[float]) -> Tensor:
    above = op.GreaterOrEqual(op.Unsqueeze(op.cast(x, "float32"), [-1]), np.asarray(boundaries, "float32"))
    return op.ReduceSum(op.cast(above, "int32"), [-1], keepdims=0)


def lrn(op: Emitter, x: Tensor, radius: int, alpha: float, beta: float, bias: float) -> Tensor:
    size = 2 * radius + 1
    return channels_last(op, op.LRN(channels_first(op, x), size=size, alpha=alpha * size, beta=beta, bias=bias))


def add_all(terms: Sequence[Tensor]) -> Tensor:
    """ONNX's Sum takes only floats."""
    return sum(terms[1:], terms[0])


def fake_quant(op: Emitter, x: Tensor, low: np.ndarray, high: np.ndarray, bits: int, *, narrow: bool) -> Tensor:
    """The range is first moved so that zero is one of the levels. Vectors apply to the last axis."""
    first, last = np.float32(narrow), np.float32(2**bits - 1)
    low, high = np.asarray(low, "float32"), np.asarray(high, "float32")
    step = np.where(high > low, (high - low) / (last - first), np.float32(1))
    zero = np.clip(np.floor(first - low / step + np.float32(0.5)), first, last)
    bottom, top = (np.asarray((level - zero) * step * (high > low)) for level in (first, last))
    if step.ndim == 0 and bits == 8:
        clamped, levels = op.Clip(x, bottom, top), (step, zero.astype("uint8"))
        return op.DequantizeLinear(op.QuantizeLinear(clamped, *levels), *levels)
    return op.Floor((op.Min(op.Max(x, bottom), top) - bottom) / step + 0.5) * step + bottom


def resize(op: Emitter, x: Tensor, size: Tensor, mode: str, *, align_corners: bool, half_pixel: bool) -> Tensor:
    grid = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    options = {"nearest_mode": "floor" if grid == "asymmetric" else "round_prefer_ceil"} if mode == "nearest" else {}
    planes = channels_first(op, x)
    sizes = op.vector(op.Shape(planes, end=2), size)
    return channels_last(
        op, op.Resize(planes, None, None, sizes, mode=mode, coordinate_transformation_mode=grid, **options)
    )


def conv_transpose(
    op: Emitter,
    x: Tensor,
    weights: Tensor,
    size: Tensor | Shape,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    same: bool,
    bias: Tensor | None = None,
) -> Tensor:
    """Operands and result are in ONNX's layouts. `size` is the result's, without the batch and the channels."""
    spans = [((kernel or 0) - 1) * gap + 1 for kernel, gap in zip(weights.dims[2:], dilations, strict=True)]
    given = x.shape[2:] if x.shape else (None,)
    options = {"strides": strides, "dilations": dilations}
    if not isinstance(size, Tensor) and None not in given:
        full = np.multiply(np.subtract(given, 1), strides) + spans  # type: ignore[arg-type]
        spare = full - np.asarray(size)
        before = np.maximum(spare, 0) // 2 if same else spare * 0
        pads = [*before.tolist(), *np.maximum(spare - before, 0).tolist()]
        return op.ConvTranspose(x, weights, bias, pads=pads, output_padding=np.maximum(-spare, 0).tolist(), **options)
    wanted = op.vector(size)  # type: ignore[arg-type]
    extra = [stride - 1 for stride in strides]
    y = op.ConvTranspose(x, weights, bias, output_padding=extra, **options)
    start = op.Max(op.Shape(y, start=2) - extra - wanted, 0) / 2 if same else op.vector([0] * len(spans))
    return op.Slice(y, start, start + wanted, list(range(2, 2 + len(spans))))


def space_to_batch(op: Emitter, x: Tensor, block: Sequence[int], paddings: Tensor) -> Tensor:
    count, rank = len(block), x.rank
    axes = list(range(1, count + 1))
    x = op.Pad(x, op.vector(op.Transpose(paddings, perm=[1, 0])), None, axes)
    tiles, rest = op.Shape(x, start=1, end=count + 1) / list(block), op.Shape(x, start=count + 1)
    pairs = [part for axis, size in enumerate(block) for part in (op.Gather(tiles, [axis]), [size])]
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count)]
    moved = op.Transpose(op.Reshape(x, op.vector([-1], *pairs, rest)), perm=perm)
    return op.Reshape(moved, op.vector([-1], tiles, rest))


def batch_to_space(op: Emitter, x: Tensor, block: Sequence[int], crops: Tensor) -> Tensor:
    count, rank = len(block), x.rank
    pairs = [axis for index in range(count) for axis in (count + 1 + index, index)]
    split = op.Reshape(x, op.vector(block, [-1], op.Shape(x, start=1)))
    moved = op.Transpose(split, perm=[count, *pairs, *range(2 * count + 1, rank + count)])
    sizes = op.Shape(x, start=1, end=count + 1) * list(block)
    whole = op.Reshape(moved, op.vector([-1], sizes, op.Shape(x, start=count + 1)))
    before, after = (op.vector(op.Gather(crops, np.int64(side), axis=1)) for side in (0, 1))
    return op.Slice(whole, before, sizes - after, list(range(1, count + 1)))


def segment_reduce(op: Emitter, x: Tensor, ids: Tensor, count: Tensor, reduction: str) -> Tensor:
    """Negative ids are dropped: they go to one more row, which is then cut off."""
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    identity = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    rows, row = op.vector(count), op.Shape(x, start=ids.rank)
    positions = op.vector(ids)
    positions = op.Unsqueeze(op.Where(op.Less(positions, 0), rows, positions), [1])
    start = op.Expand(op.constant(identity, x.dtype), op.vector(rows + 1, row))
    return op.Slice(op.ScatterND(start, positions, op.Reshape(x, op.vector([-1], row)), reduction=reduction), [0], rows)


def spectrum(op: Emitter, x: Tensor, lengths: Sequence[int]) -> Tensor:
    """The real FFT over the last axes. A complex tensor is held with one more axis, of its two parts."""
    if not 1 <= len(lengths) <= 2:
        raise Unsupported("only FFTs over one or two axes are converted")
    y = op.Unsqueeze(x, [-1])
    for index, length in enumerate(reversed(lengths)):
        flat = op.Reshape(y, op.vector([-1], op.Shape(y, start=-2 - index)))
        flat = op.node("DFT", [flat, np.int64(length)], 1, axis=1, onesided=int(index == 0))[0]
        y = op.Reshape(flat, op.vector(op.Shape(y, end=-2 - index), op.Shape(flat, start=1)))
    return y


def complex_part(op: Emitter, z: Tensor, index: int) -> Tensor:
    part = op.Gather(z, np.int64(index), axis=-1)
    return Tensor(op, part.name, np.dtype("float32"))


def complex_abs(op: Emitter, z: Tensor) -> Tensor:
    real, imaginary = complex_part(op, z, 0), complex_part(op, z, 1)
    return op.Sqrt(real * real + imaginary * imaginary)


Step = Callable[[list[Tensor]], Sequence[Tensor]]


def while_loop(op: Emitter, initial: Sequence[Tensor], condition: Step, body: Step, rows: int = 0) -> list[Tensor]:
    """`body` returns the next values, then `rows` tensors that are stacked over the trips."""
    origin = op.origin
    (going,) = condition(list(initial))
    op.origin = origin

    def trip(arguments: list[Tensor]) -> list[Tensor]:
        results = body(arguments[2:])
        return [*condition(list(results[: len(initial)])), *results]

    graph = op.subgraph([op.constant(0, "int64"), going, *initial], trip)
    return op.node("Loop", [None, going, *initial], len(initial) + rows, body=graph)


def branch(op: Emitter, condition: Tensor, yes: Step, no: Step) -> list[Tensor]:
    then, otherwise = op.subgraph([], yes), op.subgraph([], no)
    return op.node("If", [op.cast(condition, bool)], len(then.output), then_branch=then, else_branch=otherwise)
