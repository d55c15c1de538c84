from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgedeploy.cli.common import Auto, Inputs, Json, NoCache, Preset, Sets, Size, say, say_json, shown_path, with_auto
from edgedeploy.support.errors import EdgeDeployError

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build
    from edgedeploy.runtime.cascade import Cascade


def command(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Recipes, models, or hf://owner/repo/file.")
    ],
    targets: Annotated[
        list[str], typer.Option("--target", "-t", metavar="NAME", help="trt, myriad or a device; repeat for more.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="DIR", help="Default: build/NAME/TARGET. Several builds go to DIR/NAME/TARGET."
        ),
    ] = None,
    inputs: Inputs = None,
    sets: Sets = None,
    auto: Auto = False,
    preset: Preset = None,
    size: Size = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Builds at a time.")] = 1,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Build a verified blob or engine."""
    from edgedeploy.cascade.many import build_many
    from edgedeploy.cli.report import say_build, say_cascade
    from edgedeploy.pipeline.targets.recipes import load_recipe
    from edgedeploy.runtime.build import Build

    recipes = [
        load_recipe(source, inputs=inputs or (), sets=with_auto(sets, auto, preset, size))
        for source in dict.fromkeys(sources)
    ]
    alone = len(recipes) * len(set(targets)) == 1
    records: list[dict[str, Any]] = []
    exit_code = 0
    for name, target, result in build_many(recipes, list(dict.fromkeys(targets)), out, jobs=jobs, cache=not no_cache):
        if not isinstance(result, EdgeDeployError):
            records.append({"folder": str(result.folder), **result.manifest.model_dump(mode="json")})
            if not as_json:
                say_build(result) if isinstance(result, Build) else say_cascade(result)
                say("" if not alone else f"Next: {_next_step(result)}")
        else:
            records.append({"name": name, "target": target, "error": result.as_json()})
            say(f"{name} for {target}: {result}\n", file=sys.stderr)
            exit_code = max(exit_code, result.exit_code)
    if as_json:
        say_json(records[0] if alone else records)
    raise typer.Exit(exit_code)


def _next_step(built: Build | Cascade) -> str:
    folder, manifests = shlex.quote(shown_path(built.folder)), [each.manifest for each in built.models.values()]
    if manifests[0].task and len(inputs := manifests[0].inputs) == 1 and inputs[0].image:
        depth = " --depth DEPTH.png" * any(each.settings.get("locate") for each in manifests)
        return f"edgedeploy predict {folder} PICTURE{depth} --out results"
    return f"edgedeploy run {folder} --inputs IN.npz --out OUT.npz"
