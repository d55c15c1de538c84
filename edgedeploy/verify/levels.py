"""Judges each level of a build against the source. A level that fails is refused, with the step and the node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.contracts.manifest import Check, Label
from edgedeploy.graph import Graph, Node, Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.precision.narrow_integers import first_wrap, with_wrapping
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Rewrite
from edgedeploy.verify.blame import REPORT, blame_lowering, culprit, first_divergence, judge_in_fp32
from edgedeploy.verify.fidelity import Miscompilation
from edgedeploy.verify.judge import describe, error_over_tolerance, failures
from edgedeploy.verify.matching import has_rows
from edgedeploy.verify.policy import Consequence, Level
from edgedeploy.verify.subject import Subject


@dataclass(frozen=True)
class LevelRun:
    """The results of a level that only the backend can run."""

    level: str  # what was run
    label: Label
    outputs: Sequence[Tensors] = ()  # one per feed, by the names of model.onnx; none if it was not run
    detail: str = ""
    faithful: bool = False  # rounding alone explains how they differ from the graph's
    fault: Miscompilation | None = None  # they are shown to be of another computation


def require_evidence(subject: Subject, journal: Journal) -> None:
    """Refuses a reference that nothing can be held against, and warns of one that shows little."""
    reference, samples = subject.reference.outputs, subject.samples.description
    for name in subject.source.outputs:
        arrays = [outputs[name] for outputs in reference if outputs[name].size]
        if arrays and arrays[0].dtype.kind == "f" and all(np.isnan(array).all() for array in arrays):
            message = f"the source gives only NaN for output '{name}' on {samples}, so nothing can be verified"
            raise ModelError("no-reference", message, "set `samples:` to inputs that the model is meant for")
    if all(value.const is not None for value in subject.source.outputs.values()):
        journal.warn("no output depends on the values of an input, so the artifact only returns constants")
    for group in subject.judge.sets:
        if not any(has_rows(group, outputs) for outputs in reference):
            journal.warn(
                f"the source detects nothing on {samples}, which says little about "
                f"{', '.join(group.outputs)}; set `samples:` to inputs with objects in them"
            )


def run_lowered(subject: Subject, rewrites: Sequence[Rewrite]) -> list[Tensors]:
    """The source's outputs, from the lowered graph in FP32 and its host tail."""
    try:
        return subject.finish(subject.run_device(subject.lowered.device))
    except CannotRun as error:
        raise blame_lowering(subject, f"the lowered graph does not run: {error}", rewrites) from None


def check_lowered(
    subject: Subject, outputs: Sequence[Tensors], rewrites: Sequence[Rewrite], suspect: ModelError | None = None
) -> list[Check]:
    """`outputs` are those of `run_lowered`. `suspect` is a doubt of an earlier step, which a mismatch confirms."""
    checks = judge_in_fp32(subject, "lowered graph, FP32", outputs)
    if failed := failures(checks):
        raise suspect or blame_lowering(subject, describe(failed[0]), rewrites)
    return checks + _against_float_source(subject, outputs, rewrites) if subject.policy.source_rounds else checks


def _against_float_source(subject: Subject, outputs: Sequence[Tensors], rewrites: Sequence[Rewrite]) -> list[Check]:
    """The source's own rounding needs a wide tolerance, in which a wrong rewrite could hide."""
    graph, bound = subject.lowered.rewritten.in_float, subject.policy.bound(Level.REWRITES_IN_FLOAT)
    level = "the same, against the source in float"
    checks = subject.judge.outputs(level, "emulated", subject.run_whole(graph), outputs, bound)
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
    bound = max(subject.policy.bound(Level.REWRITES), stated_bound)
    outputs = subject.finish(subject.run_device(repaired))
    checks = subject.judge.outputs("repaired graph, FP32", "emulated", subject.reference.outputs, outputs, bound)
    if failed := failures(checks):
        message = f"verification failed: {describe(failed[0])}; the step 'precision' introduced it"
        raise ModelError("mismatch", message, REPORT)
    return checks


def _at_precision(subject: Subject, level: str, label: Label, device_outputs: Sequence[Tensors]) -> list[Check]:
    return subject.judge.at_precision(level, label, subject.reference.outputs, subject.finish(device_outputs))


def distance_from_source(subject: Subject, device_outputs: Sequence[Tensors]) -> float:
    """The worst error as a multiple of its tolerance, for the passes that search for a graph that holds."""
    try:
        return error_over_tolerance(_at_precision(subject, "", "emulated", device_outputs))
    except CannotRun:
        return math.inf


def check_precision(
    subject: Subject, emulation: Graph, device_outputs: Sequence[Tensors], journal: Journal
) -> list[Check]:
    """`device_outputs` are those of `emulation`, which is model.onnx as the device rounds it."""
    checks = _at_precision(subject, f"model.onnx, {subject.policy.precision.upper()}", "emulated", device_outputs)
    if failed := failures(checks):
        if subject.policy.consequence(Level.PRECISION) is Consequence.REFUSE:
            feed, bound = subject.prepared[0], subject.policy.bound(Level.PRECISION)
            node = first_divergence(subject.lowered.device, feed, emulation, feed, bound)
            raise _precision_loss(subject, failed[0], node)
        _warn_of_drift(subject, failed[0], journal)
    return checks


def _precision_loss(subject: Subject, failed: Check, node: Node | None) -> ModelError:
    return ModelError(
        "precision-loss",
        f"verification failed: in {subject.policy.precision.upper()}, {describe(failed)}; "
        f"the step 'precision' introduced it{culprit(node, ())}",
        "raise `tolerance:` if your task can bear this, or cut the graph before that node with `outputs:`",
    )


def _warn_of_drift(subject: Subject, failed: Check, journal: Journal) -> None:
    journal.warn(
        f"in {subject.policy.precision.upper()}, on random data, {describe(failed)}; random data says little about "
        "precision, so set `samples:` to real inputs before you trust this build"
    )


def check_artifact(
    subject: Subject, run: LevelRun, earlier: Sequence[Check], rewrites: Sequence[Rewrite], journal: Journal
) -> list[Check]:
    """Judges what the vendor's tool made. `earlier` are the checks of the levels before."""
    if not run.outputs:
        return [Check(level=run.level, label="not run", metric="", detail=run.detail)]
    try:
        checks = _at_precision(subject, run.level, run.label, run.outputs)
    except CannotRun as error:
        raise ModelError("mismatch", f"the host tail fails on what {run.level} gives: {error}", REPORT) from None
    if not (failed := failures(checks)):
        if run.fault:
            where = _whereabouts(run.fault, rewrites)
            journal.warn(
                f"the vendor's tool computes something else{where}; on the samples it stays within the tolerance"
            )
        return checks
    drifted, miscompiled = bool(failures(earlier)), run.fault is not None
    verdict = subject.policy.consequence(
        Level.ARTIFACT, drifted=drifted, by_rounding=run.faithful, miscompiled=miscompiled
    )
    if verdict is Consequence.WARN:
        _warn_of_drift(subject, failed[0], journal)
    elif verdict is Consequence.REFUSE:
        raise _precision_loss(subject, failed[0], None) if run.faithful else _miscompiled(run, failed[0], rewrites)
    return checks


def _whereabouts(fault: Miscompilation | None, rewrites: Sequence[Rewrite]) -> str:
    return "" if fault is None else culprit(fault.node, rewrites) + (f", in {fault.place}" if fault.place else "")


def _miscompiled(run: LevelRun, failed: Check, rewrites: Sequence[Rewrite]) -> ModelError:
    return ModelError(
        "mismatch",
        f"verification failed: in {run.level}, {describe(failed)}; the step 'compile' introduced it"
        f"{_whereabouts(run.fault, rewrites)}, though the graph that it was given is right",
        "the vendor's tool misreads that node, or fuses it wrongly; cut the graph before it with `outputs:`"
        if run.fault and run.fault.node
        else "the vendor's tool misreads a node; find it by cutting the graph with `outputs:`",
    )
