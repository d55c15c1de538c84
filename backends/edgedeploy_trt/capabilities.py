"""What each TensorRT computes correctly."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import BOOL, FLOAT, INT32, INT64, Axis, Graph, Node, Value
from edgedeploy.graph.core import DType
from edgedeploy.passes.capabilities import Advice, Capabilities
from edgedeploy.support.journal import Journal
from edgedeploy_trt.compiler_workarounds import unfused_sum, with_zero_biases
from edgedeploy_trt.dla import why_on_the_gpu
from edgedeploy_trt.element_types import NATIVE_INT64, UINT8_INPUTS, has_int64, type_obstacle
from edgedeploy_trt.library import library_name
from edgedeploy_trt.operator_limits import CHECKS
from edgedeploy_trt.operators import RTX_PARSER, highest_opset, parsed_ops
from edgedeploy_trt.options import Options, Version
from edgedeploy_trt.shape_tensors import shape_tensor_obstacle

LARGEST_RANK = 8
LARGEST_TENSOR = 2**31 - 1  # elements
SMS_WITHOUT_INT8 = (53, 62)


def is_typed(version: Version | None) -> bool:
    """The precision flags are deprecated from 10.12, and gone in 11."""
    return version is None or version >= (10, 12)


def _refused_precisions(version: Version, options: Options) -> dict[str, str]:
    if options.dla_core is not None:
        return {"fp32": "the DLA has no FP32", "int8": "the DLA does not take INT8 as Q/DQ nodes"}
    if options.sm in SMS_WITHOUT_INT8:
        return {"int8": f"the GPUs of the Jetson Nano, TX1 and TX2 (SM {options.sm}) have no fast INT8"}
    return {"int8": "TensorRT takes INT8 as Q/DQ nodes only from 8.0"} if version < (8, 0) else {}


def _sized_by_data(values: Sequence[Value]) -> bool:
    return any(isinstance(size, Axis) and size.from_data for value in values for size in value.dims)


class TensorRtCapabilities(Capabilities):
    """`version` is None for TensorRT-RTX."""

    advice = Advice(
        for_large_nms="; TensorRT from 8.5 has NMS itself",
        for_int8="use TensorRT 8 or newer with no lower opset: in the recipe",
    )

    def __init__(self, version: Version | None, options: Options) -> None:
        from edgedeploy_trt.nms_plugins import nms_support

        self._is_rtx = version is None
        self._version = version or RTX_PARSER
        self._dla_sm = None if options.dla_core is None else options.sm
        self._has_libraries = bool(options.plugin_libraries)
        self._takes_uint8 = options.uint8_inputs and not options.nvinfer and self._version >= UINT8_INPUTS
        self.name = library_name(version)
        self.opset = highest_opset(self._version)
        self.refused_precisions = _refused_precisions(self._version, options)
        self.ranges = options.dla_core is None  # the DLA takes only fixed shapes
        self.data_dependent_shapes = version is not None and version >= (8, 5) and not options.nvinfer
        self.outputs_start_with_batch = options.nvinfer
        self.has_int64 = has_int64(version)
        self.typed = is_typed(version)
        self.nms = nms_support(version, options.sm)
        if not self.data_dependent_shapes:
            self.nms = dataclasses.replace(self.nms, native_candidates=None)

    def obstacle(self, node: Node) -> str | None:
        reason = self._plugin_obstacle(node) if node.custom else self._standard_obstacle(node)
        return reason and f"{self.name} {reason}"

    def _plugin_obstacle(self, node: Node) -> str | None:
        from edgedeploy_trt.plugins import runs_natively

        assert node.custom
        if self._is_rtx:
            return "takes no plugins"
        if any(plugin.op.name == node.custom.name for plugin in self.nms.plugins) or runs_natively(node):
            return None
        # A library that is already built serves the operators that have no other way to run.
        if self._has_libraries and node.custom.decompose is None:
            return None
        return f"has no plugin for {node.custom.name} with these types"

    def _standard_obstacle(self, node: Node) -> str | None:
        if node.op not in parsed_ops(self._version):
            return f"has no {node.op}"
        for value in (*node.inputs, *node.outputs):
            if value.rank > LARGEST_RANK or (value.is_static and value.size > LARGEST_TENSOR):
                return f"takes tensors of at most {LARGEST_RANK} axes and 2^31 elements"
        if node.op == "NonMaxSuppression":
            native = self.nms.native_candidates and all(value.const is not None for value in node.inputs[2:])
            return None if native else "has no NonMaxSuppression that gives ONNX's result here"
        if node.op != "NonZero" and _sized_by_data(node.outputs) and not _sized_by_data(node.inputs):
            return "takes sizes from shapes, and from a tensor's values only in NonZero and NonMaxSuppression"
        check = CHECKS.get(node.op)
        reason = type_obstacle(node, self._version) or (check(node, self._version) if check else None)
        return reason or shape_tensor_obstacle(node, self._version)

    def fallback(self, node: Node) -> str | None:
        reason = self._dla_sm and why_on_the_gpu(node, self._dla_sm)
        return f"it runs on the GPU, since {reason}" if reason else None

    def polish(self, graph: Graph, journal: Journal) -> Graph:
        return with_zero_biases(graph)

    def respell_typed(self, node: Node) -> Node:
        return unfused_sum(node) if node.op == "Add" and node.output.dtype == FLOAT else node

    def port_type(self, dtype: DType, *, is_input: bool) -> DType:
        if dtype == BOOL:
            return dtype
        if dtype == np.uint8 and is_input:
            return dtype if self._takes_uint8 else FLOAT
        if dtype.kind in "iu":
            return INT64 if self._version >= NATIVE_INT64 and not np.can_cast(dtype, INT32) else INT32
        return FLOAT
