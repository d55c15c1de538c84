import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph.runner import Runner
from edgedeploy.support.errors import ModelError
from tests.support.models import assert_same, normal
from tests.support.projects import normalised, parse, project

X = normal(2, 3, 4)


def model_of(body, opset):
    return parse(f"g (float[2, 3, 4] x) => (float[] y) <int64[1] one = {{1}}> {{ {body} }}", opset)


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        ("y = Unsqueeze<axes = [1]>(x)", 13, X[:, None]),
        ("y = Unsqueeze(x, one)", 11, X[:, None]),
        ("y = ReduceMean(x, one)", 13, X.mean(1, keepdims=True)),
        ("y = ReduceSum<axes = [1]>(x)", 17, X.sum(1, keepdims=True)),
        ("y = Clip<min = 0.0, max = 0.5>(x)", 13, X.clip(0, 0.5)),
        ("y = HardSwish(x)", 9, X * np.clip(X / 6 + 0.5, 0, 1)),
    ],
)
def test_a_node_of_another_opset_is_read_by_its_form(body, opset, expected):
    assert_same(Runner(normalised(model_of(body, opset)).graph)({"x": X}), {"y": expected})


def test_a_mixed_model_builds_and_says_what_was_repaired(tmp_path):
    model = model_of("[old] a = Unsqueeze<axes = [1]>(x) y = Softmax<axis = 3>(a)", 13)
    build = edgedeploy.build(project(tmp_path, model, {"x": X}), "trt", tmp_path / "out")
    assert [(each.node, each.rule) for each in build.manifest.rewrites] == [("old", "read_by_its_form")]
    assert_same(build.run({"x": X}), {"y": (np.exp(X) / np.exp(X).sum(-1, keepdims=True))[:, None]}, 2e-3)


def test_a_softmax_that_the_two_opsets_read_differently_is_explained():
    with pytest.raises(ModelError, match=r"node 'soft' \(Softmax\) means one thing in opset 13.*node 'old'"):
        normalised(model_of("[old] a = Unsqueeze<axes = [1]>(x) [soft] y = Softmax<axis = 2>(a)", 13))


def test_axes_given_twice_and_differently_are_explained():
    with pytest.raises(ModelError, match="both as an attribute and as an input"):
        normalised(model_of("y = Unsqueeze<axes = [0]>(x, one)", 13))


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_out_of_range_is_refused(opset):
    with pytest.raises(ModelError, match=f"has opset {opset}"):
        normalised(model_of("y = Relu(x)", opset))
