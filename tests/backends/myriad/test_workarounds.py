"""Faults of the compiler that only its blob shows: each is there, is avoided, and is caught where it is not."""

import numpy as np
import pytest

from edgedeploy.support.errors import ModelError
from edgedeploy_myriad import polish
from edgedeploy_myriad.compiling import attempts
from tests.support.models import assert_same
from tests.support.myriad import Sketch, build_sketch, compile_graph


def rectified_upsampling(op, s):
    x = op.ConvTranspose(op.Tanh(s.f(1, 8, 10, 10)), s.w(8, 4, 3, 3) / 4, s.w(4), strides=[2, 2], pads=[0, 0, 1, 1])
    with op.at("rectifier"):
        return op.Relu(x)


def average(x, op, **attrs):
    return op.AveragePool(x, kernel_shape=[3, 3], count_include_pad=1, **attrs)


def flat(op, s):
    return op.Relu(s.feed(np.zeros((1, 4, 6, 6), "float32")))


FAULTS = {
    "an epsilon far below FP16": lambda op, s: op.Sqrt(flat(op, s) + 2.0**-47) * 64.0,
    "weights far below FP16": lambda op, s: op.Conv(
        s.feed(np.full((1, 4, 6, 6), 512, "float32")), np.float32([[2.0**-10] * 4, [2.0**-47] * 4]).reshape(2, 4, 1, 1)
    ),
    "a small epsilon": lambda op, s: op.Reciprocal(op.Sqrt(flat(op, s) + 2.0**-20)),
    "a small number taken from each channel": lambda op, s: op.Log(
        op.Abs(flat(op, s) - np.full((4, 1, 1), 2.0**-17, "float32"))
    ),
    "a ReLU after a transposed convolution": rectified_upsampling,
    "an average padded at the end": lambda op, s: average(s.f(1, 8, 23, 23), op, pads=[0, 0, 1, 1]),
    "a Pad before an average": lambda op, s: average(op.Pad(s.f(1, 8, 23, 23), [0, 0, 0, 0, 0, 0, 1, 1]), op),
    "a Pad before a transposed convolution": lambda op, s: op.ConvTranspose(
        op.Pad(s.f(1, 3, 10, 2), [0, 0, 0, 0, 0, 0, 0, 1]), s.w(3, 2, 5, 5) / 4, strides=[3, 3], pads=[2] * 4
    ),
    "a grouped transposed convolution": lambda op, s: op.ConvTranspose(s.f(1, 4, 6, 6), s.w(4, 3, 2, 2), group=2),
    "a varying constant after a 3-D convolution": lambda op, s: (
        op.Conv(s.f(1, 2, 4, 4, 4), s.w(4, 2, 1, 1, 1), s.w(4)) + s.w(4)
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_in_the_plain_form_and_a_build_avoids_it_without_a_search(name, tmp_path):
    sketch = Sketch(FAULTS[name])
    with pytest.raises((ModelError, AssertionError)):
        assert_same(compile_graph(sketch.graph, sketch.feeds, tmp_path).outputs, sketch.run(), 5e-3)
    build = build_sketch(sketch, tmp_path)
    assert_same(build.run(sketch.feeds), sketch.run(), 5e-3)
    assert [each for each in build.manifest.rewrites if each.step == "compile"] == []


@pytest.mark.parametrize(
    "attrs",
    [
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"ceil_mode": 1, "strides": [2, 2]},
        {"pads": [0, 1, 0, 0]},
        {"pads": [1, 0, 1, 0]},
    ],
)
def test_every_uneven_average_is_right(attrs, tmp_path):
    sketch = Sketch(lambda op, s: op.AveragePool(s.f(1, 8, 23, 23), kernel_shape=[2, 2], **attrs))
    assert_same(build_sketch(sketch, tmp_path).run(sketch.feeds), sketch.run(), 5e-3)


@pytest.fixture
def unaware(monkeypatch):
    """Of the faults, and of the faster forms that happen to avoid them."""
    monkeypatch.setattr(polish, "WORKAROUNDS", {})
    monkeypatch.setattr(polish.kernels, "PIXELS", {})
    monkeypatch.setattr(polish.kernels, "WINDOWS", {})


@pytest.mark.parametrize("name", ["a ReLU after a transposed convolution", "a Pad before a transposed convolution"])
def test_a_fault_that_no_table_lists_is_repaired_by_the_build_and_recorded(name, tmp_path, unaware):
    sketch = Sketch(FAULTS[name])
    build = build_sketch(sketch, tmp_path)
    assert_same(build.run(sketch.feeds), sketch.run(), 5e-3)
    (repair,) = [each for each in build.manifest.rewrites if each.step == "compile"]
    assert (repair.op, repair.rule) == (sketch.graph.nodes[-1].op, "keep_apart_from_operands")


def test_a_fault_that_cannot_be_repaired_is_refused_with_the_stage_and_the_users_node(tmp_path, monkeypatch, unaware):
    monkeypatch.setattr(attempts.equivalents, "forms_of", lambda node, dialect: ())
    with pytest.raises(ModelError, match=r"in the blob.*at node 'rectifier\S*' \(Relu\).*in stage \d+ \(\w+\)"):
        build_sketch(Sketch(rectified_upsampling), tmp_path)
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize("term", [1e-6, 1e-12])
@pytest.mark.parametrize("also_plain", [False, True])
def test_an_output_may_differ_from_another_port_by_only_a_tiny_number(tmp_path, term, also_plain):
    def draw(op, s):
        x = op.Tanh(s.f(1, 8)) if also_plain else s.f(1, 8)
        return [x + term, x] if also_plain else x + term

    sketch = Sketch(draw)
    assert_same(build_sketch(sketch, tmp_path).run(sketch.feeds), sketch.run(), 1e-3)
