"""TensorFlow 2's loops, branches and tensor lists.

tf2onnx ignores where in a list a loop writes. Here a list is a sequence, which the build resolves as it unrolls; or,
where the list is only read or only appended to, a plain tensor, which a loop of unknown length can use too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from .. import formulas
from ..emit import Emitter, Tensor, Unsupported
from .ops import Node

Function = Any  # a FuncGraph


@dataclass
class Control:
    op: Emitter
    function: Callable[[Node, Any, Sequence[Any]], Function]  # of a node's attribute, for these arguments' shapes
    call: Callable[[Function, Sequence[Tensor]], list[Tensor]]  # writes a function's nodes in place
    dense: set[str] = field(default_factory=set)  # the lists that are held as plain tensors

    def _as_dense(self, x: Tensor) -> Tensor:
        x = self.op.Identity(x)
        self.dense.add(x.name)
        return x

    def bind(self, name: str, value: Tensor) -> None:
        self.op.bind(name, value)
        if value.name in self.dense:
            self.dense.add(name)

    def sequence(self, x: Tensor) -> Tensor:
        return self.op.SplitToSequence(x, axis=0, keepdims=0) if x.name in self.dense else x

    def stacked(self, x: Tensor) -> Tensor:
        return x if x.name in self.dense else self.op.ConcatFromSequence(x, axis=0, new_axis=1)

    def _reserve(self, dtype: Any, shape: Sequence[int], count: Tensor) -> Tensor:
        """Items that are never written are zeros. Of an open shape they are scalars, which no stack accepts."""
        if count.const is not None and count.const == 0:
            return self.op.SequenceEmpty()
        zero = self.op.constant(0, dtype.as_numpy_dtype)
        return self._as_dense(self.op.Expand(zero, self.op.vector(count, [] if -1 in shape else shape)))

    def _new_list(self, node: Node, shape: Tensor, count: Tensor) -> Tensor:
        return self._reserve(node.get_attr("element_dtype"), [] if shape.const is None else shape.ints(), count)

    def _new_array(self, node: Node, count: Tensor) -> list[Tensor]:
        """TensorFlow 1's array is a handle, and a `flow` that orders its ops. Here the flow is the list."""
        shape = [dim.size for dim in node.get_attr("element_shape").dim]
        return [self.op.constant(0), self._reserve(node.get_attr("dtype"), shape, count)]

    def _write_array(self, node: Node, handle: Tensor, index: Tensor, item: Tensor, items: Tensor) -> Tensor:
        array = node.inputs[0].op
        while array.type != "TensorArrayV3" and array.inputs:
            array = array.inputs[0].op
        return self._set(items, index, item, grows=array.type != "TensorArrayV3" or array.get_attr("dynamic_size"))

    def _unstack(self, node: Node, handle: Tensor, at: Tensor, rows: Tensor, items: Tensor) -> Tensor:
        counted = node.inputs[1].op.type == "Range" if at.const is None else at.ints() == list(range(at.const.size))
        if not counted:
            raise Unsupported("it fills the array in another order than its rows'")
        return self._as_dense(rows)

    def _length(self, items: Tensor) -> Tensor:
        op = self.op
        return op.Gather(op.Shape(items), np.int64(0)) if items.name in self.dense else op.SequenceLength(items)

    def _set(self, items: Tensor, index: Tensor, item: Tensor, *, grows: bool) -> Tensor:
        op, index = self.op, self.op.cast(index, "int64")
        if not grows:
            return op.SequenceInsert(op.SequenceErase(self.sequence(items), index), item, index)
        (room,) = formulas.branch(
            op,
            op.Less(index, self._length(items)),
            lambda _: [op.SequenceErase(self.sequence(items), index)],
            lambda _: [self.sequence(items)],
        )
        return op.SequenceInsert(room, item, index)

    def _get(self, items: Tensor, index: Tensor) -> Tensor:
        return self.op.Gather(items, index) if items.name in self.dense else self.op.SequenceAt(items, index)

    def _pop(self, node: Node, items: Tensor, shape: Tensor) -> list[Tensor]:
        items = self.sequence(items)
        return [self.op.SequenceErase(items), self.op.SequenceAt(items, np.int64(-1))]

    def _concat(self, node: Node, items: Tensor, *_: Tensor) -> list[Tensor]:
        op = self.op
        if items.name in self.dense:
            return [op.Reshape(items, op.vector([-1], op.Shape(items, start=2)))]
        return [op.ConcatFromSequence(items, axis=0)]

    def _branch(self, node: Node, function: Any, operands: Sequence[Tensor]) -> formulas.Step:
        graph = self.function(node, function, node.inputs[1:])
        return lambda _: [self.sequence(result) for result in self.call(graph, operands)]

    def _if(self, node: Node, condition: Tensor, *operands: Tensor) -> list[Tensor]:
        yes, no = (self._branch(node, node.get_attr(key), operands) for key in ("then_branch", "else_branch"))
        return formulas.branch(self.op, condition, yes, no)

    def _case(self, node: Node, index: Tensor, *operands: Tensor) -> Sequence[Tensor]:
        """An index out of range takes the last branch."""
        steps = [self._branch(node, each, operands) for each in node.get_attr("branches")]

        def from_branch(number: int) -> Sequence[Tensor]:
            if number == len(steps) - 1:
                return steps[number]([])
            return formulas.branch(
                self.op, self.op.Equal(index, number), steps[number], lambda _: from_branch(number + 1)
            )

        return from_branch(0)

    def _while(self, node: Node, *operands: Tensor) -> list[Tensor]:
        op = self.op
        body, condition = (self.function(node, node.get_attr(key), node.outputs) for key in ("body", "cond"))
        changed = [index for index, port in enumerate(body.inputs) if _source(body.outputs[index]) is not port]
        writes = {index: write for index in changed if (write := _append(node, body, condition, index))}
        carried = [index for index in changed if index not in writes]

        def arguments(values: Sequence[Tensor]) -> list[Tensor]:
            given = dict(zip(carried, values, strict=True))
            return [given.get(index, operand) for index, operand in enumerate(operands)]

        for index, write in writes.items():
            body.outputs[index] = write.inputs[2]

        def trip(values: list[Tensor]) -> list[Tensor]:
            results = self.call(body, arguments(values))
            return [*(self.sequence(results[index]) for index in carried), *(results[index] for index in writes)]

        initial = [self.sequence(operands[index]) for index in carried]
        last = formulas.while_loop(op, initial, lambda x: self.call(condition, arguments(x)), trip, len(writes))
        results = arguments(last[: len(carried)])
        for (index, write), rows in zip(writes.items(), last[len(carried) :], strict=True):
            if not _runs_over_list(node, condition, write.inputs[1], body, index):  # the rest of the list stays zero
                missing = op.Max(op.vector(self._length(operands[index])) - op.Shape(rows, end=1), 0)
                rows = op.Pad(rows, op.vector([0], missing), None, [0])
            results[index] = self._as_dense(rows)
        return results

    def _partitioned_call(self, node: Node, *operands: Tensor) -> list[Tensor]:
        return self.call(self.function(node, node.get_attr("f"), node.inputs), operands)

    def formulas(self) -> dict[str, Callable[..., Tensor | Sequence[Tensor]]]:
        """Each takes the node and its operands."""
        op = self.op
        return {
            **dict.fromkeys(("If", "StatelessIf"), self._if),
            **dict.fromkeys(("Case", "StatelessCase"), self._case),
            **dict.fromkeys(("While", "StatelessWhile"), self._while),
            **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), self._partitioned_call),
            "EmptyTensorList": lambda node, *_: op.SequenceEmpty(),
            "TensorArrayConcatV3": lambda node, handle, items: self._concat(node, items),
            "TensorArrayGatherV3": lambda node, handle, at, items: op.Gather(self.stacked(items), at),
            "TensorArrayReadV3": lambda node, handle, index, items: self._get(items, index),
            "TensorArrayScatterV3": self._unstack,
            "TensorArraySizeV3": lambda node, handle, items: op.cast(self._length(items), "int32"),
            "TensorArrayV3": self._new_array,
            "TensorArrayWriteV3": self._write_array,
            "TensorListConcatV2": self._concat,
            "TensorListFromTensor": lambda node, x, shape: self._as_dense(x),
            "TensorListGather": lambda node, items, at, shape: op.Gather(self.stacked(items), at),
            "TensorListGetItem": lambda node, items, index, shape: self._get(items, index),
            "TensorListLength": lambda node, items: op.cast(self._length(items), "int32"),
            "TensorListPopBack": self._pop,
            "TensorListPushBack": lambda node, items, item: op.SequenceInsert(self.sequence(items), item),
            "TensorListReserve": self._new_list,
            "TensorListSetItem": lambda node, *x: self._set(*x, grows=node.get_attr("resize_if_index_out_of_bounds")),
            "TensorListStack": lambda node, items, shape: op.Identity(
                Tensor(op, self.stacked(items).name, items.dtype)
            ),
        }


def _source(tensor: Any) -> Any:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor


def _position(tensors: Sequence[Any], tensor: Any) -> int | None:
    return next((index for index, each in enumerate(tensors) if each is _source(tensor)), None)


def _append(loop: Node, body: Function, condition: Function, index: int) -> Node | None:
    """The node that writes a new list's items, if trip number n writes item n and nothing else touches the list."""
    write, port = _source(body.outputs[index]).op, body.inputs[index]
    if write.type != "TensorListSetItem" or _source(loop.inputs[index]).op.type != "TensorListReserve":
        return None
    if write.inputs[0] is not port or len(port.consumers()) > 1 or condition.inputs[index].consumers():
        return None
    if any(reader.type != "Identity" for reader in write.outputs[0].consumers()):
        return None
    counter = _position(body.inputs, write.inputs[1])
    if counter is None or tf.get_static_value(loop.inputs[counter]) != 0:
        return None
    step = _source(body.outputs[counter]).op
    terms = [1 if _source(term) is body.inputs[counter] else None for term in step.inputs]
    ones = [tf.get_static_value(term) for term in step.inputs]
    counts = step.type in ("Add", "AddV2") and any(terms[i] and ones[1 - i] == 1 for i in (0, 1))
    return write if counts else None


def _runs_over_list(loop: Node, condition: Function, counter: Any, body: Function, index: int) -> bool:
    """Whether the loop's only bound is the list's length, as in map_fn."""
    size = _source(_source(loop.inputs[index]).op.inputs[1])
    pending = [_source(condition.outputs[0]).op]
    while pending:
        test = pending.pop()
        if test.type == "LogicalAnd":
            pending += [_source(each).op for each in test.inputs]
            continue
        if test.type != "Less" or _position(condition.inputs, test.inputs[0]) not in (
            0,
            _position(body.inputs, counter),
        ):
            return False
        bound = _position(condition.inputs, test.inputs[1])
        if (
            bound is None
            or _source(loop.inputs[bound]) is not size
            or _source(body.outputs[bound]) is not body.inputs[bound]
        ):
            return False
    return True
