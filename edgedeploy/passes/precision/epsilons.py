"""Epsilons that FP16 flushes to zero, so that a division or a logarithm meets the zero that they were to prevent."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgedeploy.graph import FLOAT, Builder, Graph, Node, Result, Value, rewrite, traits
from edgedeploy.graph.bounds import bounds
from edgedeploy.passes.precision.nodes import scalar, squared
from edgedeploy.passes.precision.ranges import HALF_TINY, INVERTIBLE
from edgedeploy.support.journal import Journal, Rewrite

_SUMS = ("ReduceMean", "ReduceSum")


@dataclass(frozen=True)
class Site:
    """A division, a negative power or a logarithm, whose operand is kept from zero only by such an epsilon."""

    node: Node
    index: int  # of that operand
    epsilon: float
    least: float  # the operand's smallest value in the source
    rooted: bool  # the operand is a square root, give or take the epsilon
    path: tuple[Node, ...]  # from the sum of squares, if there is one, to the node

    @property
    def reason(self) -> str:
        return f"its epsilon of {self.epsilon:.3g} is zero in FP16"


def _sum_of_squares(value: Value) -> list[Node]:
    if value.node is None:
        return []
    if squared(value) or value.made_by("ReduceL1", "ReduceL2", "ReduceSumSquare"):
        return [value.node]
    inner = value.node.inputs[0] if value.made_by(*_SUMS) else None
    return [value.node, inner.node] if inner and inner.node and squared(inner) else []


def _epsilon(node: Node) -> tuple[Value, float] | None:
    """The operand and the number, if the node adds a number to it or holds it above one."""
    if node.op == "Clip" and (low := node.optional(1)):
        pairs = [(node.inputs[0], low)]
    elif node.op in ("Add", "Max") and len(node.inputs) == 2:
        pairs = [(node.inputs[0], node.inputs[1]), (node.inputs[1], node.inputs[0])]
    else:
        return None
    return next(((x, number) for x, other in pairs if (number := scalar(other)) and 0 < number < HALF_TINY), None)


def _site(node: Node) -> Site | None:
    inverts = node.op in ("Div", "Reciprocal") or (node.op == "Pow" and (scalar(node.inputs[1]) or 0) < 0)
    if not (inverts or node.op == "Log") or node.output.dtype != FLOAT:
        return None
    index = int(node.op == "Div")
    path, earlier = [node], node.inputs[index].node
    factor, power = 1.0, 1.0  # the operand is factor * (x + epsilon) ** power
    while earlier and not (found := _epsilon(earlier)):
        if earlier.op == "Sqrt" or (earlier.op == "Pow" and scalar(earlier.inputs[1]) == 0.5):
            power /= 2
        elif earlier.op == "Mul" and (number := scalar(earlier.inputs[1])) and number > 0:
            factor *= number**power
        elif earlier.op not in traits.COPYING_OR_ZEROING or len(path) > 8:
            return None
        path.append(earlier)
        earlier = earlier.inputs[0].node
    if earlier is None or found is None:
        return None
    x, epsilon = found
    squares = _sum_of_squares(x)
    # Where the source takes a root or a logarithm, a negative x is an error there too.
    signed = earlier.op == "Add" and power == 1 and node.op in ("Div", "Reciprocal", "Pow")
    if signed and not squares and bounds(x)[0] < 0 and not (node.op == "Pow" and node.inputs[1].array.flat[0] % 1):
        return None
    rooted = power < 1 or bool(x.made_by("Sqrt"))
    return Site(node, index, epsilon, factor * epsilon**power, rooted, (*path, earlier, *squares))


def flushed_epsilons(graph: Graph) -> list[Site]:
    return [site for node in graph.nodes if (site := _site(node))]


def guard_epsilons(graph: Graph, journal: Journal) -> Graph:
    """Holds a logarithm above that of its epsilon, and a divisor above the least that FP16 can give it.

    Neither changes the result for any operand that FP16 can tell from zero.
    """
    sites = {site.node.output: site for site in flushed_epsilons(graph)}

    def visit(op: Builder, node: Node) -> Result | None:
        site = sites.get(node.output)
        if site is None:
            return None
        journal.rewrites.append(Rewrite("precision", node.origin, node.op, "guard_epsilon", site.reason))
        if node.op == "Log":
            return op.Max(op.Log(node.inputs[0]), math.log(site.least))
        exponent = (scalar(node.inputs[1]) if node.op == "Pow" else None) or -1
        floor = max(HALF_TINY**0.5 if site.rooted else HALF_TINY, INVERTIBLE ** (-1 / exponent))
        operands = list(node.inputs)
        operands[site.index] = op.Max(operands[site.index], floor)
        return op.copy(node, operands)

    return rewrite(graph, visit) if sites else graph
