"""Bakes an image's mean, scale, channel order and layout into the graph, which then takes U8 frames."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.graph import FLOAT, Builder, Graph, Value, placeholder, rewrite
from edgedeploy.passes.images.advice import advise
from edgedeploy.passes.images.channels import Reordering
from edgedeploy.recipe.schema import Frame, Image
from edgedeploy.samples.wanted import Wanted, wanted_by
from edgedeploy.standalone.transform import LUMA
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.support.journal import Journal, Rewrite


def bake_images(
    graph: Graph, images: Mapping[str, Image], default: Frame, journal: Journal
) -> tuple[Graph, dict[str, ImageContract]]:
    """`default` is the target's frame. What neither it nor the recipe says follows the model."""
    if not images:
        return graph, {}
    op, reordering = Builder(), Reordering()
    inputs, replace, contracts = dict(graph.inputs), {}, {}
    for name, image in images.items():
        if name not in graph.inputs:
            raise UsageError("unknown-input", f"the model has no input '{name}'", did_you_mean(name, list(inputs)))
        wanted = wanted_by(name, graph.inputs[name], image)
        advise(graph, name, wanted, journal)
        contract = contracts[name] = ImageContract(
            color=image.frame.color or ("gray" if wanted.color == "gray" else default.color or wanted.color),
            layout=image.frame.layout or default.layout or wanted.layout,
            width=wanted.width,
            height=wanted.height,
            fill=image.fill[::-1] if isinstance(image.fill, tuple) and wanted.color == "bgr" else image.fill,
            **image.model_dump(include={"resize", "crop_share", "anchor", "interpolation", "antialias"}),
        )
        inputs[name] = placeholder(name, np.uint8, (wanted.batch, *contract.shape))
        with op.at(f"{name}/image"):
            replace[graph.inputs[name]] = _preprocess(op, inputs[name], contract, wanted, reordering)
        reason = (
            f"it takes U8 {contract.color.upper()} {contract.layout.upper()} frames, and gives the model "
            f"(pixel - {_numbers(image.mean)}) / {_numbers(image.scale)} "
            f"as {wanted.color.upper()} {wanted.layout.upper()}"
        )
        journal.rewrites.append(Rewrite("normalise", name, "input", "bake_image", reason))
    return rewrite(graph, reordering.visit, builder=op, replace=replace, inputs=inputs), contracts


def _numbers(given: float | tuple[float, ...]) -> str:
    return f"[{', '.join(map(_numbers, given))}]" if isinstance(given, tuple) else f"{given:g}"


def _preprocess(op: Builder, frame: Value, contract: ImageContract, wanted: Wanted, reordering: Reordering) -> Value:
    """The arithmetic happens in the frame's layout, so that the one transpose can cancel the model's own."""
    axis = 1 if contract.layout == "nchw" else 3
    swapped = {contract.color, wanted.color} == {"rgb", "bgr"}

    def per_channel(numbers: np.ndarray) -> np.ndarray:
        flat = numbers.reshape(-1)[:: -1 if swapped else 1].astype(FLOAT)
        return flat[0].reshape(()) if (flat == flat[0]).all() else flat.reshape((1, -1, 1, 1) if axis == 1 else -1)

    x = op.cast(frame, FLOAT)
    if wanted.color == "gray" != contract.color:
        x = op.ReduceSum(x * per_channel(np.array(LUMA[:: 1 if contract.color == "rgb" else -1])), [axis], keepdims=1)
    elif contract.color == "gray" != wanted.color:
        x = op.Concat(x, x, x, axis=axis)
    # Subtracting first keeps the difference exact in FP16, where a product would already be rounded.
    if wanted.mean.any():
        x = x - per_channel(wanted.mean)
    if (wanted.scale != 1).any():
        x = x * per_channel(1 / wanted.scale) if wanted.dtype.kind == "f" else x / per_channel(wanted.scale)
    if wanted.dtype.kind in "iu":
        limits = np.iinfo(wanted.dtype)
        if (wanted.scale != 1).any() or (wanted.mean % 1).any() or wanted.color == "gray" != contract.color:
            x = op.Round(x)
        ends = (np.array([0, 255]).reshape(2, 1, 1, 1) - wanted.mean) / wanted.scale
        if ends.min() < limits.min or ends.max() > limits.max:
            x = op.Clip(x, float(limits.min), float(limits.max))
    x = op.cast(x, wanted.dtype)
    if contract.layout != wanted.layout:
        x = op.move_axis(x, axis, wanted.channel_axis)
    if wanted.missing:
        x = op.Squeeze(x, list(wanted.missing))
    return reordering.reorder(op, x, wanted.channel_axis - len(wanted.missing), (2, 1, 0)) if swapped else x
