"""The TensorRT backend: engines for TensorRT 7.1 to 11 and TensorRT-RTX, and bundles that build them on a Jetson."""

from edgedeploy_trt._backend import TensorRt

backend = TensorRt()

__all__ = ["backend"]
