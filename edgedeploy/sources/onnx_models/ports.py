"""The import of a source that is ONNX already: it is only checked against the request."""

from __future__ import annotations

from edgedeploy.graph.onnx_file import read_skeleton
from edgedeploy.sources.values import Imported, Located, Request
from edgedeploy.support.errors import UsageError, did_you_mean

_QUANTISED = frozenset({"QuantizeLinear", "DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"})


def describe(located: Located, request: Request) -> Imported:
    model, _ = read_skeleton(located.path)
    graph = model.graph
    outputs = request.outputs or tuple(port.name for port in graph.output)
    if not outputs:
        raise UsageError("no-outputs", f"{located.path.name} declares no outputs", "name some with `outputs:`")
    if request.outputs:
        tensors = [each.name for each in (*graph.output, *graph.input, *graph.initializer)]
        tensors += [name for node in graph.node for name in node.output if name]
        for name in sorted(set(outputs) - set(tensors)):
            node = next((node for node in graph.node if node.name == name and node.output), None)
            hint = f"that is a node; its output is '{node.output[0]}'" if node else did_you_mean(name, tensors)
            raise UsageError("unknown-output", f"the model has no tensor '{name}'", hint)
    quantised = any(node.op_type in _QUANTISED or node.op_type.startswith("QLinear") for node in graph.node)
    return Imported(None, outputs, located.notes, quantised)
