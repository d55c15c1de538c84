"""OpenVINO 2022.1 with its Myriad plugin, in a pinned environment."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from pathlib import Path

from edgedeploy.support.errors import MissingError
from edgedeploy.support.workers import Worker
from edgedeploy.support.workers.environments import Environment

VERSION = "2022.1.0"
OLDEST_GLIBC = (2, 27)  # of the openvino wheel
_LIBRARIES = "openvino/libs"


def _assemble(packages: Path) -> None:
    """Puts the Myriad plugin, the stick's firmware and libusb beside the runtime, and drops what nothing loads."""
    libraries, donor = packages / _LIBRARIES, packages / "openvino_tensorflow"
    for name in ("libopenvino_intel_myriad_plugin.so", "usb-ma2x8x.mvcmd"):
        (donor / name).replace(libraries / name)
    shutil.copy(packages / "libusb_package/libusb-1.0.so", libraries / "libusb-1.0.so.0")
    shutil.rmtree(donor)
    for name in ("libopenvino_intel_gpu_plugin.so", "cache.json"):
        (libraries / name).unlink()


ENVIRONMENT = Environment("openvino", "OpenVINO 2022.1", ("3.9",), Path(__file__).with_name("openvino.txt"), _assemble)
MODEL_OPTIMIZER = Environment("mo", "Model Optimizer", ("3.9",), Path(__file__).with_name("model_optimizer.txt"))


def unsupported_host() -> MissingError | None:
    """Why Intel's wheels cannot run on this machine, if they cannot."""
    host = f"{platform.system()} {platform.machine()}"
    if sys.platform == "linux" and platform.machine() == "x86_64":
        library, version = platform.libc_ver()
        if library == "glibc" and tuple(map(int, version.split(".")[:2])) >= OLDEST_GLIBC:
            return None
        host += f" with {f'{library} {version}' if library else 'another C library'}"
    return MissingError(
        "unsupported-host",
        f"the Myriad X compiler needs Linux x86-64 with glibc 2.27 or newer, and this is {host}",
        "build on such a machine (WSL and containers work); or run `edgedeploy serve` on one, and add "
        "--set targets.myriad.compiler=blobconverter --set targets.myriad.blobconverter_url=http://TOKEN:@HOST:8080",
    )


def worker(script: Path) -> Worker:
    """A worker in which `script` can import openvino, with the MYRIAD device. The first use sets it up."""
    if refusal := unsupported_host():
        raise refusal
    # First in the path, so that libusb is found, and another OpenVINO's setupvars.sh cannot mix its libraries in.
    paths = [str(ENVIRONMENT.folder / "lib/python3.9/site-packages" / _LIBRARIES), os.environ.get("LD_LIBRARY_PATH")]
    return ENVIRONMENT.worker(script, {"LD_LIBRARY_PATH": ":".join(filter(None, paths)), "OPENBLAS_NUM_THREADS": "1"})
