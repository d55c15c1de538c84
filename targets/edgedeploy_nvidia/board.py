"""What a board has, and the build that suits it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgedeploy.recipe.schema import Frame
from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import EdgeDeployError, MissingError, ModelError, UsageError
from edgedeploy.support.hashing import value_hash
from edgedeploy.support.paths import cache_root
from edgedeploy.support.progress import progress
from edgedeploy_nvidia.session import Session
from edgedeploy_trt.library import SCRIPTS, Gpu
from edgedeploy_trt.options import OLDEST, RTX_SMS, parse_version, show_version
from edgedeploy_trt.scripts.nvidia_stack import CLASSIC, RTX, read_spec

_NAMES = {CLASSIC: "TensorRT", RTX: "TensorRT-RTX"}


@dataclass(frozen=True)
class Kind:
    """Boards of one kind can share an engine."""

    module: str
    version: str
    gpu: Gpu | None
    machine: str
    model: str | None  # modules with the same GPU differ in cores and memory

    @property
    def key(self) -> str:
        return "rtx" if self.module == RTX else show_version(parse_version(self.version))

    def __str__(self) -> str:
        return f"{_NAMES[self.module]} {self.version}{f' on SM {self.gpu.sm}' if self.gpu else ''}"


@dataclass(frozen=True)
class Board:
    address: str
    gpu: Gpu | None
    versions: Mapping[str, str | None] = field(hash=False)  # by Python module
    machine: str
    model: str | None
    python: str
    free: int  # bytes, in the home folder

    def __str__(self) -> str:
        libraries = [f"{_NAMES[module]} {version}" for module, version in self.versions.items() if version]
        parts = [self.model, str(self.gpu or "no GPU"), *(libraries or ["no TensorRT"]), f"{size(self.free)} free"]
        return ", ".join(filter(None, parts))

    def require_gpu(self) -> Gpu:
        if self.gpu is None:
            hint = "check nvidia-smi there; on a Jetson, check that the user is in the group 'video'"
            raise MissingError("no-device", f"{self.address} has no usable NVIDIA GPU", hint)
        return self.gpu

    def _objection(self, module: str) -> str | None:
        version = self.versions[module]
        if version is None:
            return f"{self.python} cannot import {module}"
        if module == RTX:
            return f"TensorRT-RTX does not run on {self.gpu}" if self.gpu and self.gpu.sm not in RTX_SMS else None
        if parse_version(version) < OLDEST:
            return f"TensorRT {version} is older than {show_version(OLDEST)}"
        return None if self.gpu else f"TensorRT {version} finds no GPU"

    def kind_for(self, build: Build) -> Kind:
        """With the build's own library where the board has it, or else with the other."""
        modules = [RTX, CLASSIC] if build.manifest.details["module"] == RTX else [CLASSIC, RTX]
        for module in modules:
            if (version := self.versions[module]) and not self._objection(module):
                return Kind(module, version, self.gpu, self.machine, self.model)
        raise MissingError(
            "no-tensorrt",
            f"no engine can load on {self.address}: {'; '.join(str(self._objection(each)) for each in modules)}",
            "on a Jetson, install nvidia-jetpack; if TensorRT is in another Python, add ?python=PATH to the address",
        )


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def probe(session: Session) -> Board:
    found = session.call("probe", stack=(SCRIPTS / "nvidia_stack.py").read_text(), modules=[CLASSIC, RTX])
    return Board(session.address, **{**found, "gpu": found["gpu"] and Gpu(**found["gpu"])})


def engine_objection(build: Build, kind: Kind) -> str | None:
    """Why the build's own engine cannot load on such a board, if it cannot."""
    details = build.manifest.details
    if build.manifest.artifact != "engine":
        return "the build has no engine yet"
    if (details["module"], details["version"]) != (kind.module, kind.version):
        return f"model.engine needs {_NAMES[details['module']]} {details['version']}"
    if kind.gpu and kind.gpu.sm not in details["sms"]:
        return f"model.engine is not for SM {kind.gpu.sm}"
    if kind.module == CLASSIC and (kind.gpu != Gpu(**details["gpu"]) or kind.machine != details["machine"]):
        return f"model.engine was built for a {details['gpu']['name']} on {details['machine']}"
    return None


def suits(build: Build, kind: Kind) -> bool:
    """Whether the graph was lowered for such a board."""
    spec = read_spec(str(build.folder))
    if spec["tensorrt"] != kind.key:
        return False
    if kind.gpu is None or engine_objection(build, kind) is None:
        return True
    return spec["sm"] == kind.gpu.sm or (spec["sm"] is None and kind.gpu.sm >= min(RTX_SMS))


def lowered_again(
    build: Build,
    settings: Mapping[str, Any],
    *,
    allow_code: bool = False,
    frame: Frame | None = None,
    target: str = "trt",
) -> Build:
    """A verified build of the same model with other settings, kept in the cache."""
    from edgedeploy.api import relower

    folder = cache_root() / "relowered" / value_hash([build.manifest.key, settings, frame and frame.model_dump()])[:16]
    libraries = [str(build.folder / name) for name in read_spec(str(build.folder))["plugin_libraries"]]
    return relower(
        build, target, {**settings, "plugin_libraries": libraries}, folder, allow_code=allow_code, frame=frame
    )


def lowered_for(build: Build, kind: Kind, *, allow_code: bool) -> Build:
    if suits(build, kind):
        return build
    progress(f"lowering {build.manifest.name} again, for {kind}")
    sm = kind.gpu.sm if kind.gpu and kind.module == CLASSIC else None
    try:
        return lowered_again(build, {"tensorrt": kind.key, "sm": sm, "bundle": True}, allow_code=allow_code)
    except EdgeDeployError as error:
        refusal = {2: UsageError, 3: MissingError}.get(error.exit_code, ModelError)
        message = f"this build cannot load in {kind}, and lowering it again failed: {error.message}"
        raise refusal(error.code, message, error.hint, log=error.log) from None
