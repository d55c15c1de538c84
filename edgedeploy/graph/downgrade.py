"""Writes a node as an older opset spells it, or says why that opset cannot."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from edgedeploy.graph import schemas
from edgedeploy.graph.core import FLOAT, Decline, Node, Value, constant

Operands = list[Value | None]
Attrs = dict[str, Any]

_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}
# Attributes that only concern the 8-bit and 4-bit float types, or that FP32 makes moot.
_MOOT = {"Cast": ("saturate", "round_mode"), "Range": ("stash_type",)}
# Some parser has another default for these than the standard, or has it to fewer digits.
_ALWAYS_WRITTEN = ("alpha", "axis", "gamma", "keepdims", "mode", "sampling_ratio", "upper")


def _softmax(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 13 and any(size != 1 for size in node.inputs[0].dims[attrs["axis"] + 1 :]):
        raise Decline(f"before opset 13, {node.op} spans every axis from its own to the last")


def _slice(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 10 and len(operands) == 5:
        steps = operands.pop()
        if steps and (steps.array != 1).any():
            raise Decline("before opset 10, Slice has no steps")


def _pad(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 19 and attrs["mode"] == "wrap":
        raise Decline("before opset 19, Pad cannot wrap")


def _resize(node: Node, opset: int, operands: Operands, attrs: Attrs) -> str | None:
    mapping = attrs["coordinate_transformation_mode"]
    if mapping == "half_pixel_symmetric" and opset < 19:
        raise Decline("before opset 19, Resize has no half_pixel_symmetric")
    if mapping == "tf_half_pixel_for_nn" and opset > 12:
        raise Decline("from opset 13, Resize has no tf_half_pixel_for_nn")
    if opset in (11, 12):  # roi and scales are required there, and may be empty
        operands += [None] * (3 - len(operands))
        operands[1:3] = [value or constant(np.zeros(0, FLOAT)) for value in operands[1:3]]
    if opset >= 11:
        return None
    x, mode = node.inputs[0], attrs["mode"]
    if mapping != "asymmetric" or mode == "cubic" or attrs["antialias"] or "axes" in attrs:
        raise Decline("before opset 11, Resize only maps coordinates asymmetrically")
    if mode == "nearest" and attrs["nearest_mode"] != "floor":
        raise Decline("before opset 11, a nearest Resize only rounds down")
    given = node.optional(2)
    if given:
        scales = given.array
    else:
        pairs = enumerate(zip(x.dims, node.output.dims, strict=True))
        scales = np.array([1 if new == old else node.output.dim(i) / x.dim(i) for i, (old, new) in pairs], FLOAT)
        if (scales % 1).any():
            raise Decline("before opset 11, Resize takes scales, and these sizes are not whole multiples")
    if (scales < 1).any():
        raise Decline("before opset 11, Resize is only defined for enlarging")
    operands[:] = [x, constant(scales)]
    attrs.clear()
    attrs["mode"] = mode
    return "Upsample" if opset < 10 else None


def _grid_sample(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 20:
        if node.inputs[0].rank != 4:
            raise Decline("before opset 20, GridSample is only 2-D")
        attrs["mode"] = _GRID_MODES.get(attrs["mode"], attrs["mode"])


def _roi_align(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 16 and attrs.pop("coordinate_transformation_mode") != "output_half_pixel":
        raise Decline("before opset 16, RoiAlign has no half-pixel shift")


def _group_normalization(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 21:
        raise Decline("before opset 21, GroupNormalization cannot scale each channel")


def _scatter(node: Node, opset: int, operands: Operands, attrs: Attrs) -> str | None:
    if opset < 18 and attrs["reduction"] in ("min", "max"):
        raise Decline(f"before opset 18, {node.op} has no {attrs['reduction']} reduction")
    return "Scatter" if node.op == "ScatterElements" and opset < 11 else None


def _gemm(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 29 and node.inputs[0].rank != 2:
        raise Decline("before opset 29, Gemm takes only matrices")
    if opset < 11 and len(operands) == 2:
        operands.append(constant(np.zeros(node.output.dim(1), node.output.dtype)))


def _mod(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 28 and node.inputs[0].is_float and not attrs["fmod"]:
        raise Decline("before opset 28, Mod of floats only truncates")


def _variadic(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 8 and len({value.dims for value in node.inputs}) > 1:
        raise Decline(f"before opset 8, {node.op} does not broadcast")


def _dft(node: Node, opset: int, operands: Operands, attrs: Attrs) -> None:
    if opset < 20 and len(operands) < 3:
        attrs["axis"] = node.inputs[0].rank - 2


_ADAPTERS: dict[str, Callable[[Node, int, Operands, Attrs], str | None]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("Max", "Min", "Sum", "Mean"), _variadic),
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scatter),
    "DFT": _dft,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_normalization,
    "Mod": _mod,
    "Pad": _pad,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Slice": _slice,
}


def _inputs_to_attributes(op: str, opset: int, operands: Operands, attrs: Attrs, older: schemas.Schema) -> None:
    since, moved = schemas.ATTRIBUTES_THAT_BECAME_INPUTS.get(op, (0, {}))
    if opset >= since:
        return
    for name, (index, _) in moved.items():
        value = operands[index] if index < len(operands) else None
        if value is None:
            continue
        if value.const is None:
            raise Decline(f"before opset {since}, {op} needs a constant '{name}'")
        is_list = older.kinds[name] in (onnx.AttributeProto.INTS, onnx.AttributeProto.FLOATS)
        attrs[name] = tuple(value.const.reshape(-1).tolist()) if is_list else value.const.item()
        operands[index] = None


def downgrade(node: Node, opset: int) -> tuple[str, Operands, Attrs]:
    """The op, inputs and attributes that mean the same at `opset`. Raises Decline if there are none."""
    operands = list(node.operands)
    attrs = {key: value for key, value in node.attrs.items() if key != "captures"}
    newest = schemas.schema(node.op)
    if newest is None:
        return f"{node.custom.domain}::{node.custom.name}" if node.custom else node.op, operands, attrs
    adapter = _ADAPTERS.get(node.op)
    op = (adapter(node, opset, operands, attrs) if adapter else None) or node.op
    older = schemas.schema(op, opset)
    if older is None:
        raise Decline(f"opset {opset} has no {op}")
    _inputs_to_attributes(op, opset, operands, attrs, older)
    while operands and operands[-1] is None:
        operands.pop()
    for key, value in list(attrs.items()):
        if key not in older.kinds:
            unit = key == "dilations" and set(value) <= {1}
            if not (unit or key in _MOOT.get(op, ()) or value == newest.defaults.get(key)):
                raise Decline(f"{op} has no '{key}' attribute in opset {opset}")
            del attrs[key]
        elif key in older.defaults and key not in _ALWAYS_WRITTEN and value == older.defaults[key]:
            del attrs[key]  # old parsers refuse attributes that they do not know, even at their defaults
    if "captures" in node.attrs:
        return op, operands, attrs
    if len(operands) > older.max_inputs:
        raise Decline(f"{op} has no '{newest.input_names[len(operands) - 1]}' input in opset {opset}")
    if len(node.outputs) > older.max_outputs:
        raise Decline(f"{op} has fewer outputs in opset {opset}")
    for index, value in enumerate(operands):
        if value is not None and not older.takes(index, value.dtype):
            raise Decline(f"{op} takes no {value.dtype} in opset {opset}")
    return op, operands, attrs
