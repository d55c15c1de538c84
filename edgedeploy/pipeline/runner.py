"""Executes a Plan."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from edgedeploy.contracts.folder import BuildFolder
from edgedeploy.passes.nms import shortlist
from edgedeploy.pipeline.plan import Plan, Step
from edgedeploy.pipeline.steps import FUNCTIONS
from edgedeploy.pipeline.target import dialect_of, target_refusal
from edgedeploy.pipeline.values import Context
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Remarks
from edgedeploy.verify.blame import RoundingMatters
from edgedeploy.verify.levels import PrecisionLoss

# Refusals that other inputs may not meet.
_OF_THE_DATA = ("precision-loss", "fp16-drift", "fp16-overflow", "fp16-underflow", "integer-overflow")


def run(plan: Plan, workspace: Workspace, until: str, journal: Journal | None = None) -> dict[str, Any]:
    """The result of each step up to `until`, by its name. `journal` gets the remarks of each step that ends."""
    started, journal = time.perf_counter(), journal or Journal()
    journal.extend(Remarks(notes=tuple(plan.assumed.notes), warnings=tuple(plan.assumed.warnings)))
    results: dict[str, Any] = {}
    for step in plan.steps:
        context = Context(plan, workspace, started, earlier=journal.remarks(), journal=Journal())
        work = partial(_execute, step, context, [results[name] for name in step.needs])
        results[step.name], remarks = workspace.shared(step.key, work) if step.shared else work()
        journal.extend(remarks)
        if step.name == until:
            break
    return results


def _execute(step: Step, context: Context, needs: Sequence[Any]) -> tuple[Any, Remarks]:
    return FUNCTIONS[step.name](context, *needs), context.journal.remarks()


def _second_plan(plan: Plan, error: ModelError, journal: Journal) -> Plan | None:
    """Without a shortcut that the first run took, if that may be why it failed."""
    if isinstance(error, RoundingMatters) and not plan.keeps_rounding:
        return replace(plan, keeps_rounding=True)
    if any(each.rule == shortlist.RULE for each in journal.rewrites):
        return replace(plan, may_shortlist=False)
    if isinstance(error, PrecisionLoss) and not plan.all_in_fp32 and dialect_of(plan.recipe).capabilities.has_fp32:
        return replace(plan, all_in_fp32=True)
    return None


def build(plan: Plan, workspace: Workspace) -> BuildFolder:
    if refusal := target_refusal(plan.recipe):
        raise refusal
    journal = Journal()
    try:
        return run(plan, workspace, "verify", journal)["verify"]
    except ModelError as error:
        if (second := _second_plan(plan, error, journal)) is None:
            if error.code in _OF_THE_DATA and not plan.recipe.settings.samples:
                error.message = f"on generated data, {error.message}"
                error.hint = f"set `samples:` to real inputs, on which it may hold. If it does not, {error.hint}"
            raise
        try:
            return build(second, workspace)
        except ModelError as later:
            raise (error if isinstance(error, RoundingMatters) else later) from None
