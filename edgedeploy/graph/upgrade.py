"""Reads a node of any opset as the newest one means it.

A node is read by its form, so one that surgery left in another opset's spelling is understood too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import experimental, schemas
from edgedeploy.graph.builder import Builder
from edgedeploy.graph.core import BOOL, FLOAT, Value, constant
from edgedeploy.graph.shape_rules import Sketch
from edgedeploy.support.errors import ModelError

Operands = list[Value | None]
Attrs = dict[str, Any]

OLDEST = 7
# Where an operator's meaning changed while its form did not.
SILENT_CHANGES = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "GroupNormalization": 21, "RoiAlign": 16}
_TF_NEAREST = ("tf_half_pixel_for_nn", "nearest", "floor")  # floor(x + 0.5) is x rounded half up
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def fits(op: str, inputs: int, attributes: frozenset[str], opset: int) -> bool:
    """Whether a node of this form is valid at `opset`."""
    if experimental.formula(op, inputs, attributes, opset):
        return True
    known = schemas.schema(op, opset)
    if known is None or (op, opset >= 10) == ("Upsample", True) or (op, opset >= 11) == ("Scatter", True):
        return False
    if op == "Resize" and opset >= 11 and inputs == 2:
        return False
    return known.min_inputs <= inputs <= known.max_inputs and known.required <= attributes <= known.kinds.keys()


def _attributes_to_inputs(op: Builder, name: str, operands: Operands, attrs: Attrs) -> None:
    first = operands[0]
    for key, (index, dtype) in schemas.ATTRIBUTES_THAT_BECAME_INPUTS.get(name, (0, {}))[1].items():
        if key not in attrs or first is None:
            continue
        with np.errstate(over="ignore"):
            moved = constant([attrs.pop(key)] if key == "k" else attrs.pop(key), dtype or first.dtype)
        operands += [None] * (index + 1 - len(operands))
        present = operands[index]
        if present and (present.const is None or not np.array_equal(present.const.ravel(), moved.array.ravel())):
            raise ModelError(
                "mixed-opset",
                f"node '{op.origin}' ({name}) has '{key}' both as an attribute and as an input, and they differ",
                "remove the one that is stale, or export the model again",
            )
        operands[index] = moved


def _old_softmax(op: Builder, name: str, x: Value, axis: int) -> Value:
    """Before opset 13 it flattened the tensor into a matrix at `axis`."""
    if x.known_dims is not None:
        wide = [index for index in range(axis % max(x.rank, 1), x.rank) if x.dims[index] != 1]
        if len(wide) <= 1:
            return op.node(name, [x], {"axis": wide[0] if wide else -1})[0]
    if axis == -1:
        return op.node(name, [x], {"axis": -1})[0]
    return op.Reshape(op.node(name, [op.Flatten(x, axis=axis)], {"axis": 1})[0], op.Shape(x))


def _old_resize(op: Builder, x: Value, scales: Value, mode: str) -> Value:
    shrinks = scales.const is not None and bool((scales.const < 1).any())
    return op.Resize(
        x,
        None,
        scales,
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",  # as ONNX Runtime reads what the old standard left open
    )


def _dropout(op: Builder, x: Value, operands: Operands) -> list[Value]:
    training = operands[2] if len(operands) > 2 else None
    if training and (training.const is None or training.const.any()):
        raise ModelError(
            "training-graph",
            f"node '{op.origin}' (Dropout) is in training mode, so its result is random",
            "export the model for inference, or freeze the flag with inputs.NAME.value",
        )
    return [x, op.Expand(constant(True, BOOL), op.Shape(x))]


def upgrade(
    op: Builder, name: str, opset: int, operands: Operands, attrs: Attrs, count: int, declared: Sequence[Sketch | None]
) -> Sequence[Value]:
    x = operands[0] if operands else None
    if x is None:
        return op.node(name, operands, attrs, count, declared)
    if name == "DFT" and opset < 20 and len(operands) < 3:
        attrs.setdefault("axis", 1)
    _attributes_to_inputs(op, name, operands, attrs)
    if name in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        return [_old_softmax(op, name, x, attrs.get("axis", 1))]
    if name in ("Upsample", "Resize") and len(operands) == 2 and (scales := operands[1]):
        return [_old_resize(op, x, op.cast(scales, FLOAT), attrs.get("mode", "nearest"))]
    if name == "Dropout":
        return _dropout(op, x, operands)
    if name == "Scatter":
        name = "ScatterElements"
    elif name == "GridSample" and "mode" in attrs:
        attrs["mode"] = _GRID_MODES.get(attrs["mode"], attrs["mode"])
    elif (
        attrs.get("coordinate_transformation_mode"),
        attrs.get("mode", "nearest"),
        attrs.get("nearest_mode"),
    ) == _TF_NEAREST:
        attrs.update(coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")
    elif name == "STFT" and x.known_dims is not None and x.rank == 2:  # as PyTorch writes it, and ONNX Runtime takes it
        operands[0] = op.Unsqueeze(x, [2])
    elif name == "RoiAlign" and opset < 16:
        attrs.setdefault("coordinate_transformation_mode", "output_half_pixel")
    elif name == "GroupNormalization" and opset < 21:
        groups = np.arange(x.dim(1)) // (x.dim(1) // attrs["num_groups"])
        operands[1:] = [op.Gather(v, groups) if v and v.dims != (x.dim(1),) else v for v in operands[1:]]
    elif name == "BatchNormalization" and not attrs.pop("spatial", 1):
        scale, bias, mean, variance = (value for value in operands[1:] if value)
        return [(x - mean) * (scale / op.Sqrt(variance + attrs.get("epsilon", 1e-5))) + bias]
    elif name == "BatchNormalization" and not attrs.get("training_mode"):
        count = 1
    return op.node(name, operands, attrs, count, declared)
