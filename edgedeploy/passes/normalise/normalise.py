"""The normalise step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from edgedeploy.graph import Builder, CustomOp, Graph, Node, Tensors, Value, constant, placeholder
from edgedeploy.graph.core import Array, DType, show_dims
from edgedeploy.graph.load import declared_inputs
from edgedeploy.graph.schemas import numpy_type
from edgedeploy.graph.trace import Tracer, model_opset, needed_nodes, reads
from edgedeploy.passes.normalise import classifiers, names, opsets
from edgedeploy.passes.normalise.batch import (
    KeepsUnitAxes,
    batch_axes,
    check_rows,
    fix_batch,
    free_batch,
    with_batch,
    with_nms_for_each_row,
)
from edgedeploy.passes.normalise.plugins import without_plugins
from edgedeploy.passes.normalise.shapes import Batch, input_shapes
from edgedeploy.passes.rules.fused import RUNTIMES_OWN, translate, unfuse
from edgedeploy.recipe.schema import Range, Settings
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.journal import Journal, Rewrite


@dataclass(frozen=True)
class Normalised:
    graph: Graph  # by the recipe's names, before images are baked in
    stored: Graph  # the same at the source's own batch, and with its own plugins
    source_names: Mapping[str, str]  # the recipe's name of an input or output -> the source's
    types: Mapping[str, DType]  # the source's type of each; the graph has FP32 for every float
    frozen: Tensors
    ranges: Mapping[str, Range]
    batch: Batch | None
    row_axes: Mapping[str, int]  # with a batch: output -> the axis that its rows are joined on
    batch_doubt: ModelError | None  # why the rows could not be shown to stay apart
    narrow_floats: bool  # the source computes in FP16 or BF16
    mixed_opsets: bool  # so no runtime takes the source as it is
    open_axes: ModelError | None  # why a build would be refused, where a stand-in was used
    translated: bool  # it held a vendor's operators, which no runtime here has


def _frozen_value(name: str, declared: Value, value: Any, shape: Sequence[object] | None) -> Array:
    """A single number fills `shape`, where the model leaves its own open."""
    try:
        given = np.asarray(value)
        if shape and not given.ndim and not declared.is_static:
            given = np.full([size for size in shape if isinstance(size, int)], given)
        array = given.astype(declared.dtype)
        if declared.dtype.kind in "iub" and not np.array_equal(array, given):
            raise ValueError
        if declared.is_static:
            return (
                array.reshape(declared.shape) if array.size == declared.size else np.broadcast_to(array, declared.shape)
            )
        return array.reshape((1,) * (len(declared.known_dims or ()) - array.ndim) + array.shape)
    except (ValueError, TypeError):
        message = f"inputs.{name}.value is {value!r}, but the input is {declared.dtype}{show_dims(declared.known_dims)}"
        raise UsageError("bad-value", message, "give a number or a list of that type and shape") from None


def _chosen_outputs(model: onnx.ModelProto, wanted: Sequence[str] | None) -> list[str]:
    if wanted is None:
        if not model.graph.output:
            raise ModelError("invalid-graph", "the model has no outputs", "name some with `outputs:`")
        return [port.name for port in model.graph.output]
    tensors = dict.fromkeys(name for node in reversed(model.graph.node) for name in node.output if name)
    tensors |= dict.fromkeys(port.name for port in (*model.graph.input, *model.graph.output))
    by_node = {node.name: node.output[0] for node in model.graph.node if len(node.output) == 1}
    return [
        names.match(name, tensors) or by_node.get(name) or names.find(name, tensors, "tensor", "`outputs`")
        for name in wanted
    ]


def normalise(
    model: onnx.ModelProto,
    weights: Mapping[str, Array],
    outputs: Sequence[str] | None,
    settings: Settings,
    custom: Mapping[str, CustomOp],
    journal: Journal,
    stand_in: int | None = None,
) -> Normalised:
    """`outputs` are in the source's names. `stand_in` is a size for the axes that the recipe leaves open."""
    misfits = opsets.find_misfits(model)
    opset = model_opset(model)
    for misfit in misfits:
        reason = f"the model states opset {opset}, but {misfit.evidence}"
        journal.rewrites.append(Rewrite("normalise", misfit.node, misfit.op, "read_by_its_form", reason))

    results = list(dict.fromkeys(classifiers.without_zip_maps(model, _chosen_outputs(model, outputs), journal)))
    results = results if settings.outputs else classifiers.without_text(model, results, journal)
    declared = declared_inputs(model, weights)
    new = names.renamed([*declared, *results], settings.rename)
    declared = {new[name]: value for name, value in declared.items()}
    keyed = {names.find(name, declared, "input", "`inputs`"): entry for name, entry in settings.inputs.items()}
    settings = settings.model_copy(update={"inputs": keyed})
    frozen = {
        name: _frozen_value(name, declared[name], e.value, e.shape) for name, e in keyed.items() if e.value is not None
    }
    if settings.outputs is not None:
        read = {name for node in needed_nodes(model.graph.node, results, {}) for name in reads(node)} | set(results)
        unread = [name for name, value in declared.items() if value.name not in read and name not in keyed]
        declared = {name: value for name, value in declared.items() if name not in unread}
    free = {name: value for name, value in declared.items() if name not in frozen}
    if not free:
        raise ModelError("no-inputs", "the model has no inputs left, so its outputs are constants", "keep one input")
    shapes = input_shapes(free, settings, journal, stand_in)

    narrow, translated = False, dict[str, Rewrite]()

    def as_standard(op: Builder, node: Node) -> Sequence[Value]:
        if not node.op.startswith(RUNTIMES_OWN) and (results := translate(op, node)):
            reason = "it is one vendor's operator, and standard ones serve every target"
            translated[node.origin] = Rewrite("normalise", node.origin, node.op, "make_portable", reason)
            return results
        return classifiers.with_numbered_labels(op, node) or unfuse(op, node)

    def trace(op: Builder, dims: Mapping[str, Any]) -> Graph:
        nonlocal narrow
        tracer = Tracer(op, model.functions, custom)
        tracer.foreign = as_standard
        tracer.doubts = opsets.doubts(misfits, opset)
        inputs = {name: placeholder(name, tracer.working_type(v.dtype), dims[name]) for name, v in free.items()}
        fixed = {name: constant(array, tracer.working_type(array.dtype)) for name, array in frozen.items()}
        given = {declared[name].name: value for name, value in (inputs | fixed).items()}
        values = {}
        for name, item in zip(results, tracer.model(model, given, results, weights), strict=True):
            if not isinstance(item, Value) or item.dtype.kind == "O":
                what = "text, which no device gives" if isinstance(item, Value) else "not a tensor"
                raise ModelError("unsupported-structure", f"output '{name}' is {what}", "choose others with `outputs:`")
            values[new[name]] = item
        narrow = tracer.narrow_floats
        return Graph(inputs, values)

    try:
        stored = trace(Builder(), shapes.dims)
        graph = without_plugins(stored, Builder(), journal)
    except ModelError as error:
        raise (shapes.open_axes or error) from None  # the model need not take the stand-in
    journal.rewrites += translated.values()
    row_axes: dict[str, int] = {}
    doubt = None
    if batch := shapes.batch:
        size = batch.wanted if isinstance(batch.wanted, int) else None
        as_traced = without_plugins(trace(KeepsUnitAxes(), shapes.dims), KeepsUnitAxes(), Journal())
        try:
            is_fixed_at_one = batch.stored == 1 and not batch.is_open
            if size and is_fixed_at_one and (copies := with_nms_for_each_row(as_traced, batch.axes, size)):
                graph, row_axes = copies, dict.fromkeys(copies.outputs, 0)
            else:
                graph = free_batch(as_traced, batch.axes, batch.stored)
                row_axes = {name: axes[0] for name, value in graph.outputs.items() if (axes := batch_axes(value))}
                graph = fix_batch(graph, batch.axes, size) if size else graph
        except ModelError as refusal:
            if not batch.is_open or refusal.code != "batch-mixes-rows":
                raise
            # The source takes any batch, so it may index its rows itself. Verification, row by row, decides.
            doubt = refusal
            graph = trace(Builder(), {name: value.dims for name, value in with_batch(stored, batch.axes, size).items()})
            graph = without_plugins(graph, Builder(), Journal())
            row_axes = _grown_axes(stored, graph, refusal)
            if size is None:
                for node in graph.nodes:
                    indexes = node.op.startswith(("Gather", "Scatter"))
                    if not indexes and all(value.known_dims is not None for value in node.outputs):
                        check_rows(node, [value for value in node.outputs if value.is_static])
        wanted = f"{batch.wanted.min} to {batch.wanted.max}" if isinstance(batch.wanted, Range) else batch.wanted
        journal.note(f"the batch is {wanted}, and is verified against the source run row by row")

    types = {name: value.dtype for name, value in declared.items()} | {
        n: v.dtype for n, v in graph.outputs.items() if n not in declared
    }
    for port in model.graph.output:
        if port.name in new and port.type.tensor_type.elem_type and graph.outputs[new[port.name]].is_float:
            types[new[port.name]] = numpy_type(port.type.tensor_type.elem_type)
    return Normalised(
        graph, stored, {name: old for old, name in new.items()}, types, frozen, shapes.ranges,
        shapes.batch, row_axes, doubt, narrow, bool(misfits), shapes.open_axes, bool(translated),
    )  # fmt: skip


def _grown_axes(one: Graph, many: Graph, refusal: ModelError) -> dict[str, int]:
    axes = {}
    for name, value in many.outputs.items():
        pairs = zip(one.outputs[name].known_dims or (), value.known_dims or (), strict=False)
        grown = [axis for axis, (before, after) in enumerate(pairs) if isinstance(before, int) and before != after]
        if not grown and value.const is None:
            raise refusal
        if grown:
            axes[name] = grown[0]
    return axes
