import math

import numpy as np
import pytest

from edgedeploy.passes.optimise import optimise
from edgedeploy.support.journal import Journal
from edgedeploy_trt.capabilities import TensorRtCapabilities
from edgedeploy_trt.options import Options
from tests.support.models import assert_same
from tests.support.myriad import Sketch, ops_of


def optimised(draw, version=None):
    sketch = Sketch(lambda op, s: draw(op, s, s.f(2, 5, 8) * 3.0))
    graph = optimise(sketch.graph, TensorRtCapabilities(version, Options()), Journal())
    assert_same(sketch.run(graph), sketch.run())
    return ops_of(graph)[1:]


def layer_norm(op, s, x):
    centred = x - op.ReduceMean(x, [2])
    return centred / op.Sqrt(op.ReduceMean(op.Pow(centred, 2.0), [2]) + 1e-5) * s.w(8) + s.w(8)


def gelu(op, s, x):
    return x * (op.Erf(x / math.sqrt(2)) + 1.0) * 0.5


@pytest.mark.parametrize(
    ("draw", "kernel"),
    [
        (gelu, "Gelu"),
        (lambda op, s, x: (x * 0.5) * (1.0 + op.Erf(x * math.sqrt(0.5))), "Gelu"),
        (lambda op, s, x: 0.5 * x * (1.0 + op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * op.Pow(x, 3.0)))), "Gelu"),
        (lambda op, s, x: x * op.HardSigmoid(x, alpha=1 / 6), "HardSwish"),
        (lambda op, s, x: x * (op.Clip(x + 3.0, 0.0, 6.0) * (1 / 6)), "HardSwish"),
        (lambda op, s, x: x * op.Tanh(op.Softplus(x)), "Mish"),
        (layer_norm, "LayerNormalization"),
    ],
)
def test_a_decomposed_form_becomes_the_targets_own_kernel(draw, kernel):
    assert optimised(draw) == [kernel]


@pytest.mark.parametrize(
    "draw",
    [
        lambda op, s, x: x * op.HardSigmoid(x, alpha=0.2),
        lambda op, s, x: x * (op.Erf(x / 1.42) + 1.0) * 0.5,
        lambda op, s, x: x * op.Clip(x + 3.0, 0.0, 50.0) / 6.0,
        lambda op, s, x: s.f(2, 5, 8) * op.HardSigmoid(x, alpha=1 / 6),
    ],
)
def test_a_curve_that_is_only_similar_stays(draw):
    assert {"Gelu", "HardSwish"}.isdisjoint(optimised(draw))


def test_a_version_that_lacks_the_kernel_keeps_the_form():
    assert "Erf" in optimised(gelu, (8, 6))
    assert "Sqrt" in optimised(layer_norm, (8, 2))


@pytest.mark.parametrize(("masked", "guarded"), [(-1e9, False), (-np.inf, True)])
def test_the_guard_of_an_attention_goes_unless_a_row_may_be_wholly_masked(masked, guarded):
    def draw(op, s, x):
        mask = np.where(np.arange(5)[:, None] < np.arange(5) + 1, masked, 0).astype("float32")
        weights = op.Softmax(x @ op.Transpose(x, perm=[0, 2, 1]) + mask)
        return op.Where(op.IsNaN(weights), 0.0, weights) @ x

    assert ("IsNaN" in optimised(draw)) is guarded
