"""What the core asks of a family's driver. With no device, each call raises MissingError within seconds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.support.errors import UsageError

if TYPE_CHECKING:
    from edgedeploy.graph import Tensors
    from edgedeploy.runtime.build import Build


@dataclass(frozen=True)
class Device:
    address: str
    description: str


@dataclass(frozen=True)
class Timing:
    """Measured on a device, never estimated."""

    device: str
    latencies_ms: Sequence[float]
    throughput: float  # inferences a second
    method: str  # what the clock covers


@dataclass(frozen=True)
class FlashRequest:
    dry_run: bool = False
    rollback: bool = False
    waive_smoke_test: bool = False
    jobs: int = 4  # devices at a time
    out: Path | None = None  # where a dry run writes its package
    name: str | None = None  # of the application on the device
    remote_dir: str | None = None  # where a board keeps its releases
    confirm: Callable[[str], bool] = field(default=lambda question: False)
    allow_code: bool = False  # whether code stored in the build folder may run on this machine


@dataclass(frozen=True)
class Flashed:
    address: str
    message: str
    exit_code: int = 0


class Driver(ABC):
    backend: str  # whose builds it runs
    addresses: str  # the forms that it takes, for messages
    stores_builds: bool = True  # whether there is anything to flash

    @abstractmethod
    def claims(self, address: str) -> bool: ...

    @abstractmethod
    def discover(self) -> list[Device]:
        """The devices in reach."""

    @abstractmethod
    def probe(self, address: str) -> Device: ...

    @abstractmethod
    def run(self, address: str, build: Build, feeds: Sequence[Tensors]) -> list[Tensors]:
        """Takes what `build.prepare` gives, and gives what `build.finish` takes: tensors by model.onnx's names."""

    @abstractmethod
    def bench(self, address: str, build: Build, feed: Tensors, runs: int) -> Timing: ...

    @abstractmethod
    def flash(self, addresses: Sequence[str], build: Build, request: FlashRequest) -> list[Flashed]:
        """One result per device. A dry run may have no address."""

    def adapt(self, address: str, build: Build, *, allow_code: bool = False) -> Build:
        """The build to run there: this one, or the same model lowered again for what the device really has."""
        return build

    def stream(self, address: str, build: Build, frames: int | None) -> Iterator[Tensors]:
        """Runs the device's own camera through the model."""
        raise UsageError(
            "no-camera", f"{address} has no camera of its own", "leave out --camera, or name a device that has one"
        )
