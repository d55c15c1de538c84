"""LSTM, GRU and RNN, unrolled. The inputs of all steps go through their weights in one product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Builder, Decline, Node, Value, constant
from edgedeploy.graph.core import Array
from edgedeploy.passes.rules._formulas import unstack
from edgedeploy.passes.rules.registry import rule
from edgedeploy.support import limits

Activation = Callable[[Value], Value]
State = Sequence[Value]  # h, and for an LSTM c; each is [1, batch, hidden]

_NARROW = 128  # units; up to here a step costs more for being a step than for its products
_DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
# name -> the defaults of the parameters that it takes
_ACTIVATIONS: dict[str, dict[str, float]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "ThresholdedRelu": {"alpha": 1.0},
}


def _activations(op: Builder, node: Node, directions: int) -> list[Activation]:
    """Those of the first direction, then those of the second. Each takes the next alpha and beta that it needs."""
    given = {key: iter(node.attribute(f"activation_{key}", ())) for key in ("alpha", "beta")}
    spelled = {name.lower(): name for name in _ACTIVATIONS}

    def make(name: str) -> Activation:
        attrs = {key: next(given[key], default) for key, default in _ACTIVATIONS[name].items()}
        if name == "Affine":
            return lambda x: x * attrs["alpha"] + attrs["beta"]
        if name == "ScaledTanh":
            return lambda x: op.Tanh(x * attrs["beta"]) * attrs["alpha"]
        return lambda x: op.node(name, [x], attrs)[0]

    names = node.attribute("activations") or _DEFAULT_ACTIVATIONS[node.op] * directions
    if len(names) < len(_DEFAULT_ACTIVATIONS[node.op]) * directions or any(n.lower() not in spelled for n in names):
        raise Decline(f"its activations ({', '.join(names)}) are too few, or not the standard's")
    return [make(spelled[name.lower()]) for name in names]


@dataclass(frozen=True)
class _Cell:
    """One direction of a recurrent node."""

    op: Builder
    node: Node
    activations: Sequence[Activation]
    recurrence: Value  # [hidden, gates * hidden]
    hidden_bias: Value | None  # the part of a GRU's bias that its reset gate scales
    peepholes: Value | None

    def activate(self, index: int, x: Value) -> Value:
        limit = self.node.attribute("clip")
        return self.activations[index](x if limit is None else self.op.Clip(x, -limit, limit))

    def rnn(self, x: Value, h: Value) -> State:
        return [self.activate(0, x + h @ self.recurrence)]

    def gru(self, x: Value, h: Value) -> State:
        op, edge = self.op, 2 * self.recurrence.dim(0)
        if self.node.attrs["linear_before_reset"]:  # so one product serves all three gates
            both = h @ self.recurrence + (self.hidden_bias or 0.0)
            of_gates, memory = op.slice(both, 2, 0, edge), op.slice(both, 2, edge)
        else:
            of_gates = h @ op.slice(self.recurrence, 1, 0, edge)
        update, reset = unstack(op, self.activate(0, op.slice(x, 2, 0, edge) + of_gates), 2, 2)
        if self.node.attrs["linear_before_reset"]:
            memory = reset * memory
        else:
            memory = (reset * h) @ op.slice(self.recurrence, 1, edge)
        candidate = self.activate(1, op.slice(x, 2, edge) + memory)
        return [candidate + update * (h - candidate)]

    def lstm(self, x: Value, h: Value, c: Value) -> State:
        i, o, f, candidate = unstack(self.op, x + h @ self.recurrence, 2, 4)
        if self.peepholes:
            to_input, to_output, to_forget = unstack(self.op, self.peepholes, 0, 3)
            i, f = i + to_input * c, f + to_forget * c
        write = self.activate(0, i)
        keep = 1.0 - write if self.node.attrs["input_forget"] else self.activate(0, f)
        c = keep * c + write * self.activate(1, candidate)
        return [self.activate(0, o + to_output * c if self.peepholes else o) * self.activations[2](c), c]


def _one_direction(
    op: Builder, node: Node, side: int, activations: Sequence[Activation], *, reverse: bool
) -> tuple[Value, State]:
    """Every step's output, [steps, batch, hidden], and the last state."""
    x, lengths = node.inputs[0], node.optional(4)
    w, r, b, p = (v and op.Squeeze(op.slice(v, 0, side, side + 1), [0]) for v in map(node.optional, (1, 2, 3, 7)))
    assert w is not None and r is not None
    steps, hidden, hidden_bias = x.dim(0), r.dim(1), None
    driven = x @ op.Transpose(w)
    if b:
        bias, second = unstack(op, b, 0, 2)
        if node.attribute("linear_before_reset"):
            hidden_bias = second * (np.arange(3 * hidden) >= 2 * hidden)
            second = second * (np.arange(3 * hidden) < 2 * hidden)
        driven = driven + (bias + second)
    step = getattr(_Cell(op, node, activations, op.Transpose(r), hidden_bias, p), node.op.lower())
    zeros = constant(np.zeros((1, 1, hidden), x.dtype))
    starts = map(node.optional, (5, 6) if node.op == "LSTM" else (5,))
    state: State = [op.slice(start, 0, side, side + 1) if start else zeros for start in starts]
    if lengths and lengths.const is not None and (lengths.const >= steps).all():
        lengths = None
    lengths = lengths and op.Unsqueeze(lengths, [0, 2])
    outputs = {}
    for t in reversed(range(steps)) if reverse else range(steps):
        new = step(op.slice(driven, 0, t, t + 1), *state)
        outputs[t] = new[0]
        if lengths:
            running = op.Greater(lengths, t)
            outputs[t] = op.Where(running, new[0], 0.0)
            new = [op.Where(running, after, before) for after, before in zip(new, state, strict=True)]
        state = new
    if lengths:  # as in ONNX Runtime, an empty sequence gives zeros and not its initial state
        state = [op.Where(op.Greater(lengths, 0), last, 0.0) for last in state]
    return op.Concat(*(outputs[t] for t in range(steps)), axis=0), state


@rule("LSTM", "GRU", "RNN")
def recurrence_with_time_first(op: Builder, node: Node) -> Sequence[Value]:
    if not node.attrs["layout"]:
        raise Decline("its time axis is first already")
    operands = [x and op.move_axis(x, 0, 1) if index in (0, 5, 6) else x for index, x in enumerate(node.operands)]
    y, *state = op.node(node.op, operands, {**node.attrs, "layout": 0}, len(node.outputs))
    return [op.move_axis(y, 2, 0), *(op.move_axis(last, 1, 0) for last in state)]


def _side_by_side(weights: Array, hidden: int) -> Array:
    """[2, gates * hidden, n] as [1, gates * 2 * hidden, 2 * n], in which each direction reads only its own half."""
    joined = np.zeros((weights.shape[1] // hidden, 2, hidden, 2, weights.shape[2]), weights.dtype)
    for side in (0, 1):
        joined[:, side, :, side] = weights[side].reshape(-1, hidden, weights.shape[2])
    return joined.reshape(1, 2 * weights.shape[1], -1)


@rule("LSTM", "GRU", "RNN")
def both_directions_at_once(op: Builder, node: Node) -> Sequence[Value]:
    """One recurrence of twice the width, over the sequence and its reverse, takes half the steps."""
    x, hidden, steps = node.inputs[0], node.inputs[2].dim(2), node.inputs[0].dim(0)
    if node.attrs["direction"] != "bidirectional" or node.attrs["layout"] or hidden > _NARROW or steps < 2:
        raise Decline("it is not a narrow recurrence in both directions")
    activations = list(node.attribute("activations", ()))
    each, has_factors = (
        activations[: len(activations) // 2],
        node.attrs.keys() & {"activation_alpha", "activation_beta"},
    )
    if node.optional(4) or node.optional(7) or activations != each * 2 or has_factors:
        raise Decline("its directions may differ in more than their weights")
    w, r = (_side_by_side(value.array, hidden) for value in node.inputs[1:3])
    bias = (b := node.optional(3)) and constant(b.array.reshape(2, -1, hidden).swapaxes(0, 1).reshape(1, -1))
    starts = [v and op.Concat(*unstack(op, v, 0, 2), axis=2) for v in map(node.optional, (5, 6))]
    backwards = np.arange(steps)[::-1]
    both = op.Concat(x, op.Gather(x, backwards, axis=0), axis=2)
    attrs = {**node.attrs, "direction": "forward", "hidden_size": 2 * hidden, "activations": each or None}
    y, *states = op.node(node.op, [both, w, r, bias, None, *starts], attrs, len(node.outputs))
    forward, reverse = unstack(op, y, 3, 2)
    last = (op.Concat(*unstack(op, state, 2, 2), axis=0) for state in states)
    return [op.Concat(forward, op.Gather(reverse, backwards, axis=0), axis=1), *last]


@rule("LSTM", "GRU", "RNN")
def recurrence_unrolled(op: Builder, node: Node) -> Sequence[Value]:
    if node.attrs["layout"]:
        raise Decline("its batch axis is first")
    steps, direction = node.inputs[0].dim(0), node.attrs["direction"]
    if not 0 < steps <= limits.LOOP_TRIPS:
        raise Decline(f"it has {steps:,} steps to unroll; the limit is {limits.LOOP_TRIPS:,}")
    backwards = (False, True) if direction == "bidirectional" else (direction == "reverse",)
    activations, count = _activations(op, node, len(backwards)), len(_DEFAULT_ACTIVATIONS[node.op])
    sides = [
        _one_direction(op, node, side, activations[side * count :], reverse=reverse)
        for side, reverse in enumerate(backwards)
    ]
    last = zip(*(state for _, state in sides), strict=True)
    return [op.stack([y for y, _ in sides], 1), *(op.Concat(*each, axis=0) for each in last)]
