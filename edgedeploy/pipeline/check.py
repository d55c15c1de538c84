"""Every obstacle between a model and a target, with its repair or the action needed. It needs no vendor SDK."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgedeploy.passes.legalise.obstacles import Blocker, blockers
from edgedeploy.passes.lower import host_ops
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.dialect import target_refusal
from edgedeploy.pipeline.targets.recipes import Recipe
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Rewrite

STAND_IN = 256  # suits the strides of most image models, and the lengths of most sequence models


@dataclass(frozen=True)
class Fallback:
    """A node that the accelerator leaves to another processor."""

    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class Findings:
    target: str
    repairs: Sequence[Rewrite]
    blockers: Sequence[Blocker]
    host_ops: dict[str, int]
    notes: Sequence[str]
    warnings: Sequence[str]
    fallbacks: Sequence[Fallback]


def check(session: Session, recipe: Recipe, target: str) -> Findings:
    """Runs the Plan as far as `split`, with a stand-in for the axes that the recipe leaves open."""
    plan, journal = session.plan(recipe, target, stand_in=STAND_IN), Journal()
    errors = [target_refusal(plan.recipe)]
    lowered = None
    try:
        errors.append(run(plan, session, "normalise")["normalise"].normalised.open_axes)
        lowered = run(plan, session, "split", journal)["split"].lowered
        if errors[-1]:
            journal.note(f"the open axes were taken as {STAND_IN} to look at the nodes")
    except ModelError as error:
        errors.append(error)
        journal.note("the nodes can only be checked once that is fixed")
    found = [Blocker("", "", error.message, error.hint or "") for error in errors if error]
    if lowered and lowered.obstacles:
        # A range that the target refuses is already reported, and makes every node dynamic.
        found += blockers([each for each in lowered.obstacles if not (found and each.from_range)])
        journal.note(f"the host cannot take over: {lowered.no_split}")
    capabilities, remarks = plan.recipe.backend.capabilities(plan.recipe.options), journal.remarks()
    on_host, nodes = host_ops(lowered.host if lowered else None), lowered.device.nodes if lowered and not found else ()
    fallbacks = dict.fromkeys(Fallback(n.origin, n.op, reason) for n in nodes if (reason := capabilities.fallback(n)))
    return Findings(capabilities.name, remarks.rewrites, found, on_host, remarks.notes, remarks.warnings, [*fallbacks])
