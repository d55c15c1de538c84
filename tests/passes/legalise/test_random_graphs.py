"""Random small graphs through the whole lowering and the real compilers."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import edgedeploy
from edgedeploy.verify.metrics import coarse_error
from tests.support.models import make_model, normal, reference
from tests.support.projects import project

UNARY = ["Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Sin", "Cos", "Atan", "HardSigmoid", "HardSwish", "Softplus", "Erf"]


class Growing:
    def __init__(self, draw, shape):
        self.draw, self.nodes, self.weights = draw, [], {}
        self.shapes = {"x": tuple(shape)}

    def constant(self, array):
        self.weights[f"c{len(self.weights)}"] = np.asarray(array)
        return list(self.weights)[-1]

    def add(self, op, inputs, shape, **attrs):
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attrs))
        self.shapes[name] = tuple(shape)

    def step(self):
        draw = self.draw
        x = list(self.shapes)[-1]
        shape = list(self.shapes[x])
        rank = len(shape)
        axis = draw(st.integers(0, rank - 1))
        resized = lambda size: [size if index == axis else each for index, each in enumerate(shape)]  # noqa: E731
        seed = len(self.nodes)
        kinds = ["unary", "binary", "scale", "transpose", "reshape", "reduce", "softmax", "slice", "pad", "concat"]
        kind = draw(st.sampled_from([*kinds, "matmul", "gather", "cumsum", *["conv", "pool"] * (rank == 4)]))
        twin = draw(st.sampled_from([name for name, other in self.shapes.items() if list(other) == shape]))
        if kind == "unary":
            self.add(draw(st.sampled_from(UNARY)), [x], shape)
        elif kind == "binary":
            self.add(draw(st.sampled_from(["Add", "Max", "Min"])), [x, twin], shape)
        elif kind == "scale":
            factor = normal(shape[axis], *[1] * (rank - axis - 1), seed=seed)
            self.add(draw(st.sampled_from(["Add", "Sub", "Mul"])), [x, self.constant(factor)], shape)
        elif kind == "transpose":
            perm = draw(st.permutations(range(rank)))
            self.add("Transpose", [x], [shape[index] for index in perm], perm=perm)
        elif kind == "reshape":
            target = draw(st.permutations(shape if rank > 3 else [*shape, 1]))
            self.add("Reshape", [x, self.constant(target)], target)
        elif kind == "reduce":
            self.add(
                draw(st.sampled_from(["ReduceMean", "ReduceMax", "ReduceL2"])), [x, self.constant([axis])], resized(1)
            )
        elif kind == "softmax":
            self.add(draw(st.sampled_from(["Softmax", "LogSoftmax"])), [x], shape, axis=axis)
        elif kind == "slice":
            step = draw(st.sampled_from([1, 2, -1]))
            bounds = [[0 if step > 0 else -1], [99 * step], [axis], [step]]
            self.add("Slice", [x, *map(self.constant, bounds)], resized(len(range(shape[axis])[::step])))
        elif kind == "pad":
            operands = [x, self.constant([1, 2]), "", self.constant([axis])]
            self.add("Pad", operands, resized(shape[axis] + 3), mode=draw(st.sampled_from(["constant", "edge"])))
        elif kind == "concat":
            self.add("Concat", [x, twin], resized(shape[axis] * 2), axis=axis)
        elif kind == "matmul":
            self.add("MatMul", [x, self.constant(normal(shape[-1], 3, seed=seed, scale=0.5))], [*shape[:-1], 3])
        elif kind == "gather":
            self.add("Gather", [x, self.constant([-1, 0, 0])], resized(3), axis=axis)
        elif kind == "cumsum":
            self.add("CumSum", [x, self.constant(axis)], shape)
        elif kind == "conv":
            kernel = self.constant(normal(4, shape[1], 3, 3, seed=seed, scale=0.3))
            self.add("Conv", [x, kernel], [shape[0], 4, *shape[2:]], pads=[1] * 4)
        else:
            self.add(draw(st.sampled_from(["MaxPool", "AveragePool"])), [x], shape, kernel_shape=[3, 3], pads=[1] * 4)


@st.composite
def graphs(draw):
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    graph = Growing(draw, shape)
    for _ in range(draw(st.integers(2, 7))):
        graph.step()
    return make_model(graph.nodes, {"x": normal(*shape)}, [graph.nodes[-1].output[0]], graph.weights, opset=19), shape


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-nano"])
@settings(max_examples=40)
@given(case=graphs())
def test_a_random_graph_builds_and_is_right_on_inputs_that_it_never_saw(target, case):
    model, shape = case
    with tempfile.TemporaryDirectory() as folder:
        recipe = project(Path(folder), model, {"x": normal(*shape, seed=1)})
        build = edgedeploy.build(recipe, target, Path(folder) / "out", cache=False)
        unseen = {"x": normal(*shape, seed=2)}
        got = build.run(unseen)
    for name, expected in reference(model, unseen).items():
        assert coarse_error(expected, got[name]) <= 0.02
