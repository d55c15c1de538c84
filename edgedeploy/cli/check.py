from __future__ import annotations

import dataclasses

import typer

from edgedeploy.cli.common import Auto, Inputs, Json, Preset, Sets, Source, Target, say, say_json, with_auto

SHOWN_NODES = 3


def command(
    source: Source,
    target: Target,
    inputs: Inputs = None,
    sets: Sets = None,
    auto: Auto = False,
    preset: Preset = None,
    as_json: Json = False,
) -> None:
    """List every obstacle for a target, with its repair or the action needed. Needs no vendor SDK."""
    from edgedeploy.cli.report import say_remarks
    from edgedeploy.pipeline.check import check
    from edgedeploy.pipeline.session import Session
    from edgedeploy.pipeline.targets.recipes import load_recipe

    recipe = load_recipe(source, inputs=inputs or (), sets=with_auto(sets, auto, preset))
    with Session() as session:
        found = check(session, recipe, target)
    if as_json:
        say_json({"ok": not found.blockers, **dataclasses.asdict(found)})
        raise typer.Exit(1 if found.blockers else 0)

    groups: dict[tuple[str, str, str], list[str]] = {}
    for repair in found.repairs:
        groups.setdefault((repair.op, repair.reason, repair.rule), []).append(repair.node)
    for (op, reason, rule), nodes in groups.items():
        more = f" and {len(nodes) - SHOWN_NODES} more (--json lists them)" if len(nodes) > SHOWN_NODES else ""
        say(f"repaired  {op} at {', '.join(map(repr, nodes[:SHOWN_NODES]))}{more}\n    why: {reason}\n    how: {rule}")
    for each in found.blockers:
        more = f" ({each.followers} later nodes follow from it)" if each.followers else ""
        where = f"{each.op} at {each.node!r}{more}\n    why: " if each.node else ""
        say(f"BLOCKED   {where}{each.reason}\n    do:  {each.action}")
    say_remarks(found.notes, found.warnings)
    if found.blockers:
        say(f"{recipe.name} cannot be built for {found.target} yet: {len(found.blockers)} to fix.")
        raise typer.Exit(1)
    say(f"{recipe.name} can be lowered for {found.target}, with {len(found.repairs)} rewrites. `build` verifies it.")
