"""TensorFlow 1's loops and branches, which lie flat in a graph as Enter, Switch, Merge and Exit nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx.shape_inference import infer_shape_for_op

from .. import formulas
from ..emit import Tensor, Unsupported, operands
from .control import Control
from .ops import Node

_LOSE_RANKS = ("Merge", "TensorArrayReadV3", "TensorArrayGatherV3")

Rename = Callable[[str], str]
Scope = tuple[Any, ...]  # from the outside in: a loop's name, or a branch's predicate and side


@dataclass
class _Loop:
    condition: Node = None
    merges: list[Node] = field(default_factory=list)


def _kind(node: Node) -> str:
    return node.type.removeprefix("Ref")


def _input(merge: Node, kind: str) -> Any:
    return next((tensor for tensor in merge.inputs if _kind(tensor.op) == kind), None)


def with_ranks(graph: Any) -> Any:
    """The graph with the ranks that TensorFlow loses at a Merge or a TensorArray, which many conversions need.

    tf2onnx would copy one side's sizes to the other too, and so empty a model that has a branch for no detections.
    """
    while True:
        progress = False
        for node in graph.get_operations():
            if not node.type.endswith(_LOSE_RANKS) or node.outputs[0].shape.rank is not None:
                continue
            if _kind(node) != "Merge":
                infer_shape_for_op(node)
            elif len(ranks := {tensor.shape.rank for tensor in node.inputs} - {None}) == 1:
                node.outputs[0].set_shape([None] * ranks.pop())
            progress |= node.outputs[0].shape.rank is not None
        if not progress:
            return graph
        definition = graph.as_graph_def(add_shapes=True)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(definition, name="")


class Frames:
    """Which loop or branch each tensor lies in."""

    def __init__(self, graph: Any) -> None:
        self.scopes: dict[str, Scope] = {}
        self.loops: dict[str, _Loop] = defaultdict(_Loop)
        self._nodes = nodes = graph.get_operations()
        if not any(_kind(node) == "Switch" for node in nodes):
            self._nodes = nodes = []
        outer: dict[str, Scope] = {}
        for node in nodes:
            kind = _kind(node)
            seen = [self.scopes.get(tensor.name, ()) for tensor in node.inputs]
            scope = max([*seen, *(outer.get(each.name, ()) for each in node.control_inputs)], key=len, default=())
            if kind == "Enter":
                scope = (*scope, node.get_attr("frame_name"))
            elif kind == "LoopCond":
                self.loops[scope[-1]].condition = node
            elif kind == "Merge" and _input(node, "NextIteration") is not None:
                self.loops[scope[-1]].merges.append(node)
            elif kind in ("Merge", "Exit"):
                scope = scope[:-1]
            outer[node.name] = scope
            forks = kind == "Switch" and node.inputs[1].op.type != "LoopCond"
            for side, tensor in enumerate(node.outputs):
                self.scopes[tensor.name] = (*scope, (node.inputs[1].name, side)) if forks else scope

    def loop_of(self, exit_node: Node) -> _Loop:
        return self.loops[self.scopes[exit_node.inputs[0].name][-1]]

    def rewired(self) -> dict[str, list[str]]:
        """New inputs for some nodes. The graph then has no cycle, and a loop or branch ends after all that it reads.

        An Exit reads its loop's condition, then each variable's first and next value. A branch's Merge reads the
        predicate, then the false and the true value.
        """
        inputs = {}
        for node in self._nodes:
            kind = _kind(node)
            if kind == "Exit":
                loop = self.loop_of(node)
                pairs = [(_input(each, "Enter").op.inputs[0], _input(each, "NextIteration")) for each in loop.merges]
                inputs[node.name] = [
                    loop.condition.outputs[0].name,
                    *(tensor.name for pair in pairs for tensor in pair),
                ]
            elif kind == "Merge" and _input(node, "NextIteration") is not None:
                inputs[node.name] = []
            elif kind == "Merge":
                sides = {
                    self.scopes[tensor.name][-1][::-1]: tensor.name
                    for tensor in node.inputs
                    if self.scopes[tensor.name]
                }
                if sorted(side for side, _ in sides) != [0, 1]:
                    raise Unsupported(f"'{node.name}' does not join the two sides of one branch")
                inputs[node.name] = [max(sides)[1], sides[min(sides)], sides[max(sides)]]
            elif kind == "Switch":
                inputs[node.name] = [node.inputs[0].name]
        return inputs


class Regions:
    """Writes the nodes of a rewired graph, with each loop and branch as a subgraph."""

    def __init__(
        self,
        proto: onnx.GraphProto,
        graph: Any,
        frames: Frames,
        control: Control,
        write: Callable[[onnx.NodeProto, Rename], None],
    ) -> None:
        self._nodes = list(proto.node)
        self._graph, self._frames, self._control, self._write = graph, frames, control, write
        self._producers = {name: index for index, node in enumerate(self._nodes) for name in node.output}
        self._depths: dict[str, int] = {}
        for node in self._nodes:
            depth = max((self._depths.get(name, 0) for name in operands(node)), default=0)
            if node.op_type.removeprefix("Ref") in ("Enter", "Exit", "Switch", "Merge"):
                depth = len(frames.scopes[graph.get_operation_by_name(node.name).outputs[0].name])
            self._depths.update(dict.fromkeys(node.output, depth))

    def write(self, wanted: Sequence[str], depth: int, rename: Rename) -> None:
        """Writes the nodes behind `wanted` that lie at this depth. Those further out are written already."""
        needed, pending = set(), list(wanted)
        while pending:
            name = pending.pop()
            if name in self._producers and self._depths[name] >= depth and self._producers[name] not in needed:
                needed.add(self._producers[name])
                pending += operands(self._nodes[self._producers[name]])
        finished: dict[str, list[Tensor]] = {}
        for node in (self._nodes[index] for index in sorted(needed)):
            kind = node.op_type.removeprefix("Ref")
            if self._depths[node.output[0]] != depth or (kind == "Merge" and not node.input):
                continue
            if kind in ("Enter", "Switch", "NextIteration", "LoopCond"):
                for name in node.output:
                    self._control.bind(rename(name), self._value(node.input[0], rename))
            elif kind == "Merge":
                self._control.bind(rename(node.output[0]), self._branch(node, depth, rename))
            elif kind == "Exit":
                source = self._graph.get_operation_by_name(node.name)
                loop = self._frames.loop_of(source)
                if node.input[0] not in finished:
                    finished[node.input[0]] = self._loop(node, loop, depth, rename)
                variable = loop.merges.index(source.inputs[0].op.inputs[0].op)
                self._control.bind(rename(node.output[0]), finished[node.input[0]][variable])
            else:
                self._write(node, rename)

    def _value(self, name: str, rename: Rename) -> Tensor:
        """Only a predicate's type is ever read."""
        op = self._control.op
        return Tensor(op, rename(name), np.dtype(bool), None, op.weights.get(rename(name)))

    def _inside(self, wanted: Sequence[str], depth: int, outer: Rename, given: dict[str, Tensor]) -> list[Tensor]:
        """Each time that a region is written, its tensors get names of their own."""
        prefix = self._control.op.fresh("region")

        def rename(name: str) -> str:
            if name in given:
                return given[name].name
            return f"{prefix}|{name}" if self._depths.get(name, 0) > depth else outer(name)

        self.write(wanted, depth + 1, rename)
        return [self._control.sequence(self._value(name, rename)) for name in wanted]

    def _branch(self, merge: onnx.NodeProto, depth: int, rename: Rename) -> Tensor:
        predicate = self._value(merge.input[0], rename)

        def side(taken: bool) -> formulas.Step:
            return lambda _: self._inside([merge.input[1 + taken]], depth, rename, {})

        self._control.op.origin = merge.name
        if predicate.const is not None:  # the other side, for training perhaps, need not be convertible
            return side(bool(predicate.const))([])[0]
        return formulas.branch(self._control.op, predicate, side(True), side(False))[0]

    def _loop(self, end: onnx.NodeProto, loop: _Loop, depth: int, rename: Rename) -> list[Tensor]:
        names = [merge.outputs[0].name for merge in loop.merges]

        def step(wanted: Sequence[str]) -> formulas.Step:
            return lambda values: self._inside(wanted, depth, rename, dict(zip(names, values, strict=True)))

        initial = [self._control.sequence(self._value(name, rename)) for name in end.input[1::2]]
        self._control.op.origin = loop.condition.name.rpartition("/")[0] or end.name
        return formulas.while_loop(self._control.op, initial, step(end.input[:1]), step(end.input[2::2]))
