"""A roofline for an engine on an Orin's GPU. docs/speed.md has the method and its error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgedeploy.contracts.manifest import Estimate, batch_of
from edgedeploy.graph import Graph, Node, placeholder, rewrite, traits
from edgedeploy.passes.precision.nodes import precision_of
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.pipeline.targets.estimates import Timed, estimate_of, unfamiliar
from edgedeploy_trt.speed.kernels import DENSE, DEPTHWISE, Kernel, kernels_of

# From `python -m tools.fit_speed`: times over those at the peak rates, the GPU's cycles, and the factor for the range.
BYTES, LAUNCH = "bytes", "cycles for each launch"
FITTED = {DENSE: 1.75, DEPTHWISE: 4.21, BYTES: 2.0, LAUNCH: 9600}
SPREAD = 1.4
# Operations in each cycle for each CUDA core, on the tensor cores and on the CUDA cores. TF32 is off.
_PEAKS = {DENSE: {"fp32": 2, "fp16": 16, "int8": 32}, DEPTHWISE: {"fp32": 2, "fp16": 4, "int8": 4}}
_FASTEST_MS, _SLOWEST_MS = 0.5, 60  # of the published figures
_FAMILIAR = {
    *traits.ELEMENTWISE,
    *[
        "AveragePool",
        "BatchNormalization",
        "Conv",
        "Gemm",
        "GlobalAveragePool",
        "LayerNormalization",
        "MatMul",
        "MaxPool",
        "Pad",
    ],
    *["Concat", "ReduceMean", "Resize", "Slice", "Softmax", "Split", "Transpose"],
}
_DECIDED_BY_DATA = ("If", "Loop", "NonMaxSuppression", "NonZero", "Scan")


@dataclass(frozen=True)
class Gpu:
    """A profile has these as its fact `gpu`."""

    cuda_cores: int
    mhz: int
    gb_per_s: float
    power_mode: str

    def at_peak(self, kernel: Kernel) -> dict[str, float]:
        """The milliseconds for the coefficients to multiply."""
        times = {DENSE: 0.0, DEPTHWISE: 0.0, BYTES: kernel.bytes / self.gb_per_s / 1e6}
        if peaks := _PEAKS.get(kernel.kind):
            times[kernel.kind] = kernel.operations / (peaks[kernel.precision] * self.cuda_cores * self.mhz * 1e3)
        return times | {LAUNCH: kernel.launches / self.mhz / 1e3}

    def milliseconds(self, kernel: Kernel) -> float:
        """It waits for its arithmetic or for its bytes, whichever takes longer."""
        times = {kind: FITTED[kind] * ms for kind, ms in self.at_peak(kernel).items()}
        return times.pop(LAUNCH) + max(times.values())


def _at_usual_sizes(job: CompileJob) -> Graph:
    """With the `opt` of each range, for which TensorRT tunes the engine."""
    if all(value.is_static for value in job.graph.inputs.values()):
        return job.graph
    shapes = {port.graph_name: port.usual_shape for port in job.inputs}
    fixed = {name: placeholder(name, value.dtype, shapes[name]) for name, value in job.graph.inputs.items()}
    return rewrite(job.graph, replace={job.graph.inputs[name]: fixed[name] for name in fixed}, inputs=fixed)


def _unlike(kernels: Sequence[Kernel], steps: Sequence[Timed], batch: int) -> Iterator[str]:
    total = sum(each.ms for each in steps)
    plugins = [each.operation for each, kernel in zip(steps, kernels, strict=True) if kernel.nodes[0].custom]
    if odd := unfamiliar(steps, lambda op: op not in _FAMILIAR, [*_DECIDED_BY_DATA, *plugins]):
        yield f"it has {odd} nodes, whose cost is assumed"
    if sum(each.ms for each, kernel in zip(steps, kernels, strict=True) if kernel.precision == "fp32") > total / 2:
        yield "most of its time is in FP32"
    if batch > 1:
        yield f"it has a batch of {batch}"
    if not _FASTEST_MS <= total <= _SLOWEST_MS:
        yield f"it takes {f'less than {_FASTEST_MS}' if total < _FASTEST_MS else f'more than {_SLOWEST_MS}'} ms"


def estimate(job: CompileJob, gpu: Gpu, *, typed: bool) -> Estimate:
    graph = _at_usual_sizes(job)
    by_flag = not typed and (job.precision == "fp16" or job.fp16_beside_int8)
    wide = {job.origins[name] for name in job.fp32_nodes}
    fp32_nodes: set[Node] | None = {node for node in graph.nodes if node.origin in wide} if by_flag else None
    kernels = kernels_of(graph, lambda node: precision_of(node, fp32_nodes))
    steps = [
        Timed(each.nodes[0].origin, each.nodes[0].op.rpartition("::")[2], each.kind, gpu.milliseconds(each))
        for each in kernels
    ]
    batch = batch_of(port.usual_shape for port in job.inputs)
    unlike = tuple(_unlike(kernels, steps, batch))
    least = Timed("", "", "starting an inference", FITTED[LAUNCH] / gpu.mhz / 1e3)
    return estimate_of(steps or [least], SPREAD, batch=batch, assumes=gpu.power_mode, unlike=unlike)
