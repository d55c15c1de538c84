"""Writes a standalone application to cameras, after the checks that depthai leaves out."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.runtime.driver import Flashed, FlashRequest
from edgedeploy.support.errors import EdgeDeployError, MissingError, ModelError, UsageError
from edgedeploy.support.progress import progress
from edgedeploy_myriad.devices.hosted import BOOT_SECONDS
from edgedeploy_oak import sdk
from edgedeploy_oak.camera import camera_frame
from edgedeploy_oak.dap import application_name, served_blob, write_application
from edgedeploy_oak.discovery import Camera, choose

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build
    from edgedeploy_oak.driver import OakDriver

OLDEST_BOOTLOADER = "0.0.19"  # the first that reports its memory; those before 0.0.14 can brick the camera
ADVISED_BOOTLOADER = (0, 0, 28)  # Luxonis warns of unstable connections with older ones
APPLICATION_OFFSET = 8 << 20  # behind a network bootloader
WRITE_SECONDS = 1800
RESTART_SECONDS = 60  # for a PoE camera to be back on the network
_FROM_HOST = "run the blob from a host, with `edgedeploy run --device oak`; standalone mode needs a PoE model"


def flash(driver: OakDriver, addresses: Sequence[str], build: Build, request: FlashRequest) -> list[Flashed]:
    if request.rollback:
        message = "an OAK has one application slot, so it keeps no earlier release"
        raise UsageError("no-rollback", message, "flash the earlier build folder again")
    camera_frame(build)
    name, blob = application_name(build, request.name), served_blob(build)
    if request.dry_run:
        out = request.out or Path(f"{build.folder.resolve()}.dap")
        out = out / f"{name}.dap" if out.is_dir() else out
        write_application(build, blob, out, request.name)
        return [Flashed("dry run", f"wrote {out} ({_mebibytes(out.stat().st_size)}), the application {name}")]
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        package = Path(folder, "application.dap")
        # The user's own depthai, if it is version 3, also sees the RVC4 devices that must be refused.
        found = driver.cameras(sdk.installed(sdk.PIPELINES) if sdk.diagnose().ok else sdk.pinned(sdk.PIPELINES))
        results = []
        for address in addresses:
            try:
                camera = choose(address, found, only_one=True)
                facts = _survey(driver, camera)
                if not package.exists():
                    write_application(build, blob, package, request.name)
                _write(driver, camera, facts, package, name, request)
            except EdgeDeployError as error:
                if len(addresses) == 1:
                    raise
                results.append(Flashed(address, f"{error.message}; {error.hint}", error.exit_code))
            else:
                client = shlex.join(["python", "-m", "edgedeploy_oak.client", str(build.folder), camera.name])
                results.append(Flashed(camera.address, f"holds {name}. After a restart, read it with: {client}"))
        return results


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


def _survey(driver: OakDriver, camera: Camera) -> Mapping[str, Any]:
    progress(f"Checking {camera.address}")
    facts = driver.call(
        sdk.pinned(sdk.BOOTLOADER),
        "survey",
        BOOT_SECONDS,
        device=camera.handle,
        oldest=OLDEST_BOOTLOADER,
        seconds=RESTART_SECONDS,
    )
    if facts["version"] is None:
        raise MissingError("no-bootloader", f"{camera.address} did not start from a flashed bootloader", _FROM_HOST)
    if not facts["recent"]:
        raise MissingError(
            "old-bootloader",
            f"{camera.address} has bootloader {facts['version']}, and safe flashing needs {OLDEST_BOOTLOADER} or newer",
            "update it with Luxonis's Device Manager; edgedeploy never writes a bootloader",
        )
    if not facts["size"]:
        raise MissingError("no-flash", f"{camera.address} has no flash memory", _FROM_HOST)
    if not facts["network"]:
        raise MissingError("no-network", f"{camera.address} has no network to serve its results on", _FROM_HOST)
    if tuple(map(int, facts["version"].split("."))) < ADVISED_BOOTLOADER:
        progress(
            f"warning: {camera.address} has bootloader {facts['version']}, and Luxonis advises "
            f"{'.'.join(map(str, ADVISED_BOOTLOADER))} or newer; its Device Manager updates it"
        )
    return facts


def _write(
    driver: OakDriver, camera: Camera, facts: Mapping[str, Any], package: Path, name: str, request: FlashRequest
) -> None:
    size, room = package.stat().st_size, max(facts["size"] - APPLICATION_OFFSET, 0)
    if size > room:
        raise ModelError(
            "flash-too-small",
            f"the application takes {_mebibytes(size)}, and {camera.address} has room for {_mebibytes(room)}",
            "use a smaller model, or run it from a host",
        )
    replaced = f", in place of {facts['application']}" if facts["application"] else ""
    if not request.confirm(f"Write {name} ({_mebibytes(size)}) to {camera.address}{replaced}?"):
        raise UsageError("not-confirmed", f"nothing was written to {camera.address}", "answer yes, or pass --yes")
    shown = -1

    def show(fraction: float) -> None:
        nonlocal shown
        if int(fraction * 10) > shown:
            shown = int(fraction * 10)
            progress(f"Writing to {camera.address}: {shown * 10}% (keep it powered)")

    worker = sdk.pinned(sdk.BOOTLOADER)
    result = driver.call(
        worker, "write", WRITE_SECONDS, on_progress=show, device=camera.handle, path=package, seconds=RESTART_SECONDS
    )
    again = "no bootloader was written, so restart the camera and flash again"
    if not result["ok"]:
        raise MissingError("flash-failed", f"{camera.address} refused the application: {result['message']}", again)
    if result["application"] != name:
        held = f"'{result['application']}'" if result["application"] else "no application"
        raise MissingError("flash-failed", f"after the write, {camera.address} reports {held}, and not '{name}'", again)
