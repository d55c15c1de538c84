from __future__ import annotations

from typing import Annotated

import typer

from edgedeploy.cli.common import Json, say, say_json, say_table


def command(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Print its file, to copy and change.")] = None,
    as_json: Json = False,
) -> None:
    """List the model families that --preset takes."""
    from edgedeploy.recipe.presets import built_in, load_preset

    presets = {each: load_preset(each)[0] for each in ([name] if name else built_in())}
    records = [{"name": each, "kind": preset.task.kind, "summary": preset.summary} for each, preset in presets.items()]
    if as_json:
        say_json(records)
    elif name:
        say(built_in()[name].read_text("utf-8").rstrip())
    else:
        say_table([["PRESET", "TASK", ""], *(list(each.values()) for each in records)])
