"""Turns an IR's layers into a graph. Loops are unrolled, and a branch on constants is resolved."""

from __future__ import annotations

import graphlib
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from edgedeploy.graph import Axis, Builder, Decline, Graph, Result, Value, constant, placeholder
from edgedeploy.recipe.schema import Range
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError, UsageError, cut_hint, did_you_mean
from edgedeploy.support.model_files import damaged
from edgedeploy_myriad.ir import arithmetic, detection, movement, recurrent, windows  # noqa: F401  # they fill FORMULAS
from edgedeploy_myriad.ir.formulas import FORMULAS, fixed
from edgedeploy_myriad.ir.network import Layer, Network, Place, stored_type, working_type

Ports = list[dict[str, int]]


def _port_map(layer: Layer, path: str) -> Ports:
    """Each entry's numbers. `external` is the number of the layer's input or output, and `step` 1 for a counter."""
    own, found = [port.get("id") for port in (layer.inputs if path.endswith("input") else layer.outputs)], []
    for entry in layer.element.findall(path):
        numbers = {key: int(value) for key, value in entry.attrib.items() if key != "purpose"}
        external = entry.get("external_port_id")
        found.append(numbers | {"external": own.index(external) if external in own else numbers["external_port_id"]})
    return found


class _Converter:
    def __init__(self, weights: Path) -> None:
        self.op, self._path, self._depth = Builder(), weights, 0
        self._weights = np.fromfile(weights, "uint8")
        self._constants: dict[int, Value] = {}  # by their elements, so that the trips of a loop share them

    def run(self, network: Network, given: Mapping[int, Value], wanted: Sequence[Place]) -> list[Value]:
        """`given` has a value for each Parameter, by its id."""
        reads = network.upstream(layer for layer, _ in wanted)
        made: dict[int, Sequence[Value | None]] = {number: [value] for number, value in given.items()}

        def value_at(place: Place) -> Value:
            results = made[place[0]]
            if place[1] >= len(results) or (value := results[place[1]]) is None:
                raise Decline(f"output {place[1]} of '{network.layers[place[0]].name}' is not converted")
            return value

        for layer in map(network.layers.__getitem__, graphlib.TopologicalSorter(reads).static_order()):
            if layer.id in given:
                continue
            try:
                with self.op.at(layer.name):
                    result = self._layer(layer, [value_at(layer.operands[index]) for index in range(len(layer.inputs))])
            except (Decline, TypeError, ValueError, LookupError, ArithmeticError) as reason:
                before = [
                    network.layers[n].port_name(i)
                    for n, i in layer.operands.values()
                    if (v := made[n][0]) and v.const is None
                ]
                hint = f"{cut_hint(None if self._depth else before)}, or give the model that this one was made from"
                raise ModelError(
                    "unsupported-op", f"node '{layer.name}' ({layer.kind}) cannot be converted: {reason}", hint
                ) from None
            made[layer.id] = [result] if isinstance(result, Value) else result
        return list(map(value_at, wanted))

    def _layer(self, layer: Layer, operands: Sequence[Value]) -> Result:
        if layer.kind == "Const":
            return self._constant(layer)
        if layer.kind in ("TensorIterator", "Loop", "If"):
            if self._depth >= limits.NESTING:
                raise Decline(f"its bodies nest more than {limits.NESTING} deep")
            self._depth += 1
            try:
                return (self._branch if layer.kind == "If" else self._loop)(layer, operands)
            finally:
                self._depth -= 1
        if layer.kind not in FORMULAS:
            raise Decline(
                "it keeps state between runs" if layer.kind == "ReadValue" else "there is no formula for this layer"
            )
        return FORMULAS[layer.kind](self.op, layer, *operands)

    def _constant(self, layer: Layer) -> Value:
        if id(layer.element) not in self._constants:
            name = layer.text("element_type", layer.outputs[0].get("precision"))
            shape, start = [size or 0 for size in layer.dims()], int(layer.text("offset"))
            end = start + math.prod(shape) * stored_type(name).itemsize
            if not 0 <= start <= end <= len(self._weights):
                raise damaged(
                    self._path.name, f"it ends after {len(self._weights):,} bytes, before the weights of '{layer.name}'"
                )
            array = self._weights[start:end].copy().view(stored_type(name)).reshape(shape)
            self._constants[id(layer.element)] = constant(array.astype(working_type(name), copy=False))
        return self._constants[id(layer.element)]

    def _body(self, layer: Layer, tag: str) -> Network:
        return Network(layer.element.findall(tag)[0])

    def _results(self, body: Network, given: Mapping[int, Value]) -> dict[int, Value]:
        results = body.of_kind("Result")
        return dict(
            zip(
                (each.id for each in results),
                self.run(body, given, [each.operands[0] for each in results]),
                strict=True,
            )
        )

    def _branch(self, layer: Layer, operands: Sequence[Value]) -> list[Value]:
        def side(name: str) -> list[Value]:
            given = {
                each["internal_layer_id"]: operands[each["external"]]
                for each in _port_map(layer, f"{name}_port_map/input")
            }
            results = self._results(self._body(layer, f"{name}_body"), given)
            outputs = sorted(_port_map(layer, f"{name}_port_map/output"), key=lambda each: each["external_port_id"])
            return [results[each["internal_layer_id"]] for each in outputs]

        if operands[0].const is not None:
            return side("then" if operands[0].array.all() else "else")
        pairs = list(zip(side("then"), side("else"), strict=True))
        if any(yes.known_dims != no.known_dims for yes, no in pairs):
            raise Decline("its branches give different shapes")
        return [self.op.Where(self.op.reshape(operands[0], []), yes, no) for yes, no in pairs]

    def _slices(self, x: Value, port: Mapping[str, int]) -> list[Value]:
        """A negative place counts from past the end."""
        size, width = x.dim(port["axis"]), port.get("part_size", 1)
        low, high = sorted(each + (size + 1) * (each < 0) for each in (port.get("start", 0), port.get("end", -1)))
        parts = [
            self.op.slice(x, port["axis"], start, start + width)
            for start in range(low, min(high, size), abs(port.get("stride", 1)))
        ]
        return parts[:: 1 if port.get("stride", 1) > 0 else -1]

    def _loop(self, layer: Layer, operands: Sequence[Value]) -> list[Value]:
        body, inputs, outputs = (
            self._body(layer, "body"),
            *(_port_map(layer, f"port_map/{side}") for side in ("input", "output")),
        )
        given = {each["internal_layer_id"]: operands[each["external"]] for each in inputs if each["external"] >= 0}
        sliced = {
            each["internal_layer_id"]: self._slices(given[each["internal_layer_id"]], each)
            for each in inputs
            if "axis" in each
        }
        counts = [len(parts) for parts in sliced.values()]
        if layer.kind == "Loop":
            counts += [count for count in fixed(operands[0], "number of trips") if count >= 0]
            counts += [] if fixed(operands[1], "condition")[0] else [0]
        trips: list[dict[int, Value]] = []
        for trip in itertools.takewhile(lambda trip: all(trip < count for count in counts), itertools.count()):
            if trip >= limits.LOOP_TRIPS:
                raise Decline(f"it makes more than {limits.LOOP_TRIPS:,} trips")
            given |= {number: parts[trip] for number, parts in sliced.items()}
            for counter in (body.layers[each["internal_layer_id"]] for each in inputs if each["external"] < 0):
                given[counter.id] = constant(
                    np.full([1] * len(counter.dims()), trip), working_type(counter.text("element_type"))
                )
            trips.append(results := self._results(body, given))
            given |= {
                int(edge.attrib["to-layer"]): results[int(edge.attrib["from-layer"])]
                for edge in layer.element.findall("back_edges/edge")
            }
            if not all(
                fixed(results[each["internal_layer_id"]], "condition")[0] for each in outputs if each["external"] < 0
            ):
                break
        if not trips:
            raise Decline("it makes no trip")

        def gathered(port: Mapping[str, int]) -> Value:
            parts = [trip[port["internal_layer_id"]] for trip in trips]
            return (
                self.op.Concat(*parts[:: 1 if port.get("stride", 1) > 0 else -1], axis=port["axis"])
                if "axis" in port
                else parts[-1]
            )

        return [gathered(port) for port in sorted(outputs, key=lambda each: each["external"]) if port["external"] >= 0]


def chosen_outputs(network: Network, names: Sequence[str] | None) -> dict[str, Place]:
    known = network.tensors() if names else network.outputs
    for name in set(names or ()).difference(known):
        raise UsageError(
            "unknown-output", f"the model has no layer or tensor '{name}'", did_you_mean(name, list(known))
        )
    return {name: known[name] for name in names or known}


def _input(name: str, layer: Layer, shape: Sequence[int | Range] | None) -> Value:
    sizes = [size if isinstance(size, int) else None for size in shape or layer.dims()]
    dims = [
        Axis(f"?{name}.{axis}", cause=f"input '{name}'") if size is None else size for axis, size in enumerate(sizes)
    ]
    try:
        return placeholder(name, working_type(layer.text("element_type", layer.outputs[0].get("precision"))), dims)
    except Decline as reason:
        raise ModelError(
            "unsupported-structure", f"input '{name}' cannot be converted: {reason}", "convert the model again"
        ) from None


def as_graph(
    network: Network, weights: Path, outputs: Sequence[str] | None, shapes: Mapping[str, Sequence[int | Range]]
) -> Graph:
    inputs = {name: _input(name, layer, shapes.get(name)) for name, layer in network.inputs.items()}
    given, wanted = {network.inputs[name].id: value for name, value in inputs.items()}, chosen_outputs(network, outputs)
    try:
        return Graph(
            inputs, dict(zip(wanted, _Converter(weights).run(network, given, list(wanted.values())), strict=True))
        )
    except (graphlib.CycleError, Decline) as reason:
        raise ModelError(
            "invalid-graph", f"the IR cannot be converted: {reason.args[0]}", "choose other `outputs:`"
        ) from None
