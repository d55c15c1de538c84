"""Other ways to write one node, for when the compiler fails on it or gets it wrong."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from edgedeploy.graph import Builder, Decline, Graph, Node, Result, Value, placeholder, rewrite
from edgedeploy.graph.builder import as_results
from edgedeploy.passes.lower import Dialect
from edgedeploy.passes.rules.registry import Rule, rule, rules_for
from edgedeploy_myriad.workarounds.barriers import barrier
from edgedeploy_myriad.workarounds.fusions import respell

_BY_IMAGE = ("AveragePool", "Conv", "ConvTranspose", "LRN", "MaxPool", "PRelu")
_MOST_IMAGES = 16  # each gets stages of its own


def _apart(op: Builder, value: Value | None) -> Value | None:
    return barrier(op, value) if value and value.const is None and value.dtype.kind in "fi" else value


@rule()
def keep_apart_from_operands(op: Builder, node: Node) -> Result:
    """Most faults come from merging a layer into the one before it, or from sharing their memory."""
    return op.copy(node, [_apart(op, value) for value in node.operands])


@rule()
def keep_apart_from_both_sides(op: Builder, node: Node) -> Result:
    return [_apart(op, value) for value in as_results(node, keep_apart_from_operands(op, node))]


@rule()
def one_image_at_a_time(op: Builder, node: Node) -> Result:
    """Spares the compiler its own ways to split a batch."""
    x, *rest = node.operands
    if node.op not in _BY_IMAGE or x is None or not 1 < x.shape[0] <= _MOST_IMAGES:
        raise Decline("it has no batch to split")
    images = (barrier(op, op.slice(x, 0, index, index + 1)) for index in range(x.shape[0]))
    return op.Concat(*(barrier(op, op.copy(node, [image, *rest])[0]) for image in images), axis=0)


@rule()
def join_as_matrices(op: Builder, node: Node) -> Result:
    """The compiler lets the parts of a join share its memory, and cannot always give them the strides for that."""
    if node.op != "Concat" or node.output.rank <= 2:
        raise Decline("it is no join of more than two axes")
    rows = math.prod(node.output.shape[: node.attrs["axis"]])
    parts = [_apart(op, op.reshape(part, (rows, part.size // rows))) for part in node.inputs]
    return op.reshape(barrier(op, op.Concat(*parts, axis=1)), node.output.shape)


def forms_of(node: Node, dialect: Dialect) -> Iterator[Rule]:
    """The cheapest first."""
    yield from (keep_apart_from_operands, keep_apart_from_both_sides, one_image_at_a_time, join_as_matrices)
    yield from rules_for(node, dialect.rules)


def _legal_form(node: Node, form: Rule, dialect: Dialect) -> Graph:
    """From the node's computed operands to its results. Raises Decline."""
    computed = dict.fromkeys(value for value in node.inputs if value.const is None)
    inputs = {value: placeholder(str(index), value.dtype, value.dims) for index, value in enumerate(computed)}
    alone = Node(node.op, [value and inputs.get(value, value) for value in node.operands], node.attrs, node.origin)
    alone.outputs = node.outputs
    with Builder().at(node.origin) as op:
        results = as_results(node, form(op, alone))
    if form.bound or None in results:
        raise Decline("it is not exact, or not whole")
    outputs = {str(index): value for index, value in enumerate(results) if value}
    legal = dialect.legalise(Graph({value.name: value for value in inputs.values()}, outputs))
    if legal.obstacles:
        raise Decline(legal.obstacles[0].reason)
    return legal.graph if form.apply.__module__ == __name__ else respell(legal.graph)


def with_form(graph: Graph, nodes: Collection[Node], form: Rule, dialect: Dialect) -> Graph:
    """The graph with these nodes in that form. Raises Decline."""

    def visit(op: Builder, node: Node) -> Result | None:
        if node.output.node not in nodes:
            return None
        inner = _legal_form(node, form, dialect)
        computed = dict.fromkeys(value for value in node.inputs if value.const is None)
        bound = dict(zip(inner.inputs.values(), computed, strict=True))
        return list(rewrite(inner, builder=op, replace=bound).outputs.values())

    return rewrite(graph, visit)


def alike(graph: Graph, node: Node) -> list[Node]:
    """The nodes that most likely share its fault, such as those of a repeated block."""

    def traits(each: Node) -> object:
        return each.op, repr(each.attrs), [value.node and value.node.op for value in each.inputs]

    return [each for each in graph.nodes if each.op == node.op and traits(each) == traits(node)]
