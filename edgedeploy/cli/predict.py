from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from edgedeploy.cli.common import AllowCode, Folder, Json, say, say_json, say_table


def command(
    folder: Folder,
    paths: Annotated[list[Path], typer.Argument(metavar="PICTURE...", help="Pictures, videos, or folders of them.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FOLDER", help="For annotated copies.")] = None,
    min_score: Annotated[float, typer.Option(metavar="SCORE", help="From which a detection is reported.")] = 0.25,
    device: Annotated[str | None, typer.Option(metavar="ADDRESS", help="local, ssh://user@host, oak or ncs2.")] = None,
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
    require_sound_artifact(build)
    entries = map(without_masks, predict(build, paths, out, min_score, device, allow_code))
    if as_json:
        say_json(list(entries))
    else:
        for entry in entries:
            _say_entry(entry, min_score)
    say(
        how_it_ran(build, device) + (f" The annotated files are in {out}." if out else ""),
        file=sys.stderr if as_json else None,
    )


def _say_entry(entry: dict[str, Any], min_score: float) -> None:
    from edgedeploy.standalone.results import rows_of

    name, rows = entry["file"] + (f", frame {entry['frame']}" if "frame" in entry else ""), rows_of(entry)
    say(name if rows else f"{name}: nothing scores {min_score:g} or more")
    say_table(rows, 2)
