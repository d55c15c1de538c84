"""Padded forms of the operators that measure, make, cut, join and rearrange tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import FLOAT, INT64, Decline, Node, Value, constant
from edgedeploy.passes.padding.arrays import along, counting, step
from edgedeploy.passes.padding.lengths import Length
from edgedeploy.passes.padding.padded import Operands, Padded, Padding, axis_of, given, handles, optional


def _fixed(sizes: Sequence[Length]) -> list[int]:
    if any(size.terms for size in sizes):
        raise Decline("its axes or steps are only known at run time")
    return [size.number for size in sizes]


@handles("Shape")
def shape(pad: Padding, node: Node, operands: Operands) -> Padded:
    sizes = given(operands)[0].sizes[node.attrs["start"] : node.attribute("end")]
    return Padded(pad.op.cast(pad.op.Concat(*map(pad.sizes.value, sizes), axis=0), INT64))


@handles("Size")
def size(pad: Padding, node: Node, operands: Operands) -> Padded:
    total = pad.sizes.value(pad.sizes.product(given(operands)[0].sizes))
    return Padded(pad.op.reshape(pad.op.cast(total, INT64), []))


@handles("ConstantOfShape")
def constant_of_shape(pad: Padding, node: Node, operands: Operands) -> Padded:
    sizes = pad.read(operands[0])
    return pad.make(pad.op.copy(node, [pad.room(sizes)])[0], sizes)


@handles("Range")
def counted_range(pad: Padding, node: Node, operands: Operands) -> Padded:
    (start,), (limit,), delta = map(pad.read, operands)
    (stride,) = _fixed(delta)
    span = pad.sizes.most((limit - start) * int(np.sign(stride)), 0)
    length = pad.sizes.divided(span + abs(stride) - 1, abs(stride))
    steps = np.arange(pad.room([length])[0]) * stride
    return pad.make(pad.op.Add(given(operands)[0].value, steps), [length])


@handles("Tile")
def tile(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, times = given(operands)[0], pad.read(operands[1])
    if any(times[axis] != Length(1) for axis in x.lengths):
        raise Decline("it repeats an axis of run-time length")
    sizes = [pad.sizes.times(*pair) for pair in zip(x.sizes, times, strict=True)]
    pad.room(sizes)
    return pad.make(pad.op.Tile(x.value, pad.room(times)), sizes)


@handles("Transpose")
def transpose(pad: Padding, node: Node, operands: Operands) -> Padded:
    (x,) = given(operands)
    perm = node.attribute("perm") or range(x.value.rank)[::-1]
    return pad.make(pad.op.Transpose(x.value, perm=list(perm)), [x.size(axis) for axis in perm])


@handles("Unsqueeze")
def unsqueeze(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, axes = given(operands)[0], _fixed(pad.read(operands[1]))
    sizes = x.sizes
    for axis in sorted(axis % (x.value.rank + len(axes)) for axis in axes):
        sizes.insert(axis, Length(1))
    return pad.make(pad.op.Unsqueeze(x.value, axes), sizes)


@handles("Squeeze")
def squeeze(pad: Padding, node: Node, operands: Operands) -> Padded:
    x = given(operands)[0]
    if optional(operands, 1) is None:
        raise Decline("its rank depends on a run-time length")
    axes = [axis % x.value.rank for axis in _fixed(pad.read(operands[1]))]
    single = pad.make(x.value, dict.fromkeys(axes, Length(1))).value
    return pad.make(pad.op.Squeeze(single, axes), [size for axis, size in enumerate(x.sizes) if axis not in axes])


def _quotient(pad: Padding, total: Length, known: Length) -> Length:
    if known.fixed:
        return pad.sizes.divided(total, known.fixed)
    if known.terms and total.terms and known * (ratio := total.terms[0][1] // known.terms[0][1]) == total:
        return Length(ratio)
    raise Decline("one of its sizes cannot be worked out")


def _reshaped(pad: Padding, x: Padded, sizes: Sequence[Length]) -> Padded:
    """The real entries stay together only if as many blocks lie before the one padded axis as did before."""
    open_axes = [axis for axis, size in enumerate(sizes) if size.terms]
    if len(x.lengths) > 1 or len(open_axes) > 1:
        raise Decline("it has several axes of run-time length")
    if not x.lengths or not open_axes:  # one side's fixed size settles the other's
        fixed = [size.number if not size.terms else -1 for size in sizes]
        each = math.prod(dim for axis, dim in enumerate(x.value.shape) if axis not in x.lengths)
        value = pad.make(x.value, {axis: Length(math.prod(fixed) // max(each, 1)) for axis in x.lengths}).value
        return Padded(pad.op.reshape(value, fixed))
    ((old, length),), (new,) = x.lengths.items(), open_axes
    before, after = _fixed(sizes[:new]), _fixed(sizes[new + 1 :])
    if math.prod(before) != math.prod(x.value.shape[:old]) or 0 in after:
        raise Decline("it mixes an axis of run-time length with those before it")
    inner, block = math.prod(x.value.shape[old + 1 :]), math.prod(after)
    rows = x.value.dim(old) - x.value.dim(old) % (block // math.gcd(inner, block))
    value = pad.op.reshape(pad.op.slice(x.value, old, 0, rows), [*before, rows * inner // block, *after])
    return pad.make(value, {new: pad.sizes.divided(length * inner, block)})


@handles("Reshape")
def reshape(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, wanted = given(operands)[0], pad.read(operands[1])
    copies = not node.attrs["allowzero"]
    sizes = [x.size(axis) if copies and size.fixed == 0 else size for axis, size in enumerate(wanted)]
    if Length(-1) in sizes:
        known = pad.sizes.product([size for size in sizes if size != Length(-1)])
        sizes[sizes.index(Length(-1))] = _quotient(pad, pad.sizes.product(x.sizes), known)
    return _reshaped(pad, x, sizes)


@handles("Flatten")
def flatten(pad: Padding, node: Node, operands: Operands) -> Padded:
    (x,), axis = given(operands), node.attrs["axis"]
    return _reshaped(pad, x, [pad.sizes.product(x.sizes[:axis]), pad.sizes.product(x.sizes[axis:])])


def flattened(pad: Padding, x: Padded) -> Padded:
    return _reshaped(pad, x, [pad.sizes.product(x.sizes)])


@handles("Concat")
def concat(pad: Padding, node: Node, operands: Operands) -> Padded:
    op, parts = pad.op, given(operands)
    axis = axis_of(node, parts[0])
    # The other axes are equal at run time, so the tightest bound serves them all.
    sizes = [
        min(column, key=lambda size: (len(size.terms) > 0, size.high))
        for column in zip(*(p.sizes for p in parts), strict=True)
    ]
    sizes[axis] = sum((part.size(axis) for part in parts), Length(0))
    values = []
    for part in parts:
        value = part.value
        for other in range(value.rank):
            value = value if other == axis else pad.resized(value, other, sizes[other].high)
        values.append(value)
    rest = [value.const for value in values[1:]]
    if len(rest) == 1 and rest[0] is not None and rest[0].size and (rest[0] == rest[0].flat[0]).all():
        head = Padded(pad.resized(values[0], axis, sizes[axis].high), {axis: parts[0].size(axis)})
        return pad.make(pad.fill(head, rest[0].flat[0]), sizes)
    joined = op.Concat(*values, axis=axis)
    index = positions = counting(min(sizes[axis].high, joined.dim(axis)))
    for part, end in zip(parts[:-1], itertools.accumulate(part.size(axis) for part in parts), strict=False):
        if axis in part.lengths:  # whatever lies past its end skips its padding
            gap = Length(part.value.dim(axis)) - part.size(axis)
            index += step(op, positions - pad.sizes.value(end - 1)) * pad.sizes.value(gap)
    return pad.make(joined if index is positions else pad.at(joined, axis, index), sizes)


def _cut(pad: Padding, x: Padded, axis: int, start: Length, end: Length, stride: int) -> Padded:
    sizes, size = pad.sizes, x.size(axis)
    width = end - start
    start, end = (bound + sizes.times(sizes.greater(0, bound), size) for bound in (start, end))
    if stride > 0:
        start = sizes.most(start, 0)
        span = sizes.least(end, size) - start
    else:
        start = sizes.least(sizes.most(start, 0), size - 1)
        span = start - sizes.most(end, -1)
    span = sizes.least(sizes.most(span, 0), x.value.dim(axis))
    if stride > 0 and width.low >= 0:
        span = sizes.least(span, width.high) if span.high > width.high else span
    length = sizes.divided(span + abs(stride) - 1, abs(stride))
    if start.fixed is not None and stride > 0:
        value = pad.op.slice(x.value, axis, start.fixed, None, stride)
    else:
        value = pad.at(x.value, axis, pad.op.Mul(counting(length.high), stride) + sizes.value(start))
    return pad.make(value, {**x.lengths, axis: length})


@handles("Slice")
def slice_(pad: Padding, node: Node, operands: Operands) -> Padded:
    x, starts, ends = given(operands)[0], pad.read(operands[1]), pad.read(operands[2])
    axes = _fixed(pad.read(optional(operands, 3))) or range(len(starts))
    strides = _fixed(pad.read(optional(operands, 4))) or [1] * len(starts)
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        x = _cut(pad, x, axis % x.value.rank, start, end, stride)
    return x


@handles("Split")
def split(pad: Padding, node: Node, operands: Operands) -> list[Padded]:
    x = given(operands)[0]
    axis, count = axis_of(node, x), len(node.outputs)
    widths = pad.read(optional(operands, 1)) or [pad.sizes.divided(x.size(axis) + count - 1, count)] * count
    edges = itertools.pairwise(itertools.accumulate(widths, initial=Length(0)))
    return [_cut(pad, x, axis, start, end, 1) for start, end in edges]


@handles("Pad")
def pad_with_constant(pad: Padding, node: Node, operands: Operands) -> Padded:
    op, x, amounts = pad.op, given(operands)[0], pad.read(operands[1])
    if node.attrs["mode"] != "constant":
        raise Decline(f"it pads by {node.attrs['mode']}")
    fill = optional(operands, 2)
    content: Value = op.reshape(fill.whole, []) if fill else op.cast(constant(0, FLOAT), x.value.dtype)
    axes = [axis % x.value.rank for axis in _fixed(pad.read(optional(operands, 3)))] or range(x.value.rank)
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        if before == after == Length(0):
            continue
        length = before + x.size(axis) + after
        (room,) = pad.room([length])
        index = counting(room) - pad.sizes.value(before)
        inside = step(op, op.Min(index + 1, pad.sizes.value(x.size(axis)) - index))
        mask = along(op, op.Greater(op.cast(inside, FLOAT), 0.5), axis, x.value.rank)
        moved = pad.at(pad.resized(x.value, axis, max(x.value.dim(axis), 1)), axis, index)
        x = pad.make(pad.where(mask, moved, content), {**x.lengths, axis: length})
    return x
