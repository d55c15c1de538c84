"""A Python with PyTorch's CPU build, as a user would have beside edgedeploy. It is made once, and kept."""

import functools
import os
import shutil
import subprocess
import sys

from filelock import FileLock

from edgedeploy.support.paths import environments_root
from tests.support.nvidia import needs

VERSION = "{}.{}".format(*sys.version_info)  # ours, so that it can also import edgedeploy
FROM_CONDA = [f"python={VERSION}", "pytorch=2.13.0=cpu_generic*", "torchvision=0.28.0=cpu*", "pip"]
FROM_PIP = ["transformers==5.27.1", "timm==1.0.32", "onnxscript==0.7.2"]
FOR_ULTRALYTICS = ["opencv-python-headless", "psutil", "requests", "matplotlib"]  # its own list wants a display


@functools.cache
def with_pytorch():
    folder = environments_root() / f"tests-pytorch2.13-{VERSION}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    python = folder / "bin/python"
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            create = [needs(shutil.which("micromamba"), "micromamba"), "create", "--yes", "--quiet", "--prefix", folder]
            subprocess.run([*create, "--channel", "conda-forge", *FROM_CONDA], check=True)
            for packages in ([*FROM_PIP, *FOR_ULTRALYTICS], ["--no-deps", "ultralytics==8.4.190"]):
                subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
            (folder / "ready").touch()
    return os.fspath(python)
