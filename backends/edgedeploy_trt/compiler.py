"""Writes the bundle, and builds and tries its engine where this machine can."""

from __future__ import annotations

import platform
import statistics
from typing import Any

from edgedeploy.pipeline.targets.backend import Compiled, CompileJob
from edgedeploy.support.errors import EdgeDeployError, MissingError, ModelError
from edgedeploy.support.paths import cache_root
from edgedeploy.support.threads import beside
from edgedeploy.support.workers import WorkerFailure
from edgedeploy.verify.levels import LevelRun
from edgedeploy_trt.bundle import read_results, write_bundle, write_feeds
from edgedeploy_trt.diagnose import cause_of, node_in
from edgedeploy_trt.library import Library, choose, installed, library_name, local_gpu, parser_for
from edgedeploy_trt.local import worker
from edgedeploy_trt.options import RTX_SMS, Options
from edgedeploy_trt.parsed.level import parsed_network
from edgedeploy_trt.plugins.checking import check_launchers
from edgedeploy_trt.speed.estimate import Gpu, estimate

LEVEL = "the engine on a GPU"
TIMED_RUNS = 20


def _explained(failure: WorkerFailure, job: CompileJob, library: Library, verb: str) -> EdgeDeployError:
    name = library_name(library.version)
    if failure.exception == "Missing":
        return MissingError(
            "missing-tool", f"{name} cannot {verb} the engine: {failure.cause}", "run: edgedeploy doctor"
        )
    node = node_in(f"{failure.cause}\n{failure.output}", job.origins)
    place = f" at node '{node}'" if node else ""
    if failure.kind == "timeout":
        message = f"{name} did not {verb} the engine in {job.deadline:g} s"
        return ModelError("compile-timeout", message, "raise compile_timeout in the recipe", log=failure.log)
    outcome = "crashed" if failure.kind == "crashed" else f"could not {verb} the engine"
    hint = "replace that node with a rule of your own, or cut the graph before it with the recipe's outputs"
    return ModelError(
        "compile-failed",
        f"{name} {outcome}{place}: {cause_of(failure.cause)}",
        hint if node else "the log has TensorRT's own output",
        log=failure.log,
    )


def _build(job: CompileJob, options: Options, library: Library, *, reuse: bool) -> dict[str, Any]:
    gpu = local_gpu()
    timings = cache_root() / "tensorrt" / f"{installed(library.module)}-sm{gpu.sm}.cache" if gpu else None
    try:
        return worker(library).call(
            "build",
            deadline=job.deadline,
            reuse=reuse,
            folder=job.folder,
            module=library.module,
            timing_cache=timings,
            include=options.tensorrt_include,
        )
    except WorkerFailure as failure:
        raise _explained(failure, job, library, "build") from None


def _try(job: CompileJob, library: Library, sms: list[int]) -> tuple[LevelRun, dict[str, Any]]:
    gpu = local_gpu()
    if gpu is None or gpu.sm not in sms:
        reason = f"{gpu} cannot load it" if gpu else "this machine has no NVIDIA GPU"
        return LevelRun(LEVEL, "not run", detail=reason), {}
    tensors = job.scratch / "tensors"
    write_feeds(job.folder, job.feeds, tensors)
    arguments: dict[str, Any] = {
        "folder": job.folder,
        "tensors": tensors,
        "feeds": len(job.feeds),
        "module": library.module,
    }
    try:
        ran = worker(library, "run_engine.py").call(
            "run", deadline=job.deadline, reuse=False, runs=TIMED_RUNS, **arguments
        )
    except WorkerFailure as failure:
        # An engine that was built ahead of time is not at fault where the driver is too old for its runtime.
        if failure.exception == "Missing" or "driver version is insufficient" in failure.cause:
            return LevelRun(LEVEL, "not run", detail=f"{gpu} is not usable: {cause_of(failure.cause)}"), {}
        raise _explained(failure, job, library, "run") from None
    outputs = read_results(job.folder, len(job.feeds), tensors)
    median = statistics.median(ran["latencies_ms"])
    detail = f"{gpu}; median of {TIMED_RUNS} runs with transfers {median:.3g} ms"
    return LevelRun(LEVEL, "device", outputs, detail=detail), {"latency_ms": median}


def _gaps(parsed: LevelRun, library: Library) -> list[str]:
    unchecked = parsed.label == "not run" and parser_for(library)
    return [f"what TensorRT's parser makes of model.onnx was not checked: {parsed.detail}"] if unchecked else []


def compile_job(job: CompileJob, options: Options) -> Compiled:
    library = choose(options)
    spec = write_bundle(job, options, library)
    details: dict[str, Any] = {"tensorrt": library.key, "module": library.module}
    name, gpu = library_name(library.version), job.device.get("gpu") if options.dla_core is None else None
    speed = estimate(job, Gpu(**gpu), typed=spec["typed"]) if gpu else None
    if not library.builds_here:
        runtime = (
            f"No engine exists yet. This bundle is lowered for {name}, and its engine must be built on the machine "
            "that will run it: use `edgedeploy flash`, or copy the folder there and run `python3 build_engine.py`."
        )
        parsed = parsed_network(job, library)
        trial = LevelRun(LEVEL, "not run", detail="no engine exists yet")
        stood_in = parsed.outputs and library.version
        notes = [f"TensorRT-RTX's parser stood in for that of {name}, which needs the GPU"] if stood_in else []
        warnings = [*check_launchers(job), *_gaps(parsed, library)]
        runs = [parsed, trial]
        return Compiled("bundle", job.inputs, job.outputs, runtime, runs, details, notes, warnings, estimate=speed)

    with beside(lambda: parsed_network(job, library)) as parsing:
        built = _build(job, options, library, reuse=not spec["plugin_ops"] and not spec["plugin_libraries"])
        parsed = parsing()
    if library.version:
        gpu = built["gpu"]
        sms = [gpu["sm"]]
        runtime = f"Loads only in TensorRT {built['version']}, on this platform, on a {gpu['name']} (SM {gpu['sm']})."
    else:
        sms = [options.sm] if options.sm else list(RTX_SMS)
        runtime = (
            f"Loads in the TensorRT-RTX {built['version']} runtime, on RTX GPUs (SM {', '.join(map(str, sms))}); "
            "not in classic TensorRT, and not on a Jetson."
        )
    trial, measured = _try(job, library, sms)
    details.update(version=built["version"], sms=sms, gpu=built["gpu"], machine=platform.machine(), **measured)
    executed = bool(trial.outputs)
    warnings = built["warnings"] + ([] if executed else _gaps(parsed, library))
    runs = [parsed, trial]
    return Compiled(
        "engine", job.inputs, job.outputs, runtime, runs, details, warnings=warnings, estimate=speed, executed=executed
    )
