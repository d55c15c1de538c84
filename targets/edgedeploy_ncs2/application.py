"""An application for a computer with a Neural Compute Stick 2."""

from __future__ import annotations

import shutil
from pathlib import Path

from edgedeploy.packaging.app import Platform, hosted_application
from edgedeploy.runtime.build import Build
from edgedeploy_myriad.compiling import toolchain
from edgedeploy_myriad.devices.udev import SETUP

# As `toolchain` assembles it.
_INSTALL = """\
It needs Linux x86-64 and Python 3.9. OpenVINO's wheel lacks the stick's plugin and firmware, so they come from another
of Intel's:

    python3.9 -m venv .venv && . .venv/bin/activate
    python3 -m pip install -r requirements.txt
    python3 -m pip install --no-deps openvino-tensorflow==2.1.0 libusb-package
    site=.venv/lib/python3.9/site-packages
    cp $site/openvino_tensorflow/libopenvino_intel_myriad_plugin.so $site/openvino/libs/
    cp $site/openvino_tensorflow/usb-ma2x8x.mvcmd $site/openvino/libs/
    cp $site/libusb_package/libusb-1.0.so $site/openvino/libs/libusb-1.0.so.0

In each shell that runs it:

    . .venv/bin/activate && export LD_LIBRARY_PATH="$PWD/.venv/lib/python3.9/site-packages/openvino/libs\""""

PLATFORM = Platform(
    title="a Neural Compute Stick 2",
    requirements=[f"openvino=={toolchain.VERSION}", "numpy==1.19.5", "opencv-python<4.11"],
    setup=f"{_INSTALL}\n\n{SETUP}",
    address="the stick's place on USB, such as 1.2-ma2480; by default, the first",
)


def package(build: Build, out: Path) -> None:
    with hosted_application(build, out, Path(__file__).with_name("app_device.py"), PLATFORM) as folder:
        shutil.copyfile(build.folder / "model.blob", folder / "model.blob")
