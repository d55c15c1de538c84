"""The TensorFlow ops that tf2onnx lacks, or converts wrongly for some operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import formulas
from ..emit import Emitter, Tensor, Unsupported
from .crops import crop_and_resize

Node = Any  # a tf.Operation
Formula = Callable[..., Tensor | Sequence[Tensor]]  # of the emitter, the node and its operands


def text(node: Node, name: str) -> str:
    return node.get_attr(name).decode()


def result_type(node: Node) -> np.dtype[Any]:
    return np.dtype(node.outputs[0].dtype.as_numpy_dtype)


def _strided_slice(op: Emitter, node: Node, *operands: Tensor) -> Tensor:
    names = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    x, begin, end, strides = operands
    return formulas.strided_slice(op, x, begin, end, strides, formulas.Masks(*map(node.get_attr, names)))


def _resize(op: Emitter, node: Node, x: Tensor, size: Tensor) -> Tensor:
    mode = "linear" if node.type == "ResizeBilinear" else "nearest"
    options = {"align_corners": node.get_attr("align_corners"), "half_pixel": node.get_attr("half_pixel_centers")}
    return op.cast(formulas.resize(op, op.cast(x, "float32"), size, mode, **options), result_type(node))


def _filtered_resize(op: Emitter, node: Node, x: Tensor, size: Tensor, *placement: Tensor) -> Tensor:
    """ONNX has none of these filters exactly. Each is a matrix per axis, which TensorFlow gives for unit impulses."""
    if None in x.dims[1:3]:
        raise Unsupported("its filter needs an image whose height and width are fixed in the model")
    options = {attr.name: node.get_attr(attr.name) for attr in node.op_def.attr if attr.name != "T"}
    y = formulas.channels_first(op, op.cast(x, "float32"))
    if placement and placement[0].const is None and node.inputs[2].op.type == "RealDiv":  # as tf.image.resize has it
        placement = (op.constant(np.array(size.ints(), "float32") / np.array(x.dims[1:3], "float32")), placement[1])
    for axis in (1, 0):
        impulses = np.eye(x.dims[1 + axis] or 0, dtype="float32")[None, :, None]
        given = {
            key: np.array([value.array[axis], neutral], "float32")
            for key, value, neutral in zip(("scale", "translation"), placement, (1, 0), strict=False)
        }
        responses = getattr(tf.raw_ops, node.type)(images=impulses, size=[size.ints()[axis], 1], **given, **options)
        y = op.Transpose(op.MatMul(y, responses.numpy()[0, :, 0].T), perm=[0, 1, 3, 2])
    return formulas.channels_last(op, y)


def _patches(op: Emitter, node: Node, x: Tensor) -> Tensor:
    """A convolution whose every filter picks one element of the window."""
    (_, height, width, _), channels = node.get_attr("ksizes"), x.dims[3]
    if channels is None:
        raise Unsupported("its number of channels is not fixed in the model")
    picks = np.eye(height * width * channels, dtype="float32").reshape(-1, height, width, channels)
    y = op.Conv(
        formulas.channels_first(op, op.cast(x, "float32")),
        picks.transpose(0, 3, 1, 2),
        strides=node.get_attr("strides")[1:3],
        dilations=node.get_attr("rates")[1:3],
        auto_pad="SAME_UPPER" if text(node, "padding") == "SAME" else "VALID",
    )
    return op.cast(formulas.channels_last(op, y), x.dtype)


def _conv_transpose(op: Emitter, node: Node, sizes: Tensor, kernel: Tensor, x: Tensor) -> Tensor:
    padding, rank = text(node, "padding"), kernel.rank
    if padding == "EXPLICIT":
        raise Unsupported("it has explicit padding")
    last = text(node, "data_format").endswith("C")
    space = slice(1, -1) if last else slice(2, None)
    perm = [rank - 1, rank - 2, *range(rank - 2)]
    weights = Tensor(op, op.Transpose(kernel, perm=perm).name, kernel.dtype, tuple(kernel.dims[axis] for axis in perm))
    if last:
        x = Tensor(op, formulas.channels_first(op, x, rank).name, x.dtype, x.shape and (None, None, *x.shape[space]))
    known = node.outputs[0].shape[space]
    size = tuple(known) if known.is_fully_defined() else op.Gather(sizes, list(range(rank))[space])
    strides, dilations = node.get_attr("strides")[space], node.get_attr("dilations")[space]
    y = formulas.conv_transpose(op, x, weights, size, strides=strides, dilations=dilations, same=padding == "SAME")
    return formulas.channels_last(op, y, rank) if last else y


def _batch_norm(op: Emitter, node: Node, x: Tensor, *statistics: Tensor) -> list[Tensor]:
    """In training mode it normalises by the batch's own statistics, which is how Keras 2 writes LayerNormalization."""
    layout = text(node, "data_format")
    rank, last = len(layout), layout.endswith("C")
    scale, offset, mean, variance = (op.cast(each, x.dtype) for each in statistics)
    epsilon = node.get_attr("epsilon")
    y = formulas.channels_first(op, x, rank) if last else x
    if node.get_attr("is_training"):
        axes, column = [0, *range(2, rank)], [-1] + [1] * (rank - 2)
        centred = y - op.ReduceMean(y, axes)
        y = centred / op.Sqrt(op.ReduceMean(centred * centred, axes) + epsilon)
        y = y * op.Reshape(scale, column) + op.Reshape(offset, column)
    else:
        y = op.BatchNormalization(y, scale, offset, mean, variance, epsilon=epsilon)
    return [formulas.channels_last(op, y, rank) if last else y]


def _fake_quant(op: Emitter, node: Node, x: Tensor, *limits: Tensor) -> Tensor:
    low, high = [each.array for each in limits] or (node.get_attr("min"), node.get_attr("max"))
    return formulas.fake_quant(op, x, low, high, node.get_attr("num_bits"), narrow=node.get_attr("narrow_range"))


def _unless_zero(formula: Callable[[Emitter, Tensor, Tensor], Tensor], guard: int) -> Formula:
    """Zero wherever operand number `guard` is, with no NaN on the way."""

    def guarded(op: Emitter, node: Node, x: Tensor, y: Tensor) -> Tensor:
        zero = op.Equal((x, y)[guard], 0)
        return op.Where(zero, 0, formula(op, x, op.Where(zero, 1, y)))

    return guarded


def _truncate_div(op: Emitter, node: Node, a: Tensor, b: Tensor) -> Tensor:
    ratio = a / b
    return op.Sign(ratio) * op.Floor(op.Abs(ratio)) if a.dtype.kind == "f" else ratio


def _search_sorted(op: Emitter, node: Node, edges: Tensor, values: Tensor) -> Tensor:
    compare = op.Less if node.type == "LowerBound" else op.LessOrEqual
    below = compare(op.Unsqueeze(edges, [1]), op.Unsqueeze(values, [2]))
    return op.ReduceSum(op.cast(below, result_type(node)), [2], keepdims=0)


def _cross(op: Emitter, node: Node, a: Tensor, b: Tensor) -> Tensor:
    def turned(x: Tensor, by: int) -> Tensor:
        return op.Gather(x, [(axis + by) % 3 for axis in range(3)], axis=-1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


def _lrn(op: Emitter, node: Node, x: Tensor) -> Tensor:
    return formulas.lrn(op, x, *map(node.get_attr, ("depth_radius", "alpha", "beta", "bias")))


def _segments(reduction: str) -> Formula:
    return lambda op, node, x, ids, count: formulas.segment_reduce(op, x, ids, count, reduction)


def _scatter(reduction: str) -> Formula:
    return lambda op, node, x, at, values: op.ScatterND(x, op.cast(at, "int64"), values, reduction=reduction)


def _same(op: Emitter, node: Node, x: Tensor, *_: Tensor) -> Tensor:
    return x


def _gather_nd(op: Emitter, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return op.GatherND(x, op.cast(indices, "int64"))


FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("ReadVariableOp", "Snapshot", "PreventGradient", "DebugGradientIdentity", "Print"), _same),
    **dict.fromkeys(("DeepCopy", "GuaranteeConst", "CheckNumericsV2", "DebugIdentityV2"), _same),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _conv_transpose),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), _resize),
    **dict.fromkeys(("ResizeArea", "ResizeBicubic", "ScaleAndTranslate"), _filtered_resize),
    **dict.fromkeys(("LowerBound", "UpperBound"), _search_sorted),
    **dict.fromkeys(("Mod", "TruncateMod"), lambda op, node, a, b: op.Mod(a, b, fmod=1)),
    **{f"FakeQuantWithMinMax{form}": _fake_quant for form in ("Args", "Vars", "VarsPerChannel")},
    "AddN": lambda op, node, *terms: formulas.add_all(terms),
    "AccumulateNV2": lambda op, node, *terms: formulas.add_all(terms),
    "ApproximateEqual": lambda op, node, a, b: op.Less(op.Abs(a - b), node.get_attr("tolerance")),
    "Atan2": lambda op, node, y, x: formulas.atan2(op, y, x),
    "BatchToSpaceND": lambda op, node, x, block, crops: formulas.batch_to_space(op, x, block.ints(), crops),
    "BroadcastArgs": lambda op, node, a, b: formulas.broadcast_shape(op, a, b),
    "Bucketize": lambda op, node, x: formulas.bucketize(op, x, node.get_attr("boundaries")),
    "CropAndResize": crop_and_resize,
    "Cross": _cross,
    "DivNoNan": _unless_zero(lambda op, x, y: x / y, 1),
    "Erfc": lambda op, node, x: 1 - op.Erf(x),
    "Expm1": lambda op, node, x: op.Exp(x) - 1,
    "ExtractImagePatches": _patches,
    "FloorDiv": lambda op, node, a, b: formulas.floor_div(op, a, b),
    "FloorMod": lambda op, node, a, b: formulas.floor_mod(op, a, b),
    "GatherV2": lambda op, node, x, at, axis: formulas.gather(op, x, at, axis.ints()[0], node.get_attr("batch_dims")),
    "Inv": lambda op, node, x: op.Div(1, x),
    "L2Loss": lambda op, node, x: op.ReduceSum(x * x, keepdims=0) / 2,
    "Log1p": lambda op, node, x: op.Log(x + 1),
    "LRN": _lrn,
    "MirrorPad": lambda op, node, x, by: formulas.mirror_pad(op, x, by, symmetric=text(node, "mode") == "SYMMETRIC"),
    "MulNoNan": _unless_zero(lambda op, x, y: x * y, 1),
    "OneHot": lambda op, node, at, depth, on, off: formulas.one_hot(op, at, depth, on, off, node.get_attr("axis")),
    "Rank": lambda op, node, x: op.cast(op.Size(op.Shape(x)), "int32"),
    "Reciprocal": lambda op, node, x: op.Div(1, x),
    "ResourceGather": lambda op, node, x, at: formulas.gather(op, x, at, *[node.get_attr("batch_dims")] * 2),
    "ResourceGatherNd": _gather_nd,
    "ReverseV2": lambda op, node, x, axes: formulas.reverse(op, x, axes.ints()),
    "ScatterNd": lambda op, node, at, updates, shape: formulas.scatter_nd(op, at, updates, shape),
    "Select": lambda op, node, condition, yes, no: formulas.select(op, condition, yes, no),
    "SelectV2": lambda op, node, condition, yes, no: op.Where(condition, yes, no),
    "ShapeN": lambda op, node, *tensors: [op.cast(op.Shape(x), result_type(node)) for x in tensors],
    "SpaceToBatchND": lambda op, node, x, block, by: formulas.space_to_batch(op, x, block.ints(), by),
    "SplitV": lambda op, node, x, sizes, axis: formulas.split(op, x, sizes, axis.ints()[0], len(node.outputs)),
    "StridedSlice": _strided_slice,
    "TensorScatterAdd": _scatter("add"),
    "TensorScatterMax": _scatter("max"),
    "TensorScatterMin": _scatter("min"),
    "TruncateDiv": _truncate_div,
    "UnsortedSegmentMax": _segments("max"),
    "UnsortedSegmentMin": _segments("min"),
    "UnsortedSegmentProd": _segments("mul"),
    "UnsortedSegmentSum": _segments("add"),
    "VariableShape": lambda op, node, x: op.cast(op.Shape(x), result_type(node)),
    "Xdivy": _unless_zero(lambda op, x, y: x / y, 0),
    "Xlog1py": _unless_zero(lambda op, x, y: x * op.Log(y + 1), 0),
    "Xlogy": _unless_zero(lambda op, x, y: x * op.Log(y), 0),
}


def _parts(op: Emitter, z: Tensor) -> tuple[Tensor, Tensor]:
    return formulas.complex_part(op, z, 0), formulas.complex_part(op, z, 1)


def _joined(op: Emitter, *parts: Tensor) -> Tensor:
    return op.Concat(*(op.Unsqueeze(part, [-1]) for part in parts), axis=-1)


def _complex_product(op: Emitter, node: Node, left: Tensor, right: Tensor) -> Tensor:
    (a, b), (c, d) = _parts(op, left), _parts(op, right)
    return _joined(op, a * c - b * d, a * d + b * c)


def _partwise(formula: Callable[..., Tensor]) -> Formula:
    return lambda op, node, z, *rest: _joined(op, *(formula(op, node, part, *rest) for part in _parts(op, z)))


# For the nodes that take or give a complex tensor, which is held with one more axis, of its two parts.
COMPLEX: dict[str, Formula] = {
    **dict.fromkeys(("RFFT", "RFFT2D"), lambda op, node, x, lengths: formulas.spectrum(op, x, lengths.ints())),
    "Angle": lambda op, node, z: formulas.atan2(op, *reversed(_parts(op, z))),
    "ComplexAbs": lambda op, node, z: formulas.complex_abs(op, z),
    "Imag": lambda op, node, z: formulas.complex_part(op, z, 1),
    "Mul": _complex_product,
    "Real": lambda op, node, z: formulas.complex_part(op, z, 0),
    "StridedSlice": _partwise(_strided_slice),
}
