"""Intel's own tools, to make sources and answers with."""

import subprocess
from pathlib import Path

from edgedeploy_myriad.compiling import toolchain


def run_zoo(name, folder):
    script = Path(__file__).with_name(f"{name}_zoo.py")
    subprocess.run([toolchain.MODEL_OPTIMIZER.ensure(), "-I", script, folder], check=True)
    return folder


def model_optimizer(model, folder, *flags):
    command = [toolchain.MODEL_OPTIMIZER.ensure().with_name("mo"), "--input_model", model, "--output_dir", folder]
    done = subprocess.run([*command, "--model_name", "model", *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "model.xml"
