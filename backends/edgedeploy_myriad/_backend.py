"""The backend that the core sees. Its methods import what they need, so that loading it stays cheap."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.contracts.finding import Finding
from edgedeploy.pipeline.targets.backend import Backend, Compiled, CompileJob, Emulator
from edgedeploy_myriad.devices.hardware import free_shaves

if TYPE_CHECKING:
    from edgedeploy.contracts.manifest import Manifest
    from edgedeploy.graph import CustomOp
    from edgedeploy.passes.capabilities import Capabilities
    from edgedeploy.recipe.schema import Frame
    from edgedeploy_myriad.options import MyriadOptions


class MyriadBackend(Backend["MyriadOptions"]):
    name = "myriad"
    summary = "a Myriad X blob, for any OAK camera (RVC2) or NCS2"
    product = "blob"
    fallbacks = ("no_shortlist", "search_every_sample")
    precompiles = True
    server = "edgedeploy_myriad.conversion.server:serve"

    @property
    def options(self) -> type[MyriadOptions]:
        from edgedeploy_myriad.options import MyriadOptions

        return MyriadOptions

    @property
    def frame(self) -> Frame:
        from edgedeploy.recipe.schema import Frame

        return Frame(color="bgr", layout="nchw")

    def toolchain(self, options: MyriadOptions) -> dict[str, str]:
        from edgedeploy.support import extras
        from edgedeploy_myriad.compiling.toolchain import ENVIRONMENT, VERSION

        if options.compiler == "blobconverter":
            return {"openvino": VERSION, "blobconverter": extras.version("blobconverter") or "not installed"}
        return {"openvino": VERSION, "openvino environment": ENVIRONMENT.digest}

    def capabilities(self, options: MyriadOptions) -> Capabilities:
        from edgedeploy_myriad.capabilities import MyriadCapabilities

        return MyriadCapabilities()

    def warm(self, options: MyriadOptions) -> None:
        from edgedeploy.support import extras
        from edgedeploy_myriad.compiling import local

        if options.compiler == "blobconverter":
            extras.require("blobconverter", "blobconverter", "compiler: blobconverter")
        else:
            local.warm()

    def precompile(self, job: CompileJob, options: MyriadOptions) -> Any:
        from edgedeploy_myriad.compiling.compiler import precompile

        return precompile(job, options)

    def compile(self, job: CompileJob, options: MyriadOptions) -> Compiled:
        from edgedeploy_myriad.compiling.compiler import compile_job

        return compile_job(job, options)

    def share_device(
        self, device: Mapping[str, Any], written: Mapping[str, Mapping[str, Any]]
    ) -> Mapping[str, Mapping[str, Any]]:
        from edgedeploy_myriad.devices.sharing import shared_shaves

        return shared_shaves(device, written)

    def require_room_for_all(self, device: Mapping[str, Any], builds: Mapping[str, Manifest]) -> str | None:
        from edgedeploy_myriad.devices.sharing import shared_memory

        return shared_memory(device, builds)

    def has_room_for_two(self, device: Mapping[str, Any], details: Sequence[Mapping[str, Any]], stereo: bool) -> bool:
        return 2 * sum(each["shaves"] for each in details) <= free_shaves(device, stereo)

    def has_int64(self, details: Mapping[str, Any]) -> bool:
        return False

    def custom_ops(self) -> Mapping[str, CustomOp]:
        from edgedeploy_myriad.lowering.detection_output import DETECTION_OUTPUT

        return {DETECTION_OUTPUT.name: DETECTION_OUTPUT}

    def doctor(self) -> list[Finding]:
        from edgedeploy_myriad.compiling.local import diagnose

        return [diagnose()]

    def inspect(self, path: Path, unpacked: bytes | None = None) -> dict[str, Any] | None:
        from edgedeploy_myriad.report import describe

        return describe(path, unpacked)

    def emulator(self, path: Path, unpacked: bytes | None = None) -> Emulator | None:
        from edgedeploy_myriad.emulator import emulator

        return emulator(path, unpacked)
