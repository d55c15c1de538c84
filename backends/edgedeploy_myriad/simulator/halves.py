"""Converts between FP16 and FP32. ONNX Runtime uses the CPU's own instructions for that, and NumPy does not."""

from __future__ import annotations

from functools import cache

import numpy as np
from onnx import helper

from edgedeploy.graph import ort
from edgedeploy.graph.core import Array

WORTH_A_CALL = 1 << 13  # elements
_FLOATS = {np.dtype("float16"), np.dtype("float32")}


@cache
def _cast(source: np.dtype[np.generic], result: np.dtype[np.generic]) -> ort.Session:
    old, new = (helper.np_dtype_to_tensor_dtype(each) for each in (source, result))
    x, y = helper.make_tensor_value_info("x", old, None), helper.make_tensor_value_info("y", new, None)
    graph = helper.make_graph([helper.make_node("Cast", ["x"], ["y"], to=new)], "cast", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return ort.Session(model.SerializeToString(), threads=1)


def converted(array: Array, dtype: np.dtype[np.generic]) -> Array:
    """As `astype`, which rounds to the nearest."""
    if array.size < WORTH_A_CALL or {array.dtype, dtype} != _FLOATS:
        return array.astype(dtype)
    return _cast(array.dtype, dtype).run({"x": np.ascontiguousarray(array)})[0]
