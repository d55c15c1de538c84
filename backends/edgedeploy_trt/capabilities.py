"""What each TensorRT computes correctly."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import BOOL, FLOAT, INT32, INT64, Node
from edgedeploy.graph.core import DType
from edgedeploy.lowering.capabilities import Capabilities
from edgedeploy_trt.library import library_name
from edgedeploy_trt.operators import RTX_PARSER, highest_opset, parsed_ops
from edgedeploy_trt.options import Options, Version


def is_typed(version: Version | None) -> bool:
    """The precision flags are deprecated from 10.12, and gone in 11."""
    return version is None or version >= (10, 12)


class TensorRtCapabilities(Capabilities):
    def __init__(self, version: Version | None, options: Options) -> None:
        self.version = version or RTX_PARSER
        self.name = library_name(version)
        self.opset = highest_opset(self.version)
        self.ranges = True
        self.typed = is_typed(version)

    def obstacle(self, node: Node) -> str | None:
        return None if node.op in parsed_ops(self.version) else f"{self.name} has no {node.op}"

    def port_type(self, dtype: DType, *, is_input: bool) -> DType:
        if dtype == BOOL:
            return dtype
        if dtype == np.uint8 and is_input:
            return dtype if self.version >= (8, 5) else FLOAT
        if dtype.kind in "iu":
            return INT64 if self.version >= (10, 0) and not np.can_cast(dtype, INT32) else INT32
        return FLOAT
