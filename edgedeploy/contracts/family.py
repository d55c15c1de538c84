"""What the core asks of a family of devices. Register one under the `edgedeploy.targets` entry point."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgedeploy.contracts.finding import Finding
from edgedeploy.support.section import Section


@dataclass(frozen=True)
class Hosting:
    """How an application divides its work between a device and its host, for the estimate of its speed."""

    link: str = ""  # empty where they share their memory
    link_mb_per_s: float = math.inf
    host_fits: bool = True  # the frames; otherwise they never leave the device
    device_decodes: bool = True  # a detector's boxes
    overlaps: bool = True  # otherwise the host waits for each frame's results
    host_slowdown: float = 1  # against a PC's core


@dataclass(frozen=True)
class Profile:
    """A name for `--target`: a backend, and defaults that the recipe can override."""

    name: str
    backend: str
    summary: str
    defaults: Mapping[str, Any] = field(default_factory=dict)  # recipe keys, the backend's own included
    facts: Mapping[str, Any] = field(default_factory=dict)  # for the family and its backend
    hosting: Hosting | None = None


@dataclass(frozen=True)
class Family:
    """Every build imports each family, so its code is named as in an entry point, `module:name`, and loaded on use."""

    profiles: Sequence[Profile]
    driver: str | None = None  # a subclass of edgedeploy.runtime.driver.Driver
    packagers: Mapping[str, str] = field(default_factory=dict)  # a format's name -> a function of (Build, Path)
    cascade_formats: Sequence[str] = ()  # those whose packagers also take a Cascade
    unpacker: str | None = None  # a function from a Path to the artifact inside one of its packages, or None
    # A function that gives a Python, and the folder of the hardware's stand-ins: see packaging/simulated_worker.py
    simulator: str | None = None
    # Functions of (Graph, Task, frame size) that give an edgedeploy.passes.handover.ParserHead, or raise Decline.
    # Under `auto`, a build ends in the first that fits.
    parser_heads: Sequence[str] = ()
    doctor: Callable[[], list[Finding]] | None = None
    # Keys that any recipe may hold. They change no artifact, and reach the family in the manifest's `settings`.
    recipe_keys: type[Section] | None = None
