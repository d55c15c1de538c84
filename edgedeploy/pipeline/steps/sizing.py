"""The recipe's `size`: the source at that size, and the shape of its picture input."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgedeploy.graph import Decline, Graph, ort
from edgedeploy.graph.core import show_dims
from edgedeploy.graph.export import export
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.nms.limits import has_nms
from edgedeploy.passes.normalise.names import match, source_name
from edgedeploy.passes.normalise.normalise import normalise
from edgedeploy.passes.normalise.resizing import resized
from edgedeploy.pipeline.plan import import_request
from edgedeploy.pipeline.steps.importing import imported_as
from edgedeploy.pipeline.steps.normalise import metadata_of, outputs_of
from edgedeploy.pipeline.steps.values import Context, OnnxSource
from edgedeploy.recipe.presets import load_preset
from edgedeploy.recipe.schema import Settings
from edgedeploy.recognition import yolo_head
from edgedeploy.sources.values import SIZED_KINDS
from edgedeploy.standalone.transform import Size
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.hashing import value_hash
from edgedeploy.support.journal import Journal
from edgedeploy.support.units import shown_sides
from edgedeploy.tasks.task import LARGEST_NORMALISED

_EXPORT_AGAIN = (
    "export the model again at that size or with open axes, as with torch.onnx.export's dynamic_axes or "
    "`yolo export format=onnx dynamic=True`; or give its PyTorch file as the source"
)


def _has_a_grid_task(context: Context) -> bool:
    preset, written = context.settings.preset, context.plan.written.written(context.plan.target)
    variants = load_preset(preset) if preset else ()
    return "grid" in written.get("task", {}) or any(getattr(each.task, "grid", None) for each in variants)


def _gives_pixels(graph: Graph) -> bool:
    """Otherwise the old size is in the factor that normalises its boxes."""
    outputs = Runner(graph)({name: np.zeros(value.shape, value.dtype) for name, value in graph.inputs.items()})
    return any(each.ndim == 3 and np.abs(each).max() > LARGEST_NORMALISED for each in outputs.values())


def _resized_detector(context: Context, source: OnnxSource, name: str, sides: Sequence[int], size: Size) -> OnnxSource:
    """`sides` are the axes of its input's width and height. Raises Decline."""
    if source.located.kind != "onnx":
        raise Decline("only an ONNX file's shapes are rewritten")
    (model, weights), bare = read_model(source.path), Settings(source=context.settings.source)
    graph = normalise(model, weights, outputs_of(source, context.settings), bare, {}, Journal()).stored
    shape = list(graph.inputs[name].shape)
    old: Size = shape[sides[0]], shape[sides[1]]
    is_a_yolo, free = yolo_head.has_grids(graph, old), yolo_head.anchor_free(graph)
    if not is_a_yolo and not _has_a_grid_task(context):
        raise Decline("it has no YOLO head, and no task or preset with a `grid` decodes it")
    if has_nms(graph):
        raise Decline("its NMS holds that size")
    if is_a_yolo and not _gives_pixels(graph):
        raise Decline("it normalises its boxes by that size")
    levels = [(down, across) for across, down in free.grids] if free else []

    def at(wanted: Size) -> Graph:
        shape[sides[0]], shape[sides[1]] = wanted
        result = resized(graph, name, shape, levels, may_count=is_a_yolo)
        if is_a_yolo and not yolo_head.has_grids(result, wanted):
            raise Decline("its boxes would not lie on their cells")
        return result

    try:
        new = at(size)
    except (Decline, ModelError):
        maps = [node.output.shape[-1] for node in graph.nodes if node.op == "Conv" and node.output.shape[-1] > 1]
        stride = 2 ** round(np.log2(old[0] / min(maps, default=old[0])))
        near: Size = max(round(size[0] / stride), 1) * stride, max(round(size[1] / stride), 1) * stride
        at(near)  # raises the cause, where that is not the stride
        message = f"the size {shown_sides(size)} is no multiple of the model's stride, {stride}"
        raise UsageError("bad-size", message, f"use a size such as {shown_sides(near)}") from None
    exported, path = export(new, ort.OPSET), context.workspace.scratch() / "resized.onnx"
    exported.skeleton.metadata_props.extend(model.metadata_props)
    exported.save(path)
    context.journal.note(
        f"the source takes {shown_sides(old)} pixels, so its shapes and grids were rewritten for "
        f"{shown_sides(size)}. The build is verified against that rewritten source"
    )
    return dataclasses.replace(source, path=path, key=value_hash([source.key, size]), resized_from=old)


def at_its_size(context: Context, source: OnnxSource) -> tuple[OnnxSource, dict[str, Any]]:
    """Also gives the keys that lie over the recipe's."""
    settings, plan, size = context.settings, context.plan, context.settings.size
    assert size
    metadata = metadata_of(source, settings)
    if (name := metadata.picture) is None:
        hint = "remove it, and give each input its shape, as in --input NAME=1x3x320x320"
        raise UsageError("bad-size", "`size` is for a model with one input that takes a picture", hint)
    key, dims = match(name, settings.inputs) or name, metadata.inputs[name].known_dims or (None,) * 4
    written = settings.model_dump(mode="json")["inputs"].get(key, {}).get("shape")
    is_planar = metadata.has_planar(name) if not written else written[1] in (1, 3)
    usual, sides = ((1, 3, 0, 0), (3, 2)) if is_planar else ((1, 0, 0, 3), (2, 1))
    shape = written or [own if isinstance(own, int) else other for own, other in zip(dims, usual, strict=True)]
    shape[sides[0]], shape[sides[1]] = size
    given = {"inputs": {key: {"shape": shape}}}
    request = import_request(plan.written.given(given, "size").resolve(plan.target))
    if (kind := source.located.kind) in SIZED_KINDS and request.key(kind) != source.request.key(kind):
        source = imported_as(context, request, value_hash([source.key, request.key(kind)]))
        dims = metadata_of(source, settings).inputs[name].known_dims or dims
    if any(isinstance(dims[axis], int) and dims[axis] != shape[axis] for axis in sides):
        try:
            source = _resized_detector(context, source, source_name(name, settings.rename), sides, size)
        except (Decline, ModelError) as cause:
            message = f"the model is fixed at {show_dims(dims)}, and cannot take the size {shown_sides(size)}"
            raise UsageError("fixed-size", f"{message}: {getattr(cause, 'message', cause)}", _EXPORT_AGAIN) from None
    return dataclasses.replace(source, request=request), given
