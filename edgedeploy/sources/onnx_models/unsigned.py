"""Keeps ONNX Runtime's integer products exact on every CPU.

With AVX2 and no VNNI, it adds pairs of uint8 x int8 products in 16 bits, which saturate. Its uint8 x uint8 kernels are
exact, and adding 128 to the weights and to their zero point changes no result.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgedeploy.graph.core import DType
from edgedeploy.graph.schemas import numpy_type

# operator: the positions of the activation's zero point, the weights, and the weights' zero point
_PRODUCTS = {
    "MatMulInteger": (2, 1, 3),
    "QGemm": (2, 3, 5),
    "QLinearConv": (2, 3, 5),
    "QLinearMatMul": (2, 3, 5),
}
_PREFIX = "edgedeploy.unsigned/"


def with_unsigned_weights(graph: onnx.GraphProto, input_types: Mapping[str, DType]) -> None:
    types = {each.name: numpy_type(each.data_type) for each in graph.initializer} | dict(input_types)
    nodes: list[onnx.NodeProto] = []

    def constant(array: np.generic) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(array), f"{_PREFIX}c{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def made(op: str, *inputs: str, **attributes: int) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{_PREFIX}{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def shifted(name: str) -> str:
        wide = made("Add", made("Cast", name, to=TensorProto.INT32), constant(np.int32(128)))
        return made("Cast", wide, to=TensorProto.UINT8)

    changed = False
    for node in graph.node:
        if places := _PRODUCTS.get(node.op_type):
            given = [*node.input, *[""] * (places[2] + 1 - len(node.input))]
            activation_zero, weights, zero = (given[place] for place in places)
            signed = [types.get(name) == np.int8 for name in (given[0], activation_zero, weights)]
            if signed == [False, False, True]:
                given[places[1]] = shifted(weights)
                given[places[2]] = shifted(zero) if zero else constant(np.uint8(128))
                node.input[:], changed = given, True
        nodes.append(node)
    if changed:
        graph.ClearField("node")
        graph.node.extend(nodes)
