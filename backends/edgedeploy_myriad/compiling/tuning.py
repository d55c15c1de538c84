"""Chooses between a tuned blob and the compiler's own, by the estimate of each as it was compiled."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgedeploy.graph import Graph
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Rewrite
from edgedeploy.support.workers import WorkerFailure
from edgedeploy_myriad.artifact.blob import Blob
from edgedeploy_myriad.artifact.stages import Stage
from edgedeploy_myriad.compiling.jobs import job_for
from edgedeploy_myriad.lowering.convolutions import on_engine
from edgedeploy_myriad.polish import tuned
from edgedeploy_myriad.speed.estimate import stage_times
from edgedeploy_myriad.speed.layer_speed import conv_ms

CLEAR_GAIN = 0.1  # of a blob's time. Smaller tiles have cost no architecture more, so a larger gain needs no rival

Made = tuple[Blob, Sequence[Stage]]


@dataclass(frozen=True)
class Choice:
    job: CompileJob
    small_tiles: bool = False
    made: Made | None = None  # if it is compiled, and in the job's folder
    rewrites: Sequence[Rewrite] = ()


def _engine_ms(graph: Graph) -> float:
    return sum(conv_ms(node) for node in graph.nodes if on_engine(node, widest=float("inf")))


def fastest(job: CompileJob, compile_job: Callable[[CompileJob, bool], Made]) -> Choice:
    """`compile_job` also takes whether the tiles are to be small. What fails is left to the repairs that follow."""
    if not (before := _engine_ms(job.graph)):
        return Choice(job)
    graph = tuned(job.graph, journal := Journal())
    trial = job_for(job, graph, job.scratch / "tuned")
    try:
        made = compile_job(trial, True)
    except (WorkerFailure, ModelError):
        return Choice(job)
    ms = sum(stage_times(made[0]))
    if before - _engine_ms(graph) < CLEAR_GAIN * ms:
        with contextlib.suppress(WorkerFailure, ModelError):
            if sum(stage_times((plain := compile_job(job, False))[0])) <= ms:
                return Choice(job, made=plain)
    shutil.copytree(trial.folder, job.folder, copy_function=shutil.move, dirs_exist_ok=True)
    return Choice(dataclasses.replace(trial, folder=job.folder), True, made, journal.rewrites)
