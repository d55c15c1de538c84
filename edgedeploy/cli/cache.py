from __future__ import annotations

import shutil
from typing import Annotated

import typer

from edgedeploy.cli.common import Json, say, say_json, say_table
from edgedeploy.support.units import shown_size

app = typer.Typer(help="Show or empty the cache.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def info(as_json: Json = False) -> None:
    """Show where the cache is, and how large."""
    from edgedeploy.support.cache import Cache, folder_size, size_cap
    from edgedeploy.support.paths import cache_root, environments_root

    root, cap = cache_root(), size_cap()
    entries = Cache(root).entries()
    size, environments = sum(entry.size for entry in entries), folder_size(environments_root())
    if as_json:
        return say_json(
            {"path": root, "entries": len(entries), "bytes": size, "cap": cap, "environment_bytes": environments}
        )
    return say_table(
        [
            ["path", f"{root} (EDGEDEPLOY_CACHE moves it)"],
            ["results", f"{len(entries)}, {shown_size(size)} of at most {shown_size(cap)} (EDGEDEPLOY_CACHE_SIZE)"],
            ["pinned tools", f"{shown_size(environments)} in {environments_root()}"],
        ]
    )


@app.command()
def clean(
    everything: Annotated[
        bool, typer.Option("--all", help="Also remove logs, unpacked models and pinned tools.")
    ] = False,
) -> None:
    """Remove the cached results. Build folders are not touched."""
    from edgedeploy.support.cache import Cache, folder_size
    from edgedeploy.support.paths import cache_root

    freed = Cache(cache_root()).clean()
    for folder in (
        cache_root() / name for name in ("logs", "envs", "unpacked", "relowered", "engines", "tensorrt") if everything
    ):
        freed += folder_size(folder)
        shutil.rmtree(folder, ignore_errors=True)
    say(f"Freed {shown_size(freed)}.")
