"""Gives a graph the inputs and outputs that a device can have."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Graph, Node, Value, placeholder, rewrite
from edgedeploy.graph.core import DType
from edgedeploy.passes.capabilities import Capabilities


def adapt_inputs(graph: Graph, capabilities: Capabilities) -> Graph:
    """The host converts each input to its port's type, and a scalar to one element."""
    op = Builder()
    inputs, swaps, wide = dict(graph.inputs), {}, {}
    for name, value in graph.inputs.items():
        dtype = capabilities.port_type(value.dtype, is_input=True)
        if value.rank == 0 and dtype.kind == "u" and dtype.itemsize == 1:
            dtype = FLOAT  # a device takes bytes only to cast them, and this one needs a Reshape first
        if dtype != value.dtype or value.rank == 0:
            inputs[name] = placeholder(name, dtype, value.dims or (1,))
            with op.at(name):
                shaped = op.reshape(inputs[name], value.dims)
                swaps[value] = op.cast(shaped, value.dtype)
                wide[swaps[value]] = shaped

    def past_the_lost_type(op: Builder, node: Node) -> Value | None:
        return (
            op.cast(wide[node.inputs[0]], node.output.dtype) if node.op == "Cast" and node.inputs[0] in wide else None
        )

    return rewrite(graph, past_the_lost_type, builder=op, replace=swaps, inputs=inputs) if swaps else graph


def _as_port(op: Builder, value: Value, dtype: DType) -> Value:
    if dtype == value.dtype and value.known_dims != ():
        return value
    cast = value.made_by("Cast")
    if cast and dtype != value.dtype and value.dtype.kind in "iu" and value.dtype.itemsize < 4:
        value = cast.inputs[0]  # the host's conversion back does this Cast's work
    return op.cast(op.reshape(value, [1]) if value.known_dims == () else value, dtype)


def _computed(op: Builder, value: Value, graph: Graph) -> Value:
    """Compilers drop or rename an output that has no layer of its own, so give it a layer that changes nothing."""
    if value.const is None:
        work = value if value.dtype.itemsize >= 4 else op.cast(value, FLOAT)
        return op.cast(op.Max(work, work), value.dtype)
    x = next((each for each in graph.inputs.values() if graph.is_used(each)), next(iter(graph.inputs.values())))
    first = op.Slice(op.cast(x, FLOAT), [0] * x.rank, [1] * x.rank)
    zero = op.Min(op.Max(op.Reshape(first, [1]), 0.0), 0.0)
    work_type = value.dtype if value.dtype.itemsize >= 4 else FLOAT
    return op.cast(op.cast(zero, work_type) + np.asarray(value.const, work_type), value.dtype)


def _with_batch(op: Builder, value: Value, graph: Graph) -> Value:
    """Adds an axis of 1 where that makes it [batch, ...]."""
    batch = next(iter(graph.inputs.values())).dims[0]
    if value.known_dims == (batch,):
        return op.Unsqueeze(value, [1])
    return op.Unsqueeze(value, [0]) if batch == 1 and value.known_dims and value.dims[0] != 1 else value


def adapt_outputs(graph: Graph, capabilities: Capabilities) -> Graph:
    """Each output becomes a tensor of its own, of its port's type. A graph that needs nothing is returned itself."""
    op = Builder()
    outputs: dict[str, Value] = {}
    for name, value in graph.outputs.items():
        with op.at(value.node.origin if value.node else name):
            port = _as_port(op, value, capabilities.port_type(value.dtype, is_input=False))
            if capabilities.outputs_start_with_batch:
                port = _with_batch(op, port, graph)
            while port.node is None or port in outputs.values():
                port = _computed(op, port, graph)
        outputs[name] = port
    return graph if outputs == graph.outputs else dataclasses.replace(graph, outputs=outputs)


def distinct_names(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """An output that is named like an input gets another name, which is returned too."""
    taken = {*graph.inputs, *graph.outputs}
    aliases = {name: unique(name, taken) for name in graph.outputs if name in graph.inputs}
    return Graph(graph.inputs, {aliases.get(name, name): value for name, value in graph.outputs.items()}), aliases


def unique(name: str, taken: set[str]) -> str:
    return next(
        each for each in itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1))) if each not in taken
    )


def used_inputs(graph: Graph) -> Graph:
    return dataclasses.replace(graph, inputs={name: v for name, v in graph.inputs.items() if graph.is_used(v)})
