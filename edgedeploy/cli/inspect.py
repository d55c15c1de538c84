from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgedeploy.cli.common import Inputs, Json, Sets, say, say_json, say_table

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build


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
        from edgedeploy.pipeline.describe import describe_model, describe_models, source_of

        if models := describe_models(path, inputs or (), sets or ()):
            if as_json:
                return say_json({"models": models})
            for name, each in models.items():
                _say_facts({"model": name, **each})
            return None
        facts = describe_model(source_of(path, sets) if sets else path, inputs or ())
    return say_json(facts) if as_json else _say_facts(facts)


def _record(build: Build) -> dict[str, Any]:
    from edgedeploy.pipeline.targets import registry

    facts = registry.backend(build.manifest.backend).inspect(build.folder) or {}
    speed = {"estimate": build.estimate.model_dump(mode="json")} if build.estimate else {}
    return {**build.manifest.model_dump(mode="json", exclude={"estimate"}), **speed, "inspection": facts}


def _inspect_build(folder: Path, as_json: bool) -> None:
    from edgedeploy.cli.report import port_row, say_build, say_cascade
    from edgedeploy.runtime.build import Build
    from edgedeploy.runtime.speed import application_estimates

    build = Build.open(folder)
    if not isinstance(build, Build):
        if not as_json:
            return say_cascade(build, full=True)
        builds = {name: _record(each) for name, each in build.models.items()}
        return say_json(build.manifest.model_dump(mode="json") | {"builds": builds})
    manifest, record = build.manifest, _record(build)
    if as_json:
        return say_json(record | {"estimates": [each.model_dump() for each in application_estimates(build)]})
    say_build(build, full=True)
    say("`run` takes and gives:")
    say_table([*(port_row("input", p) for p in manifest.inputs), *(port_row("output", p) for p in manifest.outputs)], 2)
    if manifest.rewrites:
        say("Rewrites:")
        say_table([[each.step, each.node, each.rule, each.reason] for each in manifest.rewrites], 2)
    said = ("inputs", "outputs", "estimate", "costly_layers")
    facts = {key: value for key, value in record["inspection"].items() if key not in said}
    return _say_facts(facts | {"tools": manifest.tools})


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
