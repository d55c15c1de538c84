"""The backend's entry points. Each imports what it needs, since an unchanged rebuild must stay quick."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from edgedeploy.contracts.finding import Finding
from edgedeploy.pipeline.targets.backend import Backend, Compiled, CompileJob
from edgedeploy_trt.scripts.nvidia_stack import ENGINE, PLUGIN_LIBRARY

if TYPE_CHECKING:
    from edgedeploy.graph import CustomOp
    from edgedeploy.passes.capabilities import Capabilities
    from edgedeploy.recipe.schema import Frame
    from edgedeploy_trt.options import Options


class TensorRt(Backend["Options"]):
    name = "trt"
    summary = "a TensorRT engine: classic TensorRT if it is installed and has a GPU, otherwise TensorRT-RTX"
    product = "engine"
    other_names = ("tensorrt",)
    lowers_again = True
    fallbacks = ("all_in_fp32",)
    made_on_device = (ENGINE, PLUGIN_LIBRARY)

    @property
    def options(self) -> type[Options]:
        from edgedeploy_trt.options import Options

        return Options

    @property
    def frame(self) -> Frame:
        from edgedeploy.recipe.schema import Frame

        return Frame(color="bgr", layout="nchw")

    def toolchain(self, options: Options) -> dict[str, str]:
        from edgedeploy_trt.library import choose, installed, local_gpu

        library = choose(options)
        if not library.builds_here:
            return {"lowered for tensorrt": library.key}
        gpu = local_gpu()
        return {library.module: installed(library.module) or "absent", **({"gpu": str(gpu)} if gpu else {})}

    def capabilities(self, options: Options) -> Capabilities:
        from edgedeploy_trt.capabilities import TensorRtCapabilities
        from edgedeploy_trt.library import choose

        return TensorRtCapabilities(choose(options).version, options)

    def warm(self, options: Options) -> None:
        from edgedeploy_trt.library import choose
        from edgedeploy_trt.local import warm

        warm(choose(options))

    def compile(self, job: CompileJob, options: Options) -> Compiled:
        from edgedeploy_trt.compiler import compile_job

        return compile_job(job, options)

    def doctor(self) -> list[Finding]:
        from edgedeploy_trt.local import findings

        return findings()

    def wants_decoding(self, options: Options) -> bool:
        return options.with_decoding or options.nvinfer

    def has_int64(self, details: Mapping[str, Any]) -> bool:
        from edgedeploy_trt.element_types import has_int64
        from edgedeploy_trt.options import parse_version

        return has_int64(None if details["tensorrt"] == "rtx" else parse_version(details["tensorrt"]))

    def custom_ops(self) -> Mapping[str, CustomOp]:
        from edgedeploy_trt.nms_plugins import NMS_OPS

        return NMS_OPS
