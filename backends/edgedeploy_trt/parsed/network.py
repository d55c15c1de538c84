"""Executes a list of TensorRT's layers in their order. Every float is FP32, so only their meaning is in question."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgedeploy.graph.core import Array, Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy_trt.parsed.layers import FUNCTIONS, Layer, UnknownLayer

_TYPES = {"INT32": "int32", "INT64": "int64", "BOOL": "bool", "UINT8": "uint8"}  # all others are carried as FP32
_IN_A_LOOP = ("ITERATOR", "RECURRENCE")
_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Task:
    """A layer, a whole loop, or a plugin's reference."""

    name: str
    inputs: Sequence[str | None]
    outputs: Sequence[str]
    run: Callable[..., Sequence[Array]]


class Program:
    """The tasks that the `wanted` tensors need, in an order that works."""

    def __init__(self, tasks: Iterable[Task], wanted: Collection[str]) -> None:
        makers = {name: task for task in tasks for name in task.outputs}
        self.order: list[Task] = []
        self.given: dict[str, None] = {}  # the tensors that no task makes
        seen: set[int] = set()
        stack = [(name, False) for name in reversed(list(wanted))]
        while stack:
            name, ready = stack.pop()
            if name not in makers:
                self.given[name] = None
            elif ready:
                self.order.append(makers[name])
            elif id(makers[name]) not in seen:
                seen.add(id(makers[name]))
                stack += [(name, True), *((each, False) for each in reversed(makers[name].inputs) if each)]
        self._last_reader = {name: task for task in self.order for name in task.inputs if name and name not in wanted}

    def __call__(self, given: Mapping[str, Array], *, keep_all: bool = False) -> Tensors:
        known = dict(given)
        for task in self.order:
            try:
                results = task.run(*(known[name] if name else None for name in task.inputs))
            except (LookupError, TypeError, ValueError, CannotRun) as error:
                raise CannotRun(f"{task.name} cannot run: {error}") from error
            known.update(zip(task.outputs, results, strict=False))
            for name in () if keep_all else task.inputs:
                if name and self._last_reader.get(name) is task:
                    known.pop(name, None)
        return known


def tasks_of(layers: Sequence[Layer], *, has_int64: bool, quantises: bool) -> list[Task]:
    """Without `quantises`, a Q/DQ pair passes its tensor on unrounded."""

    def task(layer: Layer) -> Task:
        def run(*inputs: Array | None) -> list[Array]:
            if layer.kind not in FUNCTIONS:
                raise UnknownLayer(f"{layer.kind} layer")
            with np.errstate(all="ignore"):
                result: Any = FUNCTIONS[layer.kind](layer, *inputs)
                if layer.kind == "QUANTIZE" and quantises:
                    result = np.rint(result).clip(-128, 127)
                results = result if isinstance(result, tuple) else (result,)
                return [_held(each, kind, layer, has_int64) for each, kind in zip(results, layer.types, strict=False)]

        return Task(f"layer '{layer.name}' ({layer.kind})", layer.inputs, layer.outputs, run)

    plain = [task(layer) for layer in layers if "loop" not in layer.attributes]
    loops = dict.fromkeys(layer.loop for layer in layers if "loop" in layer.attributes)
    return [*plain, *(_loop([each for each in layers if each.attributes.get("loop") == name], plain) for name in loops)]


def _held(result: Array, kind: str, layer: Layer, has_int64: bool) -> Array:
    """Before TensorRT 10 the parser clamps 64-bit constants to 32 bits, and the arithmetic wraps."""
    array = np.asarray(result).astype(_TYPES.get(kind, "float32"), copy=False)
    if kind == "INT64" and not has_int64:
        narrow = array.clip(_INT32.min, _INT32.max) if layer.kind == "CONSTANT" else array.astype(np.int32)
        return np.asarray(narrow, np.int64)
    return array


def _loop(boundary: Sequence[Layer], plain: Sequence[Task]) -> Task:
    """One task for a loop. Its body is whatever depends on its iterators and recurrences."""
    iterators, recurrences, results, limits = (
        [layer for layer in boundary if layer.kind == kind] for kind in (*_IN_A_LOOP, "LOOP_OUTPUT", "TRIP_LIMIT")
    )
    inside = {layer.outputs[0] for layer in (*iterators, *recurrences)}
    body = []
    for task in plain:  # the parser adds a layer after those that it reads
        if not inside.isdisjoint(task.inputs):
            inside.update(task.outputs)
            body.append(task)
    trip = Program(body, [str(layer.inputs[1]) for layer in recurrences] + [str(each.inputs[0]) for each in results])
    read = (*trip.given, *(layer.inputs[0] for layer in (*iterators, *recurrences, *limits)))
    outer = [name for name in dict.fromkeys(read) if name and name not in inside]

    def run(*arrays: Array) -> list[Array]:
        if [layer.attributes["kind"] for layer in limits] != ["COUNT"]:
            raise UnknownLayer("loop with a condition")
        known: dict[Any, Array] = dict(zip(outer, arrays, strict=True))
        state = {layer.outputs[0]: known[layer.inputs[0]] for layer in recurrences}
        trips = []
        for count in range(int(known[limits[0].inputs[0]])):
            for layer in iterators:
                state[layer.outputs[0]] = known[layer.inputs[0]].take(
                    -1 - count if layer.reverse else count, layer.axis
                )
            values: dict[Any, Array] = trip(known | state)
            trips.append([values[layer.inputs[0]] for layer in results])
            state = {layer.outputs[0]: values[layer.inputs[1]] for layer in recurrences}
        return [
            state[str(layer.inputs[0])]
            if layer.attributes["kind"] == "LAST_VALUE"
            else np.stack(each[:: -1 if layer.attributes["kind"] == "REVERSE" else 1], layer.axis)
            for layer, each in zip(results, zip(*trips, strict=True), strict=True)
        ]

    return Task(f"loop '{boundary[0].loop}'", outer, [layer.outputs[0] for layer in results], run)
