"""Recurrent layers. A sequence has its batch first, and a cell is a sequence of one step."""

from __future__ import annotations

from collections.abc import Sequence

from edgedeploy.graph import INT32, Builder, Result, Value
from edgedeploy_myriad.ir.formulas import formula
from edgedeploy_myriad.ir.network import Layer

_FICO_AS_IOFC = (1, 3, 0, 2)  # an LSTM's gates, from OpenVINO's order to ONNX's


def _gates(op: Builder, x: Value, size: int, order: Sequence[int | None]) -> Value:
    """None stands for a gate of zeros."""
    zeros = op.slice(x, 1, 0, size) * 0.0
    return op.Concat(
        *(zeros if gate is None else op.slice(x, 1, gate * size, (gate + 1) * size) for gate in order), axis=1
    )


def _run(
    op: Builder, layer: Layer, x: Value, states: Sequence[Value], lengths: Value | None, weights: Sequence[Value]
) -> list[Value]:
    """Y as [batch, directions, steps, size], then the states as [batch, directions, size]."""
    kind, size = layer.kind.removesuffix("Sequence").removesuffix("Cell"), layer.whole("hidden_size")
    order = {"LSTM": _FICO_AS_IOFC, "GRU": (0, 1, 2), "RNN": (0,)}[kind]
    direction, is_linear = layer.text("direction", "forward"), layer.flag("linear_before_reset")
    options = {"hidden_size": size, "direction": direction, "clip": layer.real("clip", 0) or None}
    activations = [name.strip().capitalize() for name in layer.text("activations", "").split(",") if name.strip()]
    options["activations"] = activations * (1 + (direction == "bidirectional")) or None
    options |= {"linear_before_reset": int(is_linear)} if kind == "GRU" else {}
    # The two biases are summed, but for the one that a GRU's reset gate multiplies.
    bias = _gates(op, weights[2], size, [*order, *[None] * (len(order) - 1), 3 if is_linear else None])
    is_whole = lengths is None or (lengths.const is not None and (lengths.array == x.dims[1]).all())
    operands = [
        op.move_axis(x, 0, 1),
        *(_gates(op, each, size, order) for each in weights[:2]),
        bias,
        None if is_whole or lengths is None else op.cast(lengths, INT32),
        *(op.move_axis(each, 0, 1) for each in states),
    ]
    y, *last = op.node(kind, operands, options, 1 + len(states))
    return [op.Transpose(y, perm=[2, 1, 0, 3]), *(op.move_axis(each, 0, 1) for each in last)]


@formula("LSTMSequence", "GRUSequence", "RNNSequence")
def sequence(op: Builder, layer: Layer, x: Value, *rest: Value) -> Result:
    count = 2 if layer.kind.startswith("LSTM") else 1
    return _run(op, layer, x, rest[:count], rest[count], rest[count + 1 :])


@formula("LSTMCell", "GRUCell", "RNNCell")
def cell(op: Builder, layer: Layer, x: Value, *rest: Value) -> Result:
    count = 2 if layer.kind.startswith("LSTM") else 1
    states, weights = (
        [op.Unsqueeze(each, [1]) for each in rest[:count]],
        [op.Unsqueeze(each, [0]) for each in rest[count:]],
    )
    return [op.Squeeze(each, [1]) for each in _run(op, layer, op.Unsqueeze(x, [1]), states, None, weights)[1:]]
