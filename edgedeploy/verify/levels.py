"""Judges each level of a build against the source. A level that fails is refused, with the step and the node."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.contracts.manifest import Check, Label
from edgedeploy.graph import Graph, Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.precision.narrow_integers import first_wrap, with_wrapping
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Rewrite
from edgedeploy.support.spool import Lazy
from edgedeploy.verify.blame import REPORT, blame_lowering, culprit, first_divergence
from edgedeploy.verify.fidelity import Miscompilation
from edgedeploy.verify.fp32 import judge_exactly, judge_in_fp32
from edgedeploy.verify.judge import describe, error_over_tolerance, failures, loosening
from edgedeploy.verify.policy import Level
from edgedeploy.verify.subject import Subject

LOWERED = "lowered graph, FP32"


class PrecisionLoss(ModelError):
    """Rounding, and no fault of a tool, takes an output past its tolerance."""


@dataclass(frozen=True)
class LevelRun:
    """The results of a level that only the backend can run."""

    level: str  # what was run
    label: Label
    outputs: Sequence[Tensors] = ()  # one per feed, by the names of model.onnx; none if it was not run
    detail: str = ""
    faithful: bool = False  # rounding alone explains how they differ from the graph's
    fault: Miscompilation | None = None  # they are shown to be of another computation


def run_lowered(subject: Subject, rewrites: Sequence[Rewrite]) -> Sequence[Tensors]:
    """The source's outputs, from the lowered graph in FP32 and its host tail."""
    try:
        return subject.in_fp32
    except CannotRun as error:
        raise blame_lowering(subject, f"the lowered graph does not run: {error}", rewrites) from None


def check_lowered(
    subject: Subject,
    outputs: Sequence[Tensors],
    checks: list[Check],
    rewrites: Sequence[Rewrite],
    suspect: ModelError | None = None,
) -> list[Check]:
    """`checks` judge the `outputs` of `run_lowered`. `suspect` is an earlier doubt, which a mismatch confirms."""
    if failed := failures(checks):
        raise suspect or blame_lowering(subject, describe(failed[0]), rewrites)
    return checks + _against_float_source(subject, outputs, rewrites) if subject.policy.source_rounds else checks


def _against_float_source(subject: Subject, outputs: Sequence[Tensors], rewrites: Sequence[Rewrite]) -> list[Check]:
    """The source's own rounding needs a wide tolerance, in which a wrong rewrite could hide."""
    graph, bound = subject.lowered.rewritten.in_float, subject.policy.bound(Level.REWRITES_IN_FLOAT)
    level = "the same, against the source in float"
    checks = judge_exactly(subject, level, subject.in_float, outputs, bound)
    if failed := failures(checks):
        node = first_divergence(graph, subject.feeds[0], subject.lowered.device, subject.prepared[0], bound)
        where = f"the step 'legalise' introduced it{culprit(node, rewrites)}"
        raise ModelError("mismatch", f"verification failed: {describe(failed[0])}; {where}", REPORT)
    return checks


def require_32_bits_to_do(subject: Subject, target: str) -> None:
    """For a target with no wider integers. A result that wraps may do no harm, as in a hash's last bits."""
    device = subject.lowered.device
    if (wrap := first_wrap(device, subject.prepared)) is None:
        return
    try:
        wrong = failures(judge_in_fp32(subject, "", subject.finish(subject.run_device(with_wrapping(device)))))
        symptom = describe(wrong[0]) if wrong else None
    except CannotRun as error:
        symptom = str(error)
    if symptom:
        raise ModelError(
            "integer-overflow",
            f"{wrap[0].label} reaches {wrap[1]:,}, and {target} computes integers in 32 bits, so {symptom}",
            "compute that node's result on the host and make it an input, or build for a target with 64-bit integers",
        )


def check_repairs(subject: Subject, repaired: Graph, stated_bound: float) -> list[Check]:
    """The FP16 repairs are equivalences, so in FP32 they must change no more than they state."""
    checks = judge_in_fp32(subject, "repaired graph, FP32", subject.finish(subject.run_device(repaired)), stated_bound)
    if failed := failures(checks):
        message = f"verification failed: {describe(failed[0])}; the step 'precision' introduced it"
        raise ModelError("mismatch", message, REPORT)
    return checks


def _at_precision(subject: Subject, level: str, label: Label, device_outputs: Sequence[Tensors]) -> list[Check]:
    return subject.judge.at_precision(level, label, subject.reference.outputs, subject.finish(device_outputs))


def first_miss(subject: Subject, device_outputs: Sequence[Tensors], held_out: Sequence[int] = ()) -> tuple[str, str]:
    """For the passes that give up: what is wrong with these outputs, and how the recipe can allow it."""
    try:
        failed = failures(_also_held_out(subject, "", device_outputs, held_out))
    except CannotRun as error:
        return str(error), loosening(())
    return next(map(describe, failed), "an output misses its tolerance"), loosening(failed)


def _also_held_out(
    subject: Subject, level: str, device_outputs: Sequence[Tensors], held_out: Sequence[int]
) -> list[Check]:
    """The checks on all samples, and on these alone. Where the task finds nothing in these, they cannot judge."""
    last = subject.last_judged
    if last.get("outputs") is not device_outputs or last["held out"] != held_out:
        sides = subject.reference.outputs, subject.finish(device_outputs)
        checks = subject.judge.at_precision("", "emulated", *sides)
        if held_out:
            want, have = (Lazy(side.__getitem__, held_out) for side in sides)
            apart = subject.judge.for_samples(held_out).at_precision(", held out", "emulated", want, have)
            checks += apart * (len(apart) >= len(checks))
        last.update({"outputs": device_outputs, "held out": held_out, "checks": checks})
    return [check.model_copy(update={"level": level + check.level}) for check in last["checks"]]


def distance_from_source(subject: Subject, device_outputs: Sequence[Tensors], held_out: Sequence[int] = ()) -> float:
    """The worst error as a multiple of its tolerance, for the passes that search for a graph that holds."""
    try:
        return error_over_tolerance(_also_held_out(subject, "", device_outputs, held_out))
    except CannotRun:
        return math.inf


def check_precision(
    subject: Subject, emulation: Graph, device_outputs: Sequence[Tensors], held_out: Sequence[int] = ()
) -> list[Check]:
    """`device_outputs` are those of `emulation`, which is model.onnx as the device rounds it."""
    checks = _also_held_out(subject, f"model.onnx, {subject.policy.precision.upper()}", device_outputs, held_out)
    if failed := failures(checks):
        feed, bound = subject.prepared[0], subject.policy.bound(Level.PRECISION)
        node = first_divergence(subject.lowered.device, feed, emulation, feed, bound)
        cause = f"{describe(failed[0])}; the step 'precision' introduced it{culprit(node, ())}"
        raise _precision_loss(subject, failed, cause, "cut the graph before that node with `outputs:`")
    return checks


def _precision_loss(subject: Subject, failed: Sequence[Check], cause: str, otherwise: str) -> PrecisionLoss:
    message = f"verification failed: in {subject.policy.precision.upper()}, {cause}"
    return PrecisionLoss("precision-loss", message, f"{loosening(failed)} if your task can bear this, or {otherwise}")


def overruled_by_a_device(subject: Subject, runs: Sequence[LevelRun]) -> list[LevelRun]:
    """Where the device itself is right, an emulation that fails is the one that is wrong."""

    def holds(run: LevelRun) -> bool:
        return distance_from_source(subject, run.outputs) <= 1

    if not any(run.label == "device" and run.outputs and holds(run) for run in runs):
        return list(runs)
    detail = "edgedeploy misreads it, since the artifact is right on the device"
    return [LevelRun(run.level, "not run", detail=detail) if run.outputs and not holds(run) else run for run in runs]


def check_artifact(subject: Subject, run: LevelRun, rewrites: Sequence[Rewrite]) -> list[Check]:
    """Judges what the vendor's tool made."""
    if not run.outputs:
        return [Check(level=run.level, label="not run", metric="", detail=run.detail)]
    try:
        checks = _at_precision(subject, run.level, run.label, run.outputs)
    except CannotRun as error:
        raise ModelError("mismatch", f"the host tail fails on what {run.level} gives: {error}", REPORT) from None
    failed = failures(checks)
    if failed and not run.fault and subject.policy.precision != "fp32" and (run.faithful or run.label == "device"):
        cause = f"{describe(failed[0])} in {run.level}, which rounds in other places than model.onnx"
        raise _precision_loss(subject, failed, cause, "cut the graph where it is less sensitive with `outputs:`")
    if failed or run.fault:
        raise _miscompiled(run, describe(failed[0]) if failed else "a result differs beyond rounding", rewrites)
    return checks


def _whereabouts(fault: Miscompilation | None, rewrites: Sequence[Rewrite]) -> str:
    return "" if fault is None else culprit(fault.node, rewrites) + (f", in {fault.place}" if fault.place else "")


def _miscompiled(run: LevelRun, symptom: str, rewrites: Sequence[Rewrite]) -> ModelError:
    return ModelError(
        "mismatch",
        f"verification failed: in {run.level}, {symptom}; the step 'compile' introduced it"
        f"{_whereabouts(run.fault, rewrites)}, though the graph that it was given is right",
        "the vendor's tool misreads that node, or fuses it wrongly; cut the graph before it with `outputs:`"
        if run.fault and run.fault.node
        else "the vendor's tool misreads a node; find it by cutting the graph with `outputs:`",
    )


def representative_samples(subject: Subject, device_outputs: Sequence[Tensors], most: int) -> list[int]:
    """Samples to keep for later checks, evenly spread. Each holds when it is judged alone, as it will be then.

    A dark picture may hold only beside brighter ones, which set the scale of the error.
    """
    count, got = len(device_outputs), subject.finish(device_outputs)
    usual = [index for index in range(count) if not subject.samples.items[index].trial]

    def holds(index: int) -> bool:
        judge = subject.judge.for_samples([index])
        return not failures(judge.at_precision("", "emulated", [subject.reference.outputs[index]], [got[index]]))

    stretches = (stretch.tolist() for stretch in np.array_split(usual, min(most, len(usual))))
    return [index for stretch in stretches for index in itertools.islice(filter(holds, stretch), 1)] or [0]
