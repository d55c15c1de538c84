from __future__ import annotations

import dataclasses
import json

from edgedeploy.cli.common import Auto, Inputs, Json, Preset, Sets, Source, Target, say, say_json, say_table, with_auto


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
    as_json: Json = False,
) -> None:
    """Print the steps of a build, with their settings and cache keys, without running them."""
    from edgedeploy.pipeline.plan import FALLBACKS
    from edgedeploy.pipeline.session import Session
    from edgedeploy.pipeline.targets.recipes import load_recipe

    with Session() as session:
        plan = session.plan(load_recipe(source, inputs=inputs or (), sets=with_auto(sets, auto, preset)), target)
    if as_json:
        return say_json({"name": plan.name, "target": plan.target, "steps": list(map(dataclasses.asdict, plan.steps))})
    say(f"{plan.name} for {plan.target}")
    rows = []
    for step in plan.steps:
        rows.append([step.name, step.key[:10], step.summary])
        for key, value in step.settings.items():
            if (kept := _pruned(value)) not in (None, {}, (), []):
                rows.append(["", "", f"  {key}: {json.dumps(kept, default=str)}"])
        rows += [["", "", f"  fallback: {FALLBACKS[name]}"] for name in step.fallbacks]
    return say_table(rows, 2)
