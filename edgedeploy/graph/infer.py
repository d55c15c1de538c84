"""The types and shapes of a node's outputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from edgedeploy.graph import schemas, traits
from edgedeploy.graph.core import FLOAT, Axis, Dim, Dims, Node, TensorType, Value
from edgedeploy.graph.shape_rules import SHAPE_RULES, Sketch, invalid
from edgedeploy.graph.sizes import SMALL
from edgedeploy.support.errors import ModelError, cut_hint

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
    **dict.fromkeys(traits.REDUCTIONS, (1,)),
}

_serial = itertools.count()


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


def shape_operands(node: Node) -> list[Value]:
    """Those that only the run knows."""
    operands = (node.optional(index) for index in SHAPE_OPERANDS.get(node.op, ()))
    return [value for value in operands if value is not None and value.const is None]


def _by_running(node: Node, count: int) -> list[Sketch] | None:
    """Where only the inputs' shapes decide the outputs' shapes, one run on zeros shows them."""
    if node.op in DATA_DEPENDENT or shape_operands(node) or not all(value.is_static for value in node.inputs):
        return None
    from edgedeploy.graph.kernels import CannotRun, run_node

    arrays = [None if v is None else np.zeros(v.shape, v.dtype) if v.const is None else v.const for v in node.operands]
    try:
        results = run_node(node, arrays, count)
    except CannotRun:
        return None
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        hint = cut_hint([value.name for value in node.inputs if value.name])
        raise ModelError("unsupported-structure", f"{node.label} gives something other than tensors", hint)
    return [(result.dtype, result.shape) for result in results]


def _new_axis(node: Node) -> Axis:
    """An axis that appears at this node, blamed on the place where sizes first stopped being known."""
    name = f"?{next(_serial)}"
    operands = shape_operands(node)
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
    own, known = SHAPE_RULES.get(node.op), schemas.schema(node.op)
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
