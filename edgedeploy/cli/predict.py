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


def _row(found: dict[str, Any]) -> list[str]:
    cells = [found["label"], *([f"{found['score']:.2f}"] if "score" in found else [])]
    if "box" in found:
        cells.append("({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*found["box"]))
    if "keypoints" in found:
        cells.append(f"{len(found['keypoints'])} keypoints")
    return cells + ([f"a mask of {found['mask_area']:,} pixels"] if "mask_area" in found else [])


def _say_entry(entry: dict[str, Any], min_score: float) -> None:
    found = entry.get("detections") or entry.get("classes") or entry.get("segments") or []
    name = entry["file"] + (f", frame {entry['frame']}" if "frame" in entry else "")
    say(name if found else f"{name}: nothing scores {min_score:g} or more")
    say_table(map(_row, found), 2)
