"""What Myriad X runs correctly, as the legaliser asks it."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import BOOL, FLOAT, INT32, INT64, Graph, Node
from edgedeploy.graph.core import DType
from edgedeploy.passes.capabilities import Advice, Capabilities, NmsSupport
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.artifact.blob import MAX_RANK
from edgedeploy_myriad.lowering.detection_output import DETECTION_OUTPUT
from edgedeploy_myriad.lowering.nms_stage import SURVIVORS
from edgedeploy_myriad.lowering.operators import OPERATORS
from edgedeploy_myriad.polish import polish
from edgedeploy_myriad.workarounds.at_export import for_compiler

UINT8: DType = np.dtype("uint8")
_TYPES = (FLOAT, INT32, INT64, BOOL)  # the compiler makes these FP16 and int32
_INTEGERS = np.iinfo(INT32)


class MyriadCapabilities(Capabilities):
    name = "Myriad X"
    opset = 15  # the reader takes any newer opset for 15, with only a warning
    refused_precisions = {  # noqa: RUF012
        "fp32": "it computes only in FP16",
        "int8": "it computes only in FP16, and its compiler has no INT8 stages",
    }
    has_fp32 = False
    has_int64 = False
    weight_headroom = 512.0
    nms = NmsSupport(detection_output=DETECTION_OUTPUT, stage=SURVIVORS, convolved_rows=4000, slow_link=True)
    advice = Advice(for_large_nms="; TensorRT from 8.5 has NMS itself", for_fp32="build for TensorRT, which has FP32")

    def obstacle(self, node: Node) -> str | None:
        if node.custom in (DETECTION_OUTPUT, SURVIVORS):
            return None
        support = OPERATORS.get(node.op)
        if support is None:
            return f"Myriad X has no {node.op.rpartition('::')[2]}"
        data = node.inputs[support.data]
        if data.dtype.kind not in support.kinds:
            return f"Myriad X has no {node.op} of {data.dtype}"
        if any(value.const is None for value in node.operands[support.settings :] if value):
            return f"Myriad X needs every input of {node.op} but the first to be a constant"
        for value in (*filter(None, node.operands[: support.settings]), *node.outputs):
            if value.dtype not in _TYPES and not (value.dtype == UINT8 and value.node is None and node.op == "Cast"):
                return f"Myriad X has no {value.dtype} tensors"
            if value.rank > MAX_RANK:
                return f"Myriad X takes tensors to rank {MAX_RANK}, and this one has rank {value.rank}"
            if value.size == 0:
                return "Myriad X has no empty tensors"
            wide = value.dtype == INT64 and value.const is not None
            if wide and not _INTEGERS.min <= value.array.min() <= value.array.max() <= _INTEGERS.max:
                return "Myriad X has 32-bit integers, and a constant does not fit them"
        return next(support.faults(node), None) if support.faults else None

    def preference(self, node: Node) -> tuple[str, str] | None:
        if node.op in ("MatMul", "Gemm") and node.inputs[1].const is not None and node.inputs[1].rank == 2:
            rows = node.output.size // node.output.shape[-1]
            if rows > 1:
                return "matmul_as_conv", f"Myriad X would run a stage for each of its {rows:,} rows"
        return None

    def port_type(self, dtype: DType, *, is_input: bool) -> DType:
        if dtype == UINT8 and is_input:
            return dtype
        return INT32 if dtype.kind in "iub" else FLOAT

    def for_export(self, graph: Graph) -> Graph:
        return for_compiler(graph)

    def polish(self, graph: Graph, journal: Journal) -> Graph:
        return polish(graph, journal)
