"""If, Loop and Scan: resolved or unrolled where the build knows enough, and otherwise kept for the host."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgedeploy.graph.builder import Builder, too_many_nodes
from edgedeploy.graph.core import BOOL, INT64, Axis, Decline, Dim, Graph, Value, constant, placeholder
from edgedeploy.graph.shape_rules import Sketch
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError

Item = Value | list[Value] | None
Attrs = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Body:
    run: Callable[[Sequence[Item], Mapping[str, Item]], list[Item]]  # traces it on arguments, with captures swapped
    free: Mapping[str, Item]  # the outer values that it reads


def tensor(item: Item) -> Value:
    if not isinstance(item, Value):
        raise Decline("it passes a sequence or nothing where the build needs a tensor")
    return item


def _captures(*bodies: Body) -> tuple[dict[str, Value], dict[str, Value]]:
    """The outer run-time values, and a placeholder for each."""
    free = {name: tensor(item) for body in bodies for name, item in body.free.items()}
    outer = {name: value for name, value in free.items() if value.const is None}
    return outer, {name: placeholder(name, value.dtype, value.known_dims) for name, value in outer.items()}


def _closed(body: Body, arguments: Sequence[Value], inner: Mapping[str, Value]) -> Graph:
    results = body.run(arguments, inner)
    inputs = {f"in{index}": value for index, value in enumerate([*arguments, *inner.values()])}
    return Graph(inputs, {f"out{index}": tensor(item) for index, item in enumerate(results)})


def _common(a: Value, b: Value) -> Sketch:
    if a.known_dims is None or b.known_dims is None or a.rank != b.rank:
        return a.dtype, None
    return a.dtype, tuple(one if one == other else None for one, other in zip(a.dims, b.dims, strict=True))


def _if(op: Builder, operands: Sequence[Item], attrs: Attrs, opset: int) -> Sequence[Item]:
    condition, yes, no = tensor(operands[0]), attrs["then_branch"], attrs["else_branch"]
    if condition.const is not None:
        return (yes if condition.const.all() else no).run([], {})
    pairs = [(tensor(a), tensor(b)) for a, b in zip(yes.run([], {}), no.run([], {}), strict=True)]
    if all(a.known_dims is not None and a.dims == b.known_dims for a, b in pairs):
        return [a if a is b else op.Where(op.reshape(condition, []), a, b) for a, b in pairs]
    outer, inner = _captures(yes, no)
    kept = {"then_branch": _closed(yes, [], inner), "else_branch": _closed(no, [], inner), "captures": len(outer)}
    return op.node("If", [condition, *outer.values()], kept, len(pairs), [_common(a, b) for a, b in pairs])


def _too_long(op: Builder, trips: str) -> ModelError:
    return ModelError(
        "loop-too-long",
        f"node '{op.origin}' loops {trips} times; at most {limits.LOOP_TRIPS:,} trips are unrolled",
        "shorten the sequence, or convert one step of the loop and call it repeatedly",
    )


def _overflows(op: Builder, before: int, trips: float) -> bool:
    """After the first trip, which began at a count of `before`: whether all of them would make too many nodes."""
    return trips <= limits.LOOP_TRIPS and before + (op.count - before) * trips > limits.NODES


def _never_breaks(body: Body, carried: Sequence[Item]) -> bool:
    with contextlib.suppress(Decline, ModelError):
        unknown = [placeholder("", value.dtype, value.known_dims) for value in map(tensor, carried)]
        again = tensor(body.run([placeholder("", INT64, ()), constant(True), *unknown], {})[0])
        return again.const is not None and bool(again.const.all())
    return False


def _loop(op: Builder, operands: Sequence[Item], attrs: Attrs, opset: int) -> Sequence[Item]:
    limit, first, *initial = [*operands, None, None][: max(len(operands), 2)]
    body: Body = attrs["body"]
    going = tensor(first or constant(True))
    if limit is not None and tensor(limit).const is None:
        return _kept_loop(op, body, limit, first, initial)
    trips = np.inf if limit is None else tensor(limit).ints()[0]
    if first is None and limits.LOOP_TRIPS < trips < np.inf:
        raise _too_long(op, f"{trips:,}")
    carried, rows, before = initial, list[Sequence[Item]](), op.count
    while len(rows) < trips:
        if going.const is None:
            return _kept_loop(op, body, limit, first, initial)
        if not going.const.all():
            break
        if len(rows) == 1 and _overflows(op, before, trips) and (first is None or _never_breaks(body, carried)):
            raise too_many_nodes(f"node '{op.origin}', which loops {trips:,} times")
        if len(rows) == limits.LOOP_TRIPS:
            raise _too_long(op, f"over {len(rows):,}")
        again, *results = body.run([constant(len(rows), INT64), going, *carried], {})
        going = going if first is None else tensor(again)
        carried = results[: len(initial)]
        rows.append(results[len(initial) :])
    if not rows:  # one trip shows the types of the scan outputs, which are empty
        extra = map(tensor, body.run([constant(0, INT64), constant(True), *initial], {})[1 + len(initial) :])
        return [*initial, *(constant(np.zeros((0, *value.shape), value.dtype)) for value in extra)]
    return [*carried, *(op.stack([tensor(item) for item in column]) for column in zip(*rows, strict=True))]


def _kept_loop(op: Builder, body: Body, limit: Item, first: Item, initial: Sequence[Item]) -> Sequence[Item]:
    """A loop whose trip count depends on the data. An axis that a trip changes is opened, until none does."""
    outer, inner = _captures(body)
    values = [tensor(item) for item in initial]
    carried = [placeholder("", value.dtype, value.known_dims) for value in values]
    while True:
        graph = _closed(body, [placeholder("", INT64, ()), placeholder("", BOOL, ()), *carried], inner)
        results = list(graph.outputs.values())[1:]
        opened = [_opened(op, index, a, b) for index, (a, b) in enumerate(zip(carried, results, strict=False))]
        if all(a.known_dims == b.known_dims for a, b in zip(carried, opened, strict=True)):
            break
        carried = opened
    declared: list[Sketch] = [(value.dtype, value.known_dims) for value in carried]
    declared += [(v.dtype, None if v.known_dims is None else (None, *v.dims)) for v in results[len(carried) :]]
    head = [None if item is None else tensor(item) for item in (limit, first)]
    attrs = {"body": graph, "captures": len(outer)}
    return op.node("Loop", [*head, *values, *outer.values()], attrs, len(declared), declared)


def _opened(op: Builder, index: int, before: Value, after: Value) -> Value:
    dtype, common = _common(before, after)
    dims: list[Dim] = [
        Axis(f"?{op.origin}.{index}.{axis}", cause=f"node '{op.origin}' (Loop)", from_data=True)
        if size is None
        else size
        for axis, size in enumerate(common or ())
    ]
    return placeholder("", dtype, None if common is None else dims)


def _scan(op: Builder, operands: Sequence[Item], attrs: Attrs, opset: int) -> Sequence[Item]:
    if opset < 9:
        return _batched_scan(op, operands, attrs)
    count = attrs["num_scan_inputs"]
    states, scanned = list(operands[:-count]), [tensor(item) for item in operands[-count:]]
    axes = attrs.get("scan_input_axes") or (0,) * count
    backward = attrs.get("scan_input_directions") or (0,) * count
    length = scanned[0].dim(axes[0])
    if length > limits.LOOP_TRIPS:
        raise _too_long(op, f"{length:,}")
    rows, before = [], op.count
    for step in range(length):
        if step == 1 and _overflows(op, before, length):
            raise too_many_nodes(f"node '{op.origin}', which loops {length:,} times")
        items = [
            op.Gather(value, length - 1 - step if reverse else step, axis=axis)
            for value, axis, reverse in zip(scanned, axes, backward, strict=True)
        ]
        results = attrs["body"].run([*states, *items], {})
        states = results[: len(states)]
        rows.append(results[len(states) :])
    columns = list(zip(*rows, strict=True))
    axes = attrs.get("scan_output_axes") or (0,) * len(columns)
    backward = attrs.get("scan_output_directions") or (0,) * len(columns)
    stacked = zip(columns, axes, backward, strict=True)
    return [*states, *(op.stack(column[::-1] if reverse else column, axis) for column, axis, reverse in stacked)]


def _batched_scan(op: Builder, operands: Sequence[Item], attrs: Attrs) -> Sequence[Item]:
    """Opset 8's Scan has a batch axis first on every tensor."""
    if operands[0] is not None:
        raise Decline("sequence lengths of an opset 8 Scan are not supported")
    values = [tensor(item) for item in operands[1:]]
    one = {**attrs, "scan_input_directions": attrs.get("directions")}
    rows = [_scan(op, [op.Gather(value, row, axis=0) for value in values], one, 9) for row in range(values[0].dim(0))]
    return [op.stack([tensor(item) for item in column]) for column in zip(*rows, strict=True)]


def _sequence_map(op: Builder, operands: Sequence[Item], attrs: Attrs, opset: int) -> Sequence[Item]:
    if not isinstance(operands[0], list):
        raise Decline("its first input is not a sequence")
    rows = [
        attrs["body"].run([item[index] if isinstance(item, list) else item for item in operands], {})
        for index in range(len(operands[0]))
    ]
    return [list(column) for column in zip(*rows, strict=True)]


OPERATORS: dict[str, Callable[[Builder, Sequence[Item], Attrs, int], Sequence[Item]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
