"""What the drivers of Myriad X devices share: the host loads the blob, through a worker that holds the SDK."""

from __future__ import annotations

import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgedeploy.runtime.driver import Driver, Timing
from edgedeploy.support.errors import MissingError
from edgedeploy.support.workers import Worker, WorkerFailure

if TYPE_CHECKING:
    from edgedeploy.contracts.manifest import Port
    from edgedeploy.graph import Tensors
    from edgedeploy.runtime.build import Build

SEARCH_SECONDS = 20
BOOT_SECONDS = 90  # to load the firmware and the blob
READ_SECONDS = 30  # for one result; a device that dislikes an input never answers


def table(ports: Sequence[Port]) -> list[dict[str, Any]]:
    return [{"name": port.graph_name, "dtype": port.dtype, "shape": list(port.shape)} for port in ports]


def model_of(build: Build) -> dict[str, Any]:
    """The blob and its ports, as a worker takes them."""
    inputs, outputs = table(build.manifest.device_inputs), table(build.manifest.device_outputs)
    return {"blob": str((build.folder / "model.blob").absolute()), "inputs": inputs, "outputs": outputs}


def widened(array: np.ndarray) -> np.ndarray:
    """A blob's output in the type that model.onnx has."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


def load_outputs(build: Build, paths: Sequence[str]) -> Tensors:
    ports = build.manifest.device_outputs
    return {port.graph_name: widened(np.load(path)) for port, path in zip(ports, paths, strict=True)}


class HostedDriver(Driver):
    """The worker has `run(device, model, feeds, folder, seconds)` and `bench(device, model, feed, runs, seconds)`."""

    backend = "myriad"
    advice: str  # what to check when the device fails

    @abstractmethod
    def worker(self) -> Worker: ...

    @abstractmethod
    def locate(self, address: str) -> tuple[str, str]:
        """The SDK's name for the device, and a description of it. Raises MissingError."""

    def model(self, build: Build) -> dict[str, Any]:
        return model_of(build)

    def call(self, worker: Worker, action: str, deadline: float, /, **arguments: Any) -> Any:
        """The process ends with the call, and so lets go of the device."""
        try:
            return worker.call(action, deadline=deadline, reuse=False, **arguments)
        except WorkerFailure as failure:
            code = "device-timeout" if "timeout" in (failure.kind + failure.exception).lower() else "device-failed"
            raise MissingError(code, failure.message, self.advice, log=failure.log) from None

    def run(self, address: str, build: Build, feeds: Sequence[Tensors]) -> list[Tensors]:
        device, _ = self.locate(address)
        with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
            results = self.call(
                self.worker(),
                "run",
                BOOT_SECONDS + READ_SECONDS * len(feeds),
                device=device,
                model=self.model(build),
                feeds=[_save(build, feed, Path(folder, f"in-{index}")) for index, feed in enumerate(feeds)],
                folder=folder,
                seconds=READ_SECONDS,
            )
            return [load_outputs(build, paths) for paths in results]

    def bench(self, address: str, build: Build, feed: Tensors, runs: int) -> Timing:
        device, description = self.locate(address)
        with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
            result = self.call(
                self.worker(),
                "bench",
                BOOT_SECONDS + READ_SECONDS * runs * 2,
                device=device,
                model=self.model(build),
                feed=_save(build, feed, Path(folder, "in")),
                runs=runs,
                seconds=READ_SECONDS,
            )
        method = (
            "the host's clock, from sending the inputs to having the outputs, so with the transfers; "
            f"throughput with {result['in_flight']} requests in flight"
        )
        return Timing(description, result["latencies_ms"], result["throughput"], method)


def _save(build: Build, feed: Mapping[str, np.ndarray], stem: Path) -> list[str]:
    """In the blob's own types, since neither SDK converts to them."""
    paths = []
    for index, port in enumerate(build.manifest.device_inputs):
        paths.append(f"{stem}-{index}.npy")
        with np.errstate(over="ignore"):
            np.save(paths[-1], np.ascontiguousarray(feed[port.graph_name], port.dtype))
    return paths
