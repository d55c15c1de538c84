"""Takes a legal FP32 graph to FP16 or INT8, and repairs what that would break."""

from edgedeploy.precision.apply import apply_precision
from edgedeploy.precision.evidence import Evidence, Precise

__all__ = ["Evidence", "Precise", "apply_precision"]
