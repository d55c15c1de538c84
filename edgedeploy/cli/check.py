from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import typer

from edgedeploy.cli.common import Auto, Inputs, Json, Preset, Sets, Size, Source, Target, say, say_json, with_auto

if TYPE_CHECKING:
    from edgedeploy.pipeline.check import Findings

SHOWN_NODES = 3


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
    """List every obstacle for a target, with its repair or the action needed. Needs no vendor SDK."""
    from edgedeploy.cascade.checking import check_models
    from edgedeploy.pipeline.check import check
    from edgedeploy.pipeline.session import Session
    from edgedeploy.pipeline.targets.recipes import load_recipe

    recipe = load_recipe(source, inputs=inputs or (), sets=with_auto(sets, auto, preset, size))
    with Session() as session:
        found = (
            check_models(session, recipe, target) if recipe.models else {recipe.name: check(session, recipe, target)}
        )
    records = {name: {"ok": not each.blockers, **dataclasses.asdict(each)} for name, each in found.items()}
    is_ok = all(each["ok"] for each in records.values())
    if as_json:
        say_json({"ok": is_ok, "models": records} if recipe.models else records[recipe.name])
    else:
        for name, each in found.items():
            _say_findings(name, each)
    raise typer.Exit(0 if is_ok else 1)


def _grouped(nodes: Iterable[tuple[str, str, str]]) -> Iterator[str]:
    """Each is a node's name, its operator and the lines about it."""
    groups: dict[tuple[str, str], list[str]] = {}
    for node, op, lines in nodes:
        groups.setdefault((op, lines), []).append(node)
    for (op, lines), names in groups.items():
        more = f" and {len(names) - SHOWN_NODES} more (--json lists them)" if len(names) > SHOWN_NODES else ""
        yield f"{op} at {', '.join(map(repr, names[:SHOWN_NODES]))}{more}\n    why: {lines}"


def _say_findings(name: str, found: Findings) -> None:
    from edgedeploy.cli.report import say_remarks

    for text in _grouped((each.node, each.op, f"{each.reason}\n    how: {each.rule}") for each in found.repairs):
        say(f"repaired  {text}")
    for text in _grouped((each.node, each.op, each.reason) for each in found.fallbacks):
        say(f"fallback  {text}")
    for each in found.blockers:
        more = f" ({each.followers} later nodes follow from it)" if each.followers else ""
        where = f"{each.op} at {each.node!r}{more}\n    why: " if each.node else ""
        say(f"BLOCKED   {where}{each.reason}\n    do:  {each.action}")
    say_remarks(found.notes, found.warnings)
    if found.blockers:
        say(f"{name} cannot be built for {found.target} yet: {len(found.blockers)} to fix.")
    else:
        say(f"{name} can be lowered for {found.target}, with {len(found.repairs)} rewrites. `build` verifies it.")
