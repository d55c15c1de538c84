"""Judges a graph of ours in FP32, where a rewrite may change nothing but the last bits."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from edgedeploy.contracts.manifest import Check
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.verify.judge import Judge, failures
from edgedeploy.verify.matching import has_ties
from edgedeploy.verify.metrics import L2, SET, Rounding
from edgedeploy.verify.policy import JITTER_MARGIN, REWRITE_TOLERANCE, SMALL_RMS, UNPROVEN, Level
from edgedeploy.verify.subject import Subject


def judge_in_fp32(subject: Subject, level: str, outputs: Sequence[Tensors], bound: float = 0.0) -> list[Check]:
    """`bound` is what the rewrites since the lowering state."""
    bound, rules = max(bound, subject.policy.bound(Level.REWRITES)), subject.policy
    if rules.source_rounds or rules.integers_round:
        judge = dataclasses.replace(subject.judge, rounding=Rounding.THE_SOURCES)
        return judge.outputs(level, "emulated", subject.reference.outputs, outputs, bound)
    return judge_exactly(subject, level, subject.reference.outputs, outputs, bound)


def _with_ties(judge: Judge, expected: Sequence[Tensors], got: Sequence[Tensors], checks: list[Check]) -> list[Check]:
    """A flat area gives its anchors one score, and runtimes differ on which wins. Such a list is held to UNPROVEN."""
    tied = {", ".join(group.outputs) for group in judge.sets if any(has_ties(group, each) for each in expected)}
    again = judge.outputs(checks[0].level, "emulated", expected, got, UNPROVEN) if tied else checks
    pairs = zip(checks, again, strict=True)
    return [other if check.output in tied and other.passed and not check.passed else check for check, other in pairs]


def judge_exactly(
    subject: Subject, level: str, expected: Sequence[Tensors], got: Sequence[Tensors], bound: float
) -> list[Check]:
    """With no floor, but for FP32's own noise: where larger numbers cancel, and where it decides between tied rows."""
    judge = dataclasses.replace(subject.judge, rounding=Rounding.NOBODYS)
    checks = judge.outputs(level, "emulated", expected, got, bound)
    if bound < UNPROVEN and any(check.metric == SET for check in failures(checks)):
        checks = _with_ties(judge, expected, got, checks)
    coarse = dataclasses.replace(judge, rounding=Rounding.THE_SOURCES)
    if not failures(checks) or failures(coarse.outputs(level, "emulated", expected, got, bound)):
        return checks
    plain, moved = subject.in_fp32, subject.in_jittered_fp32
    # An approximation states its error for results of ordinary size.
    approximated = bound * SMALL_RMS if bound > REWRITE_TOLERANCE or subject.policy.rule_bound else 0

    def with_noise(check: Check) -> Check:
        name = str(check.output)
        if check.passed or name not in plain[0] or check.metric != L2:
            return check
        error, noise = (
            max(_largest_gap(a[name], b[name]) for a, b in zip(*sides, strict=True))
            for sides in ((expected, got), (plain, moved))
        )
        allowed = JITTER_MARGIN * noise + approximated
        excused = {"metric": "largest error", "error": error, "tolerance": allowed, "passed": True, "detail": ""}
        return check.model_copy(update=excused) if error <= allowed else check

    return list(map(with_noise, checks))


def _largest_gap(a: Array, b: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.nan_to_num(abs(a.astype(float) - b)).max(initial=0)) if a.shape == b.shape else 0.0
