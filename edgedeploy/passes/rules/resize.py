"""Resize: into a form that more targets have, and otherwise into gathers and matrix products."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Decline, Node, Value, constant
from edgedeploy.graph.bounds import EXACT_IN_HALF, exact_in_half
from edgedeploy.passes.rules._indexing import along, merged, mix, multiply_along, pad_spatial, shape_of
from edgedeploy.passes.rules._resampling import Stretch, listed_axes, stretches, taps
from edgedeploy.passes.rules.registry import rule

MAPPING = "coordinate_transformation_mode"
# (mode, mapping, nearest_mode), the most widely supported first.
_PLAIN_FORMS = (
    ("nearest", "asymmetric", "floor"),
    ("nearest", "half_pixel", "round_prefer_ceil"),
    ("linear", "align_corners", "round_prefer_floor"),
    ("linear", "asymmetric", "round_prefer_floor"),
    ("linear", "half_pixel", "round_prefer_floor"),
    ("cubic", "half_pixel", "round_prefer_floor"),
)


def _resize(op: Builder, x: Value, lengths: Mapping[int, int], attrs: Mapping[str, Any]) -> Value:
    """By scales where they are whole, which suits every opset, and otherwise by sizes."""
    if attrs[MAPPING] != "align_corners" and all(length % x.dim(axis) == 0 for axis, length in lengths.items()):
        scales = [lengths[axis] / x.dim(axis) if axis in lengths else 1.0 for axis in range(x.rank)]
        return op.Resize(x, None, scales, **attrs)
    sizes = shape_of(op, x, [lengths.get(axis, size) for axis, size in enumerate(x.dims)])
    return op.Resize(x, None, None, sizes, **attrs)


def _is_image(x: Value, changes: Sequence[Stretch]) -> bool:
    return x.rank == 4 and all(each.axis >= 2 for each in changes)


@rule("Resize")
def resize_integers_as_floats(op: Builder, node: Node) -> Value:
    """round(resize(float(x))), for integers that FP16 holds."""
    x = node.inputs[0]
    if x.is_float or not exact_in_half(x):
        raise Decline("its input is not made of small integers")
    (y,) = op.copy(node, [op.cast(x, FLOAT), *node.operands[1:]])
    return op.cast(y if node.attrs["mode"] == "nearest" else op.Round(y), x.dtype)


@rule("Resize")
def resize_naming_every_axis(op: Builder, node: Node) -> Value:
    """A scale of 1 for each axis that `axes` leaves out."""
    x, scales = node.inputs[0], node.optional(2)
    if "axes" not in node.attrs or scales is None or node.optional(1):
        raise Decline("it has no scales for only some axes")
    every = np.ones(x.rank, FLOAT)
    every[listed_axes(node)] = scales.array
    return op.copy(node, [x, None, every], axes=None)[0]


@rule("Resize")
def nearest_resize_as_repetition(op: Builder, node: Node) -> Value:
    """By whole scales, most mappings repeat each pixel. That holds at any size, so it suits dynamic axes."""
    x, scales = node.inputs[0], node.optional(2)
    if x.is_static or node.attrs["mode"] != "nearest" or scales is None or (scales.array % 1).any():
        raise Decline("it is not a nearest enlargement of a dynamic tensor by whole scales")
    plain = {"mode": "nearest", MAPPING: "asymmetric", "nearest_mode": "floor"}
    if plain.items() <= node.attrs.items() or node.attrs[MAPPING] in ("align_corners", "tf_crop_and_resize"):
        raise Decline("it repeats pixels already, or its mapping depends on the size")
    probes = [Stretch(0, 3, 3 * scale, scale) for scale in scales.ints() if scale > 1]
    if not all(taps(probe, node.attrs).equals(taps(probe, plain)) for probe in probes):
        raise Decline("it shifts the pixels")
    return op.copy(node, **plain)[0]


@rule("Resize")
def resize_in_a_plain_form(op: Builder, node: Node) -> Value:
    """The first common form that reads the same inputs with the same weights, as an image of [N, C, H, W]."""
    x, changes = node.inputs[0], stretches(node)
    if not changes:
        return x
    if not x.is_float or len(changes) > 2:
        raise Decline("it is not a float image")
    for mode, mapping, nearest in _PLAIN_FORMS:
        attrs = {"mode": mode, MAPPING: mapping, "nearest_mode": nearest, "cubic_coeff_a": node.attrs["cubic_coeff_a"]}
        plain = [Stretch(each.axis, each.size, each.length, each.length / each.size) for each in changes]
        if all(taps(new, attrs).equals(taps(old, node.attrs)) for new, old in zip(plain, changes, strict=True)):
            break
    else:
        raise Decline("no common form samples at the same places")
    if _is_image(x, changes):
        by_scales = mapping != "align_corners" and all(each.length % each.size == 0 for each in changes)
        extras = "axes" in node.attrs or node.attrs["antialias"] or node.attrs["exclude_outside"]
        same = attrs.items() <= node.attrs.items() and node.attrs["keep_aspect_ratio_policy"] == "stretch"
        if same and not extras and by_scales == bool(node.optional(2)):
            raise Decline("it is in that form already")
        return _resize(op, x, {each.axis: each.length for each in changes}, attrs)
    axes = sorted(each.axis for each in changes)
    perm = [axis for axis in range(x.rank) if axis not in axes] + axes
    moved, final = op.Transpose(x, perm=perm), [node.output.dims[axis] for axis in perm]
    outer = moved.dims[: -len(axes)]
    image = op.reshape(moved, [merged(outer[:1]), merged(outer[1:]), *[1] * (2 - len(axes)), *moved.dims[-len(axes) :]])
    y = _resize(op, image, {4 - len(axes) + index: node.output.dim(axis) for index, axis in enumerate(axes)}, attrs)
    return op.Transpose(op.reshape(y, final), perm=np.argsort(perm).tolist())


@rule("Resize")
def half_pixel_enlargement_by_corners(op: Builder, node: Node) -> Value:
    """Bilinear by a whole factor f. With aligned corners the samples fall on multiples of 1/f.

    For an odd f those are the half-pixel samples; for an even f, each lies midway between two of them.
    """
    x, changes = node.inputs[0], stretches(node)
    half_pixel = {"mode": "linear", MAPPING: "half_pixel"}
    if not (x.is_float and changes and _is_image(x, changes)) or any(
        each.length % each.size
        or each.size == 1
        or not taps(each, node.attrs).equals(
            taps(Stretch(each.axis, each.size, each.length, each.length / each.size), half_pixel)
        )
        for each in changes
    ):
        raise Decline("it is not a half-pixel bilinear enlargement of an image by whole factors")
    factors = [node.output.dim(axis) // x.dim(axis) for axis in (2, 3)]
    window, corners = [2 - factor % 2 for factor in factors], {"mode": "linear", MAPPING: "align_corners"}
    lengths = {axis: (x.dim(axis) - 1) * factor + 1 for axis, factor in zip((2, 3), factors, strict=True)}
    margin = [factor // 2 for factor in factors]
    y = pad_spatial(op, _resize(op, x, lengths, corners), margin, margin, "edge")
    return y if window == [1, 1] else op.AveragePool(y, kernel_shape=window)


@rule("Resize", cost=1)
def resize_axis_by_axis(op: Builder, node: Node) -> Value:
    """Each output is a weighted sum of a few inputs, and each axis has its own weights."""
    x = node.inputs[0]
    if not x.is_float and node.attrs["mode"] != "nearest":
        raise Decline("it interpolates integers that FP16 may not hold")
    outside = np.zeros([1] * x.rank, bool)
    for each in stretches(node):
        found = taps(each, node.attrs)
        x = mix(op, x, each.axis, found.indices, found.weights)
        outside = outside | along(found.outside, each.axis, x.rank)
    return op.Where(outside, constant(node.attrs["extrapolation_value"], x.dtype), x) if outside.any() else x


def _element(op: Builder, vector: Value, index: int) -> Value:
    """One element, as a constant if it comes from one."""
    joined = vector.made_by("Concat")
    for part in joined.inputs if joined else ():
        if index < part.size:
            return _element(op, part, index)
        index -= part.size
    return op.slice(vector, 0, index, index + 1)


@rule("Resize", cost=1)
def crop_and_resize_as_matrices(op: Builder, node: Node) -> Value:
    """For a box that only the run knows: input i weighs max(0, 1 - |i - position|)."""
    x, roi, axes = node.inputs[0], node.optional(1), listed_axes(node)
    if roi is None or roi.const is not None:
        raise Decline("it has no run-time box")
    if node.attrs["mode"] != "linear" or node.attrs["antialias"] or not x.is_float:
        raise Decline("a run-time box needs plain linear interpolation")
    inside = constant(1.0)
    for index, axis in enumerate(axes):
        start, end = (op.cast(_element(op, roi, at), FLOAT) for at in (index, index + len(axes)))
        size, length = x.dim(axis), node.output.dim(axis)
        if size > EXACT_IN_HALF:
            raise Decline(f"FP16 cannot address an axis of {size}")
        whole = start.const is not None and end.const is not None and (start.const[0], end.const[0]) == (0, 1)
        if size == length and (whole or size == 1):
            continue
        share = np.linspace(0, 1, length) if length > 1 else np.full(1, 0.5)
        where = (start * (1 - share) + end * share) * float(size - 1)
        within = op.cast(op.Equal(op.Clip(where, 0.0, size - 1.0), where), FLOAT)
        x = multiply_along(op, x, axis, op.Relu(1.0 - op.Abs(op.reshape(where, [1, length]) - np.c_[:size])))
        inside = inside * op.reshape(within, along(share, axis, x.rank).shape)
    return x * inside + (1.0 - inside) * node.attrs["extrapolation_value"]
