from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgedeploy.cli.common import (
    Auto,
    Inputs,
    Json,
    NoCache,
    Preset,
    Sets,
    say,
    say_json,
    say_table,
    shown_path,
    with_auto,
)
from edgedeploy.support.errors import UsageError

if TYPE_CHECKING:
    from edgedeploy.compare import Comparison


def command(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="A recipe or a model, and any existing build folders.")
    ],
    targets: Annotated[
        list[str] | None, typer.Option("--target", "-t", metavar="NAME", help="Repeat for more. Default: each backend.")
    ] = None,
    precisions: Annotated[
        list[str] | None, typer.Option("--precision", metavar="NAME", help="fp32, fp16 or int8; repeat for more.")
    ] = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="320|640x384", help="The picture input's side or sides; repeat for more."),
    ] = None,
    fps: Annotated[
        float | None, typer.Option("--fps", metavar="RATE", help="Mark the most accurate build that reaches this rate.")
    ] = None,
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="[TARGET=]ADDRESS", help="Run and time the builds on it; repeat for more."),
    ] = None,
    runs: Annotated[int, typer.Option("--runs", min=1, metavar="N", help="Timed runs on each device.")] = 100,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Builds go to DIR/TARGET. Default: build/NAME.")
    ] = None,
    html: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write a self-contained page.")] = None,
    data: Annotated[
        Path | None,
        typer.Option("--data", metavar="PATH", help="Score on COCO, YOLO, Pascal VOC, class folders or masks."),
    ] = None,
    inputs: Inputs = None,
    sets: Sets = None,
    auto: Auto = False,
    preset: Preset = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Build for several targets, precisions and sizes, and compare the results."""
    from edgedeploy.compare import compare

    found = {source: _builds_in(Path(source)) for source in sources}
    recipes = [source for source, folders in found.items() if not folders]
    if len(recipes) > 1:
        message = f"neither {recipes[0]} nor {recipes[1]} is a build folder, and compare builds one source"
        raise UsageError("many-sources", message, "build each with `edgedeploy build`, and compare the folders")
    comparison = compare(
        recipes[0] if recipes else None,
        targets or (),
        precisions=precisions or (),
        builds=[folder for folders in found.values() for folder in folders],
        devices=devices or (),
        runs=runs,
        out=out,
        html=html,
        inputs=inputs or (),
        settings=with_auto(sets, auto, preset),
        cache=not no_cache,
        data=data,
        sizes=sizes or (),
        fps=fps,
    )
    for entry in comparison.entries:
        if entry.error:
            say(f"{entry.name}: {entry.error}", file=sys.stderr)
    if as_json:
        say_json(comparison.as_json())
    else:
        _say_comparison(comparison)
    raise typer.Exit(0 if comparison.ok else 1)


def _builds_in(path: Path) -> list[Path]:
    """The folder itself, or the builds in it if it holds only folders, as build/NAME does but for its page."""
    if os.path.isfile(path / "manifest.json"):
        return [path]
    if not os.path.isdir(path) or any(file.is_file() and file.suffix != ".html" for file in path.glob("[!.]*")):
        return []
    return sorted(manifest.parent for manifest in path.glob("[!.]*/manifest.json"))


def _say_comparison(comparison: Comparison) -> None:
    from edgedeploy.compare.table import assumptions, choices, rows, verdict

    built = {entry.name: entry.build.manifest for entry in comparison.entries if entry.build}
    for name, manifest in built.items():
        for text in manifest.warnings:
            say(f"warning: {name}: {text}")
    for reference, samples in dict.fromkeys((manifest.reference, manifest.samples) for manifest in built.values()):
        say(f"Errors are against {reference}, on {samples}.")
    if comparison.data:
        say(f"Accuracy is on {comparison.data}.")
    say()
    if not comparison.has_sizes:  # then there would be too many columns
        head = [comparison.name, *(entry.name for entry in comparison.entries)]
        folders = ["folder", *(shown_path(each.build.folder) if each.build else "-" for each in comparison.entries)]
        say_table(
            [head, *([title, *cells] for title, cells in rows(comparison)), folders, *[[]] * bool(comparison.fps)]
        )
    if comparison.has_sizes or comparison.fps:
        titles, builds = choices(comparison)
        marked = (["*" * (entry is comparison.best), entry.name, *cells] for entry, cells in builds)
        say_table([["", comparison.name, *titles], *marked])
    for text in assumptions(comparison):
        say(text)
    if comparison.fps:
        say("\n" + " ".join(verdict(comparison)))
        if (best := comparison.best) and best.build:
            folder = shown_path((best.cascade or best.build).folder)
            say(f"It is in {folder}." + f" To build it alone:\n  {best.command}" * bool(best.command))
    if comparison.page:
        say(f"\nPage: {shown_path(comparison.page)}")
