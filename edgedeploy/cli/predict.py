from __future__ import annotations

import gc
import json
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from edgedeploy.cli.common import AllowCode, Folder, Json, say, say_table
from edgedeploy.support.paths import cache_root


def command(
    folder: Folder,
    paths: Annotated[list[Path], typer.Argument(metavar="PICTURE...", help="Pictures, videos, or folders of them.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FOLDER", help="For annotated copies.")] = None,
    min_score: Annotated[float, typer.Option(metavar="SCORE", help="From which a detection is reported.")] = 0.25,
    device: Annotated[str | None, typer.Option(metavar="ADDRESS", help="local, ssh://user@host, oak or ncs2.")] = None,
    depth: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="For locate: a 16-bit PNG in millimetres, or a folder with one a frame."),
    ] = None,
    fov: Annotated[
        float | None, typer.Option(metavar="DEGREES", help="For locate: the pictures' horizontal field of view.")
    ] = None,
    allow_code: AllowCode = False,
    as_json: Json = False,
) -> None:
    """Show what a build finds in pictures and videos."""
    from edgedeploy.cli.report import how_it_ran, say_doubts
    from edgedeploy.runtime.build import Build
    from edgedeploy.runtime.predict import predict
    from edgedeploy.runtime.stored import require_sound_artifact
    from edgedeploy.standalone.results import without_masks

    build = Build.open(folder)
    say_doubts(build.manifest)
    for each in build.models.values():
        require_sound_artifact(each)
    entries = map(without_masks, predict(build, paths, out, min_score, device, allow_code, depth, fov))
    if as_json:
        _say_list(entries)
    else:
        for entry in entries:
            _say_entry(entry, min_score)
    lines = [f"{name}: " * (each is not build) + how_it_ran(each, device) for name, each in build.models.items()]
    say("\n".join(lines) + f" The annotated files are in {out}." * bool(out), file=sys.stderr if as_json else None)


def _say_list(entries: Iterable[dict[str, Any]]) -> None:
    """It waits on the disk, so that a long video takes no more memory, and an error prints no half of it."""
    cache_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+", dir=cache_root()) as file:
        for index, entry in enumerate(entries):
            file.write(",\n" * bool(index) + textwrap.indent(json.dumps(entry, indent=2), "  "))
            gc.collect(0)  # an indenting encoder leaves cycles, and the program collects rarely
        file.seek(0)
        print("[")
        shutil.copyfileobj(file, sys.stdout)
        print("\n]")


def _say_entry(entry: dict[str, Any], min_score: float) -> None:
    from edgedeploy.standalone.results import rows_of

    name, rows = entry["file"] + (f", frame {entry['frame']}" if "frame" in entry else ""), rows_of(entry)
    say(name if rows else f"{name}: nothing scores {min_score:g} or more")
    say_table(rows, 2)
