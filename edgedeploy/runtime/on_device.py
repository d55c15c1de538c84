"""Chooses the driver for an address, and runs a build with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from edgedeploy.pipeline.targets import registry
from edgedeploy.runtime.driver import Driver
from edgedeploy.support.errors import UsageError

if TYPE_CHECKING:
    from edgedeploy.graph import Tensors
    from edgedeploy.runtime.build import Build


@cache
def drivers() -> dict[str, Driver]:
    return {name: resolve_name(family.driver)() for name, family in registry.families().items() if family.driver}


def address_forms(backend: str | None = None) -> str:
    return "; ".join(driver.addresses for driver in drivers().values() if backend in (None, driver.backend))


def driver_for(address: str, build: Build | None = None) -> Driver:
    backend = build.manifest.backend if build else None
    driver = next((each for each in drivers().values() if each.claims(address)), None)
    if driver is None:
        raise UsageError("bad-address", f"'{address}' is not a device's address", f"use {address_forms(backend)}")
    if backend not in (None, driver.backend):
        raise UsageError(
            "wrong-device",
            f"{address} runs builds for {driver.backend}, and this one is for {backend}",
            f"use {address_forms(backend)}, or build again with --target {driver.backend}",
        )
    return driver


def for_device(build: Build, address: str, *, allow_code: bool = False) -> Build:
    """The build whose `prepare` and `finish` suit that device. `build`'s own folder never changes."""
    return driver_for(address, build).adapt(address, build, allow_code=allow_code)


def run_on_device(build: Build, address: str, prepared: Sequence[Tensors]) -> list[Tensors]:
    """`build` is the one that `for_device` gave."""
    return driver_for(address, build).run(address, build, prepared)


def stream(build: Build, address: str, frames: int | None) -> Iterator[Tensors]:
    return driver_for(address, build).stream(address, build, frames)
