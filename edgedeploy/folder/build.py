"""A build folder, opened."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from edgedeploy.errors import UsageError
from edgedeploy.folder.manifest import FORMAT_VERSION, Check, Label, Manifest
from edgedeploy.hashing import file_hash

if TYPE_CHECKING:
    from edgedeploy.graph import Tensors
    from edgedeploy.graph.runner import Runner

ARTIFACT_FILES = {"blob": "model.blob", "engine": "model.engine"}


class Build:
    """`Build.open(folder).run(inputs)`. The other methods are the parts of `run`, for code that drives a device."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self._runners: dict[str, Runner] = {}

    def __repr__(self) -> str:
        return f"<Build {self.manifest.name} for {self.manifest.target} in {self.folder}>"

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Build:
        """Refuses a folder whose files are not the ones that were verified."""
        root = Path(folder).absolute()
        manifest = _read_manifest(root)
        for name, digest in manifest.files.items():
            path = root / name
            inside = not Path(name).is_absolute() and ".." not in Path(name).parts
            if not inside or not path.is_file() or file_hash(path) != digest:
                fault = "has changed since it was verified" if inside and path.is_file() else "is missing"
                raise UsageError("damaged-build", f"{path} {fault}", "build again, or restore the file")
        return cls(root, manifest)

    @property
    def artifact(self) -> Path | None:
        """The blob or the engine. A bundle has none yet."""
        name = ARTIFACT_FILES.get(self.manifest.artifact)
        return self.folder / name if name else None

    def run(self, inputs: Mapping[str, Any], device: str | None = None, *, allow_code: bool = False) -> Tensors:
        """Runs on `device`, or else emulates model.onnx at the build's precision; then runs the host tail.

        An image input takes a frame or the path of an image file. `allow_code` lets the emulation load the
        custom operators' Python files that are stored in the folder.
        """
        if device is not None:
            from edgedeploy.devices.api import for_device, run_on_device

            build = for_device(self, device, allow_code=allow_code)  # a board may need the graph lowered again
            prepared = build.prepare(inputs)
            return build.finish(run_on_device(build, device, [prepared])[0], prepared)
        from edgedeploy.folder import emulation

        prepared = self.prepare(inputs)
        if "model" not in self._runners:
            self._runners["model"] = emulation.device_runner(self.folder, self.manifest, allow_code)
        return self.finish(emulation.call(self._runners["model"], prepared), prepared)

    def prepare(self, inputs: Mapping[str, Any]) -> Tensors:
        """Checks the inputs, and gives them the names and types that model.onnx has."""
        from edgedeploy.folder import contract

        return contract.prepare(contract.checked_inputs(self.manifest, inputs), self.manifest.graph_inputs)

    def finish(self, outputs: Mapping[str, Any], prepared: Mapping[str, Any]) -> Tensors:
        """From model.onnx's outputs to the source's."""
        from edgedeploy.folder import contract, emulation

        if "host" not in self._runners and "host.onnx" in self.manifest.files:
            self._runners["host"] = emulation.host_runner(self.folder)
        tensors = {**prepared, **outputs}
        if host := self._runners.get("host"):
            tensors |= emulation.call(host, tensors)
        return contract.finish(tensors, self.manifest.outputs)

    def sample(self) -> tuple[Tensors, Tensors]:
        """Inputs that the build was verified on, and the source's outputs for them."""
        from edgedeploy.samples.files import read_npz

        return read_npz(self.folder / "samples" / "0.npz"), read_npz(self.folder / "expected.npz")

    def judge(self, expected: Tensors, got: Tensors, label: Label = "device") -> list[Check]:
        """Compares outputs as the build did."""
        from edgedeploy.verify.judge import Judge

        return Judge.of(self.manifest).at_precision("the artifact", label, [expected], [got])


def _read_manifest(root: Path) -> Manifest:
    path = root / "manifest.json"
    if not path.is_file():
        below = sorted(found.parent for pattern in ("*", "*/*") for found in root.glob(f"{pattern}/manifest.json"))
        hint = f"did you mean {below[0]}?" if below else "give the folder that `edgedeploy build` printed"
        raise UsageError(
            "not-a-build", f"{root} {'is not a build folder' if root.exists() else 'does not exist'}", hint
        )
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] > FORMAT_VERSION:
            raise UsageError(
                "newer-format",
                f"{root} has format {data['format_version']}, and this edgedeploy reads up to {FORMAT_VERSION}",
                "upgrade edgedeploy, or build again with this version",
            )
        return Manifest.model_validate(data)
    except (ValueError, KeyError, TypeError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        raise UsageError("damaged-build", f"{path} is not a valid manifest ({cause})", "build again") from None
