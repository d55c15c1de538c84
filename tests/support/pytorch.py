"""A Python with PyTorch's CPU build, as a user would have beside edgedeploy. It is made once, and kept."""

import functools
import os
import sys

from tests.support.environments import conda_environment

VERSION = "{}.{}".format(*sys.version_info)  # ours, so that it can also import edgedeploy
FROM_CONDA = [f"python={VERSION}", "pytorch=2.13.0=cpu_generic*", "torchvision=0.28.0=cpu*"]
FROM_PIP = ["transformers==5.27.1", "timm==1.0.32", "onnxscript==0.7.2"]
FOR_ULTRALYTICS = ["opencv-python-headless", "psutil", "requests", "matplotlib"]  # its own list wants a display


@functools.cache
def with_pytorch():
    from_pip = [*FROM_PIP, *FOR_ULTRALYTICS], ["--no-deps", "ultralytics==8.4.190"]
    python = conda_environment(f"pytorch2.13-{VERSION}", FROM_CONDA, *from_pip) / "bin/python"
    return os.fspath(python)
