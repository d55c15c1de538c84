import json

import numpy as np
import onnx
import pytest

from edgedeploy import EdgeDeployError
from edgedeploy.graph.load import load
from edgedeploy_trt import backend
from edgedeploy_trt.operators import parsed_ops
from edgedeploy_trt.options import Options, parse_version
from tests.support.models import Const, assert_same, normal, reference, single_node
from tests.support.nvidia import build_model
from tests.support.projects import by_ort, parse

IMAGE, MATRIX = normal(1, 2, 6, 6), normal(3, 4)
INTEGERS = np.arange(-6, 6, dtype="int32").reshape(3, 4)
FLAGS = INTEGERS > 0
DOUBLE = Const([1.0, 1.0, 2.0, 2.0])


def obstacle(version, model):
    (node,) = load(model).nodes
    return backend.capabilities(Options(tensorrt=version)).obstacle(node)


def form(op, *operands, **attrs):
    return single_node(op, *operands, opset=attrs.pop("opset", 22), **attrs)


def test_the_operator_names_are_those_of_each_parser(shared):
    for version, names in json.loads((shared / "facts" / "tensorrt-ops.json").read_text()).items():
        assert parsed_ops(parse_version(version)) == set(names), version


def test_the_opset_ceilings_are_the_parsers():
    documented = {"7.1": 11, "8.0": 13, "8.2": 13, "8.5": 17, "8.6": 17, "10.3": 20, "10.13": 21, "10.16": 24, "11": 24}
    assert {version: backend.capabilities(Options(tensorrt=version)).opset for version in documented} == documented


# Each was read in the parser of that release.
VOLUME = normal(1, 2, 3, 3, 3)
MISREAD = {
    "a reversal to the first element": ("7.1", "8.0", form("Slice", MATRIX, *map(Const, ([-1], [-5], [1], [-1])))),
    "transA": ("8.0", "8.2", form("Gemm", MATRIX, Const(normal(3, 2)), Const(normal(2)), transA=1)),
    "no bias": ("8.0", "8.2", form("Gemm", MATRIX, Const(normal(4, 2)))),
    "integer Sign": ("8.6", "10.3", form("Sign", INTEGERS)),
    "uneven average": ("8.4", "8.5", form("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 0, 0, 2])),
    "uneven volume": (
        "8.2",
        "8.5",
        form("ConvTranspose", VOLUME, Const(normal(2, 2, 2, 2, 2)), pads=[0, 0, 0, 1, 1, 1]),
    ),
    "Trilu of rank 4": ("8.5", "8.6", form("Trilu", IMAGE)),
}


@pytest.mark.parametrize("name", MISREAD)
def test_a_form_that_an_old_parser_misreads_is_rewritten_for_it(name, tmp_path):
    last_without, first_with, (model, feeds) = MISREAD[name]
    assert obstacle(last_without, model) and not obstacle(first_with, model)
    built = build_model(tmp_path, model, "jetson-xavier", tensorrt=last_without, precision="fp32")
    assert [each.node for each in built.manifest.rewrites if each.step == "legalise"] == ["node"]
    assert_same(built.run(feeds), reference(model, feeds))


def test_layer_normalization_gets_a_bias(tmp_path):
    built = build_model(tmp_path, form("LayerNormalization", MATRIX, Const(normal(4)))[0], "jetson-orin")
    (node,) = onnx.load(built.folder / "model.onnx").graph.node
    assert (node.op_type, len(node.input)) == ("LayerNormalization", 3)


@pytest.mark.parametrize(("scaling", "factor"), [("Mul", 2.0), ("Mul", 0.5), ("Div", 3.0), ("Mul", 1.5)])
@pytest.mark.parametrize("rounding", ["Floor", "Ceil"])
def test_sizes_that_are_computed_in_floats_become_integers_for_8_2(scaling, factor, rounding, tmp_path):
    model = parse(
        f"""net (float[1, 2, h, w] x) => (float[1, 2, a, b] y) <int64[2] kept = {{1, 2}}, int64[2] axes = {{2, 3}}> {{
            shape = Shape(x)
            space = Gather(shape, axes)
            real = Cast<to = 1>(space)
            scaled = {scaling}(real, factor)
            rounded = {rounding}(scaled)
            whole = Cast<to = 7>(rounded)
            sizes = Concat<axis = 0>(kept, whole)
            y = Resize<mode = "linear">(x, , , sizes)
        }}""",
        opset=13,
        weights={"factor": np.float32(factor)},
    )
    sizes = {"min": 6, "opt": 8, "max": 20}
    built = build_model(tmp_path, model, "jetson-nano", precision="fp32", **{"inputs.x.shape": [1, 2, sizes, sizes]})
    ops = {node.op_type for node in onnx.load(built.folder / "model.onnx").graph.node}
    assert "Resize" in ops and not ops & {"Floor", "Ceil"} and not built.manifest.host_ops
    feed = {"x": normal(1, 2, 7, 17)}
    assert_same(built.run(feed), by_ort(model, feed))


@pytest.mark.parametrize(
    ("last_without", "first_with", "model"),
    [
        ("7.1", "8.2", form("Pad", IMAGE, Const([0, 0, 1, 1, 0, 0, 1, 1]), mode="reflect")),
        ("7.1", "8.2", form("Pad", IMAGE, Const([0, 1, 0, 0, 0, 1, 0, 0]))),
        ("7.1", "8.2", form("Resize", IMAGE, None, DOUBLE, mode="linear", coordinate_transformation_mode="asymmetric")),
        ("7.1", "8.2", form("Concat", FLAGS, ~FLAGS, axis=0)),
        ("7.1", "8.2", form("Clip", INTEGERS, Const(0, "int32"), Const(3, "int32"))),
        ("8.2", "8.5", form("Resize", IMAGE, None, DOUBLE, mode="cubic")),
        ("8.2", "8.5", form("TopK", MATRIX, Const([2]), largest=0, outputs=2)),  # earlier parsers ignore `largest`
        ("8.2", "8.5", form("Cast", np.uint8([1, 2]), to=1)),
        ("8.5", "8.6", form("TopK", INTEGERS, Const([2]), outputs=2)),
        ("8.5", "8.6", form("LayerNormalization", MATRIX, Const(normal(4)))),
        ("8.6", "10.3", form("Add", INTEGERS.astype("int64"), Const(2**40))),
    ],
)
def test_a_form_is_legal_from_the_version_that_computes_it(last_without, first_with, model):
    assert obstacle(last_without, model[0]).startswith(f"TensorRT {last_without} ")
    assert obstacle(first_with, model[0]) is None


# What TensorRT-RTX itself refuses: the table must know, and a rule must get round it.
REFUSED = {
    "dilated pool": form("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 2]),
    "antialias": form("Resize", IMAGE, None, Const([1.0, 1.0, 0.5, 0.5]), mode="linear", antialias=1),
    "integer MatMul": form("MatMul", INTEGERS, INTEGERS.T.copy()),
    "strided and dilated": form(
        "ConvTranspose", IMAGE, Const(normal(2, 2, 2, 2)), strides=[2, 2], dilations=[2, 2], pads=[1, 1, 0, 0]
    ),
    "statistics": form("LayerNormalization", MATRIX, Const(normal(4)), outputs=3),
}
# The edges of what the table allows.
ACCEPTED = {
    "largest K": form("TopK", normal(1, 5000), Const([3840]), outputs=2),
    "integer TopK": form("TopK", INTEGERS, Const([2]), outputs=2),
    "integer sum": form("ReduceSum", INTEGERS, Const([1])),
    "integer Mod": form("Mod", INTEGERS, Const(5, "int32")),
    "bool Where": form("Where", FLAGS, ~FLAGS, FLAGS[::-1].copy()),
    "bool Gather": form("Gather", FLAGS, Const([2, 0])),
    "rank 8": form("Transpose", normal(*[2] * 8)),
    "volume pool": form("AveragePool", normal(1, 2, 4, 4, 4), kernel_shape=[2, 2, 2], pads=[0, 0, 0, 1, 1, 1]),
    "run-time weights": form("Conv", IMAGE, normal(3, 2, 3, 3), normal(3)),
    "cubic": form("Resize", IMAGE, None, DOUBLE, mode="cubic"),
    "reflect": form("Pad", IMAGE, Const([0, 1, 2, 2, 0, 1, 2, 2]), mode="reflect"),
    "einsum": form("Einsum", MATRIX, normal(4, 2), equation="ij,jk->ki"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_the_real_builder_refuses_is_an_obstacle_and_is_repaired(name, tmp_path, monkeypatch):
    model, feeds = REFUSED[name]
    assert obstacle("rtx", model)
    with monkeypatch.context() as patch, pytest.raises(EdgeDeployError, match="compile-failed"):
        patch.setattr("edgedeploy_trt.capabilities.TensorRtCapabilities.obstacle", lambda self, node: None)
        build_model(tmp_path, model, "rtx", precision="fp32")
    built = build_model(tmp_path, model, "rtx", precision="fp32")
    assert_same(built.run(feeds), reference(model, feeds), 1e-4)


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_the_table_allows_the_real_builder_builds(name, tmp_path):
    model, _ = ACCEPTED[name]
    assert obstacle("rtx", model) is None
    built = build_model(tmp_path, model, "rtx", precision="fp32")
    assert built.artifact.read_bytes()[1:4] == b"trt"
    assert not [each for each in built.manifest.rewrites if each.step == "legalise"]
