"""Holds the table of operators against the real compiler, and its blobs against ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest

from edgedeploy import EdgeDeployError
from edgedeploy.passes.legalise.driver import find_obstacle
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.capabilities import MyriadCapabilities
from edgedeploy_myriad.lowering.operators import OPERATORS
from tests.support.models import assert_same
from tests.support.myriad import Sketch, compile_graph, ops_of

MYRIAD = MyriadCapabilities()
NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
CORNERS = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
UNARY = "Abs Ceil Elu Erf Exp Floor HardSwish LeakyRelu Neg Relu Round Sigmoid Softplus Tanh"
BINARY = "Add Max Min Mul Sub"

LEGAL = {
    "LSTM": lambda op, s: op.LSTM(s.f(5, 1, 4), s.w(1, 32, 4) / 2, s.w(1, 32, 8) / 2, s.w(1, 64) / 2, hidden_size=8),
    "unary": lambda op, s: [getattr(op, name)(s.f(2, 3)) for name in UNARY.split()],
    "of positives": lambda op, s: [each(s.positive(5)) for each in (op.Log, op.Sqrt, op.Reciprocal)],
    "binary": lambda op, s: [getattr(op, name)(s.f(2, 1, 3), s.f(4, 1)) for name in [*BINARY.split(), "Sum"]],
    "quotient and power": lambda op, s: (s.f(2, 3) / s.positive(3), op.Pow(s.positive(2, 3), s.f(3))),
    "integers": lambda op, s: [getattr(op, name)(s.i(2, 3, high=3000), s.i(3)) for name in BINARY.split()],
    "integer quotient": lambda op, s: (s.index(90_000, 40) / 7, -s.i(3), op.Abs(s.i(3))),
    "comparisons": lambda op, s: (op.Less(s.f(2, 3), s.f(3)), op.Equal(s.i(30), 3), op.Equal(s.b(2, 3), s.b(3))),
    "logic": lambda op, s: (op.And(s.b(2, 3), op.Not(s.b(3))), op.Where(s.b(2, 3), s.i(3), s.i(2, 1))),
    "casts": lambda op, s: (op.cast(s.f(30) * 4.0, "int32"), op.cast(s.i(3), "float32"), op.cast(s.b(3), "float32")),
    "bytes": lambda op, s: op.cast(s.feed(np.arange(250, 256, dtype="uint8")), "float32") * 0.5,
    "clips": lambda op, s: (op.Clip(s.f(9), 0.0, 0.5), op.Clip(s.f(9), -np.inf, 0.5), op.Clip(s.f(9), 0.25)),
    "integer bounds": lambda op, s: op.Max(op.Min(op.Max(s.i(30), -3), 5), 0),
    "crossed bounds": lambda op, s: op.Min(op.Max(s.f(6), 3.0), 1.0),
    "steep leak": lambda op, s: [op.Max(x := s.f(9), x * factor) for factor in (2.0, -2.0, 0.25)],
    "slopes": lambda op, s: (op.PRelu(s.f(1, 3, 4, 3), s.w(3, 1, 1)), op.PRelu(s.f(2, 3), s.w(3))),
    "softmax": lambda op, s: (op.Softmax(s.f(2, 3, 4), axis=0), op.Softmax(s.f(2, 3, 4, 2, 2), axis=3)),
    "reductions": lambda op, s: [
        each(s.f(4, 8, 6, 5), axes)
        for each in (op.ReduceSum, op.ReduceMean, op.ReduceMax, op.ReduceMin)
        for axes in ([0], [2, 3], [1, 3])
    ],
    "integer reductions": lambda op, s: [f(s.i(120, 9, high=90_000), [1]) for f in (op.ReduceSum, op.ReduceMax)],
    "scalars": lambda op, s: (
        op.Exp(op.ReduceMean(s.f(5), keepdims=0)) + op.Gather(x := s.f(5), op.ArgMax(x, keepdims=0))
    ),
    "ranking": lambda op, s: (*op.node("TopK", [s.f(2, 30), [3]], {"axis": 1}, 2), op.ArgMin(s.f(2, 3, 4), axis=1)),
    "split outputs": lambda op, s: op.node("Split", [s.i(2, 6), [2, 4]], {"axis": 1}, 2),
    "joins": lambda op, s: (op.Concat(s.i(2, 3), s.i(2, 1), axis=1), op.Concat(s.f(2, 3), s.w(1, 3), axis=0)),
    "slices": lambda op, s: (op.slice(s.f(2, 3, 4, 5, 6), 3, 1, 4, 2), op.slice(s.i(4, 9), 1, 1, 8)),
    "a swap of equal axes": lambda op, s: op.Transpose(s.f(3, 14, 3), perm=[2, 1, 0]),
    "rank 8": lambda op, s: op.Transpose(s.f(2, 2, 2, 2, 2, 2, 2, 3), perm=[7, 1, 0, 3, 2, 5, 4, 6]),
    "repeats": lambda op, s: (op.Tile(s.f(2, 3), [2, 3]), op.Expand(s.f(2, 1), [3, 2, 4])),
    "blocks": lambda op, s: (
        op.DepthToSpace(s.f(1, 8, 3, 3), blocksize=2),
        op.SpaceToDepth(s.f(1, 2, 4, 4), blocksize=2),
    ),
    "gathers": lambda op, s: (
        op.Gather(s.w(9, 3), s.index(9, 2, 2)),
        op.GatherElements(s.i(5, 3), s.index(3, 5, 2), axis=1),
        op.GatherND(s.f(2, 3, 2), op.cast(s.index(3, 2, 1), "int64"), batch_dims=1),
        op.ScatterElements(s.f(5, 3), s.index(5, 1, 3), s.f(1, 3)),
    ),
    "pads": lambda op, s: [
        op.Pad(s.f(2, 3, 4, 4), [0, 1, 1, 2, 0, 0, 1, 0], mode=m) for m in ("constant", "edge", "reflect")
    ],
    "products": lambda op, s: (s.f(2, 2, 3, 4) @ s.f(2, 2, 4, 5), s.f(4) @ s.f(4), s.f(2, 3, 4) @ s.w(4, 5)),
    "gemm": lambda op, s: op.Gemm(s.f(4, 3), s.f(4, 5), s.f(5), transA=1, alpha=0.5, beta=2.0),
    "convolutions": lambda op, s: (
        op.Conv(s.f(2, 4, 9), s.w(6, 2, 3), group=2, strides=[2], pads=[1, 0]),
        op.Conv(s.f(1, 4, 9, 9), s.w(6, 4, 3, 3), dilations=[2, 1], strides=[1, 2], pads=[3, 0, 0, 1]),
        op.Conv(s.f(1, 2, 5, 5, 5), s.w(3, 2, 3, 3, 3), s.w(3)),
    ),
    "padded strides": lambda op, s: op.Conv(
        op.Conv(s.f(1, 3, 9, 8), s.w(4, 3, 1, 1)) * s.f(1), s.w(2, 4, 1, 1), strides=[2, 2], pads=[0, 0, 1, 1]
    ),
    "strides after a split": lambda op, s: op.Conv(
        op.Mul(*op.node("Split", [s.f(1, 8, 8, 7), [4, 4]], {"axis": 1}, 2)), s.w(2, 4, 1, 1), strides=[2, 2]
    ),
    "masks before convolutions": lambda op, s: [
        op.Conv(s.f(1, 2, *size) * s.w(*size), s.w(4, 2, 3, 3), pads=[1] * 4) for size in ((3, 3), (1, 12))
    ],
    "an unaligned join of rows": lambda op, s: op.Conv(
        op.Concat(*(op.Conv(s.f(1, 3, 3, 3), s.w(4, 3, 3, 3), pads=[1] * 4) for _ in "ab"), axis=3), s.w(4, 4, 3, 3)
    ),
    "a pooled convolution in a batch": lambda op, s: op.MaxPool(
        op.Relu(op.Conv(s.f(2, 3, 16, 16), s.w(32, 3, 3, 3), pads=[1] * 4)), kernel_shape=[2, 2], strides=[2, 2]
    ),
    "a shuffle before a convolution": lambda op, s: op.Conv(
        op.Gather(s.f(1, 3, 4, 4), [1, 2, 0], axis=1), s.w(2, 3, 3, 3)
    ),
    "a sliced 1-D fork": lambda op, s: op.Concat(
        op.Conv(x := op.Relu(op.Conv(s.f(1, 12, 400), s.w(24, 12, 1))), s.w(4, 24, 1)),
        op.Conv(op.slice(x, 1, 0, 12), s.w(8, 12, 1)),
        axis=1,
    ),
    "a fork in a batch": lambda op, s: op.Concat(
        op.Conv(
            x := op.Relu(op.Conv(op.Relu(op.Conv(s.f(2, 3, 8, 8), s.w(4, 3, 1, 1))), s.w(4, 4, 1, 1))), s.w(2, 4, 1, 1)
        ),
        op.Conv(x, s.w(2, 4, 1, 1)),
        axis=1,
    ),
    "an odd mask before weights": lambda op, s: op.Where(
        s.w(3, 1, 3) > 0, 1.0, op.Conv(s.f(1, 4, 1, 3), s.w(3, 4, 1, 1))
    ),
    "many parts": lambda op, s: op.Concat(*(s.f(2) for _ in range(12)), axis=0),
    "transposed": lambda op, s: op.ConvTranspose(
        s.f(1, 4, 5, 5), s.w(4, 3, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1]
    ),
    "pools": lambda op, s: (
        op.MaxPool(s.f(1, 3, 8, 8), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        op.AveragePool(s.f(1, 3, 8, 8), kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
        op.MaxPool(s.f(1, 3, 4, 4, 4), kernel_shape=[2, 2, 2]),
        op.GlobalAveragePool(s.f(1, 3, 8)),
        op.GlobalMaxPool(s.f(2, 3, 4, 4)),
    ),
    "normalisations": lambda op, s: (
        op.LRN(s.f(1, 8, 4, 4), size=3, alpha=0.125, bias=2.0),
        op.BatchNormalization(s.f(2, 3, 4), s.w(3), s.w(3), s.w(3), s.w(3) ** 2 + 1),
    ),
    "resizes": lambda op, s: (
        op.Resize(s.f(1, 3, 4, 4), None, [1.0, 1.0, 2.0, 3.0], **NEAREST),
        op.Resize(s.f(1, 3, 4, 4), None, None, [1, 3, 7, 9], **CORNERS),
    ),
}

# Forms that the toolchain itself shows to be faulty: it refuses them, or its blob computes something else.
FAULTY = {
    "Sin": lambda op, s: op.Sin(s.f(3)),
    "integer Greater": lambda op, s: op.Greater(s.i(3), 2),
    "integer Tile": lambda op, s: op.Tile(s.i(2, 3), [2, 1]),
    "Or": lambda op, s: op.Or(s.b(3), s.b(3)),
    "rank-2 Pad": lambda op, s: op.Pad(s.f(2, 3), [1, 0, 0, 1]),
    "batch Pad": lambda op, s: op.Pad(s.f(2, 3, 4, 4), [1, 0, 0, 0, 0, 0, 0, 0]),
    "rank-5 MatMul": lambda op, s: s.f(2, 2, 2, 3, 4) @ s.f(2, 2, 2, 4, 3),
    "batch of constant vectors": lambda op, s: s.f(2, 1, 4) @ s.w(2, 4, 1),
    "reflected row": lambda op, s: op.Pad(s.f(1, 1, 1, 3), [0, 0, 0, 0, 0, 0, 0, 2], mode="reflect"),
    "run-time weights": lambda op, s: op.Conv(s.f(1, 2, 4, 4), s.f(3, 2, 3, 3)),
    "Conv3d without a bias": lambda op, s: op.Conv(s.f(1, 2, 4, 4, 4), s.w(3, 2, 3, 3, 3)),
    "dilated MaxPool": lambda op, s: op.MaxPool(s.f(1, 3, 8, 8), kernel_shape=[2, 2], dilations=[2, 2]),
    "PRelu on the last axis": lambda op, s: op.PRelu(s.f(2, 3, 4, 3), s.w(3)),
    "LRN with a fractional bias": lambda op, s: op.LRN(s.f(1, 8, 4, 4), size=5, alpha=0.125, bias=1.5),
    "narrow GatherElements": lambda op, s: op.GatherElements(s.f(5, 3), s.index(5, 2, 2)),
}

# Forms that compile, and whose faults only the plugin's source or a device shows.
UNSETTLED = {
    "Cast to bool": lambda op, s: op.cast(s.f(3), "bool"),
    "negative indices": lambda op, s: op.Gather(s.f(5), s.i(3)),
    "signed quotient": lambda op, s: s.i(3) / 2,
    "half_pixel": lambda op, s: op.Resize(s.f(1, 3, 4, 4), None, [1.0, 1.0, 2.0, 2.0], mode="linear"),
    "uncounted padding": lambda op, s: op.AveragePool(s.f(1, 3, 8, 8), kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    "negative slope": lambda op, s: op.LeakyRelu(s.f(3), alpha=-1.0),
    "broadcast batch": lambda op, s: s.f(2, 1, 3, 4) @ s.f(1, 2, 4, 5),
    "64-bit constant": lambda op, s: op.cast(s.i(3), "int64") + 2**40,
}


def obstacles(graph):
    return [found.reason for node in graph.nodes if (found := find_obstacle(node, MYRIAD, MYRIAD.opset))]


def compute(sketch, graph, folder):
    assert_same(compile_graph(graph, sketch.feeds, folder).outputs, sketch.run(), 2e-3)


@pytest.mark.parametrize("form", LEGAL)
def test_a_legal_form_compiles_to_what_it_means(form, tmp_path):
    sketch = Sketch(LEGAL[form])
    polished = MYRIAD.polish(sketch.graph, Journal())
    assert obstacles(sketch.graph) == obstacles(polished) == []
    assert_same(sketch.run(polished), sketch.run())
    compute(sketch, polished, tmp_path)


def test_every_operator_of_the_table_is_among_the_legal_forms():
    assert {op for form in LEGAL.values() for op in ops_of(Sketch(form).graph)} == set(OPERATORS)


@pytest.mark.parametrize("form", FAULTY)
def test_a_form_that_the_toolchain_gets_wrong_is_an_obstacle(form, tmp_path):
    sketch = Sketch(FAULTY[form])
    assert obstacles(sketch.graph)
    with pytest.raises((EdgeDeployError, AssertionError)):
        compute(sketch, sketch.graph, tmp_path)


@pytest.mark.parametrize("form", UNSETTLED)
def test_a_form_that_only_a_device_could_settle_is_an_obstacle(form):
    assert obstacles(Sketch(UNSETTLED[form]).graph)


def test_weights_that_would_take_a_stage_per_row_prefer_a_convolution():
    many, one = (Sketch(lambda op, s, n=rows: s.f(n, 8) @ s.w(8, 4)).graph.nodes[0] for rows in (128, 1))
    assert MYRIAD.preference(many)[0] == "matmul_as_conv"
    assert MYRIAD.preference(one) is None


def test_the_docs_list_each_operator_with_its_terms():
    page = (Path(__file__).parents[3] / "docs/myriad.md").read_text().split("## Operators")[1].split("\n## ")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in page.splitlines() if line.startswith("| ")]
    listed = {name: row[1:] for row in rows if len(row) == 3 for name in row[0].split(", ")}
    words = {"f": "float", "i": "integer", "b": "bool", "u": "uint8 input"}
    for name, support in OPERATORS.items():
        assert listed[name] == [", ".join(words[kind] for kind in support.kinds), support.terms]
