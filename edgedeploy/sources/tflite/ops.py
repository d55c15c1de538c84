"""TFLite's elementwise, shape and control operators."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgedeploy.sources import formulas
from edgedeploy.sources.emit import Emitter, Tensor, Unsupported
from edgedeploy.sources.tflite.call import Call, Formula
from edgedeploy.sources.tflite.file import enum_name, listed

_ONE_TO_ONE = {
    **{name.upper(): name for name in ("Abs", "Add", "Ceil", "Cos", "Div", "Elu", "Equal", "Exp", "Floor", "Greater")},
    **{name.upper(): name for name in ("Less", "Log", "Mul", "Neg", "Pow", "Relu", "Round", "Sign", "Sin", "Sqrt")},
    **{f"LOGICAL_{name.upper()}": name for name in ("And", "Not", "Or")},
    **dict.fromkeys(("DENSIFY", "QUANTIZE"), "Identity"),
    "BITWISE_XOR": "BitwiseXor",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS_EQUAL": "LessOrEqual",
    "LOG_SOFTMAX": "LogSoftmax",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "PRELU": "PRelu",
    "SELECT_V2": "Where",
    "SUB": "Sub",
    "TANH": "Tanh",
}
_REDUCTIONS = {
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), "ReduceMax"),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), "ReduceMin"),
    "MEAN": "ReduceMean",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}


def _one_to_one(op: Emitter, call: Call, *operands: Tensor) -> Tensor:
    if _ONE_TO_ONE[call.name] == "Identity":
        return operands[0]
    return op.node(_ONE_TO_ONE[call.name], operands, 1)[0]


def _reduce(op: Emitter, call: Call, x: Tensor, axes: Tensor) -> Tensor:
    which = op.vector(axes) if axes.const is None else sorted({axis % max(x.rank, 1) for axis in axes.ints()})
    operands = [op.cast(x, "int32") if x.dtype == bool else x, which]
    y = op.node(_REDUCTIONS[call.name], operands, 1, keepdims=int(call.option("keepDims")), noop_with_empty_axes=1)[0]
    return op.cast(y, x.dtype)


def _arg(op: Emitter, call: Call, x: Tensor, axis: Tensor) -> Tensor:
    find = op.ArgMax if call.name == "ARG_MAX" else op.ArgMin
    return op.cast(find(x, axis=axis.ints()[0], keepdims=0), call.dtype)


def _reshape(op: Emitter, call: Call, x: Tensor, shape: Tensor | None = None) -> Tensor:
    if shape is not None and shape.rank == 1:
        return op.Reshape(x, op.vector(shape), allowzero=int(shape.const is not None and 0 in shape.ints()))
    sizes = listed(call.option("newShape", None))
    return op.Reshape(x, [] if sizes == [0] else sizes)  # old converters wrote a scalar's shape as [0]


def _squeeze(op: Emitter, call: Call, x: Tensor) -> Tensor:
    return op.Squeeze(x, listed(call.option("squeezeDims", None)) or None)


def _slice(op: Emitter, call: Call, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    starts, sizes = op.vector(begin), op.vector(size)
    return op.Slice(x, starts, op.Where(op.Less(sizes, 0), formulas.END, starts + sizes))


def _strided_slice(op: Emitter, call: Call, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Tensor:
    names = ("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask")
    masks = formulas.Masks(*map(call.option, names))
    return formulas.strided_slice(op, x, begin, begin + end if call.option("offset") else end, strides, masks)


def _split(op: Emitter, call: Call, axis: Tensor, x: Tensor) -> list[Tensor]:
    return op.node("Split", [x], len(call.shapes), axis=axis.ints()[0], num_outputs=len(call.shapes))


def _unpack(op: Emitter, call: Call, x: Tensor) -> list[Tensor]:
    axis, count = call.option("axis"), len(call.shapes)
    return [op.Squeeze(part, [axis]) for part in op.node("Split", [x, [1] * count], count, axis=axis)]


def _pack(op: Emitter, call: Call, *parts: Tensor) -> Tensor:
    return op.Concat(*(op.Unsqueeze(part, [call.option("axis")]) for part in parts), axis=call.option("axis"))


def _top_k(op: Emitter, call: Call, x: Tensor, k: Tensor) -> list[Tensor]:
    values, indices = op.node("TopK", [x, op.vector(k)], 2)
    return [values, op.Cast(indices, to="int32")]


def _blocks(op: Emitter, call: Call, x: Tensor) -> Tensor:
    move = op.DepthToSpace if call.name == "DEPTH_TO_SPACE" else op.SpaceToDepth
    return formulas.channels_last(op, move(formulas.channels_first(op, x), blocksize=call.option("blockSize")))


def _mirror_pad(op: Emitter, call: Call, x: Tensor, paddings: Tensor) -> Tensor:
    return formulas.mirror_pad(
        op, x, paddings, symmetric=enum_name("MirrorPadMode", call.option("mode")) == "SYMMETRIC"
    )


def _cumsum(op: Emitter, call: Call, x: Tensor, axis: Tensor) -> Tensor:
    return op.CumSum(x, axis, exclusive=int(call.option("exclusive")), reverse=int(call.option("reverse")))


def _softmax(op: Emitter, call: Call, x: Tensor) -> Tensor:
    return op.Softmax(x if call.option("beta") == 1 else x * call.option("beta"))


def _fake_quant(op: Emitter, call: Call, x: Tensor) -> Tensor:
    low, high, bits = (call.option(name) for name in ("min", "max", "numBits"))
    return formulas.fake_quant(op, x, low, high, bits, narrow=call.option("narrowRange"))


def _update_slice(op: Emitter, call: Call, x: Tensor, update: Tensor, start: Tensor) -> Tensor:
    size, room = op.Shape(update), op.Shape(x) - op.Shape(update)
    before = op.Min(op.Max(op.vector(start), 0), room)
    pads = op.vector(before, room - before)
    inside = op.Pad(op.Expand(np.float32(1), size), pads)
    return op.Where(op.Greater(inside, 0), op.Pad(update, pads), x)


def _nms(op: Emitter, call: Call, boxes: Tensor, scores: Tensor, most: Tensor, *limits: Tensor) -> list[Tensor]:
    """The indices and scores are padded with zeros to `most`."""
    if limits[2:] and limits[2].array != 0:
        raise Unsupported("it is a soft NMS")
    batch = op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1])
    rows = op.NonMaxSuppression(*batch, op.vector(most), *(op.Reshape(limit, [1]) for limit in limits[:2]))
    picked = op.Gather(Tensor(op, rows.name, np.dtype("int64")), np.int64(2), axis=1)
    pads = op.vector([0], op.vector(most) - op.Shape(picked))
    kept = [op.Pad(op.Gather(scores, picked), pads)] if limits[2:] else []
    return [op.Pad(op.cast(picked, "int32"), pads), *kept, op.cast(op.Size(picked), "int32")]


def _while(op: Emitter, call: Call, *initial: Tensor) -> list[Tensor]:
    condition, body = call.option("condSubgraphIndex"), call.option("bodySubgraphIndex")
    return formulas.while_loop(op, initial, lambda x: call.subgraph(condition, x), lambda x: call.subgraph(body, x))


def _if(op: Emitter, call: Call, condition: Tensor, *operands: Tensor) -> Sequence[Tensor]:
    yes, no = call.option("thenSubgraphIndex"), call.option("elseSubgraphIndex")
    return formulas.branch(op, condition, lambda _: call.subgraph(yes, operands), lambda _: call.subgraph(no, operands))


def _segments(reduction: str) -> Formula:
    return lambda op, call, x, ids, count: formulas.segment_reduce(op, x, ids, count, reduction)


FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(_ONE_TO_ONE, _one_to_one),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg),
    **dict.fromkeys(("CAST", "DEQUANTIZE"), lambda op, call, x: op.cast(x, call.dtype)),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _blocks),
    **dict.fromkeys(("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), _nms),
    **dict.fromkeys(("PAD", "PADV2"), lambda op, call, *operands: formulas.pad(op, *operands)),
    "ADD_N": lambda op, call, *terms: formulas.add_all(terms),
    "ATAN2": lambda op, call, y, x: formulas.atan2(op, y, x),
    "BATCH_TO_SPACE_ND": lambda op, call, x, block, crops: formulas.batch_to_space(op, x, block.ints(), crops),
    "BROADCAST_ARGS": lambda op, call, a, b: formulas.broadcast_shape(op, a, b),
    "BROADCAST_TO": lambda op, call, x, shape: op.Expand(x, op.vector(shape)),
    "BUCKETIZE": lambda op, call, x: formulas.bucketize(op, x, listed(call.option("boundaries"))),
    "COMPLEX_ABS": lambda op, call, z: formulas.complex_abs(op, z),
    "CONCATENATION": lambda op, call, *parts: op.Concat(*parts, axis=call.option("axis")),
    "CUMSUM": _cumsum,
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "EMBEDDING_LOOKUP": lambda op, call, ids, table: op.Gather(table, ids),
    "EXPAND_DIMS": lambda op, call, x, axis: op.Unsqueeze(x, op.vector(axis)),
    "FAKE_QUANT": _fake_quant,
    "FILL": lambda op, call, shape, value: formulas.fill(op, shape, value),
    "FLOOR_DIV": lambda op, call, a, b: formulas.floor_div(op, a, b),
    "FLOOR_MOD": lambda op, call, a, b: formulas.floor_mod(op, a, b),
    "GATHER": lambda op, call, x, at: formulas.gather(op, x, at, call.option("axis"), call.option("batchDims")),
    "GATHER_ND": lambda op, call, x, at: op.GatherND(x, op.cast(at, "int64")),
    "GELU": lambda op, call, x: op.Gelu(x, approximate="tanh" if call.option("approximate") else "none"),
    "IF": _if,
    "IMAG": lambda op, call, z: formulas.complex_part(op, z, 1),
    "L2_NORMALIZATION": lambda op, call, x: x / op.Max(op.Sqrt(op.ReduceSum(x * x, [-1])), 1e-6),
    "LEAKY_RELU": lambda op, call, x: op.LeakyRelu(x, alpha=float(call.option("alpha"))),
    "MIRROR_PAD": _mirror_pad,
    "NOT_EQUAL": lambda op, call, a, b: op.Not(op.Equal(a, b)),
    "ONE_HOT": lambda op, call, at, depth, on, off: formulas.one_hot(op, at, depth, on, off, call.option("axis")),
    "PACK": _pack,
    "RANGE": lambda op, call, *bounds: op.Range(*(op.Reshape(each, []) for each in bounds)),
    "RANK": lambda op, call, x: op.constant(x.rank, "int32"),
    "REAL": lambda op, call, z: formulas.complex_part(op, z, 0),
    "RELU6": lambda op, call, x: op.Clip(x, 0, 6),
    "RELU_0_TO_1": lambda op, call, x: op.Clip(x, 0, 1),
    "RELU_N1_TO_1": lambda op, call, x: op.Clip(x, -1, 1),
    "RESHAPE": _reshape,
    "REVERSE_V2": lambda op, call, x, axes: formulas.reverse(op, x, axes.ints()),
    "RFFT2D": lambda op, call, x, lengths: formulas.spectrum(op, x, lengths.ints()),
    "RSQRT": lambda op, call, x: op.Reciprocal(op.Sqrt(x)),
    "SCATTER_ND": lambda op, call, at, updates, shape: formulas.scatter_nd(op, at, updates, shape),
    "SELECT": lambda op, call, condition, yes, no: formulas.select(op, condition, yes, no),
    "SHAPE": lambda op, call, x: op.cast(op.Shape(x), call.dtype),
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "SPACE_TO_BATCH_ND": lambda op, call, x, block, by: formulas.space_to_batch(op, x, block.ints(), by),
    "SPLIT": _split,
    "SPLIT_V": lambda op, call, x, sizes, axis: formulas.split(op, x, sizes, axis.ints()[0], len(call.shapes)),
    "SQUARE": lambda op, call, x: x * x,
    "SQUARED_DIFFERENCE": lambda op, call, a, b: (gap := a - b) * gap,
    "SQUEEZE": _squeeze,
    "STABLEHLO_COMPOSITE": lambda op, call, *x: call.subgraph(call.option("decompositionSubgraphIndex"), x),
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda op, call, x, repeats: op.Tile(x, op.vector(repeats)),
    "TOPK_V2": _top_k,
    "TRANSPOSE": lambda op, call, x, perm: op.Transpose(x, perm=[axis % perm.array.size for axis in perm.ints()]),
    "UNPACK": _unpack,
    "UNSORTED_SEGMENT_MAX": _segments("max"),
    "UNSORTED_SEGMENT_MIN": _segments("min"),
    "UNSORTED_SEGMENT_PROD": _segments("mul"),
    "UNSORTED_SEGMENT_SUM": _segments("add"),
    "WHERE": lambda op, call, x: op.Transpose(op.NonZero(x), perm=[1, 0]),
    "WHILE": _while,
    "ZEROS_LIKE": lambda op, call, x: op.Expand(op.constant(0, x.dtype), op.Shape(x)),
}

# These read or write a quantised tensor's stored integers, and not the numbers that those stand for.
ON_STORED = frozenset({"CAST", "IF", "STABLEHLO_COMPOSITE", "WHILE"})
# These only move values about, so a result that is quantised as the operand was needs no rounding.
MOVES = frozenset(
    {
        "EXPAND_DIMS",
        "MAX_POOL_2D",
        "PAD",
        "RESHAPE",
        "SLICE",
        "SPLIT",
        "SQUEEZE",
        "STRIDED_SLICE",
        "TRANSPOSE",
        "UNPACK",
    }
)
ON_COMPLEX = frozenset({"COMPLEX_ABS", "IMAG", "REAL", "RESHAPE", "SQUEEZE"})
