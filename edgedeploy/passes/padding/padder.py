"""Walks a graph, and gives each node that meets a data-dependent shape to its padded form."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from edgedeploy.graph import Axis, Builder, Decline, Graph, Node, Value
from edgedeploy.passes.padding import indexing, maths, shapes  # noqa: F401  # they fill HANDLERS
from edgedeploy.passes.padding.lengths import Length
from edgedeploy.passes.padding.padded import HANDLERS, Operands, Padded, Padding
from edgedeploy.passes.padding.stacking import stack_branches

Twins = dict[Value, Padded]  # each tensor that has been visited -> its padded form
PaddingRule = Callable[[Node, Operands], Sequence[Padded]]  # raises Decline if the node has none


def depends_on_data(value: Value) -> bool:
    return value.known_dims is None or any(isinstance(size, Axis) and size.from_data for size in value.dims)


def twins_of(values: Sequence[Value | None], twins: Twins) -> list[Padded | None]:
    return [twins.get(value) or Padded(value) if value else None for value in values]


def record(node: Node, results: Sequence[Padded], twins: Twins) -> None:
    for old, result in zip(node.outputs, results, strict=True):
        twins[old] = result
        if result.value.node is not None and not result.value.name:
            result.value.name = old.name


class Padder:
    """For one graph."""

    def __init__(self) -> None:
        self.op = Builder()
        self.pad = Padding(self.op)
        self.left: list[tuple[Node, str]] = []  # the nodes where shapes stay dynamic, and why

    def padded_graph(self, graph: Graph) -> Graph:
        """An output that stays padded is zero there, and gets a length output."""
        outputs: dict[str, Value] = {}
        names: dict[Length, str] = {}
        lengths: dict[str, Mapping[int, str]] = dict(graph.lengths)
        for (name, old), result in zip(graph.outputs.items(), self._outputs(graph, {}), strict=True):
            with self.op.at(old.node.origin if old.node else name):
                outputs[name] = self.pad.fill(result)
                for axis, size in result.lengths.items():
                    if size not in names:
                        names[size] = f"{name}_length" if len(result.lengths) == 1 else f"{name}_length{axis}"
                        while names[size] in (*graph.inputs, *graph.outputs, *outputs):
                            names[size] += "_"
                        outputs[names[size]] = self.pad.sizes.value(size)
            if result.lengths:
                lengths[name] = {axis: names[size] for axis, size in result.lengths.items()}
        ordered = {name: outputs[name] for name in (*graph.outputs, *names.values())}
        return stack_branches(dataclasses.replace(graph, outputs=ordered, lengths=lengths), set(graph.nodes))

    def _outputs(self, graph: Graph, twins: Twins) -> list[Padded]:
        self.walk(graph, twins)
        return [twins.get(value) or Padded(value) for value in graph.outputs.values()]

    def walk(self, graph: Graph, twins: Twins) -> None:
        for node in graph.nodes:
            self.visit(node, self.plain_or_padded, twins)

    def visit(self, node: Node, rule: PaddingRule, twins: Twins) -> None:
        operands = twins_of(node.operands, twins)
        with self.op.at(node.origin):
            try:
                results = rule(node, operands)
            except Decline as reason:
                results = self.left_dynamic(node, operands, reason)
        record(node, results, twins)

    def plain_or_padded(self, node: Node, operands: Operands) -> Sequence[Padded]:
        if not any(operand and operand.lengths for operand in operands):
            values = tuple(operand.value if operand else None for operand in operands)
            results = node.outputs if values == node.operands else self.op.copy(node, values)
            if not any(map(depends_on_data, results)):
                return [Padded(value) for value in results]
        return self.padded(node, operands)

    def padded(self, node: Node, operands: Operands) -> Sequence[Padded]:
        if not all(operand is None or operand.value.is_static for operand in operands):
            raise Decline("one of its operands has an open shape")
        if node.op == "If":
            return self._branches(node, [operand for operand in operands if operand])
        if node.op not in HANDLERS:
            raise Decline("it has no form with a run-time length")
        handled = HANDLERS[node.op](self.pad, node, operands)
        return [handled] if isinstance(handled, Padded) else handled

    def left_dynamic(self, node: Node, operands: Operands, reason: Decline) -> Sequence[Padded]:
        """The node as it is, on operands that are trimmed to their true lengths."""
        if not any(operand and depends_on_data(operand.value) for operand in operands):
            self.left.append((node, str(reason)))
        results = self.op.copy(node, [self.pad.trimmed(operand) if operand else None for operand in operands])
        return [Padded(value) for value in results]

    def _branches(self, node: Node, operands: Sequence[Padded]) -> list[Padded]:
        """Both branches run, and the condition picks between their results."""
        pad, (condition,) = self.pad, self.pad.read(operands[0])

        def branch(body: Graph) -> list[Padded]:
            left = len(self.left)
            results = self._outputs(body, dict(zip(body.inputs.values(), operands[1:], strict=True)))
            if self.left[left:]:
                inner, reason = self.left[left]
                del self.left[left:]
                raise Decline(f"{inner.label}: {reason}")
            return results

        if condition.fixed is not None:
            return branch(node.attrs["then_branch" if condition.fixed else "else_branch"])
        chosen = []
        for yes, no in zip(branch(node.attrs["then_branch"]), branch(node.attrs["else_branch"]), strict=True):
            if yes.value.rank != no.value.rank:
                raise Decline("its branches give different ranks")
            sizes = [pad.sizes.choose(condition, *pair) for pair in zip(yes.sizes, no.sizes, strict=True)]
            values = [yes.value, no.value]
            for axis, size in enumerate(sizes):
                values = [pad.resized(value, axis, size.high) for value in values]
            chosen.append(pad.make(pad.where(self.op.reshape(operands[0].value, []), *values), sizes))
        return chosen
