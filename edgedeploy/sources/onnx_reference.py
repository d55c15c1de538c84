"""Runs an ONNX source as it is stored: in ONNX Runtime, or in onnx.reference where that cannot or may be wrong."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgedeploy import extras
from edgedeploy.custom import load_custom_ops
from edgedeploy.errors import EdgeDeployError, ModelError
from edgedeploy.graph import ort, schemas
from edgedeploy.graph.core import CustomOp, Tensors
from edgedeploy.graph.trace import model_opset, needed_nodes, reads
from edgedeploy.sources.onnx_file import read_model
from edgedeploy.sources.values import Located, Reference, Request

Run = Callable[[Tensors], Sequence[Any]]


def reference_outputs(
    located: Located, request: Request, feeds: Sequence[Tensors], *, second_opinion: bool
) -> Reference:
    model, weights = read_model(located.path)
    outputs = list(request.outputs or (port.name for port in model.graph.output))
    weights = _cut(model, weights, outputs, feeds)
    types = {port.name: schemas.numpy_type(port.type.tensor_type.elem_type) for port in model.graph.input}

    def results(run: Run) -> list[Tensors]:
        given = ({**weights, **feed} for feed in feeds)
        typed = ({name: np.asarray(feed[name], dtype) for name, dtype in types.items()} for feed in given)
        return [dict(zip(outputs, map(np.asarray, run(feed)), strict=True)) for feed in typed]

    notes: list[str] = []
    if not second_opinion:
        try:
            return Reference(f"ONNX Runtime {extras.version('onnxruntime')}", results(_in_ort(model)))
        except ort.OrtError as error:
            notes.append(f"ONNX Runtime cannot run the source ({error}), so onnx.reference is the reference")
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return Reference(f"onnx.reference {onnx.__version__}", results(_in_reference(model, request)), tuple(notes))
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


def _in_ort(model: onnx.ModelProto) -> Run:
    return ort.Session(model.SerializeToString()).run


def _in_reference(model: onnx.ModelProto, request: Request) -> Run:
    from onnx.reference import ReferenceEvaluator

    _isolate_foreign_opsets(model)
    used = {(node.domain, node.op_type) for node in _all_nodes(model.graph) if node.domain}
    custom = load_custom_ops(request.custom_ops) if used else {}
    kernels = [_kernel(domain, custom[name], name) for domain, name in used if name in custom]
    evaluator = ReferenceEvaluator(model, new_ops=kernels)
    return lambda feed: evaluator.run(None, feed)  # type: ignore[return-value]


def _kernel(domain: str, custom: CustomOp, name: str) -> Any:
    from onnx.reference.op_run import OpRun

    def run(self: OpRun, *arrays: Any, **_: Any) -> tuple[Any, ...]:
        attrs: Mapping[str, Any] = {each.name: schemas.read_attribute(each) for each in self.onnx_node.attribute}
        return tuple(map(np.asarray, custom.reference(arrays, attrs)))[: len(self.onnx_node.output)]

    return type(name, (OpRun,), {"op_domain": domain, "_run": run})


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from _all_nodes(attribute.g)


def _suits(node: onnx.NodeProto, opset: int) -> bool:
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return False
    given = {attribute.name for attribute in node.attribute}
    required = {name for name, attribute in schema.attributes.items() if attribute.required}
    return required <= given <= set(schema.attributes) and schema.min_input <= len(node.input) <= schema.max_input


def _isolate_foreign_opsets(model: onnx.ModelProto) -> None:
    """Moves each node that is spelled for another opset into a function of the nearest opset that it suits."""
    opset = model_opset(model)
    nearest = sorted(range(1, onnx.defs.onnx_opset_version() + 1), key=lambda other: abs(other - opset))
    for node in list(_all_nodes(model.graph)):
        if node.domain or _suits(node, opset):
            continue
        if other := next((other for other in nearest if _suits(node, other)), None):
            inputs, outputs = list(dict.fromkeys(filter(None, node.input))), list(filter(None, node.output))
            name, imports = f"Node{len(model.functions)}", [helper.make_opsetid("", other)]
            model.functions.append(helper.make_function("respelled", name, inputs, outputs, [node], imports))
            node.CopyFrom(helper.make_node(name, inputs, outputs, domain="respelled"))
    model.opset_import.add(domain="respelled", version=1)
