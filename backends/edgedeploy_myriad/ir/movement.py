"""Layers that measure, make, cut, join, pick and rearrange tensors."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import INT32, INT64, Builder, Decline, Result, Value
from edgedeploy.sources.formulas import BEFORE_START, END
from edgedeploy_myriad.ir.formulas import FORMULAS, fixed, formula, vector
from edgedeploy_myriad.ir.network import Layer, working_type


def _typed(op: Builder, layer: Layer, x: Value, key: str = "output_type") -> Value:
    return op.cast(x, working_type(layer.text(key, "i64")))


FORMULAS.update(
    Concat=lambda op, layer, *parts: op.Concat(*parts, axis=layer.whole("axis")),
    GatherElements=lambda op, layer, x, at: op.GatherElements(x, at, axis=layer.whole("axis")),
    NonZero=lambda op, layer, x: _typed(op, layer, op.NonZero(x)),
    Reshape=lambda op, layer, x, sizes: op.Reshape(
        x, vector(op, sizes), allowzero=int(sizes.const is not None and not layer.flag("special_zero"))
    ),
    ReverseSequence=lambda op, layer, x, lengths: op.ReverseSequence(
        x, vector(op, lengths), batch_axis=layer.whole("batch_axis", 0), time_axis=layer.whole("seq_axis", 1)
    ),
    ScatterNDUpdate=lambda op, layer, x, at, updates: op.ScatterND(x, op.cast(at, INT64), updates),
    ShapeOf=lambda op, layer, x: _typed(op, layer, op.Shape(x)),
    Transpose=lambda op, layer, x, order: op.Transpose(x, perm=list(fixed(order, "order") or range(x.rank)[::-1])),
    Unsqueeze=lambda op, layer, x, axes: op.Unsqueeze(x, vector(op, axes)),
)


@formula("Squeeze")
def squeeze(op: Builder, layer: Layer, x: Value, axes: Value | None = None) -> Value:
    if axes is None or not axes.size:
        return op.Squeeze(x)
    ones = [axis for axis in fixed(axes, "axes") if x.dims[axis] == 1 or not isinstance(x.dims[axis], int)]
    return op.Squeeze(x, ones) if ones else x


@formula("Split", "VariadicSplit")
def split(op: Builder, layer: Layer, x: Value, axis: Value, lengths: Value | None = None) -> Result:
    """One length may be -1, for the rest."""
    (along,), count = fixed(axis, "axis"), len(layer.outputs)
    if lengths is None:
        return op.node("Split", [x], {"axis": along, "num_outputs": count}, count)
    sizes = vector(op, lengths)
    rest = op.Gather(op.Shape(x), [along]) - op.ReduceSum(op.Max(sizes, 0))
    has_rest = sizes.const is None or (sizes.array < 0).any()
    return op.node(
        "Split", [x, op.Where(op.Less(sizes, 0), rest, sizes) if has_rest else sizes], {"axis": along}, count
    )


@formula("Slice")
def slice_(
    op: Builder, layer: Layer, x: Value, starts: Value, ends: Value, steps: Value, axes: Value | None = None
) -> Value:
    along = vector(op, axes) if axes else list(range(starts.size))
    return op.Slice(x, vector(op, starts), vector(op, ends), along, vector(op, steps))


@formula("StridedSlice")
def strided_slice(op: Builder, layer: Layer, x: Value, begin: Value, end: Value, strides: Value | None = None) -> Value:
    """NumPy's indexing, with a list of flags for each kind of entry. A 1 in begin_mask means that there is no begin."""
    count, steps = begin.size, fixed(strides, "strides") if strides else [1] * begin.size
    no_begin, no_end, is_new, is_dropped, is_ellipsis = (
        [*layer.ints(f"{name}_mask"), *[0] * count] for name in ("begin", "end", "new_axis", "shrink_axis", "ellipsis")
    )
    axis = 0
    for index, step in enumerate(steps):
        first, last = (op.Gather(vector(op, each), [index]) for each in (begin, end))
        if is_ellipsis[index]:
            axis = x.rank - sum(not is_new[later] for later in range(index + 1, count))
        elif is_new[index]:
            x, axis = op.Unsqueeze(x, [axis]), axis + 1
        elif is_dropped[index]:
            x = op.Gather(x, 0 if no_begin[index] else op.reshape(first, []), axis=axis)
        else:
            start = [0 if step > 0 else -1] if no_begin[index] else first
            stop = [END if step > 0 else BEFORE_START] if no_end[index] else last
            x, axis = op.Slice(x, start, stop, [axis], [step]), axis + 1
    return x


@formula("Gather")
def gather(op: Builder, layer: Layer, x: Value, at: Value, axis: Value) -> Value:
    along, shared = fixed(axis, "axis")[0] % x.rank, layer.whole("batch_dims", 0)
    shared += at.rank * (shared < 0)
    if at.dtype == "uint32" and (cast := at.made_by("Cast")) and cast.inputs[0].dtype.kind == "i":
        at = cast.inputs[0]  # OpenVINO's way to say that no index is negative
    if not shared:
        return op.Gather(x, at if at.dtype == INT32 else op.cast(at, INT64), axis=along)
    y = op.GatherND(op.move_axis(x, along, shared), op.Unsqueeze(op.cast(at, INT64), [-1]), batch_dims=shared)
    picked, between = range(shared, at.rank), range(at.rank, at.rank + along - shared)
    return op.Transpose(y, perm=[*range(shared), *between, *picked, *range(between.stop, y.rank)])


@formula("GatherND")
def gather_nd(op: Builder, layer: Layer, x: Value, at: Value) -> Value:
    """Before opset 8, the shared axes become one."""
    shared = layer.whole("batch_dims", 0)
    y = op.GatherND(x, op.cast(at, INT64), batch_dims=shared)
    return op.reshape(y, [-1, *y.dims[shared:]]) if shared > 1 and layer.opset < 8 else y


@formula("ScatterElementsUpdate")
def scatter_elements(op: Builder, layer: Layer, x: Value, at: Value, updates: Value, axis: Value) -> Value:
    reduction = {"none": "none", "sum": "add", "prod": "mul", "min": "min", "max": "max"}.get(
        layer.text("reduction", "none")
    )
    if reduction is None or (reduction != "none" and not layer.flag("use_init_val", True)):
        raise Decline("its reduction has no equal in ONNX")
    return op.ScatterElements(x, at, updates, axis=fixed(axis, "axis")[0], reduction=reduction)


@formula("ScatterUpdate")
def scatter(op: Builder, layer: Layer, x: Value, at: Value, updates: Value, axis: Value) -> Value:
    along = fixed(axis, "axis")[0] % x.rank
    rows = op.move_axis(op.reshape(updates, [*x.dims[:along], at.size, *x.dims[along + 1 :]]), along, 0)
    return op.move_axis(op.ScatterND(op.move_axis(x, along, 0), op.Unsqueeze(vector(op, at), [1]), rows), 0, along)


@formula("Tile")
def tile(op: Builder, layer: Layer, x: Value, times: Value) -> Value:
    x = op.Unsqueeze(x, list(range(times.size - x.rank))) if times.size > x.rank else x
    return op.Tile(x, op.Concat(np.ones(x.rank - times.size, INT64), vector(op, times), axis=0))


@formula("Broadcast")
def broadcast(op: Builder, layer: Layer, x: Value, sizes: Value, places: Value | None = None) -> Value:
    if places and layer.text("mode", "numpy") in ("explicit", "none"):
        x = op.Unsqueeze(x, sorted(set(range(sizes.size)).difference(fixed(places, "axes"))))
    return op.Expand(x, vector(op, sizes))


@formula("Pad")
def pad(op: Builder, layer: Layer, x: Value, before: Value, after: Value, content: Value | None = None) -> Value:
    mode = layer.text("pad_mode")
    if mode != "symmetric":
        amounts = op.Concat(vector(op, before), vector(op, after), axis=0)
        return op.Pad(x, amounts, op.reshape(content, []) if content and mode == "constant" else None, mode=mode)
    for axis, amount in enumerate(zip(fixed(before, "padding"), fixed(after, "padding"), strict=True)):
        x = op.Gather(x, np.pad(np.arange(x.dim(axis)), amount, "symmetric"), axis=axis) if any(amount) else x
    return x


@formula("Range")
def counted(op: Builder, layer: Layer, *bounds: Value) -> Value:
    dtype = working_type(layer.text("output_type")) if layer.opset >= 4 else bounds[0].dtype
    return op.Range(*(op.cast(op.reshape(each, []), dtype) for each in bounds))


@formula("OneHot")
def one_hot(op: Builder, layer: Layer, at: Value, depth: Value, on: Value, off: Value) -> Value:
    hits = op.Equal(op.Unsqueeze(at, [-1]), np.arange(fixed(depth, "depth")[0], dtype=at.dtype))
    return op.move_axis(op.Where(hits, on, off), -1, layer.whole("axis"))


@formula("TopK")
def top(op: Builder, layer: Layer, x: Value, count: Value) -> Result:
    axis, options = layer.whole("axis"), {"largest": int(layer.text("mode") == "max")}
    values, places = op.node("TopK", [x, vector(op, count)], {"axis": axis, **options}, 2)
    if layer.text("sort") == "index":
        places = op.node("TopK", [places, vector(op, count)], {"axis": axis, "largest": 0}, 2)[0]
        values = op.GatherElements(x, places, axis=axis)
    return values, op.cast(places, working_type(layer.text("index_element_type", "i32")))


@formula("Reverse")
def reverse(op: Builder, layer: Layer, x: Value, axes: Value) -> Value:
    given = fixed(axes, "axes")
    for axis in given if layer.text("mode") == "index" else np.flatnonzero(given).tolist():
        x = op.slice(x, axis, -1, None, -1)
    return x


@formula("Roll")
def roll(op: Builder, layer: Layer, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in np.broadcast(fixed(shifts, "shifts"), fixed(axes, "axes")):
        cut = int(-shift % x.dim(int(axis)))
        x = op.Concat(op.slice(x, int(axis), cut), op.slice(x, int(axis), 0, cut), axis=int(axis))
    return x


@formula("ShuffleChannels")
def shuffle(op: Builder, layer: Layer, x: Value) -> Value:
    axis, groups = layer.whole("axis", 1) % x.rank, layer.whole("group", 1)
    grouped = op.reshape(x, [*x.dims[:axis], groups, x.dim(axis) // groups, *x.dims[axis + 1 :]])
    return op.reshape(op.move_axis(grouped, axis, axis + 1), x.dims)


@formula("DepthToSpace")
def depth_to_space(op: Builder, layer: Layer, x: Value) -> Value:
    return op.DepthToSpace(
        x, blocksize=layer.whole("block_size", 1), mode="DCR" if layer.text("mode") == "blocks_first" else "CRD"
    )


@formula("SpaceToDepth")
def space_to_depth(op: Builder, layer: Layer, x: Value) -> Value:
    size = layer.whole("block_size", 1)
    y = op.SpaceToDepth(x, blocksize=size)
    if layer.text("mode") == "blocks_first":
        return y
    return op.Gather(y, np.arange(y.dim(1)).reshape(size * size, -1).T.ravel(), axis=1)


@formula("SpaceToBatch")
def space_to_batch(op: Builder, layer: Layer, x: Value, blocks: Value, before: Value, after: Value) -> Value:
    """Axis by axis, from the last, each place in a block becomes a batch of its own."""
    x = op.Pad(x, [*fixed(before, "padding"), *fixed(after, "padding")])
    for axis, block in reversed(list(enumerate(fixed(blocks, "blocks")))[1:]):
        dims = [*x.shape[:axis], x.dim(axis) // block, *x.shape[axis + 1 :]]
        x = op.reshape(
            op.move_axis(op.reshape(x, [*dims[: axis + 1], block, *dims[axis + 1 :]]), axis + 1, 0), [-1, *dims[1:]]
        )
    return x


@formula("BatchToSpace")
def batch_to_space(op: Builder, layer: Layer, x: Value, blocks: Value, before: Value, after: Value) -> Value:
    for axis, block in list(enumerate(fixed(blocks, "blocks")))[1:]:
        dims = [x.dim(0) // block, *x.shape[1:axis], x.dim(axis) * block, *x.shape[axis + 1 :]]
        x = op.reshape(op.move_axis(op.reshape(x, [block, dims[0], *x.shape[1:]]), 0, axis + 1), dims)
        x = op.slice(x, axis, fixed(before, "crops")[axis], dims[axis] - fixed(after, "crops")[axis])
    return x
