"""An artifact that comes with no build folder, bare or in a package."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.backend import Backend, Emulator
from edgedeploy.support.errors import UsageError


def _readings(path: Path) -> Iterator[tuple[Backend[Any], bytes | None]]:
    """Each backend that might know the file, with the artifact inside it if it is a package."""
    for family in registry.families().values():
        if family.unpacker and (unpacked := resolve_name(family.unpacker)(path)) is not None:
            yield registry.backend(family.profiles[0].backend), unpacked
    yield from ((registry.backend(name), None) for name in registry.backend_names())


def describe_file(path: Path) -> dict[str, Any] | None:
    """None if it is no artifact."""
    return next(filter(None, (backend.inspect(path, unpacked) for backend, unpacked in _readings(path))), None)


def emulator_of(path: Path) -> Emulator:
    for backend, unpacked in _readings(path):
        if found := backend.emulator(path, unpacked):
            return found
    beside = (path.parent / "manifest.json").is_file()
    hint = (
        f"give its build folder, {path.parent}" if beside else "run `edgedeploy build` on a model, and give that folder"
    )
    raise UsageError("not-a-build", f"{path} is not an artifact that the CPU can execute", hint)
