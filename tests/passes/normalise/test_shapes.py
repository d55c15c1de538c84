import numpy as np
import pytest

from edgedeploy.graph.runner import Runner
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.journal import Journal
from tests.support.projects import normalised, parse, small_net

IMAGE = parse("g (float[n, 3, height, width] image) => (float[n, 3, height, width] y) { y = Relu(image) }")
PAIR = parse("g (float[n, length] a, float[n, length] b) => (float[n, length] y) { y = Add(a, b) }")


def test_an_open_batch_becomes_one_with_a_note():
    journal = Journal()
    model = parse("g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }")
    assert normalised(model, journal).graph.outputs["y"].shape == (1, 3)
    assert "open batch" in journal.notes[0]


def test_an_axis_that_is_called_a_length_is_not_taken_for_the_batch():
    model = parse("g (float[sequence, batch, 3] x) => (float[] y) { y = Relu(x) }")
    with pytest.raises(ModelError, match=r"input 'x' is \[sequence, 1, 3\]"):
        normalised(model)


def test_another_open_axis_names_the_input_and_the_flag():
    with pytest.raises(ModelError, match=r"input 'image' is \[1, 3, height, width\]") as raised:
        normalised(IMAGE)
    assert "--input image=1x3xHEIGHTxWIDTH" in raised.value.hint


def test_a_size_given_for_one_input_serves_another_that_shares_the_axis():
    assert normalised(PAIR, inputs={"a": {"shape": [2, 9]}}).graph.inputs["b"].shape == (2, 9)


def test_a_range_becomes_a_named_axis():
    model = normalised(PAIR, inputs={"a": {"shape": [1, {"min": 2, "opt": 4, "max": 8}]}})
    assert str(model.graph.outputs["y"].dims[1]) == "length"
    assert model.ranges["length"].max == 8


@pytest.mark.parametrize("shape", [[1, 4, 8, 8], [3, 8, 8]])
def test_a_shape_that_contradicts_the_model_is_a_usage_error(shape):
    with pytest.raises(UsageError, match="shape-mismatch"):
        normalised(IMAGE, inputs={"image": {"shape": shape}})


@pytest.mark.parametrize(
    ("recipe", "meant"),
    [({"inputs": {"xx": {"shape": [1]}}}, "x"), ({"outputs": ["feature"]}, "features"), ({"rename": {"yy": "z"}}, "y")],
)
def test_an_unknown_name_offers_the_nearest(recipe, meant):
    with pytest.raises(UsageError, match=f"did you mean '{meant}'"):
        normalised(small_net(), **recipe)


def test_renaming_two_tensors_alike_is_refused():
    with pytest.raises(UsageError, match="two tensors are called 'y'"):
        normalised(small_net(), rename={"x": "y"})


def test_a_frozen_input_becomes_a_constant():
    graph = normalised(PAIR, inputs={"a": {"shape": [1, 2]}, "b": {"value": [10, 20]}}).graph
    assert list(graph.inputs) == ["a"]
    assert Runner(graph)({"a": np.ones((1, 2))})["y"].tolist() == [[11, 21]]


def test_a_frozen_value_of_the_wrong_kind_is_refused():
    model = parse("g (float[2] x, int64 k) => (float[2] y) { f = Cast<to = 1>(k) y = Mul(x, f) }")
    with pytest.raises(UsageError, match=r"inputs\.k\.value is 1\.5"):
        normalised(model, inputs={"k": {"value": 1.5}})


def test_cutting_drops_the_nodes_and_inputs_behind_the_cut():
    model = parse("g (float[2] x, float[k] z) => (float[2] y) { a = Relu(x) y = Add(a, z) }")
    graph = normalised(model, outputs=["a"]).graph
    assert (list(graph.inputs), [node.op for node in graph.nodes]) == (["x"], ["Relu"])
