import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.graph import Axis
from edgedeploy.passes.optimise import optimise
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.capabilities import MyriadCapabilities
from tests.support.models import assert_same
from tests.support.myriad import Sketch, ops_of, random_network, shuffle

MYRIAD = MyriadCapabilities()


def optimised_ops(draw):
    sketch = Sketch(draw)
    graph = optimise(sketch.graph, MYRIAD, Journal())
    assert_same(sketch.run(graph), sketch.run())
    return ops_of(graph)


@pytest.mark.parametrize(("kind", "weights"), [("Conv", (6, 2, 3, 3)), ("ConvTranspose", (4, 3, 3, 3))])
def test_scales_and_batch_normalization_go_into_a_grouped_convolution(kind, weights):
    def draw(op, s):
        x = s.feed(s.w(2, 4, 5, 5), (Axis("batch"), 4, 5, 5)) * s.w(4, 1, 1)
        y = op.node(kind, [x, s.w(*weights)], {"group": 2})[0]
        return (1.0 - op.BatchNormalization(y, s.w(6), s.w(6), s.w(6), s.w(6) ** 2 + 0.5)) / 3.0

    assert optimised_ops(draw) == [kind]


def test_a_shift_is_folded_only_where_no_padding_follows_it():
    def draw(pads):
        return lambda op, s: op.Conv((s.f(1, 3, 5, 5) - s.w(3, 1, 1)) / 2.0, s.w(4, 3, 3, 3), pads=pads)

    assert optimised_ops(draw([0] * 4)) == ["Conv"]
    assert optimised_ops(draw([1] * 4)) == ["Sub", "Conv"]


def test_only_zeros_around_the_image_are_folded():
    def draw(pads, *fill):
        return lambda op, s: op.Conv(x := op.Pad(s.f(1, 3, 5, 5), pads, *fill), s.w(4, x.shape[1], 3, 3), pads=[1] * 4)

    assert optimised_ops(draw([0, 0, 1, 0, 0, 0, 2, 1])) == ["Conv"]
    assert optimised_ops(draw([0, 0, 1, 0, 0, 0, 2, 1], 1.0)) == ["Pad", "Conv"]
    assert optimised_ops(draw([0, 1, 1, 0, 0, 0, 2, 1])) == ["Pad", "Conv"]


def test_a_convolution_with_two_readers_is_not_run_twice():
    assert optimised_ops(lambda op, s: (y := op.Conv(s.f(1, 3, 5, 5), s.w(4, 3, 1, 1)), y * 2.0)) == ["Conv", "Mul"]


@pytest.mark.parametrize("factor", [1e-6, 1e5])
def test_a_scale_that_would_take_the_weights_out_of_fp16_stays(factor):
    assert optimised_ops(lambda op, s: op.Conv(s.f(1, 3, 5, 5), s.w(4, 3, 1, 1)) * factor) == ["Conv", "Mul"]


@pytest.mark.parametrize(("size", "ops"), [(0.004, ["Div", "Conv"]), (0.4, ["Conv"])])
def test_a_scale_stays_where_many_weights_would_become_subnormal(size, ops):
    """As in a vision transformer's patches: the largest weight stays in range, and half of them would be flushed."""

    def draw(op, s):
        weights = s.w(8, 3, 14, 14) * np.float32(size)
        weights[0, 0, 0, 0] = 0.05
        return op.Conv(s.f(1, 3, 14, 14) / 58.0, weights)

    assert optimised_ops(draw) == ops


def test_a_channel_shuffle_goes_through_a_depthwise_convolution_into_the_next():
    def draw(op, s):
        x = op.Conv(shuffle(op, s.f(2, 6, 4, 4), 2), s.w(6, 1, 3, 3), s.w(6), group=6)
        return op.Conv(x, s.w(5, 6, 1, 1))

    assert optimised_ops(draw) == ["Conv", "Conv"]


def test_a_channel_shuffle_goes_into_the_convolution_before_it():
    assert optimised_ops(lambda op, s: shuffle(op, op.Relu(op.Conv(s.f(1, 3, 4, 4), s.w(6, 3, 1, 1))), 3)) == [
        "Conv",
        "Relu",
    ]


def test_channels_that_attention_needs_anyway_are_not_chosen_twice():
    def draw(op, s):
        values = op.slice(op.Reshape(op.Conv(s.f(1, 3, 4, 4), s.w(8, 3, 1, 1)), [1, 2, 4, 16]), 2, 2, 4)
        return [
            op.MatMul(values, s.f(1, 2, 16, 16)),
            op.Conv(op.Reshape(values, [1, 4, 4, 4]), s.w(4, 1, 3, 3), group=4),
        ]

    assert sorted(optimised_ops(draw)) == ["Conv", "Conv", "MatMul", "Reshape", "Reshape", "Slice"]


def test_a_shuffle_of_pixels_is_not_taken_for_one_of_channels():
    def draw(op, s):
        x = op.Transpose(op.Reshape(s.f(1, 4, 4, 4), [1, 4, 2, 2, 4]), perm=[0, 1, 3, 2, 4])
        return op.Conv(op.Reshape(x, [1, 4, 4, 4]), s.w(2, 4, 1, 1))

    assert "Transpose" in optimised_ops(draw)


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_any_network_keeps_its_results_and_its_weights_are_never_written_to(random):
    sketch = Sketch(lambda op, s: random_network(op, s, random))
    before = sketch.run()
    assert_same(sketch.run(optimise(sketch.graph, MYRIAD, Journal())), before, 1e-4)
    assert all(np.array_equal(array, before[name]) for name, array in sketch.run().items())
