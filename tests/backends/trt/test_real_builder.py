"""Holds the table against TensorRT-RTX: whatever it allows, over ranks, axes and types, the real builder builds."""

import itertools

import numpy as np
import pytest

from edgedeploy import EdgeDeployError
from edgedeploy.contracts.manifest import Port
from edgedeploy.graph import Axis, Builder, Decline, Graph, placeholder, traits
from edgedeploy.graph.export import export
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.legalise.driver import find_obstacle
from edgedeploy.passes.precision.typed import write_half
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.recipe.schema import Range
from edgedeploy_trt import backend
from edgedeploy_trt.capabilities import TensorRtCapabilities
from edgedeploy_trt.options import Options
from tests.support.models import assert_same, normal

OPTIONS = Options(tensorrt="rtx", sm=89)
N = Axis("n")
SHAPES = [(), (1,), (5,), (N,), (3, 4), (N, 1), (2, 1, 3), (N, 2, 4, 3), (1, 2, 3, 2, 2), (2, 1, 2, 2, 1, 2)]
TYPES = ["float32", "float16", "int32", "int64", "bool"]
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN
LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
ThresholdedRelu Transpose Shape Size Trilu GlobalAveragePool GlobalMaxPool"""
BINARY = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Xor"


def ones(x, *shape):
    return np.ones(shape, x.dtype) + (x.dtype != bool and x.dtype.type(1))


def indices(op, new, x, dims):
    return op.Clip(new("int64", dims), 0, 0)


def window(x, size):
    return [size if isinstance(dim, int) and dim >= size else 1 for dim in x.dims[2:]]


# Each makes a node from the builder, a maker of inputs, a tensor and one of its axes.
FORMS = {
    **{name: lambda op, new, x, axis, name=name: op.node(name, [x])[0] for name in UNARY.split()},
    **{
        name: lambda op, new, x, axis, name=name: op.node(name, [x, new(x.dtype, x.dims[axis:] if axis else ())])[0]
        for name in BINARY.split()
    },
    **{
        name: lambda op, new, x, axis, name=name: op.node(name, [x, [axis]], {"keepdims": axis % 2})[0]
        for name in traits.REDUCTIONS
    },
    **{
        name: lambda op, new, x, axis, name=name: op.node(name, [x], {"axis": axis})[0]
        for name in ("Softmax", "LogSoftmax", "ArgMax", "ArgMin")
    },
    **{f"Cast to {to}": lambda op, new, x, axis, to=to: op.cast(x, to) for to in TYPES},
    **{
        f"Pad {mode}": lambda op, new, x, axis, mode=mode: op.Pad(
            x, [int(x.dims[axis] != 1), 0], None, [axis], mode=mode
        )
        for mode in ("constant", "edge", "reflect")
    },
    **{
        f"Resize {mode}": lambda op, new, x, axis, mode=mode: op.Resize(
            x, None, np.float32([1 + (each == axis) for each in range(x.rank)]), mode=mode
        )
        for mode in ("nearest", "linear", "cubic")
    },
    **{
        name: lambda op, new, x, axis, name=name: op.node(name, [x], {"kernel_shape": window(x, 2)})[0]
        for name in ("MaxPool", "AveragePool")
    },
    "ArgMax last": lambda op, new, x, axis: op.ArgMax(x, axis=axis, keepdims=0, select_last_index=1),
    "BatchNormalization": lambda op, new, x, axis: op.BatchNormalization(x, *[ones(x, x.dim(1))] * 4),
    "Clip": lambda op, new, x, axis: op.Clip(x, 0, 3),
    "Clip below": lambda op, new, x, axis: op.Clip(x, 0),
    "Concat": lambda op, new, x, axis: op.Concat(x, new(x.dtype, x.dims), axis=axis),
    "Conv": lambda op, new, x, axis: op.Conv(x, ones(x, 2, x.dim(1), *window(x, 2))),
    "ConvTranspose": lambda op, new, x, axis: op.ConvTranspose(x, ones(x, x.dim(1), 2, *window(x, 2))),
    "CumSum": lambda op, new, x, axis: op.CumSum(x, np.int64(axis), exclusive=axis % 2, reverse=x.rank % 2),
    "Expand": lambda op, new, x, axis: op.Expand(x, [2] + [1] * x.rank),
    "Gather": lambda op, new, x, axis: op.Gather(x, indices(op, new, x, (2, 2)[: axis % 3]), axis=axis),
    "GatherElements": lambda op, new, x, axis: op.GatherElements(x, indices(op, new, x, x.dims), axis=axis),
    "GatherND": lambda op, new, x, axis: op.GatherND(x, indices(op, new, x, (axis + 1,))),
    "InstanceNormalization": lambda op, new, x, axis: op.InstanceNormalization(x, *[ones(x, x.dim(1))] * 2),
    "LayerNormalization": lambda op, new, x, axis: op.LayerNormalization(x, new(x.dtype, x.dims[axis:]), axis=axis),
    "LRN": lambda op, new, x, axis: op.LRN(x, size=3),
    "MatMul": lambda op, new, x, axis: op.MatMul(x, new(x.dtype, (x.dims[-1], 2))),
    "OneHot": lambda op, new, x, axis: op.OneHot(
        indices(op, new, x, x.dims), np.int64(3), np.array([0, 1], x.dtype), axis=axis
    ),
    "RMSNormalization": lambda op, new, x, axis: op.RMSNormalization(x, new(x.dtype, x.dims[axis:]), axis=axis),
    "ScatterElements": lambda op, new, x, axis: op.ScatterElements(
        x, indices(op, new, x, x.dims), new(x.dtype, x.dims), axis=axis
    ),
    "ScatterND": lambda op, new, x, axis: op.ScatterND(
        x, indices(op, new, x, (axis + 1,)), new(x.dtype, x.dims[axis + 1 :])
    ),
    "Slice": lambda op, new, x, axis: op.slice(x, axis, -1, step=-2),
    "Split": lambda op, new, x, axis: op.node("Split", [x, [1, x.dim(axis) - 1]], {"axis": axis}, 2)[0],
    "Tile": lambda op, new, x, axis: op.Tile(x, [2] * x.rank),
    "TopK": lambda op, new, x, axis: op.node("TopK", [x, [1]], {"axis": axis})[1],
    "Where": lambda op, new, x, axis: op.Where(new("bool", x.dims[axis:]), x, new(x.dtype, ())),
}


def legal_graphs(name, choices):
    capabilities = backend.capabilities(OPTIONS)
    for dtype, dims, axis in choices:
        if not dims and name.startswith(("CumSum", "GatherElements", "Scatter", "RMS")):  # a scalar has no axis
            continue
        op, inputs = Builder(), {}

        def new(dtype, dims, inputs=inputs):
            inputs[len(inputs)] = value = placeholder("", dtype, dims)
            return value

        try:
            with op.at(f"{name} {dtype}{list(map(str, dims))} axis {axis}"):
                result = FORMS[name](op, new, new(dtype, dims), axis)
        except (EdgeDeployError, Decline, IndexError):  # ONNX has no such form
            continue
        graph = Graph(inputs, {"y": result})
        if graph.nodes and not any(find_obstacle(node, capabilities, capabilities.opset) for node in graph.nodes):
            yield graph


def refusals(graphs, folder):
    """Builds many forms as one network, and halves it only if that fails."""
    values = [value for graph in graphs for value in graph.inputs.values() if graph.is_used(value)]
    whole = Graph(
        {f"x{index}": value for index, value in enumerate(values)},
        {f"y{index}": graph.outputs["y"] for index, graph in enumerate(graphs)},
    )
    export(whole, backend.capabilities(OPTIONS).opset).save(folder / "model.onnx")
    sizes = Range(min=2, opt=3, max=4)
    ports = [
        Port(name=name, dtype=value.dtype.name, shape=tuple(sizes if dim == N else dim for dim in value.dims))
        for name, value in whole.inputs.items()
    ]
    try:
        backend.compile(CompileJob(folder, folder, whole, {}, ports, [], "fp32", [], [], 120), OPTIONS)
    except EdgeDeployError as error:
        if len(graphs) == 1:
            return [f"{graphs[0].nodes[-1].origin}: {error.message}"]
        return refusals(graphs[: len(graphs) // 2], folder) + refusals(graphs[len(graphs) // 2 :], folder)
    return []


def every_choice():
    return [(dtype, dims, axis) for dtype, dims in itertools.product(TYPES, SHAPES) for axis in range(len(dims) or 1)]


@pytest.mark.parametrize("part", range(4))
def test_the_real_builder_builds_a_seeded_sample_of_what_the_table_allows(part, tmp_path, monkeypatch):
    monkeypatch.setattr("edgedeploy_trt.compiler.local_gpu", lambda: None)
    choices, random = every_choice(), np.random.default_rng(part)
    graphs = [
        graph
        for name in sorted(FORMS)[part::4]
        for graph in itertools.islice(legal_graphs(name, [choices[i] for i in random.permutation(len(choices))]), 4)
    ]
    assert len(graphs) > 60
    assert refusals(graphs, tmp_path) == []


def test_an_fp32_layer_may_take_an_fp16_shortcut(tmp_path, monkeypatch):
    monkeypatch.setattr("edgedeploy_trt.compiler.local_gpu", lambda: None)
    op, x = Builder(), placeholder("x", "float32", (1, 64, 24, 24))
    stem = op.Tanh(x)
    shortcut, layer = (op.Conv(stem, normal(64, 64, 1, 1, seed=seed, scale=0.1)) for seed in (1, 2))
    total = op.Add(shortcut, layer)
    graph = Graph({"x": x}, {"y": op.Conv(total, normal(4, 64, 1, 1, scale=0.1))})
    mixed, feeds = (
        write_half(graph, {layer.node, total.node}, TensorRtCapabilities(None, Options()).respell_typed),
        {"x": normal(*x.shape)},
    )
    assert refusals([mixed], tmp_path) == []
    assert_same(Runner(mixed)(feeds), Runner(graph)(feeds), 2e-3)
