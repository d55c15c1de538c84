from __future__ import annotations

import dataclasses
import json
from typing import TYPE_CHECKING

from edgedeploy.cli.common import (
    Auto,
    Inputs,
    Json,
    Preset,
    Sets,
    Size,
    Source,
    Target,
    say,
    say_json,
    say_table,
    with_auto,
)

if TYPE_CHECKING:
    from edgedeploy.pipeline.plan import Plan


def _pruned(value: object) -> object:
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _pruned(item)) not in (None, {}, (), [])}
    return value


def command(
    source: Source,
    target: Target,
    inputs: Inputs = None,
    sets: Sets = None,
    auto: Auto = False,
    preset: Preset = None,
    size: Size = None,
    as_json: Json = False,
) -> None:
    """Print the steps of a build, with their settings and cache keys, without running them."""
    from edgedeploy.cascade.members import members_of
    from edgedeploy.cli.report import what_it_sees
    from edgedeploy.pipeline.session import Session
    from edgedeploy.pipeline.targets.recipes import load_recipe

    recipe = load_recipe(source, inputs=inputs or (), sets=with_auto(sets, auto, preset, size))
    recipes = [member.recipe for member in members_of(recipe, target)] if recipe.models else [recipe]
    with Session() as session:
        plans = [session.plan(each, target) for each in recipes]
    if as_json:
        records = [{"name": p.name, "target": p.target, "steps": list(map(dataclasses.asdict, p.steps))} for p in plans]
        return say_json({"name": recipe.name, "target": target, "models": records} if recipe.models else records[0])
    for plan in plans:
        say(f"{plan.name} for {plan.target}" + f", {what_it_sees(plan.recipe.settings.crops)}" * bool(recipe.models))
        _say_steps(plan)
    if any(plan.recipe.settings.crops for plan in plans):
        say("A later model's samples are the crops that the earlier source gives, so the build settles its keys.")
        say("Then the whole is verified, from picture to result.")
    return None


def _say_steps(plan: Plan) -> None:
    from edgedeploy.pipeline.plan import FALLBACKS

    rows = []
    for step in plan.steps:
        rows.append([step.name, step.key[:10], step.summary])
        for key, value in step.settings.items():
            if (kept := _pruned(value)) not in (None, {}, (), []):
                rows.append(["", "", f"  {key}: {json.dumps(kept, default=str)}"])
        rows += [["", "", f"  fallback: {FALLBACKS[name]}"] for name in step.fallbacks]
    say_table(rows, 2)
