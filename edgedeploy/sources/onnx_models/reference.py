"""Runs an ONNX source as it is stored: in ONNX Runtime, or in onnx.reference where that cannot or may be wrong."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgedeploy.graph import ort, schemas
from edgedeploy.graph.core import DType, Tensors
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.graph.trace import model_opset, needed_nodes, reads
from edgedeploy.sources.emit import all_nodes
from edgedeploy.sources.onnx_models.unsigned import with_unsigned_weights
from edgedeploy.sources.values import Located, Reference, Request
from edgedeploy.support import extras
from edgedeploy.support.errors import EdgeDeployError, ModelError
from edgedeploy.support.spool import spool

Run = Callable[[Tensors], Sequence[Any]]


def reference_outputs(
    located: Located, request: Request, feeds: Sequence[Tensors], *, second_opinion: bool
) -> Reference:
    model, weights = read_model(located.path)
    outputs = list(request.outputs or (port.name for port in model.graph.output))
    weights = _cut(model, weights, outputs, feeds)
    types = {port.name: schemas.numpy_type(port.type.tensor_type.elem_type) for port in model.graph.input}

    def results(run: Run) -> Sequence[Tensors]:
        given = ({**weights, **feed} for feed in feeds)
        typed = ({name: np.asarray(feed[name], dtype) for name, dtype in types.items()} for feed in given)
        return spool(dict(zip(outputs, map(np.asarray, run(feed)), strict=True)) for feed in typed)

    notes: list[str] = []
    if not second_opinion:
        try:
            return Reference(f"ONNX Runtime {extras.version('onnxruntime')}", results(_in_ort(model, types)))
        except ort.OrtError as error:
            notes.append(f"ONNX Runtime cannot run the source ({error}), so onnx.reference is the reference")
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return Reference(f"onnx.reference {onnx.__version__}", results(_in_reference(model)), tuple(notes))
    except (EdgeDeployError, MemoryError):
        raise
    except Exception as error:  # each operator raises what it likes
        causes = [note.partition(", so onnx.reference")[0] for note in notes]
        causes.append(f"onnx.reference cannot run it ({' '.join(str(error).split())[:300]})")
        hint = "check that the samples and input shapes suit the model, and that the model runs where it was exported"
        raise ModelError("no-reference", f"there is nothing to verify against: {'; '.join(causes)}", hint) from error


def _cut(model: onnx.ModelProto, weights: Tensors, outputs: list[str], feeds: Sequence[Tensors]) -> Tensors:
    """Leaves only what `outputs` need. The weights that it returns have become inputs, so that none is copied."""
    graph = model.graph
    nodes = needed_nodes(graph.node, outputs, {})
    read = {name for node in nodes for name in reads(node)} | set(outputs)
    fed = set(feeds[0]) if feeds else set()
    weights = {name: array for name, array in weights.items() if name in read}
    kept = [
        each for each in graph.initializer if each.name in read and each.name not in weights and each.name not in fed
    ]
    stored = {each.name for each in graph.initializer if each.name not in fed}
    inputs = [port for port in graph.input if port.name in read and port.name not in stored]
    for port in inputs:
        if not all(_fits(port, feed[port.name].shape) for feed in feeds if port.name in feed):
            port.type.tensor_type.ClearField("shape")  # the recipe chose another size
    inputs += [
        onnx.ValueInfoProto(name=name, type=schemas.type_proto(array.dtype, array.shape))
        for name, array in weights.items()
        if name not in fed
    ]
    standard = {"", "ai.onnx"}
    # Only outside the standard are the declared types needed, and elsewhere stale ones stop ONNX Runtime.
    foreign = {name for node in nodes if node.domain not in standard for name in node.output}
    declared = {info.name: info for info in (*graph.value_info, *graph.output) if info.name in foreign}
    results = [declared.pop(name, None) or onnx.ValueInfoProto(name=name) for name in outputs]
    sparse = list(graph.sparse_initializer)
    graph.CopyFrom(helper.make_graph(nodes, "source", inputs, results, kept, None, list(declared.values()), sparse))
    model.ir_version = min(max(model.ir_version, 4), 10)
    imported = {each.domain for each in model.opset_import}
    for domain in sorted({node.domain for node in graph.node} - imported - standard):
        model.opset_import.add(domain=domain, version=1)
    return weights


def _fits(port: onnx.ValueInfoProto, shape: tuple[int, ...]) -> bool:
    dims = port.type.tensor_type.shape.dim
    return len(dims) == len(shape) and all(
        not dim.HasField("dim_value") or dim.dim_value == size for dim, size in zip(dims, shape, strict=True)
    )


def _in_ort(model: onnx.ModelProto, types: Mapping[str, DType]) -> Run:
    """A model of an opset that is too new for it means the same under an older one, if no operator changed since."""
    stamped = onnx.ModelProto()
    stamped.CopyFrom(model)
    with_unsigned_weights(stamped.graph, types)
    opset = model_opset(model)
    known = (schemas.schema(node.op_type, opset) for node in all_nodes(model.graph.node) if not node.domain)
    if opset > ort.OPSET and not model.functions and all(each and each.since <= ort.OPSET for each in known):
        for each in stamped.opset_import:
            each.version = min(each.version, ort.OPSET) if each.domain in ("", "ai.onnx") else each.version
    return ort.Session(stamped.SerializeToString()).run


def _in_reference(model: onnx.ModelProto) -> Run:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    return lambda feed: evaluator.run(None, feed)  # type: ignore[return-value]
