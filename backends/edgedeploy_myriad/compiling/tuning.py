"""Chooses between a tuned blob and the compiler's own, by the estimate of each as it was compiled."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgedeploy.graph import Graph, Node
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
from edgedeploy_myriad.speed.layer_speed import conv_ms, shave_ms

CLEAR_GAIN = 0.2  # of a blob's time. Tuning costs YOLO26m 15%, and no architecture more: a larger gain needs no trial
SLIGHT = 0.05  # of what starting a stage for each node takes. With less on the engine, tuning is not worth a trial
PATIENCE_SECONDS = 60  # for each candidate, so that a compiler that hangs does not take the whole deadline twice

Made = tuple[Blob, Sequence[Stage]]


@dataclass(frozen=True)
class Choice:
    made: Made | None = None  # if it is compiled, and in the job's folder
    tuned: CompileJob | None = None  # if that has won
    rewrites: Sequence[Rewrite] = ()

    @property
    def small_tiles(self) -> bool:
        return self.tuned is not None


def _static(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if all(value.is_static for value in (*node.inputs, node.output))]


def _engine_ms(graph: Graph) -> float:
    return sum(conv_ms(node) for node in _static(graph) if on_engine(node, widest=math.inf))


def _unfused_ms(graph: Graph) -> float:
    """Of the nodes that the compiler never fuses away, and that the lowering makes fewer or faster."""
    return _engine_ms(graph) + sum(shave_ms(2 * node.output.size) for node in _static(graph) if node.op == "Gather")


def fastest(job: CompileJob, compile_job: Callable[[CompileJob, bool], Made]) -> Choice:
    """`compile_job` also takes whether the tiles are to be small. What fails is left to the repairs that follow."""
    journal = Journal()
    quick = dataclasses.replace(job, deadline=min(job.deadline, PATIENCE_SECONDS))
    try:
        if _engine_ms(job.graph) <= SLIGHT * shave_ms(0) * len(job.graph.nodes):
            return Choice(compile_job(quick, False))
        trial = job_for(quick, graph := tuned(job.graph, journal), job.scratch / "tuned")
        made = compile_job(trial, True)
    except (WorkerFailure, ModelError):
        return Choice()
    ms = sum(stage_times(made[0]))
    is_whole = job.source and job.source.outputs.keys() <= graph.outputs.keys()
    if _unfused_ms(job.source if job.source and is_whole else job.graph) - _unfused_ms(graph) < CLEAR_GAIN * ms:
        with contextlib.suppress(WorkerFailure, ModelError):
            if sum(stage_times((plain := compile_job(quick, False))[0])) <= ms:
                return Choice(plain)
    shutil.copytree(trial.folder, job.folder, copy_function=shutil.move, dirs_exist_ok=True)
    return Choice(made, trial, journal.rewrites)
