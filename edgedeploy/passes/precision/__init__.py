"""Takes a legal FP32 graph to FP16 or INT8, and repairs what that would break."""

from edgedeploy.passes.precision.apply import apply_precision
from edgedeploy.passes.precision.evidence import Evidence, PrecisionResult

__all__ = ["Evidence", "PrecisionResult", "apply_precision"]
