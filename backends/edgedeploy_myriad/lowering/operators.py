"""The ONNX operators that Myriad X runs correctly, and on what terms.

A form that compiles is still left out where the plugin's source shows a fault, or only a device could settle it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Node, Value
from edgedeploy.graph.bounds import bounds

Faults = Iterator[str]
FLOATS, NUMBERS, LOGICAL, ALL = "f", "fi", "b", "fib"  # NumPy's letters for kinds of type


@dataclass(frozen=True)
class Support:
    kinds: str  # of the data
    terms: str = ""  # for the docs
    faults: Callable[[Node], Faults] | None = None
    settings: int = sys.maxsize  # operands from this index on must be constants
    data: int = 0  # the operand whose type `kinds` speaks of


def _pads(node: Node) -> list[tuple[int, int]]:
    pads = node.attribute("pads", ())
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def _is_dilated(node: Node) -> bool:
    return any(step != 1 for step in node.attribute("dilations", ()))


def _cast(node: Node) -> Faults:
    if node.output.dtype.kind == "b":
        yield "Myriad X keeps a number's value when it casts it to bool"


def _divide(node: Node) -> Faults:
    if not node.output.is_float and any(bounds(value)[0] < 0 for value in node.inputs):
        yield "it is not known how Myriad X rounds a negative integer quotient"


def _power(node: Node) -> Faults:
    if not node.inputs[1].is_float:
        yield "Myriad X takes no integer exponent"


def _clip(node: Node) -> Faults:
    low, high = node.optional(1), node.optional(2)
    if low and high and low.array > high.array:
        yield "the Myriad compiler refuses a lower bound above the upper one"


def _leaky_relu(node: Node) -> Faults:
    slope = node.inputs[1].array if node.op == "PRelu" else np.array(node.attrs["alpha"])
    if slope.size == 1 and slope.item() < 0:
        yield "the neural compute engine drops the sign of a slope"


def _prelu(node: Node) -> Faults:
    x, slope = node.inputs
    yield from _leaky_relu(node)
    aligned = (1,) * (x.rank - slope.rank) + slope.shape
    if slope.size > 1 and not (x.rank in (2, 4) and aligned[1] == slope.size):
        yield "Myriad X takes one slope, or one for each channel of a rank-2 or rank-4 tensor"


def _conv(node: Node) -> Faults:
    x, bias = node.inputs[0], node.optional(2)
    if x.rank > 5:
        yield "Myriad X has no convolution over more than 3 axes"
    elif x.rank == 5 and (node.attrs["group"] != 1 or _is_dilated(node)):
        yield "Myriad X has no grouped or dilated 3-D convolution"
    elif x.rank == 5 and (bias is None or not bias.array.astype("float16").any()):
        yield "the Myriad compiler refuses a 3-D convolution without a bias"


def _conv_transpose(node: Node) -> Faults:
    if node.inputs[0].rank != 4:
        yield "Myriad X only has 2-D transposed convolutions"
    elif node.attrs["auto_pad"] != "NOTSET" or "output_shape" in node.attrs:
        yield "OpenVINO 2022.1 pads a transposed convolution differently unless its pads are explicit"
    elif _is_dilated(node):
        yield "Myriad X is not known to dilate a transposed convolution"
    elif 1 < node.attrs["group"] < node.inputs[0].shape[1]:
        yield "the Myriad compiler gives each group of a transposed convolution the wrong weights"
    elif min(node.attrs["pads"]) < 0:
        yield "Myriad X takes no negative pads"
    elif any(extra > end for extra, (_, end) in zip(node.attribute("output_padding", ()), _pads(node), strict=False)):
        yield "Myriad X is not known to fill output_padding that lies beyond the kernel's reach"


def _pool(node: Node) -> Faults:
    x, pads = node.inputs[0], _pads(node)
    if len(node.outputs) > 1:
        yield "Myriad X gives no indices of a MaxPool"
    if x.rank > 5 or _is_dilated(node):
        yield "Myriad X pools over at most 3 axes, without dilation"
    axes = list(zip(x.shape[2:], node.attrs["kernel_shape"], node.attrs["strides"], pads, strict=True))
    spans = [(size + sum(pad) - kernel) / stride + 1 for size, kernel, stride, pad in axes]
    overhangs = node.output.shape[2:] != tuple(map(math.floor, spans))
    padded = any(map(any, pads))
    if node.attrs["ceil_mode"] and node.output.shape[2:] != tuple(map(math.ceil, spans)):
        yield "OpenVINO 2022.1 keeps a last window that starts in the padding"
    if any(max(pad) >= kernel or size + sum(pad) < kernel for size, kernel, _, pad in axes):
        yield "Myriad X needs each window to fit the padded input and to touch the input"
    if x.rank == 5 and (padded or overhangs):
        yield "Myriad X is not known to pad a 3-D pool"
    if node.op == "AveragePool" and (overhangs or (padded and not node.attrs["count_include_pad"])):
        yield "the neural compute engine counts padding into an average"


def _local_response(node: Node) -> Faults:
    if node.inputs[0].rank != 4 or node.attrs["size"] % 2 == 0 or node.attrs["bias"] % 1:
        yield "Myriad X needs rank 4, an odd size and a whole bias for LRN"


def _batch_normalization(node: Node) -> Faults:
    if node.attrs["training_mode"] or len(node.outputs) > 1 or node.inputs[0].rank < 2:
        yield "Myriad X only normalises channels with stored statistics"


def _matmul(node: Node) -> Faults:
    a, b = node.inputs
    if max(a.rank, b.rank) > 4:
        yield "Myriad X multiplies matrices to rank 4"
    if b.const is not None and math.prod(b.shape[:-2]) == 1:
        return
    if b.const is not None and 1 in b.shape[-2:]:
        yield "the Myriad compiler takes a batch of constant vectors for one matrix"
    if len({tuple(size for size in value.shape[:-2] if size != 1) for value in (a, b, node.output)}) > 1:
        yield "Myriad X is not known to broadcast the batch axes of a MatMul"


def _pad(node: Node) -> Faults:
    x, pads = node.inputs[0], node.inputs[1].array.reshape(2, -1)
    if x.rank not in (3, 4) or (x.rank == 4 and pads[:, 0].any()):
        yield "Myriad X pads only rank 3, and the last three axes of rank 4"
    if (pads < 0).any():
        yield "Myriad X takes no negative pads"
    if node.optional(2) or node.attrs["mode"] == "wrap":
        yield "Myriad X pads only with zeros, the edge or a reflection"
    if node.attrs["mode"] == "reflect" and ((pads >= x.shape).any() or 1 in x.shape[2:]):
        yield "Myriad X reflects only once, and needs a height and a width of 2 or more for it"


def _resize(node: Node) -> Faults:
    before, after, scales = node.inputs[0].shape, node.output.shape, node.optional(2)
    mode, mapping = node.attrs["mode"], node.attrs["coordinate_transformation_mode"]
    if len(before) != 4 or before[:2] != after[:2] or "axes" in node.attrs or node.attrs["antialias"]:
        yield "Myriad X resizes only the last two axes of rank 4, without antialiasing"
    if node.attrs["keep_aspect_ratio_policy"] != "stretch" or (scales and (scales.array * before != after).any()):
        yield "Myriad X takes its scales from the sizes, and these differ"
    if mode == "nearest":
        if (mapping, node.attrs["nearest_mode"]) not in (("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil")):
            yield f"Myriad X would run a nearest Resize with {mapping} and {node.attrs['nearest_mode']} as another mode"
        if any(new % old for old, new in zip(before, after, strict=True)):
            yield "it is not known which pixel Myriad X picks unless the scale is whole"
    elif mode != "linear" or mapping not in ("align_corners", "asymmetric"):
        yield f"Myriad X would run a {mode} Resize with {mapping} as another mode, or not at all"
    elif mapping == "align_corners" and any(new == 1 < old for old, new in zip(before, after, strict=True)):
        yield "Myriad X is not known to align the corners of a single pixel"


def _slice(node: Node) -> Faults:
    if min(node.inputs[4].ints()) < 0:
        yield "Myriad X is not known to slice backwards"


def _indices(node: Node) -> Faults:
    if bounds(node.inputs[1])[0] < 0:
        yield "Myriad X does not wrap negative indices"


def _others(value: Value, axis: int) -> tuple[int, ...]:
    return value.shape[:axis] + value.shape[axis + 1 :]


def _gather_elements(node: Node) -> Faults:
    yield from _indices(node)
    if len({_others(value, node.attrs["axis"]) for value in node.inputs}) > 1:
        yield "OpenVINO 2022.1 needs the indices to span the data on every other axis"


def _scatter_elements(node: Node) -> Faults:
    yield from _indices(node)
    if node.attrs["reduction"] != "none":
        yield "OpenVINO 2022.1 ignores a scatter's reduction"


def _arg_extreme(node: Node) -> Faults:
    if node.attrs["select_last_index"]:
        yield "Myriad X cannot select the last index"


def _lstm(node: Node) -> Faults:
    attrs, directions = node.attrs, 1 + (node.attrs["direction"] == "bidirectional")
    if any(value and value.const is None for value in map(node.optional, (1, 2, 3))):
        yield "Myriad X needs constant weights for an LSTM"
    if attrs["layout"] or node.inputs[0].shape[1] != 1 or node.optional(4):
        yield "Myriad X is only known to run an LSTM on one whole sequence, with its time axis first"
    usual = tuple(node.attribute("activations", ())) in ((), ("Sigmoid", "Tanh", "Tanh") * directions)
    if not usual or "clip" in attrs or attrs["input_forget"] or node.optional(7):
        yield "Myriad X has only the plain LSTM, with no peepholes, clipping or other activations"


def _same(names: str, support: Support) -> dict[str, Support]:
    return dict.fromkeys(names.split(), support)


_WRAPPED = "indices that cannot be negative"

OPERATORS: dict[str, Support] = {
    **_same("Ceil Elu Erf Exp Floor HardSwish Log Reciprocal Relu Round Sigmoid Softplus Sqrt Tanh", Support(FLOATS)),
    **_same("Gemm GlobalAveragePool GlobalMaxPool Greater Less Softmax Sum", Support(FLOATS)),
    **_same("DepthToSpace SpaceToDepth", Support(FLOATS)),
    **_same("Abs Add Max Min Mul Neg Sub", Support(NUMBERS)),
    **_same("And Not", Support(LOGICAL)),
    **_same("Concat Equal Transpose", Support(ALL)),
    **_same("Reshape Split", Support(ALL, settings=1)),
    **_same("Expand ReduceMean Tile TopK", Support(FLOATS, settings=1)),
    **_same("ReduceMax ReduceMin ReduceSum", Support(NUMBERS, settings=1)),
    **_same("ArgMax ArgMin", Support(FLOATS, "the first index", _arg_extreme)),
    **_same("Gather GatherND", Support(ALL, _WRAPPED, _indices)),
    "AveragePool": Support(FLOATS, "1-D to 3-D; no dilation; padding only where it is counted", _pool),
    "BatchNormalization": Support(FLOATS, "inference, with constant statistics", _batch_normalization, 1),
    "Cast": Support("fibu", "to float or integer", _cast),
    "Clip": Support(FLOATS, "constant bounds", _clip, 1),
    "Conv": Support(FLOATS, "constant weights; 1-D, 2-D, and plain 3-D with a bias", _conv, 1),
    "ConvTranspose": Support(
        FLOATS, "constant weights; 2-D; explicit pads; no dilation; one group, or one a channel", _conv_transpose, 1
    ),
    "Div": Support(NUMBERS, "integers that cannot be negative", _divide),
    "GatherElements": Support(ALL, f"{_WRAPPED}, and span the other axes", _gather_elements),
    "LRN": Support(FLOATS, "rank 4; odd size; whole bias", _local_response),
    "LSTM": Support(FLOATS, "constant weights; a batch of 1; no lengths, peepholes or clipping", _lstm),
    "LeakyRelu": Support(FLOATS, "a slope of 0 or more", _leaky_relu),
    "MatMul": Support(FLOATS, "to rank 4; equal batch axes, or constant weights", _matmul),
    "MaxPool": Support(FLOATS, "1-D to 3-D; no dilation; no indices", _pool),
    "PRelu": Support(FLOATS, "a constant slope for each channel", _prelu, 1),
    "Pad": Support(FLOATS, "rank 3 or 4; zeros, edge or reflect", _pad, 1),
    "Pow": Support(FLOATS, "", _power),
    "Resize": Support(FLOATS, "2-D; nearest by whole scales; linear, asymmetric or align_corners", _resize, 1),
    "ScatterElements": Support(NUMBERS, f"{_WRAPPED}; no reduction", _scatter_elements),
    "Slice": Support(ALL, "constant bounds; forwards", _slice, 1),
    "Where": Support(ALL, data=1),
}
