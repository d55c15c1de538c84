"""From model.onnx to a checked blob."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph import Graph, Value
from edgedeploy.graph.bounds import magnitude
from edgedeploy.graph.export import export
from edgedeploy.graph.runner import Runner
from edgedeploy.pipeline.backend import Compiled, CompileJob
from edgedeploy.support import limits
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress
from edgedeploy.support.workers import WorkerFailure
from edgedeploy.verify.levels import LevelRun
from edgedeploy_myriad import failures, local
from edgedeploy_myriad.audit import audit
from edgedeploy_myriad.blob import read_blob
from edgedeploy_myriad.capabilities import MyriadCapabilities
from edgedeploy_myriad.misread import find_misread, is_faithful
from edgedeploy_myriad.options import MyriadOptions
from edgedeploy_myriad.stages import Stage, by_kind, costly_layers

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

CPU_LEVEL = "OpenVINO IR on the CPU"
EXACT_IN_FLOAT = 2**24
_BLOB_TYPES = {"float32": "float16", "int64": "int32", "bool": "int32"}


def _blob_ports(ports: Sequence[Port]) -> list[Port]:
    return [port.model_copy(update={"dtype": _BLOB_TYPES.get(port.dtype, port.dtype)}) for port in ports]


def _in_order(ports: Sequence[Port], values: Mapping[str, Value]) -> list[Port]:
    by_name = {port.graph_name: port for port in ports}
    return [by_name[name] for name in values]


def _has_long_integers(job: CompileJob) -> bool:
    """Whether the samples make integers that FP32 cannot hold, which is what the CPU plugin computes them in."""
    integers = [
        value
        for node in job.graph.nodes
        if node.op not in ("Concat", "Gather", "Reshape", "Slice", "Split", "Transpose")
        for value in (*node.inputs, *node.outputs)
        if value.dtype.kind == "i" and magnitude(value) > EXACT_IN_FLOAT
    ]
    if not integers:
        return False
    runner = Runner(Graph(job.graph.inputs, {str(index): value for index, value in enumerate(integers)}))
    arrays = (array for feed in job.feeds for array in runner(feed).values())
    return any(max(int(array.max()), -int(array.min())) > EXACT_IN_FLOAT for array in arrays)


def _run_on_cpu(job: CompileJob) -> LevelRun:
    if _has_long_integers(job):
        return LevelRun(
            CPU_LEVEL, "not run", detail="the CPU plugin rounds integers above 2^24, and the samples make some"
        )
    names = list(job.graph.inputs), list(job.graph.outputs)
    try:
        outputs = local.run_on_cpu(job.folder / local.XML, job.feeds, *names, job.scratch, job.deadline)
    except WorkerFailure as failure:
        return LevelRun(CPU_LEVEL, "not run", detail=f"the CPU plugin failed: {failures.cause_of(failure.cause)}")
    detail = "the IR that was compiled: FP16 weights, FP32 arithmetic"
    faithful, locate = partial(is_faithful, job.graph, job.feeds, outputs), partial(find_misread, job)
    return LevelRun(CPU_LEVEL, "emulated", outputs, detail=detail, faithful=faithful, locate=locate)


def _culprit(job: CompileJob, failure: WorkerFailure, shaves: int) -> str | None:
    def attempt(part: Graph, deadline: float) -> None:
        onnx = job.scratch / "part.onnx"
        export(part, MyriadCapabilities.opset).save(onnx)
        inputs, outputs = (
            _blob_ports([Port(name=name, dtype=value.dtype.name, shape=value.shape) for name, value in side.items()])
            for side in (part.inputs, part.outputs)
        )
        local.convert(onnx, job.scratch, deadline)
        local.compile_ir(job.scratch / local.XML, job.scratch / local.BLOB, inputs, outputs, shaves, deadline)

    if failure.kind == "raised" and (named := failures.origin_in(failure.cause, job.origins)):
        return named
    progress("The Myriad compiler gave up; compiling parts of the graph to find the node")
    node = failures.find_culprit(job.graph, attempt, job.deadline)
    return node.origin if node else None


def _compile_here(
    job: CompileJob, inputs: Sequence[Port], outputs: Sequence[Port], shaves: int
) -> tuple[list[str], list[Stage], LevelRun]:
    pool = ThreadPoolExecutor(1)
    try:
        layer_types = local.convert(job.folder / "model.onnx", job.folder, job.deadline)
        trial = pool.submit(_run_on_cpu, job)
        ports = _in_order(inputs, job.graph.inputs), _in_order(outputs, job.graph.outputs)
        stages = local.compile_ir(job.folder / local.XML, job.folder / local.BLOB, *ports, shaves, job.deadline)
        return layer_types, stages, trial.result()
    except WorkerFailure as failure:
        pool.shutdown()
        raise failures.explain(failure, _culprit(job, failure, shaves)) from failure
    finally:
        pool.shutdown(wait=False)


def compile_job(job: CompileJob, options: MyriadOptions) -> Compiled:
    inputs, outputs = _blob_ports(job.inputs), _blob_ports(job.outputs)
    layer_types: list[str] = []
    stages: list[Stage] = []
    if options.compiler == "blobconverter":
        from edgedeploy_myriad.remote import compile_remotely

        compile_remotely(job, inputs, outputs, options)
        trial = LevelRun(
            CPU_LEVEL, "not run", detail="blobconverter made the IR, and this machine has no OpenVINO for it"
        )
    else:
        layer_types, stages, trial = _compile_here(job, inputs, outputs, options.shaves)
    blob = read_blob(job.folder / local.BLOB)
    audit(blob, inputs, outputs, options.shaves, layer_types)
    details: dict[str, Any] = {
        "shaves": blob.shaves,
        "stages": blob.stage_count,
        "stages_by_kind": by_kind(blob.stage_codes),
        "costly_layers": costly_layers(stages, lambda name: failures.origin_in(name, job.origins)),
    }
    return Compiled(
        "blob",
        inputs,
        outputs,
        f"An OAK camera (RVC2) with depthai 2 or 3, or an NCS2 with OpenVINO 2022.1. It uses {blob.shaves} shaves.",
        [trial, LevelRun("the blob on Myriad X", "not run", detail="only a device can run a blob")],
        details,
        warnings=[f"the compiled IR was not checked: {trial.detail}"] if trial.label == "not run" else [],
    )


def recompile(build: Build, shaves: int) -> bytes:
    manifest = build.manifest
    if manifest.artifact != "blob" or not 1 <= shaves <= 16:
        message = f"only a Myriad X build can be compiled again, for 1 to 16 shaves; this is a {manifest.artifact}"
        raise UsageError("bad-recompile", f"{message}, for {shaves}", "build with --target myriad")
    inputs, outputs = manifest.device_inputs, manifest.device_outputs
    deadline = manifest.settings.get("compile_timeout", limits.COMPILE_SECONDS)
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as name:
        scratch, xml = Path(name), build.folder / local.XML
        try:
            if not xml.exists():
                xml = scratch / local.XML
                local.convert(build.folder / "model.onnx", scratch, deadline)
            local.compile_ir(xml, scratch / local.BLOB, inputs, outputs, shaves, deadline)
        except WorkerFailure as failure:
            raise failures.explain(failure, None) from failure
        data = (scratch / local.BLOB).read_bytes()
    audit(read_blob(data), inputs, outputs, shaves)
    return data
