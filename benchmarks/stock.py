"""The stock route to a blob: Intel's `mo` command, then the compiler with its default settings."""

import os
from pathlib import Path

from edgedeploy_myriad.compiling import toolchain


def stock_variables():
    """The process environment for `stock_commands`."""
    return {**os.environ, **dict(toolchain.worker(Path(__file__)).env)}


def stock_commands(onnx, folder):
    """Two commands, which leave model.blob in `folder`."""
    mo = toolchain.MODEL_OPTIMIZER.ensure().with_name("mo")
    compiler = [toolchain.ENVIRONMENT.ensure(), Path(__file__).with_name("stock_worker.py")]
    return [
        [mo, "--input_model", onnx, "--data_type", "FP16", "--model_name", "model", "--output_dir", folder],
        [*compiler, folder / "model.xml", folder / "model.blob"],
    ]
