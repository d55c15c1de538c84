"""Generates TensorRT plugins around the CUDA launchers of custom operators."""

from edgedeploy_trt.plugins.generate import runs_natively, write_sources

__all__ = ["runs_natively", "write_sources"]
