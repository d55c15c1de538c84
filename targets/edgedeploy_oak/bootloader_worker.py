"""Reads and writes a camera's application slot with depthai 2.

Nothing here may write a bootloader. With each application, the SDK itself rewrites the bootloader's settings, to say
which memory holds it.
"""

# depthai 3 lacks these calls. The tests check this file against depthai 2's own stubs.
# mypy: disable-error-code=attr-defined

import time
from typing import Any, Callable, Dict, SupportsFloat

import depthai as dai

Bootloader = dai.DeviceBootloader
RETRY_SECONDS = 0.5


def _open(device: str, seconds: float) -> Bootloader:
    """A camera restarts whenever its bootloader is closed, and depthai 2 searches only once."""
    end = time.monotonic() + seconds
    while True:
        try:
            return Bootloader(dai.DeviceInfo(device), allowFlashingBootloader=False)
        except RuntimeError:
            if time.monotonic() >= end:
                raise
            time.sleep(RETRY_SECONDS)


def _application(bootloader: Bootloader) -> str:
    found = bootloader.readApplicationInfo(Bootloader.Memory.AUTO)
    return found.applicationName if found.hasApplication else ""


def survey(device: str, oldest: str, seconds: float) -> Dict[str, Any]:
    """Bootloaders before `oldest` cannot answer questions about their memory."""
    with _open(device, seconds) as bootloader:
        version = bootloader.getFlashedVersion()
        network = bootloader.getType() == Bootloader.Type.NETWORK
        facts: Dict[str, Any] = {"network": network, "version": version.toStringSemver() if version else None}
        facts["recent"] = version is not None and not version.getSemver() < dai.Version(oldest)
        if facts["recent"]:
            # As the SDK chooses when it writes: eMMC where a network bootloader finds one, and otherwise flash.
            memory = bootloader.getMemoryInfo(Bootloader.Memory.EMMC) if network else None
            if memory is None or not memory.available:
                memory = bootloader.getMemoryInfo(Bootloader.Memory.FLASH)
            facts["size"] = memory.size if memory.available else 0
            facts["application"] = _application(bootloader) if memory.available else ""
        return facts


def write(device: str, path: str, seconds: float, progress: Callable[[float], None]) -> Dict[str, Any]:
    def report(fraction: SupportsFloat) -> None:
        progress(float(fraction))

    with open(path, "rb") as file:
        package = list(file.read())
    with _open(device, seconds) as bootloader:
        ok, message = bootloader.flashDepthaiApplicationPackage(report, package)
        return {"ok": ok, "message": message, "application": _application(bootloader) if ok else ""}
