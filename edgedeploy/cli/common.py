"""Options and printing that the commands share. Output is plain text, so a name from a model stays text."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, TextIO

import typer

Source = Annotated[str, typer.Argument(metavar="SOURCE", help="A recipe, a model, or hf://owner/repo/file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A build folder.")]
Target = Annotated[str, typer.Option("--target", "-t", metavar="NAME", help="trt, myriad or a device; see `targets`.")]
Inputs = Annotated[list[str] | None, typer.Option("--input", metavar="NAME=1x3x320x320", help="An input's shape.")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A dotted recipe key and a YAML value.")
]
Auto = Annotated[
    bool,
    typer.Option("--auto", help="Take the size, preprocessing, labels and task from what the model says of itself."),
]
Preset = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help="The model's family, from `presets`; or a .yaml file.")
]
Size = Annotated[
    str | None, typer.Option("--size", metavar="320|640x384", help="The picture input's side, or its width and height.")
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Run every step again, and store nothing.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AllowCode = Annotated[bool, typer.Option("--allow-code", help="Run the Python files that are stored in the build.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def say(text: str = "", file: TextIO | None = None) -> None:
    """Prints a line, with control characters made visible: they could come from a model and drive the terminal."""
    print(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], text), file=file or sys.stdout)


def with_auto(sets: Sequence[str] | None, auto: bool, preset: str | None, size: str | None = None) -> list[str]:
    return [
        *(sets or ()),
        *(["auto=true"] if auto else ()),
        *([f"preset={json.dumps(preset, ensure_ascii=False)}"] if preset else ()),
        *([f"size={size}"] if size is not None else ()),
    ]


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def say_table(rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    columns = itertools.zip_longest(*(row[:-1] for row in cells), fillvalue="")
    widths = [*(max(map(len, column)) for column in columns), 0]
    for row in cells:
        say(" " * indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip())


def shown_path(path: Path) -> str:
    return os.fspath(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
