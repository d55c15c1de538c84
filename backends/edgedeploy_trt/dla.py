"""Which nodes TensorRT leaves to the GPU, by NVIDIA's list of the DLA's layers and their limits in FP16."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from edgedeploy.graph import Node, traits

ORIN = 87
LARGEST_AXIS, LARGEST_BATCH = 8192, 4096
_ON_EVERY_DLA = frozenset(
    """Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose Gemm Identity LeakyRelu LRN MatMul Max MaxPool
    Min Mul PRelu Relu Sigmoid Sub Sum Tanh""".split()  # noqa: SIM905
)
_ON_ORINS = traits.RESHAPING | traits.SLICING | {"Abs", "Div", "Pow", "ReduceMax", "Resize", "Softmax", "Transpose"}


def _beyond(node: Node, **largest: int) -> str | None:
    for name, most in largest.items():
        own = node.inputs[1].dims[2:] if name == "kernel_shape" and node.op in traits.CONVOLUTIONS else ()
        sizes: Iterable[object] = own or node.attribute(name, ())
        if any(isinstance(size, int) and size > most for size in sizes):
            return f"takes `{name}` only up to {most} there"
    return None


def _convolution(node: Node) -> str | None:
    if node.inputs[1].const is None:
        return "needs constant weights"
    return _beyond(node, kernel_shape=32, strides=8, dilations=32, pads=31)


def _deconvolution(node: Node) -> str | None:
    if node.attrs["group"] > 1 or _beyond(node, pads=0, dilations=1):
        return "has no deconvolution with groups, dilation or padding"
    return _beyond(node, kernel_shape=32, strides=32)


def _dense(node: Node) -> str | None:
    return None if node.inputs[1].const is not None else "multiplies only by constant weights"


def _resize(node: Node) -> str | None:
    most = {"nearest": 32, "linear": 4}.get(node.attrs["mode"], 0)
    before, after = node.inputs[0].shape, node.output.shape
    fits = before[:2] == after[:2] and all(b % a == 0 and b // a <= most for a, b in zip(before, after, strict=True))
    return None if fits else "enlarges only by whole factors, up to 32 for nearest and 4 for linear"


_LIMITS: dict[str, Callable[[Node], str | None]] = {
    "Conv": _convolution,
    "ConvTranspose": _deconvolution,
    **dict.fromkeys(("Gemm", "MatMul"), _dense),
    **dict.fromkeys(("MaxPool", "AveragePool"), lambda node: _beyond(node, kernel_shape=8, strides=16, pads=7)),
    "Concat": lambda node: None if node.attrs["axis"] % node.output.rank == 1 else "joins only along the channels",
    "LRN": lambda node: None if node.attrs["size"] in (3, 5, 7, 9) else "has an LRN only of 3, 5, 7 or 9 channels",
    "Resize": _resize,
}


def why_on_the_gpu(node: Node, sm: int | None) -> str | None:
    tensors = [value for value in (*node.inputs, *node.outputs) if value.const is None]
    if node.op not in _ON_EVERY_DLA and (node.op not in _ON_ORINS or sm != ORIN):
        return "only Orin's DLA has this layer" if node.op in _ON_ORINS else "the DLA has no such layer"
    if not all(value.is_float and value.is_static for value in tensors):
        return "the DLA takes only floats of a fixed shape"
    if any(value.rank != 4 for value in tensors) and node.op not in ("Gemm", "MatMul"):
        return "the DLA takes only tensors of 4 axes"
    if any(value.shape[0] > LARGEST_BATCH or max(value.shape[1:], default=0) > LARGEST_AXIS for value in tensors):
        return f"the DLA takes a batch of up to {LARGEST_BATCH}, and other axes of up to {LARGEST_AXIS}"
    limit = _LIMITS[node.op](node) if node.op in _LIMITS else None
    return limit and f"the DLA {limit}"
