import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Decline
from edgedeploy.passes.rules import recurrent as rules
from tests.support.maths import by_runtime, check, check_open_axes, few, seeds
from tests.support.models import Const, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
OWN = {"RNN": {}, "GRU": {"linear_before_reset": st.just(1)}, "LSTM": {"input_forget": st.just(1)}}
directions = st.sampled_from(["forward", "reverse", "bidirectional"])


def operands_of(op, direction, steps=3, batch=2, present=(), seed=0):
    """Hidden size 3 and 2 features. `present` names the optional inputs."""
    sides, width = 1 + (direction == "bidirectional"), 3 * GATES[op]
    optional = {
        "bias": Const(normal(sides, 2 * width, seed=3)),
        "lengths": np.random.default_rng(seed).integers(0, steps + 1, batch, "int32"),
        "h": normal(sides, batch, 3, seed=4),
        **(
            {"c": normal(sides, batch, 3, seed=5), "peepholes": Const(normal(sides, 9, seed=6))} if op == "LSTM" else {}
        ),
    }
    weights = [Const(normal(sides, width, size, seed=size, scale=0.5)) for size in (2, 3)]
    return [
        normal(steps, batch, 2),
        *weights,
        *(value if name in present else None for name, value in optional.items()),
    ]


def check_unrolled(op, operands, **attrs):
    attrs = {"hidden_size": 3, "outputs": 2 + (op == "LSTM"), **attrs}
    check(rules.recurrence_unrolled, op, *operands, expected=by_runtime(op, *operands, **attrs), **attrs)


@pytest.mark.parametrize("op", GATES)
@given(
    direction=directions,
    steps=st.integers(1, 3),
    batch=st.integers(1, 3),
    present=st.sets(st.sampled_from(["bias", "lengths", "h", "c", "peepholes"])),
    seed=seeds,
    data=st.data(),
)
def test_an_unrolled_layer_equals_onnx_runtime(op, direction, steps, batch, present, seed, data):
    attrs = data.draw(st.fixed_dictionaries({}, optional={"clip": st.just(0.75), **OWN[op]}))
    check_unrolled(op, operands_of(op, direction, steps, batch, present, seed), direction=direction, **attrs)


@pytest.mark.parametrize(
    ("op", "names", "alphas", "betas"),
    [
        ("LSTM", "HardSigmoid Softsign Elu Sigmoid LeakyRelu ScaledTanh", [0.3, 0.8, 0.1, 1.5], [0.4, 0.6]),
        ("GRU", "HardSigmoid Relu Sigmoid Affine", [0.3, 0.7], [0.4, 0.2]),
        ("RNN", "LeakyRelu ThresholdedRelu", [0.3, 0.2], [0.0, 0.0]),
    ],
)
def test_activations_take_their_parameters_in_turn(op, names, alphas, betas):
    attrs = {"activations": names.split(), "activation_alpha": alphas, "activation_beta": betas}
    check_unrolled(op, operands_of(op, "bidirectional", present={"bias"}), direction="bidirectional", **attrs)


@few
@given(op=st.sampled_from(list(GATES)), direction=directions)
def test_the_batch_may_come_first(op, direction):
    operands = operands_of(op, direction, steps=4, present={"bias", "h", "c"})
    attrs = {"hidden_size": 3, "outputs": 2 + (op == "LSTM"), "direction": direction}
    y, *state = by_runtime(op, *operands, **attrs)
    swapped = [x.swapaxes(0, 1) if isinstance(x, np.ndarray) else x for x in operands]
    expected = [y.transpose(2, 0, 1, 3), *(last.swapaxes(0, 1) for last in state)]
    check(rules.recurrence_with_time_first, op, *swapped, layout=1, expected=expected, **attrs)


def test_an_unrolled_layer_takes_any_batch():
    operands, attrs = (
        operands_of("LSTM", "bidirectional"),
        {"hidden_size": 3, "outputs": 3, "direction": "bidirectional"},
    )
    expected = by_runtime("LSTM", *operands, **attrs)
    check_open_axes(rules.recurrence_unrolled, "LSTM", *operands, axes={0: {1: "n"}}, expected=expected, **attrs)


def test_an_open_length_cannot_be_unrolled():
    with pytest.raises(Decline, match="fixed size on axis 0"):
        check_open_axes(
            rules.recurrence_unrolled, "RNN", *operands_of("RNN", "forward"), axes={0: {0: "t"}}, hidden_size=3
        )
