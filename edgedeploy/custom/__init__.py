"""Defines operators outside the ONNX standard: their shapes, their meaning, and how a device runs them."""

from edgedeploy.custom.definition import Launcher, define
from edgedeploy.custom.loading import launcher_files, load_custom_ops

__all__ = ["Launcher", "define", "launcher_files", "load_custom_ops"]
