"""What the core asks of a backend. Register one under the `edgedeploy.backends` entry point.

Importing a backend, `toolchain` and `options` must stay cheap: an unchanged rebuild uses nothing else.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from edgedeploy.contracts.finding import Finding
    from edgedeploy.contracts.manifest import Estimate, Manifest, Port
    from edgedeploy.graph import CustomOp, Graph, Tensors
    from edgedeploy.passes.capabilities import Capabilities
    from edgedeploy.passes.lower import Dialect
    from edgedeploy.recipe.schema import Frame, Precision
    from edgedeploy.support.journal import Rewrite
    from edgedeploy.support.section import Section
    from edgedeploy.verify.levels import LevelRun

Options = TypeVar("Options", bound="Section")


@dataclass(frozen=True)
class CompileJob:
    folder: Path  # holds model.onnx; the artifact and its companions go here too
    scratch: Path  # for files that are not part of the build
    graph: Graph  # what model.onnx holds
    origins: Mapping[str, str]  # a node or tensor name of model.onnx -> the user's node name
    inputs: Sequence[Port]  # of model.onnx, with their ranges
    outputs: Sequence[Port]
    precision: Precision
    fp32_nodes: Sequence[str]
    feeds: Sequence[Tensors]  # the samples, as model.onnx takes them
    deadline: float  # seconds
    device: Mapping[str, Any] = field(default_factory=dict)  # the profile's facts
    nms_nodes: Collection[str] = ()  # the user's names of those that run on the device
    fp16_beside_int8: bool = False
    dialect: Dialect | None = None  # with one, the backend may put an equivalent graph into model.onnx
    searches_every_sample: bool = False  # for a miscompiled node; otherwise only the first is compared closely
    source: Graph | None = None  # the model before any lowering
    precompiled: Any = None  # what `precompile` gave for this graph and this folder


@dataclass(frozen=True)
class Compiled:
    artifact: str  # its kind; the file is model.<kind>, unless the device has yet to make it
    inputs: Sequence[Port]  # as the artifact has them
    outputs: Sequence[Port]
    runtime: str  # a sentence: what can load the artifact
    runs: Sequence[LevelRun]
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON, for the manifest
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    rewrites: Sequence[Rewrite] = ()  # that the backend made to model.onnx
    estimate: Estimate | None = None
    executed: bool = False  # one of the runs is of the artifact's own bytes


@dataclass(frozen=True)
class Emulator:
    """Executes an artifact's own bytes on the CPU."""

    inputs: Sequence[Port]
    run: Callable[[Tensors], Tensors]  # raises EdgeDeployError
    description: str  # of what `run` does, as a sentence without its full stop


@dataclass(frozen=True)
class Service:
    """How `edgedeploy serve` is to run."""

    host: str
    port: int
    token: str | None
    jobs: int  # at a time
    queue: int  # more that may wait
    upload_mb: int
    seconds: int  # for one job


class Backend(ABC, Generic[Options]):
    name: str
    summary: str
    product: str  # what its compiler makes, in messages
    other_names: Sequence[str] = ()  # what users may call it, in lower case
    # Whether its builds keep portable.onnx, with the samples and the user's code, to be lowered again for a device.
    lowers_again: bool = False
    made_on_device: Sequence[str] = ()  # files that a build's own scripts add to it
    fallbacks: Sequence[str] = ()  # the names of those in pipeline/plan.py that can help its builds
    precompiles: bool = False  # whether it has `precompile`
    server: str | None = None  # "module:function", which takes a `Service` and compiles for other machines

    @property
    @abstractmethod
    def options(self) -> type[Options]:
        """The backend's own recipe keys. A file that a `Path` key names is part of the cache key."""

    @property
    @abstractmethod
    def frame(self) -> Frame:
        """The frame that this backend's devices deliver, unless the recipe says otherwise."""

    @abstractmethod
    def toolchain(self, options: Options) -> dict[str, str]:
        """Whatever outside the recipe decides the artifact: tool versions, a GPU. It installs nothing."""

    @abstractmethod
    def capabilities(self, options: Options) -> Capabilities:
        """Needs no vendor SDK."""

    @abstractmethod
    def warm(self, options: Options) -> None:
        """Raises MissingError if `compile` cannot work; otherwise sets its tools up and starts its worker."""

    @abstractmethod
    def compile(self, job: CompileJob, options: Options) -> Compiled: ...

    def precompile(self, job: CompileJob, options: Options) -> Any:
        """The part of `compile` that waits for the vendor's tool. It runs while the graph is still being verified.

        Its result is dropped if the graph then changes, so it must be quick, and raise nothing about the model.
        """
        return None

    @abstractmethod
    def doctor(self) -> list[Finding]: ...

    def wants_decoding(self, options: Options) -> bool:
        """Whether the artifact's reader needs the task's decode graph to be part of it."""
        return False

    def share_device(
        self, device: Mapping[str, Any], written: Mapping[str, Mapping[str, Any]]
    ) -> Mapping[str, Mapping[str, Any]]:
        """For models that run side by side, with the keys written for each: its own keys to add. Raises ModelError."""
        return {}

    def require_room_for_all(self, device: Mapping[str, Any], builds: Mapping[str, Manifest]) -> str | None:
        """How such models fill the device, as a sentence. Raises ModelError."""
        return None

    def has_room_for_two(self, device: Mapping[str, Any], details: Sequence[Mapping[str, Any]], stereo: bool) -> bool:
        """Whether an application can have two inferences in flight of each of the artifacts with these details."""
        return True

    def has_int64(self, details: Mapping[str, Any]) -> bool:
        """As `Capabilities` said of the build whose manifest has these details."""
        return True

    def custom_ops(self) -> Mapping[str, CustomOp]:
        """References for the vendor's own plugin nodes, so that model.onnx can be emulated."""
        return {}

    def inspect(self, path: Path, unpacked: bytes | None = None) -> dict[str, Any] | None:
        """Facts about one of this backend's artifacts or build folders, as JSON. None for any other path.

        `unpacked` is the artifact, where the file is a package around one.
        """
        return None

    def emulator(self, path: Path, unpacked: bytes | None = None) -> Emulator | None:
        """For one of this backend's artifacts, if the CPU can execute it. Otherwise `run` emulates model.onnx."""
        return None
