"""Turns pairs of outputs into figures and verdicts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.folder.manifest import Check, Label, Manifest, Port
from edgedeploy.graph.core import Array, Tensors, show_dims
from edgedeploy.recipe.task import Task
from edgedeploy.verify.set_outputs import SetOutputs
from edgedeploy.verify.sets import set_error
from edgedeploy.verify.tasks import task_agreement, task_outputs

REWRITE_TOLERANCE = 1e-4
DEFAULT_TOLERANCE = 0.02
QUANTISED_TOLERANCE = 0.1
NOISE_FLOOR = 0.05  # an output whose RMS is below this is judged as if it were this large


def relative_error(expected: Array, got: Array) -> float:
    """The relative L2 error. A value that is not finite must be so, in the same way, on both sides."""
    if expected.shape != got.shape:
        return math.inf
    want, have = expected.astype(np.float64).reshape(-1), got.astype(np.float64).reshape(-1)
    finite = np.isfinite(want)
    if not finite.all():
        if not np.array_equal(want[~finite], have[~finite], equal_nan=True):
            return math.inf
        want, have = want[finite], have[finite]
    if not np.isfinite(have).all():
        return math.inf
    size = max(_norm(want), NOISE_FLOOR * want.size**0.5)
    return _norm(have - want) / size if want.size else 0.0


def _norm(values: Array) -> float:
    return math.sqrt(np.einsum("i,i", values, values))  # BLAS would start its threads for this


def is_discrete(array: Array) -> bool:
    """Indices, counts and flags. Narrow integers are quantised magnitudes."""
    return array.dtype.kind == "b" or (array.dtype.kind in "iu" and array.dtype.itemsize >= 4)


@dataclass(frozen=True)
class Judge:
    tolerance: float
    sets: Sequence[SetOutputs] = ()
    task: Task | None = None
    inputs: Sequence[Port] = ()
    by_task: bool = False  # int8: the task's result decides, and the raw errors only inform
    exact_integers: bool = True  # otherwise the tolerance is the share of them that may differ

    @classmethod
    def of(cls, manifest: Manifest) -> Judge:
        given = manifest.settings.get("task")
        task = Task.model_validate(given) if given else None
        exact = task is None and manifest.settings.get("tolerance") is None
        return cls(
            manifest.tolerance, manifest.sets, task, manifest.inputs, bool(task) and manifest.precision == "int8", exact
        )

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
                errors = [relative_error(want, have) for want, have in arrays]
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


def excess(checks: Sequence[Check]) -> float:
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
            worst = max(worst, 1 + check.error / DEFAULT_TOLERANCE)
    return worst


def failures(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.passed is False]


def describe(check: Check) -> str:
    if check.error is None:
        return f"output '{check.output}' is wrong: {check.detail or 'it does not match'}"
    return f"output '{check.output}' has {check.metric} {check.error:.3g}, over the {check.tolerance:g} allowed"
