"""Keeps some positions along an axis of each output, and removes the work that only the others need.

What is needed of each tensor is followed back to the weights. The graph keeps its structure, so a head is still found.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from edgedeploy.graph import Builder, Graph, Node, Value, traits

Part = tuple[int, tuple[int, ...]] | None  # an axis and sorted positions along it. None is the whole tensor


def _part(value: Value, axis: int, positions: object) -> Part:
    own = tuple(np.unique(np.asarray(positions)).tolist())
    return None if len(own) == value.dims[axis] else (axis, own)


def _before_reshaping(source: Value, result: Value, axis: int, positions: tuple[int, ...]) -> Part:
    """Where the axis is one of the source's, or a factor of one."""
    if not all(isinstance(size, int) for size in result.dims[axis:]):
        return None
    inner, size, after = math.prod(map(result.dim, range(axis + 1, result.rank))), result.dim(axis), 1
    for own, length in reversed(list(enumerate(source.dims))):
        if not isinstance(length, int):
            break
        if inner % after == 0 and after * length % (inner * size) == 0:
            return own, tuple(np.arange(length).reshape(-1, size, inner // after)[:, positions].ravel().tolist())
        after *= length
    return None


def _range_of(node: Node, result: Value) -> tuple[int, int] | None:
    """The axis and the start of a plain slice."""
    source = node.inputs[0]
    if source.known_dims is None or result.known_dims is None:
        return None
    cut = [axis for axis in range(source.rank) if source.dims[axis] != result.dims[axis]]
    if len(cut) != 1 or not isinstance(source.dims[cut[0]], int) or any(each.const is None for each in node.inputs[1:]):
        return None
    if node.op == "Split":
        return cut[0], sum(each.dim(cut[0]) for each in node.outputs[: result.index])
    steps = node.optional(4)
    if node.inputs[1].size > 1 or (steps and steps.ints() != [1]):
        return None
    return cut[0], range(source.dim(cut[0]))[node.inputs[1].ints()[0] :][0]


def _operands(node: Node, axis: int, positions: tuple[int, ...]) -> dict[int, Part] | None:
    """What each operand must hold for the node to give only that part. One that is left out is not needed."""
    first, result = node.inputs[0], node.output
    whole: dict[int, Part] = {index: None for index, value in enumerate(node.operands) if value}
    if any(value is None or value.known_dims is None for value in node.operands):
        return None
    if node.op in traits.ELEMENTWISE:
        axes = {index: axis - result.rank + value.rank for index, value in enumerate(node.operands) if value}
        varying = (index for index, own in axes.items() if own >= 0 and node.inputs[index].dims[own] != 1)
        return whole | {index: (axes[index], positions) for index in varying}
    if node.op == "Concat" and node.attrs["axis"] % result.rank == axis:
        starts = np.cumsum([0, *(value.dim(axis) for value in node.inputs)])
        shares = ([each - starts[at] for each in positions if starts[at] <= each < starts[at + 1]] for at in whole)
        return {index: _part(node.inputs[index], axis, own) for index, own in enumerate(shares) if own}
    if node.op == "Concat":
        return dict.fromkeys(whole, (axis, positions))
    if node.op == "Transpose":
        return {0: (node.attrs["perm"][axis], positions)}
    if node.op in traits.RESHAPING and (part := _before_reshaping(first, result, axis, positions)):
        return {0: part}
    if node.op == "Conv" and axis == 1 and node.attrs["group"] == 1:
        return {index: (0, positions) if index else None for index in whole}
    if node.op == "BatchNormalization" and axis == 1:
        return {index: (0 if index else 1, positions) for index in whole}
    if node.op == "MatMul" and axis == result.rank - 1 and node.inputs[1].rank > 1:
        return {0: None, 1: (node.inputs[1].rank - 1, positions)}
    return None


class _Pruner:
    def __init__(self) -> None:
        self.op = Builder()
        self.needed: dict[Value, Part] = {}
        self.made: dict[Value, tuple[Value, Part]] = {}  # with the part that it holds

    def need(self, value: Value, part: Part) -> None:
        before = self.needed.get(value, part)
        is_partial = before and part and before[0] == part[0]
        self.needed[value] = _part(value, part[0], before[1] + part[1]) if before and part and is_partial else None

    def get(self, value: Value, part: Part) -> Value:
        new, held = self.made.get(value, (value, None))
        if part is None or part == held:
            return new
        places = list(map(held[1].index, part[1])) if held else list(part[1])
        if places == list(range(places[0], places[-1] + 1)):
            return self.op.slice(new, part[0], places[0], places[-1] + 1)
        return self.op.Gather(new, places, axis=part[0])

    def slices(self, node: Node) -> dict[Value, tuple[Part, Part]] | None:
        """For each result of a plain slicing: the part of the source that it takes, and what it then holds."""
        found = {}
        for result in filter(self.needed.__contains__, node.outputs) if node.op in traits.SLICING else ():
            if (cut := _range_of(node, result)) is None:
                return None
            held = part if (part := self.needed[result]) and part[0] == cut[0] else None
            positions = np.add(held[1] if held else range(result.dim(cut[0])), cut[1])
            found[result] = _part(node.inputs[0], cut[0], positions), held
        return found or None

    def operands(self, node: Node) -> dict[int, Part] | None:
        part = self.needed.get(node.output) if len(node.outputs) == 1 else None
        return part and _operands(node, *part)

    def rebuild(self, node: Node) -> None:
        if (slices := self.slices(node)) and self.made.get(node.inputs[0], (None, None))[1]:
            self.made |= {result: (self.get(node.inputs[0], part), held) for result, (part, held) in slices.items()}
        elif (parts := self.operands(node)) and (held := self.needed[node.output]):
            operands = [
                self.get(value, parts[index]) for index, value in enumerate(node.operands) if value and index in parts
            ]
            dims = [len(held[1]) if axis == held[0] else size for axis, size in enumerate(node.output.dims)]
            is_reshaping = node.op in traits.RESHAPING
            new = self.op.reshape(operands[0], dims) if is_reshaping else self.op.node(node.op, operands, node.attrs)[0]
            self.made[node.output] = new, held
        else:
            results = self.op.copy(node, [value and self.get(value, None) for value in node.operands])
            self.made |= {old: (new, None) for old, new in zip(node.outputs, results, strict=True)}


def pruned(graph: Graph, kept: Mapping[str, Part]) -> Graph:
    """`kept` has the part of each output that stays."""
    pruner = _Pruner()
    for name, value in graph.outputs.items():
        pruner.need(value, kept.get(name))
    live = []
    for node in reversed(graph.nodes):
        if not any(map(pruner.needed.__contains__, node.outputs)):
            continue
        live.append(node)
        if slices := pruner.slices(node):
            for part, _ in slices.values():
                pruner.need(node.inputs[0], part)
            continue
        parts = pruner.operands(node) or dict.fromkeys(range(len(node.operands)))
        for index, operand in enumerate(node.operands):
            if operand and index in parts:
                pruner.need(operand, parts[index])
    for node in reversed(live):
        with pruner.op.at(node.origin):
            pruner.rebuild(node)
    with pruner.op.at("task.only"):
        outputs = {name: pruner.get(value, kept.get(name)) for name, value in graph.outputs.items()}
    return dataclasses.replace(graph, outputs=outputs)
