"""Defines operators outside the ONNX standard."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from edgedeploy.graph.core import CustomOp


def load_custom_ops(files: Sequence[Path]) -> dict[str, CustomOp]:
    try:
        from edgedeploy.detection.ops import BUILT_IN
    except ImportError:
        return {}
    return dict(BUILT_IN)
