"""Each faster form is taken where it should be, keeps the result, and leaves the stages that it is there to avoid."""

import itertools

import numpy as np
import onnx
import pytest

from edgedeploy.support.distance import relative_error
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.artifact.stages import name_of
from edgedeploy_myriad.polish import polish
from tests.support.models import assert_same
from tests.support.myriad import Sketch, build_sketch


def conv(op, s, x, outputs, kernel, **attrs):
    inputs = x.shape[1] // attrs.get("group", 1)
    attrs.setdefault("pads", [kernel // 2] * 4)
    return op.Conv(x, s.w(outputs, inputs, kernel, kernel) / (kernel * inputs**0.5), s.w(outputs), **attrs)


def stem(op, s, size=32, channels=16):
    return op.Relu(conv(op, s, s.f(1, 3, size, size), channels, 3))


def swish(op, x):
    return x * op.Sigmoid(x)


def thin_start(op, s):
    first = swish(op, conv(op, s, s.f(1, 3, 128, 128), 16, 6, strides=[2, 2], pads=[2] * 4))
    return conv(op, s, first, 32, 3, strides=[2, 2])


def residual(op, s):
    x = stem(op, s)
    return op.Relu(x + conv(op, s, op.Relu(conv(op, s, x, 32, 3)), 16, 1))


def siblings(op, s):
    x = stem(op, s, 40, 64)
    return swish(op, conv(op, s, x, 8, 3)) * swish(op, conv(op, s, x, 8, 3))


def upsampling(op, s):
    return op.Relu(op.ConvTranspose(stem(op, s), s.w(16, 8, 3, 3) / 8, s.w(8), strides=[2, 2], pads=[0, 0, 1, 1]))


def hard_swish(op, s):
    x = conv(op, s, s.f(1, 3, 16, 16), 8, 3)
    return conv(op, s, x * op.Clip(x + 3.0, 0.0, 6.0) / 6.0, 8, 1)


# The rewrite -> a graph that it suits, and the stages that it does away with.
FORMS = {
    "pads_into_kernel": (lambda op, s: conv(op, s, stem(op, s), 16, 3, strides=[2, 2], pads=[0, 0, 1, 1]), "Pad"),
    "dilation_into_kernel": (lambda op, s: conv(op, s, stem(op, s), 16, 3, dilations=[2, 2], pads=[2] * 4), "Conv"),
    "average_as_conv": (
        lambda op, s: op.AveragePool(op.Pad(stem(op, s), [0, 0, 1, 1] * 2), kernel_shape=[3, 3], strides=[2, 2]),
        "AvgPool Pad",
    ),
    "four_pixels_at_once": (thin_start, "Conv Im2ColConv Permute"),
    "add_on_the_engine": (residual, "Sum Relu"),
    "merge_into_window": (lambda op, s: conv(op, s, conv(op, s, stem(op, s), 64, 1), 64, 3, group=64), "Sum"),
    "groups_as_dense": (lambda op, s: conv(op, s, stem(op, s, 10, 288), 288, 5, group=288), "DepthConv"),
    "merge_siblings": (siblings, "Sum"),
    "bands_as_channels": (lambda op, s: op.Relu(conv(op, s, stem(op, s, 160), 16, 1)), "Permute Relu"),
    "transposed_as_phases": (upsampling, "Deconv Upsampling Bias"),
    "rectify_before_shuffle": (upsampling, "Relu Max"),
    "as_one_activation": (hard_swish, "Clamp Prod Power"),
}


def stages_of(build):
    blob = read_blob(build.artifact)
    return [name_of(code) for code in (*blob.stage_codes, *blob.injected_codes)]


def assert_right(build, sketch):
    got = build.run(sketch.feeds)
    assert max(relative_error(want, got[name]) for name, want in sketch.run().items()) < 0.003


@pytest.mark.parametrize("rule", FORMS)
def test_a_form_is_taken_and_right(tmp_path, rule):
    sketch = Sketch(FORMS[rule][0])
    build = build_sketch(sketch, tmp_path)
    assert rule in {each.rule for each in build.manifest.rewrites}
    assert "compile" not in {each.step for each in build.manifest.rewrites}
    assert set(stages_of(build)).isdisjoint(FORMS[rule][1].split())
    assert_right(build, sketch)


def assert_polish_keeps(sketch, rule):
    journal = Journal()
    assert_same(sketch.run(polish(sketch.graph, journal)), sketch.run(), 1e-5)
    return rule in {each.rule for each in journal.rewrites}


def transposed(kernel, group, attrs):
    return Sketch(lambda op, s: op.ConvTranspose(s.f(1, 8, 9, 7), s.w(8, 8 // group, kernel, kernel), s.w(8), **attrs))


def test_every_geometry_of_a_transposed_convolution_keeps_its_result():
    taken = 0
    for kernel, stride, before, after, group in itertools.product(
        (1, 2, 3, 4, 5), (1, 2, 3), (0, 1, 2), (0, 1, 2), (1, 8)
    ):
        if max(before, after) < kernel:
            attrs = {"strides": [stride] * 2, "pads": [before, 0, after, after], "group": group}
            taken += assert_polish_keeps(transposed(kernel, group, attrs), "transposed_as_phases")
    assert taken > 50


def test_every_geometry_of_a_thin_start_keeps_its_result():
    windows = [(2, 0, 0), (3, 1, 1), (3, 0, 1), (4, 1, 1), (5, 2, 2), (5, 1, 2), (6, 2, 2), (1, 0, 0)]
    taken = 0
    for first, second in itertools.product(windows, repeat=2):

        def draw(op, s, windows=(first, second)):
            x = s.f(1, 3, 96, 64)
            for kernel, before, after in windows:
                x = op.Relu(conv(op, s, x, 8, kernel, strides=[2, 2], pads=[before, before, after, after]))
            return x

        taken += assert_polish_keeps(Sketch(draw), "four_pixels_at_once")
    assert taken > 30


def recurrence(kind, direction, wanted, batch=1):
    gates, sides = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind], 1 + (direction == "bidirectional")

    def draw(op, s):
        weights = (s.w(sides, gates * 6, 7) / 2, s.w(sides, gates * 6, 6) / 2, s.w(sides, gates * 12) / 2)
        starts = [s.f(sides, batch, 6) for _ in range(1 + (kind == "LSTM"))]
        attrs = {"hidden_size": 6, "direction": direction} | ({"linear_before_reset": 1} if kind == "GRU" else {})
        results = op.node(kind, [s.f(12, batch, 7), *weights, None, *starts], attrs, 1 + len(starts))
        return [results[index] for index in wanted]

    return Sketch(draw)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("wanted", [(0,), (1,), (0, 2), (0, 1, 2)])
def test_an_lstm_is_one_stage_for_each_direction(tmp_path, direction, wanted):
    sketch = recurrence("LSTM", direction, wanted)
    build = build_sketch(sketch, tmp_path)
    assert stages_of(build).count("LSTMCell") == 1 + (direction == "bidirectional")
    assert_right(build, sketch)


@pytest.mark.parametrize("kind", ["GRU", "RNN", "LSTM"])
def test_both_directions_of_another_recurrence_share_their_steps(tmp_path, kind):
    sketch = recurrence(kind, "bidirectional", (0, 1), batch=2)
    build = build_sketch(sketch, tmp_path)
    assert stages_of(build).count("Tanh") == 12 * (1 + (kind == "LSTM"))
    assert_right(build, sketch)


def test_slices_that_are_assigned_in_a_chain_become_one_concat(tmp_path):
    def draw(op, s):
        volume, x = np.zeros((1, 12, 4), "float32"), s.f(1, 1, 4)
        for row in range(12):
            volume = op.ScatterND(volume, np.array([[[0, row]]]), x * float(row + 1))
        return volume

    build = build_sketch(sketch := Sketch(draw), tmp_path)
    operators = [node.op_type for node in onnx.load(build.folder / "model.onnx").graph.node]
    assert (operators.count("Concat"), operators.count("Slice")) == (1, 0)
    assert_right(build, sketch)
