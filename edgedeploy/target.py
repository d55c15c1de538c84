"""What the core asks of a family of devices. Register one under the `edgedeploy.targets` entry point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgedeploy.backend import Finding
    from edgedeploy.devices.driver import Driver
    from edgedeploy.folder.build import Build


@dataclass(frozen=True)
class Profile:
    """A name for `--target`: a backend, and defaults that the recipe can override."""

    name: str
    backend: str
    summary: str
    defaults: Mapping[str, Any] = field(default_factory=dict)  # recipe keys, the backend's own included
    facts: Mapping[str, Any] = field(default_factory=dict)  # for the family's own use


@dataclass(frozen=True)
class Family:
    """Importing one must stay cheap, so its callables import what they need."""

    profiles: Sequence[Profile]
    driver: Callable[[], Driver] | None = None
    packagers: Mapping[str, Callable[[Build, Path], None]] = field(default_factory=dict)  # by format name
    doctor: Callable[[], list[Finding]] | None = None
