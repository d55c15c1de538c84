"""Turns pairs of outputs into figures and verdicts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from edgedeploy.contracts.manifest import DISAGREEMENT, Check, Label, Port, frame_size
from edgedeploy.contracts.set_outputs import SetOutputs
from edgedeploy.graph.core import Array, Tensors, show_dims
from edgedeploy.standalone.results import DECODED, named_tensors
from edgedeploy.tasks.decoder import ORIGIN, Decoder, misfits_refused
from edgedeploy.tasks.task import Task
from edgedeploy.verify import policy
from edgedeploy.verify.decoding import decoding_errors
from edgedeploy.verify.matching import set_error
from edgedeploy.verify.metrics import NOT_FINITE, SET, FloatOutput, Measure, Rounding, is_discrete
from edgedeploy.verify.parts import Parts
from edgedeploy.verify.ranking import Ranks

T = TypeVar("T")
AS_READ = "relative L2 error of what the task reads"


@dataclass(frozen=True)
class Judge:
    tolerance: float
    sets: Sequence[SetOutputs] = ()
    task: Task | None = None
    inputs: Sequence[Port] = ()
    by_task: bool = False  # int8: the task's result alone decides, and the raw errors only inform
    by_reading: bool = False  # an output that misses its tolerance may still hold in the numbers that the task reads
    exact_integers: bool = True  # otherwise the tolerance is the share of them that may differ
    rounding: Rounding = Rounding.OURS
    parts: Mapping[str, Parts] = field(default_factory=dict)
    ranks: Sequence[Ranks] = ()  # for each sample, if they are known
    in_float: Sequence[Tensors] = ()  # for each sample, what a source that rounds would give without that
    # For each sample, if it is a trial of large values, what they are. It is judged apart, since it would dwarf others.
    trials: Sequence[str] = ()

    @classmethod
    def under(
        cls, rules: policy.Policy, sets: Sequence[SetOutputs], task: Task | None, inputs: Sequence[Port]
    ) -> Judge:
        rounding = Rounding.THE_SOURCES if rules.source_rounds else Rounding.OURS
        return cls(
            rules.tolerance, sets, task, inputs, rules.task_decides, rules.by_reading, rules.exact_integers, rounding
        )

    def for_samples(self, indices: Sequence[int]) -> Judge:
        """The judge of these samples alone."""

        def chosen(each: Sequence[T]) -> list[T]:
            return [each[index] for index in indices] if each else []

        return replace(self, ranks=chosen(self.ranks), in_float=chosen(self.in_float), trials=chosen(self.trials))

    def decoder(self, example: Tensors) -> Decoder:
        assert self.task
        with misfits_refused():
            return Decoder.of(self.task, example, frame_size(self.inputs))

    def outputs(
        self, level: str, label: Label, expected: Sequence[Tensors], got: Sequence[Tensors], tolerance: float
    ) -> list[Check]:
        """One check for each output or set of outputs, with its worst sample and its worst part."""
        in_sets = {name for group in self.sets for name in group.outputs}
        share = 0.0 if self.exact_integers else tolerance
        found: dict[tuple[str, str], list[Measure]] = defaultdict(list)
        floats: dict[tuple[str, str], FloatOutput] = {}
        for index, (want, have) in enumerate(zip(expected, got, strict=True)):
            trial = self.trials[index] if self.trials else ""
            if self.task and named_tensors(have):
                with np.errstate(all="ignore"):
                    found[ORIGIN, trial] += decoding_errors(self.decoder(expected[0]), have, tolerance)
            for group in self.sets:
                ranks = self.ranks[index].get(group.outputs) if self.ranks else None
                found[", ".join(group.outputs), trial].append(_of_set(group, want, have, tolerance, ranks))
            for name in (name for name in want if name not in in_sets and not name.startswith(DECODED)):
                a, b, measures = want[name], have[name], found[name, trial]
                if a.shape != b.shape:
                    shapes = f"it is {show_dims(b.shape)}, not {show_dims(a.shape)}"
                    measures.append(Measure("shape", math.inf, tolerance, shapes))
                elif is_discrete(a):
                    differing = float(np.count_nonzero(a != b)) / max(a.size, 1)
                    measures.append(Measure("share of values that differ", differing, share))
                else:
                    floats.setdefault((name, trial), FloatOutput(self.parts.get(name), self.rounding)).add(a, b)
        for key, output in floats.items():
            found[key].append(output.worst(tolerance, share))
        by_output: dict[str, list[Measure]] = defaultdict(list)
        for (name, trial), measures in found.items():
            by_output[name] += [_in_trial(each, trial) for each in measures]
        checks = [_check(level, label, name, measures) for name, measures in by_output.items()]
        may_differ = self.by_reading and self.rounding is not Rounding.NOBODYS and failures(checks)
        return self._as_read(checks, expected, got, tolerance) if may_differ else checks

    def _as_read(
        self, checks: list[Check], expected: Sequence[Tensors], got: Sequence[Tensors], tolerance: float
    ) -> list[Check]:
        """Each field is judged apart, over all samples. Samples on which the task reads nothing excuse nothing."""
        decoder, squares = self.decoder(expected[0]), defaultdict[str, Array](lambda: np.zeros(2))
        for want, have in zip(expected, got, strict=True):
            for name, (a, b) in decoder.task.read(decoder(want), decoder(have)).items():
                squares[name] += np.square(a.astype(float) - b).sum(), np.square(a.astype(float)).sum()
        if not squares or not all(size > 0 and np.isfinite(gap) for gap, size in squares.values()):
            return checks
        error, field = max((math.sqrt(gap / size), name) for name, (gap, size) in squares.items())

        def judged(check: Check) -> Check:
            names = next(
                (group.outputs for group in self.sets if ", ".join(group.outputs) == check.output), [check.output]
            )
            if check.passed or check.error is None or not decoder.graph.inputs.keys() >= {*names}:
                return check
            detail = f"in its confident {field}; all of the output has {check.metric} {check.error:.2g}"
            return _check(check.level, check.label, str(check.output), [Measure(AS_READ, error, tolerance, detail)])

        return list(map(judged, checks))

    def at_precision(
        self, level: str, label: Label, expected: Sequence[Tensors], got: Sequence[Tensors]
    ) -> list[Check]:
        """A source's own rounding hides what is small, so the source in float has a say as well."""
        checks = self._with_task(level, label, expected, got)
        if not self.in_float:
            return checks
        in_float = replace(self, rounding=Rounding.OURS).outputs(level, label, self.in_float, got, self.tolerance)
        finer = {check.output: check for check in failures(in_float)}
        return [finer.get(check.output, check) if check.passed and check.metric != SET else check for check in checks]

    def _with_task(self, level: str, label: Label, expected: Sequence[Tensors], got: Sequence[Tensors]) -> list[Check]:
        checks = self.outputs(level, label, expected, got, self.tolerance)
        if self.task is None:
            return checks
        decoder = self.decoder(expected[0])
        agreement = decoder.agreement(expected, got)
        if not agreement.cases:  # such as no confident detection on any sample, which shows nothing
            return checks
        verdict = Check(
            level=level,
            label=label,
            output=self.task.kind,
            metric=DISAGREEMENT + agreement.metric,
            error=1 - agreement.value,
            tolerance=1 - self.task.agreement,
            passed=agreement.value >= self.task.agreement,
        )
        decided = set(decoder.graph.inputs) if self.by_task else set()
        decided |= {", ".join(group.outputs) for group in self.sets if decided & set(group.outputs)}
        informing = {"tolerance": None, "passed": None}
        checks = [c.model_copy(update=informing) if c.output in decided and c.error is not None else c for c in checks]
        return [*checks, verdict]


def _of_set(group: SetOutputs, want: Tensors, have: Tensors, tolerance: float, ranks: Array | None) -> Measure:
    if any(np.isfinite(want[name]).all() and not np.isfinite(have[name]).all() for name in group.outputs):
        return Measure(SET, math.inf, tolerance, NOT_FINITE)
    error = set_error(group, want, have, tolerance, ranks)
    return Measure(SET, math.inf if math.isnan(error) else error, tolerance)


def _in_trial(measure: Measure, trial: str) -> Measure:
    return replace(measure, detail=", ".join(filter(None, (measure.detail, f"with {trial}")))) if trial else measure


def _check(level: str, label: Label, output: str, measures: Sequence[Measure]) -> Check:
    worst = max(measures, key=lambda each: (each.detail.startswith(NOT_FINITE), each.excess, each.error))
    return Check(
        level=level,
        label=label,
        output=output,
        metric=worst.metric,
        error=worst.error if math.isfinite(worst.error) else None,
        tolerance=worst.allowed,
        passed=bool(worst.error <= worst.allowed),
        detail=worst.detail,
    )


def error_over_tolerance(checks: Sequence[Check]) -> float:
    """The worst error as a multiple of its tolerance. At most 1 passes."""
    worst = 0.0
    for check in checks:
        if check.passed is None:
            continue
        if check.error is None:
            return math.inf
        if check.tolerance:
            worst = max(worst, check.error / check.tolerance)
        elif not check.passed:  # integers that must be equal: fewer differences still count as progress
            worst = max(worst, 1 + check.error / policy.DEFAULT_TOLERANCE)
    return worst


def failures(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.passed is False]


def describe(check: Check) -> str:
    if check.error is None:
        return f"output '{check.output}' is wrong: {check.detail or 'it does not match'}"
    if check.metric.startswith(DISAGREEMENT):
        figure = f"{check.metric.removeprefix(DISAGREEMENT)} is {1 - check.error:.1%}"
        return f"the {check.output} task's {figure}, under the {1 - (check.tolerance or 0):.0%} needed"
    where = f" ({check.detail})" if check.detail else ""
    return f"output '{check.output}' has {check.metric} {check.error:.3g}{where}, over the {check.tolerance:g} allowed"


def loosening(failed: Sequence[Check]) -> str:
    """For a hint: the keys that set the bounds which these checks miss."""
    of_the_task = {
        check.metric.startswith(DISAGREEMENT) or (check.output == ORIGIN and "share" in check.metric)
        for check in failed
    }
    return " and ".join(
        "lower `task.agreement`" if each else "raise `tolerance:`" for each in sorted(of_the_task or [False])
    )
