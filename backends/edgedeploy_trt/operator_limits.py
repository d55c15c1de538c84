"""The shapes and attributes with which each TensorRT computes an operator as ONNX defines it.

A parser often ignores an attribute that it does not know, so a form counts only from the version that is known to
read it. Each check gives the rest of a sentence that starts with the library's name, or None.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from edgedeploy.graph import Node, traits
from edgedeploy.graph.bounds import bounds
from edgedeploy_trt.options import Version

Check = Callable[[Node, Version], str | None]

LARGEST_K = 3840
LARGEST_WINDOW = 100_000  # elements of a pooling window
CHECKS: dict[str, Check] = {}


def _checks(*ops: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        CHECKS.update(dict.fromkeys(ops, check))
        return check

    return register


def _varies(node: Node, *indices: int) -> bool:
    return any(value is not None and value.const is None for value in map(node.optional, indices))


def _halves(node: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    pads = tuple(node.attribute("pads", ()))
    return pads[: len(pads) // 2], pads[len(pads) // 2 :]


@_checks("Conv", "ConvTranspose")
def _convolution(node: Node, version: Version) -> str | None:
    x = node.inputs[0]
    if not 3 <= x.rank <= 5:
        return "convolves over one to three axes"
    if not isinstance(x.dims[1], int):
        return "needs a fixed number of channels"
    weights = node.inputs[1]
    if version < (8, 6) and (_varies(node, 2) or (_varies(node, 1) and not weights.made_by("DequantizeLinear"))):
        return "needs constant weights and bias"
    if node.op == "Conv":
        return None
    if "output_shape" in node.attrs or node.attrs["auto_pad"] != "NOTSET":
        return "pads a transposed convolution as ONNX does only where the pads are spelled out"
    if max(node.attrs["strides"]) > 1 and max(node.attrs["dilations"]) > 1:
        return "cannot build a transposed convolution that has both strides and dilations"
    before, after = _halves(node)
    extra = node.attribute("output_padding", ())
    if any(more > less for more, less in zip(extra, after, strict=False)):
        return "fills output_padding beyond the pads with zeros, and not with the bias"
    if version < (8, 2) and (before != after or any(extra) or set(node.attribute("dilations", ())) - {1}):
        return "takes a transposed convolution only with even pads, and no dilation or output_padding"
    if version < (8, 4) and x.rank == 5 and (before != after or any(extra)):
        return "takes a 3-D transposed convolution only with even pads, and no output_padding"
    return None


@_checks("AveragePool", "MaxPool", "LpPool")
def _pooling(node: Node, version: Version) -> str | None:
    x, kernel = node.inputs[0], node.attrs["kernel_shape"]
    before, after = _halves(node)
    if not 3 <= x.rank <= 5 or math.prod(kernel) >= LARGEST_WINDOW:
        return f"pools over one to three axes, and fewer than {LARGEST_WINDOW:,} elements"
    if len(node.outputs) > 1:
        return "gives no indices from MaxPool"
    if set(node.attribute("dilations", ())) - {1}:
        return "has no dilated pooling"
    if any(pad >= size for pads in (before, after) for pad, size in zip(pads, kernel, strict=False)):
        return "needs pads that are smaller than the window"
    if node.op == "LpPool":
        return "builds LpPool from an average that leaves the pads out"
    if node.attrs["ceil_mode"] and _overhangs(node):
        return "places and averages the windows of ceil_mode by a rule of its own"
    if node.op == "AveragePool" and before != after and (node.attrs["count_include_pad"] or version < (8, 2)):
        return "averages over uneven pads by a rule of its own"
    if node.op == "AveragePool" and version < (8, 5) and set(map(operator.sub, after, before)) - {0, 1}:
        return "takes uneven pads of an average only where the end has one more than the start"
    return None


def _overhangs(node: Node) -> bool:
    sizes, pads = node.inputs[0].dims[2:], _halves(node)
    axes = zip(sizes, node.attrs["kernel_shape"], node.attrs["strides"], *pads, strict=False)
    return not pads[0] or any(
        stride > 1 and (not isinstance(size, int) or (size + before + after - kernel) % stride)
        for size, kernel, stride, before, after in axes
    )


@_checks("BatchNormalization", "InstanceNormalization")
def _channel_normalisation(node: Node, version: Version) -> str | None:
    if node.attribute("training_mode") or len(node.outputs) > 1:
        return "has no training mode"
    if _varies(node, 1, 2, 3, 4):
        return "needs constant scales and statistics"
    if node.op == "InstanceNormalization" and version < (10, 0):
        return "runs InstanceNormalization in a cuDNN plugin, which is not accurate in FP16"
    return None if 3 <= node.inputs[0].rank <= 5 else "normalises channels only at rank 3 to 5"


@_checks("LayerNormalization", "RMSNormalization")
def _layer_normalisation(node: Node, version: Version) -> str | None:
    x, axis = node.inputs[0], node.attrs["axis"]
    if len(node.outputs) > 1:
        return "gives only the first output of LayerNormalization"
    if any(value.dims != x.dims[axis:] or value.dtype != x.dtype for value in node.inputs[1:]):
        return "needs a scale and bias with the shape of the normalised axes"
    return None


@_checks("GlobalAveragePool", "GlobalMaxPool")
def _global_pooling(node: Node, version: Version) -> str | None:
    return None if node.inputs[0].rank > 2 else "needs an axis to pool over"


@_checks("LRN")
def _local_response(node: Node, version: Version) -> str | None:
    size = node.attrs["size"]
    return None if node.inputs[0].rank == 4 and size % 2 and size <= 15 else "takes LRN of images, with odd sizes to 15"


@_checks("Gemm")
def _gemm(node: Node, version: Version) -> str | None:
    if any(value.rank != 2 for value in node.inputs[:2]):
        return "takes only matrices in Gemm"
    if version < (8, 2) and (node.inputs[0].dims[1] == 1 or len(node.inputs) < 3 or node.attrs["transA"]):
        return "needs Gemm's bias, ignores transA, and reads a matrix of one column as a vector"
    return None


@_checks("MatMul")
def _matmul(node: Node, version: Version) -> str | None:
    return "multiplies only matrices" if min(value.rank for value in node.inputs) < 2 else None


@_checks("Softmax")
def _softmax(node: Node, version: Version) -> str | None:
    return None if node.inputs[0].rank > 1 else "has no softmax of a vector"


@_checks("Clip")
def _clip(node: Node, version: Version) -> str | None:
    if _varies(node, 1, 2):
        return "needs constant limits for Clip"
    low, high = node.optional(1), node.optional(2)
    if low and high and low.array > high.array:
        return "needs Clip's lower limit to be the smaller"
    if not node.output.is_float and not (low and high):
        return "clips integers only between two limits"
    return None


@_checks("TopK", "ArgMax", "ArgMin")
def _selection(node: Node, version: Version) -> str | None:
    x, axis = node.inputs[0], node.attrs["axis"]
    if node.op == "TopK":
        if _varies(node, 1) or node.inputs[1].ints()[0] > LARGEST_K:
            return f"needs a constant K of at most {LARGEST_K}"
        if not node.attrs["largest"] and version < (8, 5):
            return "always gives the largest values from TopK"
        if not node.attrs["sorted"] and version >= (10, 0):
            return "has only a sorted TopK"
    elif node.attrs["select_last_index"] and version < (8, 2):
        return "has no select_last_index"
    elif x.rank == 1:
        return f"has no {node.op} of a vector"
    return "selects only along the last four axes" if axis < x.rank - 4 else None


@_checks(*traits.REDUCTIONS)
def _reduction(node: Node, version: Version) -> str | None:
    if _varies(node, 1) or node.attrs["noop_with_empty_axes"]:
        return "needs constant axes for a reduction"
    return "takes the exponentials of ReduceLogSumExp unshifted" if node.op == "ReduceLogSumExp" else None


@_checks("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
def _indexing(node: Node, version: Version) -> str | None:
    if node.attribute("reduction", "none") != "none":
        return "scatters with no reduction"
    if node.attribute("batch_dims", 0) > 1:
        return "gathers with at most one batch axis"
    return "reads a negative index as out of bounds" if bounds(node.inputs[1])[0] < 0 else None


@_checks("Slice")
def _slice(node: Node, version: Version) -> str | None:
    if _varies(node, 3, 4):
        return "needs constant axes and steps for Slice"
    if version < (7, 2) and _may_lose_the_first_element(node):
        return "loses the first element of an axis where a Slice runs backwards to it"
    return None


def _may_lose_the_first_element(node: Node) -> bool:
    """The parser clamps an end to 0, and adds one element only if the end was written as INT_MIN."""
    x, _, ends, axes, steps = node.inputs
    if _varies(node, 2):
        return min(steps.ints()) < 0
    for end, axis, step in zip(ends.ints(), axes.ints(), steps.ints(), strict=True):
        size = x.dims[axis]
        stops_inside = end >= -1 or (isinstance(size, int) and end >= -size)
        if step < 0 and not stops_inside and not (step == -1 and end <= -(2**31)):
            return True
    return False


@_checks("Pad")
def _pad(node: Node, version: Version) -> str | None:
    x, mode, fill = node.inputs[0], node.attrs["mode"], node.optional(2)
    if _varies(node, 1, 2, 3):
        return "needs constant pads and a constant fill"
    pads = node.inputs[1].array.reshape(2, -1)
    if mode == "wrap" or (pads < 0).any():
        return "neither wraps nor crops in Pad"
    if fill and not x.is_float:
        return "reads Pad's fill as a float"
    if version < (8, 2) and (mode != "constant" or fill or x.rank != 4 or pads[:, :2].any()):
        return "pads only the last two axes of an image, with zeros"
    return None


@_checks("Resize")
def _resize(node: Node, version: Version) -> str | None:
    x, result, attrs = node.inputs[0], node.output, node.attrs
    mode, mapping = attrs["mode"], attrs["coordinate_transformation_mode"]
    scales = node.optional(2)
    if _varies(node, 2):
        return "needs constant scales for Resize"
    if attrs["antialias"] or attrs["keep_aspect_ratio_policy"] != "stretch" or "axes" in attrs:
        return "resizes with no antialiasing, aspect policy or list of axes"
    if mapping not in ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"):
        return f"has no {mapping} resize"
    axes = list(zip(x.dims, result.dims, strict=True))
    factors = scales.array.tolist() if scales else [1] * x.rank
    for (old, new), factor in zip(axes, factors, strict=True):
        if factor != 1 and (old * factor != new if isinstance(old, int) else factor % 1):
            return "maps coordinates by the ratio of the sizes, which these scales are not"
        if old != new == 1 and mapping in ("pytorch_half_pixel", "align_corners"):
            return "has a rule of its own for an axis that is resized to 1"
    inner = 2 if mode == "cubic" else 3
    if any(old != new for old, new in axes[:-inner]):
        return f"resizes only the last {inner} axes"
    if mode == "cubic" and (version < (8, 5) or x.rank < 2):
        return "has no cubic resize here"
    # 7.1's linear resize has only an align-corners switch, which its parser also sets for asymmetric coordinates.
    if version < (8, 0) and (mode, mapping, attrs["nearest_mode"]) != ("nearest", "asymmetric", "floor"):
        return "resizes as ONNX does only by the nearest, asymmetric, floor rule"
    return None


@_checks("GridSample", "DepthToSpace", "SpaceToDepth")
def _images_only(node: Node, version: Version) -> str | None:
    return None if node.inputs[0].rank == 4 else f"has {node.op} only at rank 4"


@_checks("CumSum")
def _cumulative_sum(node: Node, version: Version) -> str | None:
    return "needs a constant axis for CumSum" if _varies(node, 1) else None


@_checks("Einsum")
def _einsum(node: Node, version: Version) -> str | None:
    equation = node.attrs["equation"].replace(" ", "")
    terms = equation.partition("->")[0].split(",")
    plain = "." not in equation and equation.islower() and all(len(set(term)) == len(term) for term in terms)
    if not plain or len(terms) > 2 or "->" not in equation:
        return "takes Einsum of at most two inputs, in lower case, with an explicit result and no ellipsis or diagonal"
    sizes = {
        pair for term, value in zip(terms, node.inputs, strict=True) for pair in zip(term, value.dims, strict=True)
    }
    return None if len(sizes) == len(set("".join(terms))) else "does not broadcast in Einsum"


@_checks("LSTM", "GRU", "RNN")
def _recurrent(node: Node, version: Version) -> str | None:
    attrs = node.attrs
    if version < (8, 5):
        return "builds recurrent layers as loops, which are dependable only from 8.5"
    if attrs.get("layout") or attrs.get("input_forget") or "clip" in attrs or node.optional(4) or node.optional(7):
        return "takes recurrent layers with no layout, input_forget, clip, sequence_lens or peepholes"
    if "activation_alpha" in attrs or "activation_beta" in attrs:
        return "takes recurrent layers only with their usual activations"
    usual = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}[node.op]
    if tuple(attrs.get("activations", usual)) not in (usual, usual * 2):
        return "takes recurrent layers only with their usual activations"
    return None


@_checks("QuantizeLinear", "DequantizeLinear")
def _quantisation(node: Node, version: Version) -> str | None:
    zero = node.optional(2)
    if version < (8, 0) or _varies(node, 1, 2) or zero is None or zero.array.any() or node.attribute("block_size"):
        return "quantises from 8.0, with constant scales and zero points of 0"
    return None if (node.inputs[1].array > 0).all() else "needs positive scales"


@_checks("Range")
def _range(node: Node, version: Version) -> str | None:
    return "makes a run-time Range only of integers" if node.output.is_float else None


@_checks("Shape")
def _shape(node: Node, version: Version) -> str | None:
    partial = node.attrs["start"] or node.attribute("end") is not None
    return "gives only a whole Shape" if partial and version < (10, 0) else None


@_checks("Reshape")
def _reshape(node: Node, version: Version) -> str | None:
    return "has no allowzero" if node.attrs["allowzero"] and version < (8, 2) else None


@_checks("OneHot", "Trilu", "Split", "Squeeze", "Unsqueeze")
def _constant_second(node: Node, version: Version) -> str | None:
    if node.op == "OneHot" and bounds(node.inputs[0])[0] < 0:
        return "reads a negative index as out of bounds"
    if node.op == "Trilu" and version < (8, 6) and node.inputs[0].rank > 3:
        return "has Trilu only to rank 3"
    return f"needs a constant second input for {node.op}" if _varies(node, 1) else None


@_checks("Mod")
def _mod(node: Node, version: Version) -> str | None:
    return "has only fmod for floats" if node.output.is_float and not node.attrs["fmod"] else None


@_checks("PRelu")
def _prelu(node: Node, version: Version) -> str | None:
    return "needs constant slopes" if _varies(node, 1) and version < (8, 5) else None


def _never(reason: str, ops: str) -> None:
    CHECKS.update(dict.fromkeys(ops.split(), lambda node, version: reason))


_never("draws other random numbers than the source", "RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
_never("needs this control flow to be resolved or unrolled, and its condition or length is not known", "If Loop Scan")
_never("runs this operator in a plugin that keeps to fewer forms than ONNX", "DeformConv RoiAlign")
_never(
    "takes only some forms of this operator, and fuses its plain form as well",
    """Attention Celu EyeLike GlobalLpPool GroupNormalization Hardmax LpNormalization MeanVarianceNormalization
    ReverseSequence RotaryEmbedding Shrink STFT TensorScatter""",
)
_never("takes the logarithm after the softmax, which underflows", "LogSoftmax")
_never("reads the factor of a Mean in FP16 from the bytes of an FP32 number", "Mean")
