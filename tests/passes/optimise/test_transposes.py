import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.graph import Axis
from edgedeploy.passes.optimise import optimise
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.capabilities import MyriadCapabilities
from tests.support.models import assert_same
from tests.support.myriad import Sketch, ops_of


def optimised(sketch):
    graph = optimise(sketch.graph, MyriadCapabilities(), Journal())
    assert_same(sketch.run(graph), sketch.run())
    return graph


def nhwc_conv(op, s, x, channels):
    weights = s.w(channels, x.dims[3], 3, 3)
    return op.Transpose(op.Conv(op.Transpose(x, perm=[0, 3, 1, 2]), weights, pads=[1] * 4), perm=[0, 2, 3, 1])


def nhwc_network(op, s, x):
    x = op.Relu(nhwc_conv(op, s, x, 4) + s.w(4))
    x = op.PRelu(nhwc_conv(op, s, x, 6) * s.w(6) + op.Pad(x, [0, 0, 0, 0, 0, 0, 0, 2]), s.w(1, 1, 6))
    gate = op.Sigmoid(nhwc_conv(op, s, op.ReduceMean(x, [1, 2]), 6))
    left, right = op.node("Split", [x * gate, [2, 4]], {"axis": 3}, 2)
    return op.ReduceMean(nhwc_conv(op, s, op.Concat(right, left, axis=3), 3), [1, 2], keepdims=0)


def test_an_nhwc_network_keeps_only_the_transpose_of_its_input():
    ops = ops_of(optimised(Sketch(lambda op, s: nhwc_network(op, s, s.f(1, 5, 7, 3)))))
    assert ops.count("Transpose") == 1
    assert (ops.count("Add"), ops.count("Mul")) == (1, 1)  # the shortcut and the gate; the rest is in the weights


def test_a_dynamic_batch_and_size_stay_dynamic():
    dims = (Axis("batch"), Axis("height"), 7, 3)
    sketch = Sketch(lambda op, s: nhwc_network(op, s, s.feed(s.w(2, 5, 7, 3), dims)))
    graph = optimised(sketch)
    assert ops_of(graph).count("Transpose") == 1
    assert graph.outputs["y0"].dims == (Axis("batch"), 3)
    sketch.feeds["x0"] = sketch.w(3, 4, 7, 3)
    assert_same(sketch.run(graph), sketch.run())


def test_a_transpose_is_not_moved_to_where_the_tensor_is_larger():
    sketch = Sketch(lambda op, s: op.Tile(op.Transpose(s.f(3, 4)), [5, 5]))
    assert ops_of(optimised(sketch)) == ["Transpose", "Tile"]


def test_a_chain_of_thousands_of_nodes_needs_no_recursion():
    def draw(op, s):
        x = op.Transpose(s.f(3, 4))
        for _ in range(1500):
            x = op.Tanh(x)
        return op.Transpose(x)

    assert set(ops_of(optimise(Sketch(draw).graph, MyriadCapabilities(), Journal()))) == {"Tanh"}


def test_bytes_are_never_transposed():
    def draw(op, s):
        x = op.cast(s.feed(np.arange(48, dtype="uint8").reshape(1, 4, 4, 3)), "float32")
        return nhwc_conv(op, s, op.Tanh(x), 2)

    assert ops_of(optimised(Sketch(draw)))[:2] == ["Cast", "Transpose"]


def test_transposes_cancel_through_reshapes():
    def dense(op, s, x, features):  # as a 1x1 convolution whose pixels are the rows
        columns = op.reshape(op.Transpose(op.reshape(x, (12, -1))), (1, -1, 3, 4))
        y = op.Conv(columns, s.w(features, x.shape[-1], 1, 1))
        return op.reshape(op.Transpose(op.reshape(y, (features, 12))), (1, 12, features)) + s.w(features)

    ops = ops_of(optimised(Sketch(lambda op, s: dense(op, s, op.Relu(dense(op, s, s.f(1, 12, 5), 7)), 5))))
    assert [name for name in ops if name != "Reshape"] == ["Transpose", "Conv", "Relu", "Conv", "Transpose"]


def regrouped(shape, random):
    """Another shape of the same size, which need not line up with the first."""
    size, sizes = math.prod(shape), []
    for _ in range(random.randint(1, 3)):
        sizes.append(random.choice([each for each in range(1, size + 1) if size % each == 0]))
        size //= sizes[-1]
    return (*sizes, size)


def random_step(op, s, random, values):
    x = random.choice(values[-3:])
    axis = random.randrange(x.rank)
    twin = random.choice([value for value in values if value.shape == x.shape])
    steps = [
        *[lambda: op.Transpose(x, perm=random.sample(range(x.rank), x.rank))] * 5,
        *[lambda: op.reshape(x, regrouped(x.shape, random))] * 4,
        lambda: op.Tanh(x),
        lambda: op.Clip(x, -0.5, 1.0),
        lambda: x * s.w(*x.shape[axis:]),
        lambda: s.f(*x.shape[axis:]) - x,
        lambda: op.Where(op.Less(x, 0.0), twin, x),
        lambda: op.Concat(x, twin, axis=axis),
        lambda: op.slice(x, axis, -1, None, -2),
        lambda: op.Pad(x, [random.randrange(2) for _ in range(2 * x.rank)], mode="edge"),
        lambda: op.Tile(x, [1 + (index == axis) for index in range(x.rank)]),
        lambda: op.Softmax(x, axis=axis),
        lambda: op.Gather(x, [0, -1, 0], axis=axis),
        lambda: op.ReduceMax(x, [axis], keepdims=int(x.rank < 3 or random.random() < 0.5)),
        lambda: op.cast(op.ArgMax(x, axis=axis, keepdims=int(x.rank < 3)), "float32"),
        lambda: op.node("Split", [op.Concat(x, twin, x, axis=axis)], {"axis": axis, "num_outputs": 3}, 3)[1],
    ]
    return random.choice(steps)()


def transposed_elements(graph):
    return sum(node.output.size for node in graph.nodes if node.op == "Transpose")


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_any_graph_keeps_its_results_and_transposes_no_more(random):
    def draw(op, s):
        values = [s.f(*(random.randint(1, 4) for _ in range(random.randint(2, 4))))]
        for _ in range(12):
            values.append(random_step(op, s, random, values))
        return values[-1], random.choice(values)

    sketch = Sketch(draw)
    graph = optimised(sketch)
    assert np.array_equal(list(graph.inputs), list(sketch.inputs))
    assert transposed_elements(graph) <= transposed_elements(sketch.graph)
