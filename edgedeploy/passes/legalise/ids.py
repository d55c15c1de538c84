"""Carries ids that a model holds in floats as integers, for a device whose floats count only to 2048."""

from __future__ import annotations

import dataclasses

import numpy as np

from edgedeploy.graph import INT32, Builder, Graph, Node, Value, constant, rewrite
from edgedeploy.graph.bounds import EXACT_IN_HALF, magnitude
from edgedeploy.graph.core import ancestors
from edgedeploy.graph.whole import id_sources, whole_operands
from edgedeploy.support.journal import Journal, Rewrite


def _passes_half(value: Value) -> bool:
    """Where nothing bounds the ids, they may well be small, and the samples decide."""
    return any(EXACT_IN_HALF < magnitude(source) < np.iinfo(INT32).max for source in id_sources(value))


def _as_integers(op: Builder, value: Value) -> Value:
    """The same computation on int32."""
    chain, pending = set(), [value]
    while pending:
        if (node := pending.pop().node) and node not in chain:
            chain.add(node)
            pending += whole_operands(node)
    twins: dict[Value, Value] = {}

    def twin(old: Value) -> Value:
        return twins[old] if old.const is None else constant(old.const, INT32)

    for node in filter(chain.__contains__, ancestors([value])):
        numbers = whole_operands(node)
        operands = [twin(each) if each and each in numbers else each for each in node.operands]
        with op.at(node.origin):
            results = (
                op.node(node.op, operands, node.attrs, len(node.outputs))
                if numbers
                else [op.cast(node.inputs[0], INT32)]
            )
            twins.update((old, op.assume(new, old.dims)) for old, new in zip(node.outputs, results, strict=True))
    return twin(value)


def carry_ids(graph: Graph, journal: Journal) -> Graph:
    """Up to each Cast to an integer, and to each output. That becomes int32, and the host converts it back."""

    def carried(op: Builder, value: Value, origin: str) -> Value:
        reason = f"it holds whole numbers past {EXACT_IN_HALF}, which FP16 would round"
        journal.rewrites.append(Rewrite("legalise", origin, value.node.op if value.node else "", "carry_ids", reason))
        return _as_integers(op, value)

    def is_cast_of_ids(node: Node) -> bool:
        return node.op == "Cast" and node.output.dtype.kind == "i" and _passes_half(node.inputs[0])

    def visit(op: Builder, node: Node) -> Value | None:
        return op.cast(carried(op, node.inputs[0], node.origin), node.output.dtype) if is_cast_of_ids(node) else None

    if any(map(is_cast_of_ids, graph.nodes)):
        graph = rewrite(graph, visit)
    op = Builder()
    changed = {name: carried(op, value, name) for name, value in graph.outputs.items() if _passes_half(value)}
    return dataclasses.replace(graph, outputs={**graph.outputs, **changed}) if changed else graph
