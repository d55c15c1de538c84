"""Small ONNX models, and their results by ONNX's own reference."""

import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgedeploy.graph.schemas import NEWEST


class Const:
    """Marks an operand as an initializer. Plain arrays are fed at run time."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)
        if dtype is None and self.array.dtype == np.float64:
            self.array = self.array.astype("float32")


def normal(*shape, seed=0, scale=1.0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * scale, "float32")


def make_model(nodes, feeds, outputs, weights=None, opset=NEWEST):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], initializers)
    domains = sorted({node.domain for node in nodes} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=10))


def single_node(op, *operands, outputs=1, opset=NEWEST, **attrs):
    """A model of one node named 'node', and its feeds."""
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    given = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    feeds = {name: np.asarray(operand) for name, operand in given.items() if not isinstance(operand, Const)}
    weights = {name: operand.array for name, operand in given.items() if isinstance(operand, Const)}
    results = [f"y{index}" for index in range(outputs)]
    domain, _, name = op.rpartition("::")
    node = helper.make_node(name, names, results, name="node", domain=domain, **attrs)
    return make_model([node], feeds, results, weights, opset), feeds


def reference(model, feeds):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        results = ReferenceEvaluator(model).run(None, feeds)
    return {port.name: np.asarray(result) for port, result in zip(model.graph.output, results, strict=True)}


def assert_same(got, expected, error=1e-5):
    """Integers must be equal. Floats are held, each, to `error` times the largest expected magnitude (at least 1)."""
    for name, want in expected.items():
        assert got[name].shape == want.shape, name
        if want.dtype.kind == "f":
            largest = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(got[name], want, rtol=0, atol=error * largest, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name)
