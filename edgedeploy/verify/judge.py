"""Turns pairs of outputs into figures and verdicts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.contracts.manifest import Check, Label, Manifest, Port
from edgedeploy.contracts.set_outputs import SetOutputs
from edgedeploy.graph.core import Tensors, show_dims
from edgedeploy.recipe.task import Task
from edgedeploy.tasks.decoding import task_outputs
from edgedeploy.verify import policy
from edgedeploy.verify.agreement import task_agreement
from edgedeploy.verify.matching import set_error
from edgedeploy.verify.metrics import is_discrete, output_error


@dataclass(frozen=True)
class Judge:
    tolerance: float
    sets: Sequence[SetOutputs] = ()
    task: Task | None = None
    inputs: Sequence[Port] = ()
    by_task: bool = False  # int8: the task's result decides, and the raw errors only inform
    exact_integers: bool = True  # otherwise the tolerance is the share of them that may differ

    @classmethod
    def under(
        cls, rules: policy.Policy, sets: Sequence[SetOutputs], task: Task | None, inputs: Sequence[Port]
    ) -> Judge:
        return cls(rules.tolerance, sets, task, inputs, rules.task_decides, rules.exact_integers)

    @classmethod
    def of(cls, manifest: Manifest) -> Judge:
        """As the build judged."""
        given = manifest.settings.get("task")
        task = Task.model_validate(given) if given else None
        return cls.under(policy.Policy.of(manifest), manifest.sets, task, manifest.inputs)

    def outputs(
        self, level: str, label: Label, expected: Sequence[Tensors], got: Sequence[Tensors], tolerance: float
    ) -> list[Check]:
        """One check for each output or set of outputs, with its worst sample."""
        pairs = list(zip(expected, got, strict=True))
        checks = []

        def add(output: str, metric: str, errors: Sequence[float], allowed: float, detail: str = "") -> None:
            worst = max(math.inf if math.isnan(error) else error for error in errors)
            shown = worst if math.isfinite(worst) else None
            checks.append(
                Check(level=level, label=label, output=output, metric=metric, error=shown, tolerance=allowed,
                      passed=worst <= allowed, detail=detail)
            )  # fmt: skip

        for group in self.sets:
            errors = [set_error(group, want, have, tolerance) for want, have in pairs]
            add(", ".join(group.outputs), "error as a set", errors, tolerance)
        in_sets = {name for group in self.sets for name in group.outputs}
        for name in (name for name in expected[0] if name not in in_sets):
            arrays = [(want[name], have[name]) for want, have in pairs]
            if odd := next(((want, have) for want, have in arrays if want.shape != have.shape), None):
                add(
                    name,
                    "shape",
                    [math.inf],
                    tolerance,
                    f"it is {show_dims(odd[1].shape)}, not {show_dims(odd[0].shape)}",
                )
            elif is_discrete(arrays[0][0]):
                shares = [float(np.count_nonzero(want != have)) / max(want.size, 1) for want, have in arrays]
                add(name, "share of values that differ", shares, 0.0 if self.exact_integers else tolerance)
            else:
                errors = [output_error(want, have) for want, have in arrays]
                add(name, "relative L2 error", errors, tolerance, "it is not finite" * (math.inf in errors))
        return checks

    def at_precision(
        self, level: str, label: Label, expected: Sequence[Tensors], got: Sequence[Tensors]
    ) -> list[Check]:
        checks = self.outputs(level, label, expected, got, self.tolerance)
        if self.task is None:
            return checks
        agreement = task_agreement(self.task, expected, got, self.inputs)
        if not agreement.cases:  # such as no confident detection on any sample, which shows nothing
            return checks
        verdict = Check(
            level=level,
            label=label,
            output=self.task.kind,
            metric=f"1 - {agreement.metric}",
            error=1 - agreement.value,
            tolerance=1 - agreement.required if self.by_task else None,
            passed=agreement.value >= agreement.required if self.by_task else None,
        )
        decided = set(task_outputs(self.task, list(expected[0]))) if self.by_task else set()
        decided |= {", ".join(group.outputs) for group in self.sets if decided & set(group.outputs)}
        informing = {"tolerance": None, "passed": None}
        checks = [c.model_copy(update=informing) if c.output in decided and c.error is not None else c for c in checks]
        return [*checks, verdict]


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
    return f"output '{check.output}' has {check.metric} {check.error:.3g}, over the {check.tolerance:g} allowed"
