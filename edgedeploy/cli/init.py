"""`edgedeploy init`"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from edgedeploy.cli.common import Inputs, Preset, Sets, say
from edgedeploy.support.errors import UsageError


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, or hf://owner/repo/file.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="- prints it.")] = Path("recipe.yaml"),
    signature: Annotated[str | None, typer.Option(metavar="NAME", help="Of a SavedModel or TFLite model.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    inputs: Inputs = None,
    sets: Sets = None,
    preset: Preset = None,
) -> None:
    """Write a commented recipe from a model's real inputs, with what --auto or a preset would assume."""
    from edgedeploy.cli.starter_recipe import open_inputs, starter_recipe
    from edgedeploy.pipeline.describe import describe_model, recognised, source_of
    from edgedeploy.pipeline.targets.recipes import RECIPE_FILE, SUFFIXES
    from edgedeploy.recipe.schema import Source
    from edgedeploy.support.writing import new_file

    printed = str(out) == "-"
    out = out / RECIPE_FILE if out.is_dir() else out
    if model.lower().endswith(SUFFIXES):
        raise UsageError("not-a-model", f"{model} is a recipe already", "name the model that the new recipe is for")
    if not printed and out.suffix.lower() not in SUFFIXES:
        raise UsageError("bad-flag", f"{out} would not be taken for a recipe", "end its name in .yaml")
    if not printed and not force and os.path.lexists(out):
        raise UsageError("file-exists", f"{out} exists", "pass --force to replace it, or choose another with --out")
    given = source_of(model, sets) if sets else Source(path=model)
    given = given.model_copy(update={"signature": signature or given.signature})
    description, (keys, presets) = describe_model(given, inputs or ()), recognised(given, inputs or (), preset)
    source = model
    if "://" not in model and not os.path.isabs(model):
        source = Path(os.path.relpath(os.path.expanduser(model), os.path.realpath(out.parent))).as_posix()
    if not source.isprintable() or "\\" in source:
        cause = "it takes a backslash for a separator" if "\\" in source else "it is not UTF-8 text"
        raise UsageError("bad-name", f"a recipe cannot name {source}: {cause}", "rename the file")
    text = starter_recipe(
        source, description, given.model_dump(mode="json", exclude={"path"}, exclude_defaults=True), keys, presets
    )
    if printed:
        say(text.rstrip())
        return
    with new_file(out, force=True) as draft:
        draft.write_text(text, encoding="utf-8")
    names = ", ".join(f"'{name}'" for name in open_inputs(description, keys))
    step = f"Fill in the shape of {names}, then run" if names else "Next"
    say(f"Wrote {out}. {step}: edgedeploy build {shlex.quote(str(out))} --target myriad")
    if presets:
        say(
            f"It has the ports of a preset. To write that out, add --force and --preset {' or --preset '.join(presets)}"
        )
