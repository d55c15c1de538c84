"""Gives each tensor whose shape depends on the data a fixed shape and run-time lengths."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.detection import padded_indexing, padded_maths, padded_shapes  # noqa: F401  # they fill HANDLERS
from edgedeploy.detection.fused import lower_fused
from edgedeploy.detection.ops import FUSED_OPS
from edgedeploy.detection.padded import HANDLERS, Padded, Padding
from edgedeploy.detection.selection import Method
from edgedeploy.detection.sizes import Size
from edgedeploy.detection.stacking import stack_branches
from edgedeploy.detection.suppression import Suppression, describe, suppress
from edgedeploy.graph import INT32, Axis, Builder, Decline, Graph, Node, Value


@dataclass(frozen=True)
class Result:
    graph: Graph
    left: Sequence[tuple[Node, str]]  # the nodes, of the graph that was given, where shapes stay dynamic, and why
    short_sorts: Sequence[tuple[Node, int]]  # TopK nodes that sort only some of these many entries


def depends_on_data(value: Value) -> bool:
    return value.known_dims is None or any(isinstance(size, Axis) and size.from_data for size in value.dims)


def _by_depth(graph: Graph) -> list[tuple[list[Node], list[Node]]]:
    """Rounds of (other nodes, then the NMS nodes that they feed), so that NMS nodes which can run together meet."""
    depths: dict[Value, int] = {}
    rounds: dict[int, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for node in graph.nodes:
        depth = max((depths.get(value, 0) for value in node.inputs), default=0)
        suppresses = node.op == "NonMaxSuppression"
        rounds[depth][suppresses].append(node)
        depths.update(dict.fromkeys(node.outputs, depth + suppresses))
    return [rounds[depth] for depth in sorted(rounds)]


class _Padder:
    def __init__(self, method: Method, top_k: int | None) -> None:
        self.op = Builder()
        self.pad = Padding(self.op)
        self.method = method
        self.top_k = top_k
        self.left: list[tuple[Node, str]] = []
        self.short_sorts: list[tuple[Node, int]] = []

    def run(self, graph: Graph, new: dict[Value, Padded]) -> list[Padded]:
        def padded(value: Value) -> Padded:
            return new.get(value) or Padded(value)

        def operands(node: Node) -> list[Padded | None]:
            return [padded(value) if value else None for value in node.operands]

        def record(node: Node, results: Sequence[Padded]) -> None:
            for old, result in zip(node.outputs, results, strict=True):
                new[old] = result
                if result.value.node is not None and not result.value.name:
                    result.value.name = old.name

        for depth, (nodes, suppressions) in enumerate(_by_depth(graph)):
            for node in nodes:
                with self.op.at(node.origin):
                    results = self._node(node, operands(node), depth > 0)
                record(node, results)
            groups: dict[Hashable, list[Suppression]] = defaultdict(list)
            for node in suppressions:
                with self.op.at(node.origin):
                    try:
                        found = describe(self.pad, graph, node, padded)
                        groups[found.kind].append(found)
                    except Decline as reason:
                        record(node, self._leave(node, operands(node), reason))
            for group in groups.values():
                with self.op.at(group[0].node.origin):
                    for each, result in zip(group, suppress(self.pad, group, self.method), strict=True):
                        record(each.node, [result])
        return [padded(value) for value in graph.outputs.values()]

    def _node(self, node: Node, operands: Sequence[Padded | None], behind_nms: bool) -> Sequence[Padded]:
        values = tuple(operand.value if operand else None for operand in operands)
        plain = not any(operand and operand.lengths for operand in operands)
        if node.op in FUSED_OPS and plain and not any(value and depends_on_data(value) for value in values):
            return [
                Padded(value) for value in lower_fused(self.op, self.op.copy(node, values)[0].node or node, self.method)
            ]
        if plain and node.op not in FUSED_OPS and not (behind_nms and node.op == "TopK"):
            results = node.outputs if values == node.operands else self.op.copy(node, values)
            if not any(map(depends_on_data, results)):
                return [Padded(value) for value in results]
        try:
            if not all(value is None or value.is_static for value in values):
                raise Decline("one of its operands has an open shape")
            if node.op == "If":
                return self._branches(node, [operand for operand in operands if operand])
            if node.op not in HANDLERS:
                raise Decline("it has no form with a run-time length")
            handled = HANDLERS[node.op](self.pad, node, operands)
        except Decline as reason:
            return self._leave(node, operands, reason)
        outputs = [handled] if isinstance(handled, Padded) else handled
        return self._shortened(node, outputs) if behind_nms and node.op == "TopK" else outputs

    def _leave(self, node: Node, operands: Sequence[Padded | None], reason: Decline) -> list[Padded]:
        if not any(operand and depends_on_data(operand.value) for operand in operands):
            self.left.append((node, str(reason)))
        results = self.op.copy(node, [self.pad.trimmed(operand) if operand else None for operand in operands])
        if node.op in FUSED_OPS:
            results = tuple(lower_fused(self.op, results[0].node or node, None))
        return [Padded(value) for value in results]

    def _shortened(self, node: Node, results: Sequence[Padded]) -> Sequence[Padded]:
        """A sort of every class's detections, on a device that sorts fewer. The last that it sorts fills the rest."""
        made = results[0].value.made_by("TopK")
        if made is None or self.top_k is None or (count := made.inputs[1].ints()[0]) <= self.top_k:
            return results
        self.short_sorts.append((node, count))
        index = np.minimum(np.arange(count, dtype=INT32), self.top_k - 1)
        short = self.op.copy(made, [made.inputs[0], [self.top_k]])
        filled = (self.op.Gather(value, index, axis=made.attrs["axis"]) for value in short)
        return [Padded(value, result.lengths) for value, result in zip(filled, results, strict=True)]

    def _branches(self, node: Node, operands: Sequence[Padded]) -> list[Padded]:
        """Both branches run, and the condition picks between their results."""
        pad, (condition,) = self.pad, self.pad.read(operands[0])

        def branch(body: Graph) -> list[Padded]:
            left = len(self.left)
            results = self.run(body, dict(zip(body.inputs.values(), operands[1:], strict=True)))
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


def pad_graph(graph: Graph, method: Method, top_k: int | None = None) -> Result:
    """Raises Decline if `method` cannot serve. An output that stays padded is zero there, and gets a length output."""
    padder = _Padder(method, top_k)
    outputs: dict[str, Value] = {}
    names: dict[Size, str] = {}
    lengths: dict[str, Mapping[int, str]] = dict(graph.lengths)
    for (name, old), result in zip(graph.outputs.items(), padder.run(graph, {}), strict=True):
        with padder.op.at(old.node.origin if old.node else name):
            outputs[name] = padder.pad.fill(result)
            for axis, size in result.lengths.items():
                if size not in names:
                    names[size] = f"{name}_length" if len(result.lengths) == 1 else f"{name}_length{axis}"
                    while names[size] in (*graph.inputs, *graph.outputs, *outputs):
                        names[size] += "_"
                    outputs[names[size]] = padder.pad.sizes.value(size)
        if result.lengths:
            lengths[name] = {axis: names[size] for axis, size in result.lengths.items()}
    ordered = {name: outputs[name] for name in (*graph.outputs, *names.values())}
    padded = stack_branches(dataclasses.replace(graph, outputs=ordered, lengths=lengths), set(graph.nodes))
    return Result(padded, padder.left, padder.short_sorts)
