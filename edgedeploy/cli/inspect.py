from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from edgedeploy.cli.common import Inputs, Json, Sets, say, say_json, say_table


def command(
    path: Annotated[
        str,
        typer.Argument(metavar="PATH", help="A model, a recipe, a build folder, a blob, a superblob or an NN Archive."),
    ],
    as_json: Json = False,
    inputs: Inputs = None,
    sets: Sets = None,
) -> None:
    """Show what a model, a blob or a build folder holds."""
    from edgedeploy.runtime.files import describe_file

    if (Path(path) / "manifest.json").exists():
        return _inspect_build(Path(path), as_json)
    facts = describe_file(Path(path)) if Path(path).is_file() else None
    if facts is None:
        from edgedeploy.pipeline.describe import describe_model, source_of

        facts = describe_model(source_of(path, sets) if sets else path, inputs or ())
    return say_json(facts) if as_json else _say_facts(facts)


def _inspect_build(folder: Path, as_json: bool) -> None:
    from edgedeploy.cli.report import port_row, say_build
    from edgedeploy.pipeline.targets import registry
    from edgedeploy.runtime.build import Build

    build = Build.open(folder)
    manifest = build.manifest
    facts = registry.backend(manifest.backend).inspect(build.folder) or {}
    if as_json:
        speed = {"estimate": build.estimate.model_dump(mode="json")} if build.estimate else {}
        return say_json({**manifest.model_dump(mode="json", exclude={"estimate"}), **speed, "inspection": facts})
    say_build(build, full=True)
    say("`run` takes and gives:")
    say_table([*(port_row("input", p) for p in manifest.inputs), *(port_row("output", p) for p in manifest.outputs)], 2)
    if manifest.rewrites:
        say("Rewrites:")
        say_table([[each.step, each.node, each.rule, each.reason] for each in manifest.rewrites], 2)
    said = ("inputs", "outputs", "estimate", "costly_layers")
    return _say_facts({key: value for key, value in facts.items() if key not in said} | {"tools": manifest.tools})


def _cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_cell(item)}" for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_cell, value))}]"
    return "?" if value is None else str(value)


def _say_facts(facts: Mapping[str, Any]) -> None:
    from edgedeploy.cli.report import say_estimate
    from edgedeploy.contracts.manifest import Estimate

    for key, value in facts.items():
        title = key.replace("_", " ")
        if key == "estimate":
            say_estimate(Estimate.model_validate(value), full=True)
        elif isinstance(value, (list, tuple)):
            if value:
                say(f"{title}:")
                header = [[name.upper() for name in value[0]]] if isinstance(value[0], Mapping) else []
                say_table([*header, *map(_row, value)], 2)
        else:
            say(f"{title}: {_cell(value)}")


def _row(item: Any) -> list[str]:
    return [_cell(cell) for cell in item.values()] if isinstance(item, Mapping) else [_cell(item)]
