"""Turns a model's variables, and the state of its fused LSTMs, into ports. A device keeps nothing between runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from edgedeploy.sources.tflite.file import File, Table

NEXT = "_next"  # ends the name of a variable's output
LSTM, LSTM_STATE = "UNIDIRECTIONAL_SEQUENCE_LSTM", slice(18, 20)  # among its operands


def _accesses(file: File, graph: Table) -> list[tuple[str, Table, str]]:
    """Each operator that touches a variable: its kind, itself, and the variable's name."""
    names, found = {}, []
    for operator in graph.operators or ():
        kind = file.operator_name(operator)
        if kind == "VAR_HANDLE":
            names[operator.outputs[0]] = (operator.builtinOptions.sharedName or b"state").decode(errors="replace")
            found.append((kind, operator, names[operator.outputs[0]]))
        elif kind in ("READ_VARIABLE", "ASSIGN_VARIABLE") and operator.inputs[0] in names:
            found.append((kind, operator, names[operator.inputs[0]]))
    return found


def _initial_values(file: File, starts: list[Table]) -> dict[str, Any]:
    """CALL_ONCE names a subgraph that assigns a constant to each variable."""
    graphs = [file.model.subgraphs[each.builtinOptions.initSubgraphIndex] for each in starts]
    return {
        name: file.content(graph.tensors[operator.inputs[1]])
        for graph in graphs
        for kind, operator, name in _accesses(file, graph)
        if kind == "ASSIGN_VARIABLE"
    }


def make_stateless(file: File) -> dict[str, dict[str, Any]]:
    """Edits the parsed model and its ports. Gives, for each new input, its output and its initial value."""
    return _resource_variables(file) | _lstm_states(file)


def _add_ports(file: File, name: str, before: int, after: int, initial: Any) -> dict[str, dict[str, Any]]:
    while name in file.inputs or name in file.outputs or name + NEXT in file.outputs:
        name += "_"
    file.inputs[name], file.outputs[name + NEXT] = int(before), int(after)
    return {name: {"output": name + NEXT, "initial": initial}}


def _lstm_states(file: File) -> dict[str, dict[str, Any]]:
    """The operator updates these tensors in place, so each is both an input and an output."""
    layers = [each for each in file.graph.operators or () if file.operator_name(each) == LSTM]
    state: dict[str, dict[str, Any]] = {}
    for number, layer in enumerate(layers):
        for role, index in zip("hc", layer.inputs[LSTM_STATE], strict=True):
            tensor = file.graph.tensors[index]
            if tensor.isVariable and index not in file.inputs.values():
                tensor.shapeSignature = None  # LiteRT never resizes it
                zero = tensor.quantization and tensor.quantization.zeroPoint
                name = f"lstm_{number}_{role}" if number else f"lstm_{role}"
                state |= _add_ports(file, name, index, index, 0 if zero is None or not len(zero) else int(zero[0]))
    return state


def _resource_variables(file: File) -> dict[str, dict[str, Any]]:
    graph, accesses = file.graph, _accesses(file, file.graph)
    starts = [each for each in graph.operators or () if file.operator_name(each) == "CALL_ONCE"]
    initial = _initial_values(file, starts)
    inner = any(file.operator_name(each) in ("IF", "WHILE") for each in graph.operators or ())
    others = sum(bool(_accesses(file, each)) for each in file.model.subgraphs) - 1 - len(starts)
    if not accesses or (inner and others) or any(initial.get(name) is None for _, _, name in accesses):
        return {}  # the converter refuses what is left
    first: dict[str, int] = {}  # a variable -> the tensor of its first read
    latest: dict[str, int] = {}  # -> the tensor that it holds by now
    same: dict[int, int] = {}  # a later read -> the tensor that it reads
    for kind, operator, name in accesses:
        if kind == "ASSIGN_VARIABLE":
            latest[name] = same.get(operator.inputs[1], operator.inputs[1])
        elif kind == "READ_VARIABLE" and name in latest:
            same[operator.outputs[0]] = latest[name]
        elif kind == "READ_VARIABLE":
            first[name] = latest[name] = operator.outputs[0]
    dropped = {id(each) for each in (*starts, *(operator for _, operator, _ in accesses))}
    graph.operators = [each for each in graph.operators if id(each) not in dropped]
    for operator in graph.operators:
        operator.inputs = np.array([same.get(index, index) for index in operator.inputs], "int32")
    file.outputs = {name: int(same.get(index, index)) for name, index in file.outputs.items()}
    state: dict[str, dict[str, Any]] = {}
    for name, index in first.items():
        value = initial[name]
        if latest[name] == index:  # nothing writes it, so it is a weight
            graph.tensors[index].buffer = len(file.model.buffers)
            file.model.buffers.append(type(file.model.buffers[0])(data=np.frombuffer(value.tobytes(), "uint8")))
            continue
        state |= _add_ports(file, name, index, latest[name], (value.flat[0] if np.ptp(value) == 0 else value).tolist())
    graph.inputs, graph.outputs = list(file.inputs.values()), list(file.outputs.values())
    file.is_edited = True
    return state
