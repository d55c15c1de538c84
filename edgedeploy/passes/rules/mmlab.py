"""The operators that MMCV and MMDeploy write into ONNX files. Their NMS plugin is in custom/nms_plugins.py."""

from __future__ import annotations

import itertools

import numpy as np

from edgedeploy.graph import FLOAT, INT64, Builder, Decline, Node, Value
from edgedeploy.passes.rules.registry import rule


def _named(*names: str) -> list[str]:
    return [f"{domain}::{name}" for name in names for domain in ("mmcv", "mmdeploy")]


@rule(*_named("MMCVDeformConv2d", "MMCVModulatedDeformConv2d"))
def mm_deformable_conv(op: Builder, node: Node) -> Value:
    """Each group's offsets are (down, across) for each tap, as in the standard's operator."""
    x, offsets, *rest = node.inputs
    mask = rest.pop(0) if "Modulated" in node.op else None
    down, across = node.attrs["padding"][0], node.attrs["padding"][-1]  # MMDeploy may list each twice
    return op.DeformConv(
        x,
        rest[0],
        offsets,
        rest[1] if rest[1:] else None,
        mask,
        strides=node.attrs["stride"],
        dilations=node.attrs["dilation"],
        pads=[down, across] * 2,
        group=node.attribute("groups", 1),
        offset_group=node.attribute("deform_groups", 1),
    )


@rule(*_named("grid_sampler"))
def mm_grid_sampler(op: Builder, node: Node) -> Value:
    return op.GridSample(
        *node.inputs,
        mode=("linear", "nearest", "cubic")[node.attrs["interpolation_mode"]],
        padding_mode=("zeros", "border", "reflection")[node.attrs["padding_mode"]],
        align_corners=node.attrs["align_corners"],
    )


def _roi_align(op: Builder, node: Node, x: Value, images: Value, corners: Value, scale: float) -> Value:
    if node.attribute("mode", "avg") != "avg" or node.attribute("pool_mode", 1) != 1:
        raise Decline("its maximum is not the standard's")
    return op.RoiAlign(
        x,
        corners,
        op.cast(op.Gather(images, 0, axis=1), INT64),
        coordinate_transformation_mode="half_pixel" if node.attribute("aligned", 1) else "output_half_pixel",
        spatial_scale=scale,
        **{key: node.attrs[key] for key in ("output_height", "output_width", "sampling_ratio")},
    )


@rule(*_named("MMCVRoiAlign", "MMCVRoIAlign"))
def mm_roi_align(op: Builder, node: Node) -> Value:
    """A region is its image's number, then its corners."""
    x, regions = node.inputs
    return _roi_align(op, node, x, regions, op.slice(regions, 1, 1), node.attrs["spatial_scale"])


@rule(*_named("MMCVMultiLevelRoiAlign"))
def mm_pyramid_roi_align(op: Builder, node: Node) -> Value:
    """Level i pools the regions whose side is from 2^i to 2^(i + 1) times the finest scale."""
    regions, *levels = node.inputs
    low, high = op.slice(regions, 1, 1, 3), op.slice(regions, 1, 3)
    sides = (high - low) / float(node.attrs["finest_scale"])
    area = op.Unsqueeze(op.slice(sides, 1, 0, 1) * op.slice(sides, 1, 1), [2, 3])
    if (factor := node.attribute("roi_scale_factor", -1)) > 0:
        centre, half = (low + high) * 0.5, (high - low + 1.0) * (factor / 2) - 0.5
        low, high = centre - half, centre + half
    corners, strides = op.Concat(low, high, axis=1), node.attrs["featmap_strides"]
    y, *coarser = (
        _roi_align(op, node, x, regions, corners, 1 / stride) for x, stride in zip(levels, strides, strict=False)
    )
    for level, pooled in enumerate(coarser, 1):
        y = op.Where(op.Less(area, float(4**level)), y, pooled)
    return y


@rule(*_named("MMCVMultiScaleDeformableAttention"))
def mm_deformable_attention(op: Builder, node: Node) -> Value:
    """For each head, the weighted sum of bilinear samples at a few points of each level."""
    values, sizes, _, points, weights = node.inputs
    (batch, _, heads, width), queries, samples = values.shape, points.dim(1), []
    if sizes.const is None:
        raise Decline("the sizes of its levels are only known at run time")
    starts = itertools.accumulate(sizes.array.prod(1).tolist(), initial=0)
    for level, ((down, across), start) in enumerate(zip(sizes.array.tolist(), starts, strict=False)):
        own = op.Transpose(op.slice(values, 1, start, start + down * across), perm=[0, 2, 3, 1])
        grid = op.reshape(op.move_axis(op.Gather(points, level, axis=3), 2, 1), [batch * heads, queries, -1, 2])
        samples.append(op.GridSample(op.reshape(own, [batch * heads, width, down, across]), grid * 2.0 - 1.0))
    weights = op.reshape(op.move_axis(weights, 2, 1), [batch * heads, 1, queries, -1])
    total = op.ReduceSum(op.Concat(*samples, axis=3) * weights, [3], keepdims=0)
    return op.move_axis(op.reshape(total, [batch, heads * width, queries]), 1, 2)


@rule(*_named("NonMaxSuppression"))
def mm_suppression(op: Builder, node: Node) -> Value:
    """The places of the boxes that stay, best first. `offset` is added to each side."""
    boxes, scores = node.inputs
    grown = op.Unsqueeze(boxes + np.array([0, 0, 1, 1], FLOAT) * node.attribute("offset", 0), [0])
    limits = op.Shape(scores), np.array([node.attrs["iou_threshold"]], FLOAT)
    return op.Gather(op.NonMaxSuppression(grown, op.Unsqueeze(scores, [0, 1]), *limits), 2, axis=1)


@rule(*_named("TRTInstanceNormalization", "MMCVInstanceNormalization"))
def mm_instance_norm(op: Builder, node: Node) -> Value:
    return op.InstanceNormalization(*node.inputs, epsilon=node.attribute("epsilon", 1e-5))


@rule(*_named("TRTBicubicInterpolate"))
def mm_bicubic(op: Builder, node: Node) -> Value:
    (x,), mode = node.inputs, "align_corners" if node.attrs["align_corners"] else "half_pixel"
    sizes = (np.array(x.shape[2:]) * np.array(node.attrs["scale_factor"], FLOAT)).astype(int).tolist()
    return op.Resize(x, None, None, [*x.shape[:2], *sizes], mode="cubic", coordinate_transformation_mode=mode)


@rule(*_named("GatherTopk"))
def mm_gather_top(op: Builder, node: Node) -> Value:
    """x[..., indices[..., k], :], for each place of the leading axes"""
    x, indices = node.inputs
    return op.GatherND(x, op.Unsqueeze(op.cast(indices, INT64), [-1]), batch_dims=indices.rank - 1)


@rule(*_named("ScatterND"))
def mm_scatter(op: Builder, node: Node) -> Value:
    x, indices, updates = node.inputs
    return op.ScatterND(x, op.cast(indices, INT64), updates)


@rule(*_named("Mark"))
def mm_mark(op: Builder, node: Node) -> Value:
    """It only names a tensor, for MMDeploy's own cuts."""
    return node.inputs[0]
