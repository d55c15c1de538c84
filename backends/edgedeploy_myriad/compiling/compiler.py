"""From model.onnx to a blob that has been executed."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.pipeline.targets.backend import Compiled, CompileJob
from edgedeploy.runtime.emulation import device_graph
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.workers import WorkerFailure
from edgedeploy.verify.fidelity import behind_decisions
from edgedeploy.verify.levels import LevelRun
from edgedeploy_myriad.artifact.blob import Blob, read_blob
from edgedeploy_myriad.artifact.stages import Stage, by_kind, costly_layers, owners
from edgedeploy_myriad.compiling import failures, local
from edgedeploy_myriad.compiling.attempts import Outcome, compile_faithfully
from edgedeploy_myriad.compiling.audit import audit
from edgedeploy_myriad.compiling.fidelity import execute
from edgedeploy_myriad.compiling.host_nms import host_advice
from edgedeploy_myriad.compiling.jobs import blob_ports
from edgedeploy_myriad.compiling.memory_budget import require_room
from edgedeploy_myriad.compiling.tuning import Choice, Made, fastest
from edgedeploy_myriad.options import MyriadOptions
from edgedeploy_myriad.simulator import UnknownStage
from edgedeploy_myriad.speed.estimate import estimate

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

LEVEL = "the blob, simulated"
_REPORT = "this is a fault that edgedeploy should work around, so please report it with the model"


def _compile(job: CompileJob, small_tiles: bool, options: MyriadOptions) -> Made:
    """Leaves the blob and its IR in the job's folder."""
    inputs, outputs = blob_ports(job.inputs), blob_ports(job.outputs)
    layer_types: list[str] = []
    stages: list[Stage] = []
    if options.compiler == "blobconverter":
        from edgedeploy_myriad.compiling.remote import compile_remotely

        compile_remotely(job, inputs, outputs, options)
    else:
        layer_types = local.convert(job.folder / "model.onnx", job.folder, job.deadline)
        files = job.folder / local.XML, job.folder / local.BLOB
        stages = local.compile_ir(*files, inputs, outputs, options.shaves, job.deadline, small_tiles=small_tiles)
    blob = read_blob(job.folder / local.BLOB)
    audit(blob, inputs, outputs, options.shaves, layer_types)
    require_room(blob, job.graph, job.device, options.memory_mb)
    return blob, stages


def _simulated(outcome: Outcome) -> LevelRun:
    if outcome.stage_fault:
        node = outcome.fault and outcome.fault.node
        where = f", at {node.label}" if node else ""
        hint = "cut the graph before that node with `outputs:`" if node else _REPORT
        raise ModelError("mismatch", f"verification failed: in the blob, {outcome.stage_fault}{where}", hint)
    detail = "its own stages, executed on the CPU"
    return LevelRun(LEVEL, "emulated", outcome.outputs, detail, outcome.faithful, outcome.fault)


def precompile(job: CompileJob, options: MyriadOptions) -> Choice:
    """Nothing is uploaded before the graph has held."""
    return fastest(job, partial(_compile, options=options)) if options.compiler == "local" else Choice()


def compile_job(job: CompileJob, options: MyriadOptions) -> Compiled:
    check_tools = bool if options.compiler == "blobconverter" else local.require_sound_toolchain
    choice: Choice = job.precompiled or precompile(job, options)
    first = dataclasses.replace(job, graph=choice.tuned.graph, origins=choice.tuned.origins) if choice.tuned else job

    def compiled(each: CompileJob) -> Made:
        return choice.made if each is first and choice.made else _compile(each, choice.small_tiles, options)

    try:
        outcome = compile_faithfully(first, compiled, check_tools)
    except UnknownStage as unknown:
        raise ModelError("unverified-blob", f"the blob cannot be verified: {unknown}", _REPORT) from None
    blob, origin = outcome.blob, partial(failures.origin_in, origins=outcome.job.origins)
    layers = owners(outcome.stages, origin)
    details: dict[str, Any] = {
        "shaves": blob.shaves,
        "small_tiles": choice.small_tiles,
        "memory_bytes": blob.memory_bytes,
        "stages": blob.stage_count,
        "stages_by_kind": by_kind(blob.stage_codes),
        "costly_layers": costly_layers(outcome.stages, origin),
    }
    return Compiled(
        "blob",
        blob_ports(job.inputs),
        blob_ports(job.outputs),
        f"An OAK camera (RVC2) with depthai 2 or 3, or an NCS2 with OpenVINO 2022.1. It uses {blob.shaves} shaves.",
        [_simulated(outcome), LevelRun("a Myriad X itself", "not run", detail="`run --device` does that")],
        details,
        notes=host_advice(outcome.job, blob, layers),
        warnings=require_room(blob, job.graph, job.device, options.memory_mb),
        rewrites=[*choice.rewrites, *outcome.rewrites],
        estimate=estimate(blob, layers),
        executed=True,
    )


def recompile(build: Build, shaves: int, in_fp32: Collection[str] = ()) -> bytes:
    """`in_fp32` are FP16 ports that are to take or give FP32 instead."""
    manifest = build.manifest
    if manifest.artifact != "blob" or not 1 <= shaves <= 16:
        message = f"only a Myriad X build can be compiled again, for 1 to 16 shaves; this is a {manifest.artifact}"
        raise UsageError("bad-recompile", f"{message}, for {shaves}", "build with --target myriad")
    inputs, outputs = (
        [port.model_copy(update={"dtype": "float32"}) if port.graph_name in in_fp32 else port for port in ports]
        for ports in (manifest.device_inputs, manifest.device_outputs)
    )
    deadline = manifest.settings.get("compile_timeout", limits.COMPILE_SECONDS)
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as name:
        scratch, xml = Path(name), build.folder / local.XML
        try:
            if not xml.exists():
                xml = scratch / local.XML
                local.convert(build.folder / "model.onnx", scratch, deadline)
            small_tiles = manifest.details.get("small_tiles", False)
            local.compile_ir(xml, scratch / local.BLOB, inputs, outputs, shaves, deadline, small_tiles=small_tiles)
        except WorkerFailure as failure:
            local.require_sound_toolchain()
            raise failures.explain(failure, None) from failure
        data = (scratch / local.BLOB).read_bytes()
    audit(blob := read_blob(data), inputs, outputs, shaves)
    _require_the_builds_results(blob, build)
    return data


def _require_the_builds_results(blob: Blob, build: Build) -> None:
    """Other shaves give other tiles, and so other chances to go wrong. The build's stored sample decides."""
    graph, (inputs, expected) = device_graph(build.folder, build.manifest, allow_code=False)[0], build.sample()
    feed = build.prepare(inputs)
    try:
        found = execute(blob, graph, feed)
    except UnknownStage as unknown:
        raise ModelError("unverified-blob", f"the blob cannot be verified: {unknown}", _REPORT) from None
    wrong = [name for name in found.wrong if name not in behind_decisions(graph)]
    if found.outputs:
        checks = build.judge(expected, build.finish(found.outputs, feed, decoded=True))
        wrong += [str(check.output) for check in checks if check.passed is False]
    if found.fault or wrong:
        symptom = found.fault or f"output '{wrong[0]}' is wrong"
        hint = f"build the recipe with shaves: {blob.shaves}, which looks for a form that compiles right"
        raise ModelError("mismatch", f"in the blob for {blob.shaves} shaves, {symptom}", hint)
