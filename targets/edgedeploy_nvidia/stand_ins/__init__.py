"""Runs a TensorRT application with no GPU and no camera, for `edgedeploy simulate`. It imports nothing of edgedeploy.

The CUDA driver, TensorRT's runtime and OpenCV's cameras have stand-ins. All suit Python 3.6.
"""
