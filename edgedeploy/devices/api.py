"""Finds devices, and times or flashes a build on them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.pipeline.targets import registry
from edgedeploy.runtime import on_device
from edgedeploy.runtime.driver import Device, Driver, Flashed, FlashRequest, Timing
from edgedeploy.runtime.stored import require_sound_artifact
from edgedeploy.support.errors import EdgeDeployError, UsageError

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build


def discover() -> tuple[list[Device], dict[str, EdgeDeployError]]:
    """The devices in reach, and why a family could not look for its own."""
    found, failures = [], {}
    for name, driver in on_device.drivers().items():
        try:
            found += driver.discover()
        except EdgeDeployError as error:
            failures[name] = error
    return found, failures


def probe(address: str) -> Device:
    return on_device.driver_for(address).probe(address)


def bench(build: Build, address: str, runs: int, *, allow_code: bool = False) -> Timing:
    """Times the device's part of the build, on its stored sample."""
    if runs < 1:
        raise UsageError("bad-runs", f"cannot time {runs} runs", "give --runs a number from 1")
    build = on_device.for_device(build, address, allow_code=allow_code)
    inputs, _ = build.sample()
    return on_device.driver_for(address, build).bench(address, build, build.prepare(inputs), runs)


def read_hosts(path: Path) -> list[str]:
    """An address on each line, and # for comments. A bare user@host means ssh://user@host."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not text"
        raise UsageError("bad-hosts-file", f"cannot read {path}: {reason}", "give one address on each line") from None
    entries = [entry for line in lines if (entry := line.partition("#")[0].strip())]
    if not entries:
        raise UsageError("bad-hosts-file", f"{path} names no device", "give one address on each line")
    drivers = on_device.drivers().values()
    return [each if "://" in each or any(d.claims(each) for d in drivers) else f"ssh://{each}" for each in entries]


def _usual_driver(build: Build) -> Driver:
    """That of the build's own profile, or else the first that can flash its backend's builds."""
    manifest, drivers = build.manifest, on_device.drivers()
    for name, family in registry.families().items():
        if name in drivers and any(profile.name == manifest.target for profile in family.profiles):
            return drivers[name]
    for driver in drivers.values():
        if driver.backend == manifest.backend and driver.stores_builds:
            return driver
    raise UsageError("cannot-flash", f"no installed device family flashes builds for {manifest.backend}")


def flash(build: Build, addresses: Sequence[str], request: FlashRequest) -> list[Flashed]:
    """A result for each device. One that fails does not stop the others."""
    if not request.rollback:
        require_sound_artifact(build)
    if not addresses:
        if not request.dry_run:
            hint = f"pass --device ({on_device.address_forms(build.manifest.backend)}), --hosts FILE or --dry-run"
            raise UsageError("no-address", "flash needs to know which device", hint)
        return _usual_driver(build).flash([], build, request)
    groups: dict[Driver, list[str]] = {}
    for address in dict.fromkeys(addresses):
        groups.setdefault(on_device.driver_for(address, build), []).append(address)
    return [result for driver, group in groups.items() for result in driver.flash(group, build, request)]
