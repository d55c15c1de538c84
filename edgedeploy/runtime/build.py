"""A build folder, opened."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.contracts.folder import checked_manifest, open_folder
from edgedeploy.contracts.manifest import Check, Estimate, Label, Manifest, frame_size
from edgedeploy.support.errors import ModelError
from edgedeploy.support.progress import logger

if TYPE_CHECKING:
    from edgedeploy.graph import Tensors
    from edgedeploy.graph.runner import Runner
    from edgedeploy.pipeline.targets.backend import Emulator
    from edgedeploy.runtime.cascade import Cascade
    from edgedeploy.tasks.decoder import Decoder

PathLike = str | os.PathLike[str]
_LOADING = threading.Lock()  # `predict` runs several frames at once


class Predictor(ABC):
    """What goes from pictures to results: one build, or several."""

    @property
    @abstractmethod
    def models(self) -> dict[str, Build]: ...

    @property
    @abstractmethod
    def crops(self) -> dict[str, Any]:
        """For each model, the detections that it runs on; None for the whole picture."""

    def predict(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        out: PathLike | None = None,
        min_score: float = 0.25,
        device: str | None = None,
        allow_code: bool = False,
        depth: PathLike | None = None,
        fov: float | None = None,
    ) -> list[dict[str, Any]]:
        """What it finds in pictures, videos or folders of them: the entries of `predict --json`, with masks.

        `out` is a folder for the annotated files. `depth` and `fov` are for `locate`, as the flags are.
        """
        from edgedeploy.runtime.predict import predict

        given = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
        folder, maps = (None if each is None else Path(each) for each in (out, depth))
        return list(predict(self, given, folder, min_score, device, allow_code, maps, fov))


class Build(Predictor):
    """`Build.open(folder).run(inputs)`. The other methods are the parts of `run`, for code that drives a device."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self._runners: dict[str, Runner] = {}
        self._has_run = False
        self._state: Tensors = {}

    def __repr__(self) -> str:
        return f"<Build {self.manifest.name} for {self.manifest.target} in {self.folder}>"

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Build | Cascade:
        """Refuses a folder whose files are not the ones that were verified. That of several models is a `Cascade`."""
        from edgedeploy.runtime.cascade import Cascade

        manifest = checked_manifest(root := Path(folder).absolute())
        return cls(root, manifest) if isinstance(manifest, Manifest) else Cascade(root, manifest)

    @classmethod
    def of_one_model(cls, folder: str | os.PathLike[str]) -> Build:
        return cls(*open_folder(Path(folder).absolute()))

    @property
    def models(self) -> dict[str, Build]:
        return {self.manifest.name: self}

    @property
    def crops(self) -> dict[str, Any]:
        return {self.manifest.name: None}

    @property
    def artifact(self) -> Path | None:
        """The blob or the engine. A bundle has none yet."""
        name = f"model.{self.manifest.artifact}"
        return self.folder / name if name in self.manifest.files else None

    @cached_property
    def emulator(self) -> Emulator | None:
        from edgedeploy.pipeline.targets import registry

        return registry.backend(self.manifest.backend).emulator(self.artifact) if self.artifact else None

    @cached_property
    def estimate(self) -> Estimate | None:
        """Of its speed, where its backend has a model of the device. A folder that stores none gets one now."""
        from edgedeploy.pipeline.targets import registry

        if self.manifest.estimate or self.manifest.arithmetic or not self.artifact:
            return self.manifest.estimate
        found = (registry.backend(self.manifest.backend).inspect(self.artifact) or {}).get("estimate")
        return found and Estimate.model_validate(found)

    @cached_property
    def decoder(self) -> Decoder | None:
        """Its task's decode graph, for the host."""
        from edgedeploy.tasks.decoder import Decoder

        task = self.manifest.task
        return Decoder.of(task, self.sample()[1], frame_size(self.manifest.inputs)) if task else None

    def run(self, inputs: Mapping[str, Any], device: str | None = None, *, allow_code: bool = False) -> Tensors:
        """Runs on `device`, or else on the CPU; then runs the host tail.

        The CPU executes the artifact itself where its backend can, and otherwise model.onnx at the build's precision.

        A streaming model's state is carried from call to call, unless `inputs` gives it. A run that is shown to be
        wrong by an overflow is refused, and inputs unlike the evidence are a warning on the `edgedeploy` logger.

        An image input takes a frame or the path of an image file. `allow_code` lets the emulation load the
        custom operators' Python files that are stored in the folder.
        """
        tensors = self.run_and_decode(inputs, device, allow_code=allow_code)
        return {port.name: tensors[port.name] for port in self.manifest.outputs}

    def run_and_decode(self, inputs: Mapping[str, Any], device: str | None, *, allow_code: bool = False) -> Tensors:
        """What `run` gives, and the decoded tensors of a build that the task's decode graph has joined."""
        from edgedeploy.runtime import cautions, on_device

        # A board may need the graph lowered again.
        build = self if device is None else on_device.for_device(self, device, allow_code=allow_code)
        prepared = build.prepare({**self._state, **inputs})
        if device is None:
            outputs = self._emulate(prepared, allow_code)
        else:
            (outputs,) = on_device.run_on_device(build, device, [prepared])
        is_first, self._has_run = not self._has_run, True
        try:
            cautions.check_run(build, prepared, outputs, allow_code, thorough=device is None and is_first)
        except ModelError:
            self._has_run = not is_first
            raise
        results = build.finish(outputs, prepared, decoded=True)
        self._state = {name: results[each.output].copy() for name, each in self.manifest.state.items() if each.output}
        return results

    def reset(self) -> None:
        """Starts a new stream: the next run has the model's initial state."""
        self._state = {}

    def _emulate(self, prepared: Tensors, allow_code: bool) -> Tensors:
        from edgedeploy.runtime import emulation

        if self.emulator:
            return self.emulator.run(prepared)
        with _LOADING:
            if "model" not in self._runners:
                self._runners["model"] = emulation.device_runner(self.folder, self.manifest, allow_code)
        return emulation.call(self._runners["model"], prepared)

    def prepare(self, inputs: Mapping[str, Any]) -> Tensors:
        """Checks the inputs, and gives them the names and types that model.onnx has."""
        from edgedeploy.runtime.inputs import checked_inputs
        from edgedeploy.verify import boundary

        manifest = self.manifest
        checked = checked_inputs(inputs, manifest.inputs, manifest.graph_inputs, manifest.frozen, manifest.state)
        return boundary.prepare(checked, manifest.graph_inputs)

    def finish(self, outputs: Mapping[str, Any], prepared: Mapping[str, Any], *, decoded: bool = False) -> Tensors:
        """From model.onnx's outputs to the source's. With `decoded`, any decoded tensors come too."""
        from edgedeploy.runtime import emulation
        from edgedeploy.verify import boundary

        if "host" not in self._runners and "host.onnx" in self.manifest.files:
            self._runners["host"] = emulation.host_runner(self.folder)
        tensors = {**prepared, **outputs}
        if host := self._runners.get("host"):
            tensors |= emulation.call(host, tensors)
        for cap in self.manifest.nms_caps:
            if tensors[cap.flag].any():
                logger.warning("warning: %s, so it may have lost detections; %s", cap.reached, cap.REMEDY)
        return boundary.finish(tensors, self.manifest.outputs + self.manifest.decoded * decoded)

    def sample(self) -> tuple[Tensors, Tensors]:
        """Inputs that the build was verified on, and the source's outputs for them."""
        from edgedeploy.samples.npz import read_npz

        return read_npz(self.folder / "samples" / "0.npz"), read_npz(self.folder / "expected.npz")

    def judge(self, expected: Tensors, got: Tensors, label: Label = "device") -> list[Check]:
        """Compares outputs as the build did."""
        import numpy as np

        from edgedeploy.verify.stored_judge import load_judge

        judge, (_, stored) = load_judge(self.folder, self.manifest), self.sample()
        is_stored = all(
            np.array_equal(array, expected.get(name, ()), equal_nan=array.dtype.kind == "f")
            for name, array in stored.items()
        )
        return judge.for_samples([0] * is_stored).at_precision("the artifact", label, [expected], [got])
