"""Layers that slide a window over a picture, or resample it."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgedeploy.graph import FLOAT, INT64, Builder, Decline, Result, Value
from edgedeploy_myriad.ir.formulas import fixed, formula, vector
from edgedeploy_myriad.ir.network import Layer


def _window(layer: Layer) -> dict[str, Any]:
    padding = layer.text("auto_pad", "explicit")
    window: dict[str, Any] = {"strides": layer.ints("strides"), "dilations": layer.ints("dilations") or None}
    if padding in ("same_upper", "same_lower", "valid"):
        return window | {"auto_pad": padding.upper()}
    return window | {"pads": [*layer.ints("pads_begin"), *layer.ints("pads_end")]}


def _ungrouped(op: Builder, layer: Layer, weights: Value) -> tuple[Value, int]:
    if not layer.kind.startswith("Group"):
        return weights, 1
    return op.reshape(weights, [-1, *weights.shape[2:]]), weights.dim(0)


@formula("Convolution", "GroupConvolution")
def convolution(op: Builder, layer: Layer, x: Value, weights: Value) -> Value:
    weights, groups = _ungrouped(op, layer, weights)
    return op.Conv(x, weights, group=groups, **_window(layer))


@formula("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def deconvolution(op: Builder, layer: Layer, x: Value, weights: Value, sizes: Value | None = None) -> Value:
    """With sizes to reach, the padding is what the full result has to spare."""
    (weights, groups), window, rank = _ungrouped(op, layer, weights), _window(layer), x.rank - 2
    automatic, extra = window.pop("auto_pad", None), layer.ints("output_padding") or [0] * rank
    if sizes:
        reach = (np.array(weights.shape[2:]) - 1) * (window["dilations"] or 1) + 1
        full = (np.array([x.dim(axis) for axis in range(2, x.rank)]) - 1) * window["strides"] + reach
        spare = full + extra - fixed(sizes, "size")
        half = np.maximum(spare, 0) // 2
        before = (
            np.array(window["pads"][:rank])
            if automatic is None
            else np.maximum(spare, 0) - half
            if automatic == "SAME_UPPER"
            else half
        )
        after = spare - before
        window["pads"], extra = (
            [*before.tolist(), *np.maximum(after, 0).tolist()],
            (extra - np.minimum(after, 0)).tolist(),
        )
    return op.ConvTranspose(x, weights, group=groups, output_padding=extra, **window)


@formula("DeformableConvolution")
def deformable(op: Builder, layer: Layer, x: Value, offsets: Value, weights: Value, mask: Value | None = None) -> Value:
    if not layer.flag("bilinear_interpolation_pad") or "pads" not in _window(layer):
        raise Decline("only its form with explicit padding and bilinear_interpolation_pad is converted")
    groups = {"group": layer.whole("group", 1), "offset_group": layer.whole("deformable_group", 1)}
    return op.DeformConv(x, weights, offsets, None, mask, **groups, **_window(layer))


@formula("MaxPool", "AvgPool")
def pool(op: Builder, layer: Layer, x: Value) -> Result:
    window = _window(layer) | {"kernel_shape": layer.ints("kernel")}
    window["ceil_mode"] = int(
        layer.text("rounding_type", "floor").startswith("ceil") and "SAME" not in window.get("auto_pad", "")
    )
    if window.get("auto_pad") == "VALID":
        del window["auto_pad"]
    if layer.kind == "MaxPool":
        return op.MaxPool(x, **window)
    counts_padding, rank = not (layer.flag("exclude-pad") or layer.flag("exclude_pad")), x.rank - 2
    if counts_padding and window["ceil_mode"]:  # then what a window covers past the padding counts as well
        before, after = np.reshape(window.get("pads", [0, 0] * rank), (2, rank))
        spare = np.array([x.dim(axis) for axis in range(2, x.rank)]) + before + after - window["kernel_shape"]
        window |= {"ceil_mode": 0, "pads": [*before.tolist(), *(after + -spare % window["strides"]).tolist()]}
    return op.AveragePool(x, count_include_pad=int(counts_padding), **window)


@formula("AdaptiveAvgPool")
def adaptive_pool(op: Builder, layer: Layer, x: Value, sizes: Value) -> Value:
    """Along each axis, a product with the matrix of each bin's shares."""
    for axis, count in enumerate(fixed(sizes, "size"), 2):
        edges, places = np.arange(count + 1) * x.dim(axis) / count, np.arange(x.dim(axis))[:, None]
        inside = (places >= np.floor(edges[:-1])) & (places < np.ceil(edges[1:]))
        x = op.move_axis(op.move_axis(x, axis, -1) @ (inside / inside.sum(0)).astype(FLOAT), -1, axis)
    return x


@formula("Interpolate")
def interpolate(op: Builder, layer: Layer, x: Value, *rest: Value) -> Value:
    """Opset 1 takes sizes; opset 4 both sizes and scales, and then axes; opset 11 one of the two, and then axes."""
    mode, rounding = layer.text("mode").removesuffix("_onnx"), layer.text("nearest_mode", "round_prefer_floor")
    padded = any(layer.ints("pads_begin") + layer.ints("pads_end"))
    if mode not in ("nearest", "linear", "cubic") or padded or (layer.flag("antialias") and mode == "linear"):
        raise Decline("it pads, or has a filter that is not converted")
    sizes: Value | None
    if layer.opset < 4:
        axes, sizes, scales, rounding = layer.ints("axes"), rest[0], None, "simple"
        mapping = "align_corners" if layer.flag("align_corners", True) and mode != "nearest" else "asymmetric"
    else:
        amounts = 2 if layer.opset < 11 else 1
        axes = list(fixed(rest[amounts], "axes") if rest[amounts:] else range(x.rank))
        sizes, scales = (
            (rest[0], None) if layer.text("shape_calculation_mode") == "sizes" else (None, rest[amounts - 1])
        )
        mapping = layer.text("coordinate_transformation_mode", "half_pixel")
    if rounding == "simple":  # down when it enlarges, and up when it shrinks
        factors = scales.array if scales else np.divide(fixed(rest[0], "size"), [x.dim(axis) for axis in axes])
        rounding = "ceil" if (factors < 1).any() else "floor"
    if mapping == "tf_half_pixel_for_nn" and (mode, rounding) == ("nearest", "floor"):
        mapping, rounding = "half_pixel", "round_prefer_ceil"
    places = np.array(axes, INT64)[:, None] % x.rank
    return op.Resize(
        x,
        None,
        scales and op.ScatterND(np.ones(x.rank, FLOAT), places, scales),
        sizes and op.ScatterND(op.Shape(x), places, vector(op, sizes)),
        mode=mode,
        coordinate_transformation_mode=mapping,
        nearest_mode=rounding,
        cubic_coeff_a=layer.real("cube_coeff", -0.75),
    )


@formula("GridSample")
def grid_sample(op: Builder, layer: Layer, x: Value, grid: Value) -> Value:
    mode, corners = layer.text("mode").removeprefix("bi"), int(layer.flag("align_corners"))
    return op.GridSample(x, grid, mode=mode, padding_mode=layer.text("padding_mode"), align_corners=corners)


@formula("ROIAlign")
def roi_align(op: Builder, layer: Layer, x: Value, regions: Value, images: Value) -> Value:
    mapping = {"asymmetric": "output_half_pixel", "half_pixel_for_nn": "half_pixel"}.get(
        layer.text("aligned_mode", "asymmetric")
    )
    if mapping is None or layer.text("mode") != "avg":
        raise Decline("it takes the maximum, or aligns in a way that ONNX lacks")
    sizes = {"output_height": layer.whole("pooled_h"), "output_width": layer.whole("pooled_w")}
    sampling = {"sampling_ratio": layer.whole("sampling_ratio"), "spatial_scale": layer.real("spatial_scale")}
    return op.RoiAlign(x, regions, vector(op, images), coordinate_transformation_mode=mapping, **sizes, **sampling)


@formula("ROIPooling")
def roi_pool(op: Builder, layer: Layer, x: Value, regions: Value) -> Value:
    if layer.text("method", "max") != "max":
        raise Decline("it interpolates")
    sizes = [layer.whole("pooled_h"), layer.whole("pooled_w")]
    return op.MaxRoiPool(x, regions, pooled_shape=sizes, spatial_scale=layer.real("spatial_scale"))
